"""The `tflite` package, if its schema is new enough. Installing us leaves an older one in place."""

from __future__ import annotations

import tflite

from exporter.readers.toolkit.versions import require_version

__all__ = ["tflite"]

require_version("tflite", tflite.__version__, "2.18", for_files=True)
