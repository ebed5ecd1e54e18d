"""Dtypes and small constants, which both forms spell much alike."""

from __future__ import annotations

import re
import struct

from exporter.ir import Tensor
from exporter.ir.tensors import Scalar, element_count, is_small
from exporter.readers.hlo.syntax import scalar

_DTYPES = {
    "pred": "bool",
    "i1": "bool",
    "index": "int64",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
    "!stablehlo.token": "token",
    "!mhlo.token": "token",
}
_FAMILIES = {"f": "float", "bf": "bfloat", "c": "complex", "u": "uint", "ui": "uint"}
_SIZED = re.compile(r"(f|bf|c|ui?|si?|i)(\d+)(\w*)")
_FLOAT_BITS: dict[str | None, tuple[str, int]] = {
    "float16": ("e", 0),
    "bfloat16": ("f", 16),
    "float32": ("f", 0),
    "float64": ("d", 0),
}
"""The `struct` letter of each dtype that MLIR may write as its bits, and their shift to fit it."""


def dtype_named(name: str) -> str:
    """Return NumPy's name for a type of element. That of a quantised type is its storage's."""
    if quantised := re.match(r"!quant\.\w+<(\w+)", name):
        name = quantised[1]
    if name in _DTYPES or not (found := _SIZED.fullmatch(name.lower())):
        return _DTYPES.get(name, name.lower())
    family, bits, variant = found.groups()
    return f"{_FAMILIES.get(family, 'int')}{bits}" + (variant and f"_{variant}")


def constant(type: Tensor, words: list[str]) -> Tensor:
    """Return a constant, with its elements if it is small. One word may stand for them all."""
    if not is_small(type.shape):
        return type
    count = element_count(type.shape) or 0
    values = [_element(each, type.dtype) for each in (words * count if len(words) == 1 else words)]
    if len(values) != count or any(isinstance(each, str) for each in values):
        return type
    return Tensor(type.dtype, type.shape, tuple(values))


def _element(text: str, dtype: str | None) -> Scalar:
    if dtype in _FLOAT_BITS and re.fullmatch(r"0x[0-9A-Fa-f]+", text):
        letter, shift = _FLOAT_BITS[dtype]
        bits, size = int(text, 16) << shift, struct.calcsize(letter)
        if bits < 1 << 8 * size:
            return float(struct.unpack(f"<{letter}", bits.to_bytes(size, "little"))[0])
    value = scalar(text)
    return float(value) if isinstance(value, int) and "float" in (dtype or "") else value
