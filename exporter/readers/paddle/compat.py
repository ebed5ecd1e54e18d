"""Paddle's private names. Importing them refuses a Paddle that is too old to convert a layer."""

from __future__ import annotations

import paddle

from exporter.readers.toolkit.versions import require_version

require_version("paddlepaddle", paddle.__version__, "3.0")

# These come after the check, since an older Paddle may lack some.
from paddle.jit.dy2static.convert_operators import convert_load  # noqa: E402
from paddle.jit.dy2static.parameter_recorder import _global_inplace_map  # noqa: E402
from paddle.utils import inplace_utils  # noqa: E402

__all__ = ["_global_inplace_map", "convert_load", "inplace_utils"]
