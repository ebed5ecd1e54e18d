"""Small constants that a file stores as packed, little-endian bytes."""

from __future__ import annotations

import struct
from collections.abc import Callable

from exporter.ir import Shape, Tensor
from exporter.ir.tensors import element_count, is_small

_CODES: dict[str | None, str] = {
    "bool": "?",
    "float16": "e",
    "float32": "f",
    "float64": "d",
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "uint8": "B",
    "uint16": "H",
    "uint32": "I",
    "uint64": "Q",
}


def packed_tensor(dtype: str | None, shape: Shape, size: int, read: Callable[[], bytes]) -> Tensor:
    """Return a constant of `size` bytes, which are read only if it is small and they fit it."""
    if dtype in _CODES and is_small(shape):
        layout = struct.Struct(f"<{element_count(shape)}{_CODES[dtype]}")
        if layout.size == size:
            return Tensor(dtype, shape, layout.unpack(read()))
    return Tensor(dtype, shape)
