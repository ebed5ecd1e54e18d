"""What differs between releases of the `tflite` package, and of the interpreter."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import tflite

from exporter.readers.toolkit.private import PrivateMember
from exporter.readers.toolkit.versions import require_version

__all__ = ["tensor_details", "tflite"]

require_version("tflite", tflite.__version__, "2.18", for_files=True)

_DETAILS = PrivateMember("run a TFLite model", "tensorflow.lite.Interpreter._get_tensor_details")


def tensor_details(interpreter: Any, subgraph: int, indices: Iterable[int]) -> dict[int, Any]:
    """Return the types of a subgraph's tensors. Older interpreters list only the first's."""
    if inspect.signature(interpreter.get_tensor_details).parameters:
        return {each["index"]: each for each in interpreter.get_tensor_details(subgraph)}
    details = {}
    for index in indices:
        with suppress(ValueError):  # It is of a type that NumPy lacks.
            details[index] = _DETAILS.of(interpreter)(index, subgraph)
    return details
