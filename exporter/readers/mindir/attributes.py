"""MindIR's attributes, which hold settings, constants and the types of results alike."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from exporter.ir import Attr, DTypeAttr, Shape, Tensor
from exporter.ir.tensors import is_small, shape_of
from exporter.readers.toolkit.literals import packed_tensor

Type: TypeAlias = "Tensor | tuple[Type, ...]"
"""A tensor without values, or a tuple of types."""

UNKNOWN = Tensor(None, None)
MONADS = (23, 24)
"""The attribute types of the tokens that order memory effects, and input and output."""

_DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "string",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    15: "complex128",
    16: "bfloat16",
    17: "float64",
    18: "int4",
}
_FLOAT, _STRING, _BOOL, _DOUBLE, _TENSOR, _TENSORS, _SCALAR = 1, 8, 9, 11, 17, 19, 39
_INTEGERS = (2, 3, 4, 5, 6, 7, 12, 13)
_SEQUENCES = (20, 21)
_UNKNOWN_RANK = [-2]


def tensor(proto: Any) -> Tensor:
    """Return a tensor's type, and its values if they are few."""
    dtype = _DTYPES.get(proto.dtype, f"unknown({proto.dtype})" if proto.dtype else None)
    shape: Shape = None if proto.dims == _UNKNOWN_RANK else shape_of(proto.dims)
    return packed_tensor(dtype, shape, len(proto.raw_data), lambda: proto.raw_data)


def result_type(attribute: Any) -> Type:
    """Return the type that a `shape` attribute describes."""
    if attribute.type in _SEQUENCES:
        return UNKNOWN if attribute.sequence.varies else tuple(map(result_type, attribute.values))
    if not attribute.tensors:
        return UNKNOWN
    described = tensor(attribute.tensors[0])
    return Tensor(described.dtype, () if attribute.type == _SCALAR else described.shape)


def declared_type(info: Any) -> Type:
    """Return the type of a function's input."""
    return tensor(info.tensors[0]) if info.tensors else result_type(info.description)


def settings(attributes: Iterable[Any]) -> dict[str, Attr]:
    """Return attributes by name, in an order that does not depend on the file."""
    return {each.name: content(each) for each in sorted(attributes, key=lambda each: each.name)}


def content(attribute: Any) -> Attr:
    """Return an attribute's value. An item of a sequence is stored as a list of one."""
    kind = attribute.type
    if kind in _SEQUENCES:
        return tuple(map(content, attribute.values))
    if kind in (_TENSOR, _TENSORS):
        proto = attribute.tensors[0] if attribute.tensors else attribute.t
        found = tensor(proto)
        # A dtype is stored as a scalar without its value.
        return (
            DTypeAttr(found.dtype) if found.dtype and not (proto.dims or proto.raw_data) else found
        )
    if kind == _STRING:
        return bytes(next(iter(attribute.strings), attribute.s)).decode(errors="replace")
    if kind == _FLOAT:
        return float(next(iter(attribute.floats), attribute.f))
    if kind == _DOUBLE:
        return float(next(iter(attribute.doubles), attribute.d))
    number = int(next(iter(attribute.ints), attribute.i))
    return bool(number) if kind == _BOOL else number if kind in _INTEGERS else None


def as_tensor(literal: Attr) -> Tensor:
    """Return a constant as a tensor: a number is a scalar, and a tuple of numbers a vector."""
    if isinstance(literal, Tensor):
        return literal
    items = literal if isinstance(literal, tuple) else (literal,)
    shape = (len(items),) if isinstance(literal, tuple) else ()
    for kind, dtype in ((bool, "bool"), (int, "int64"), (float, "float32"), (str, "string")):
        if all(type(item) is kind for item in items):
            return Tensor(dtype, shape, items if is_small(shape) else None)  # type: ignore[arg-type]
    return UNKNOWN
