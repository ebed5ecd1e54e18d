"""What is known of a value without running the model."""

from __future__ import annotations

from typing import Any, NamedTuple

from onnx import TensorProto, TypeProto

from exporter.ir import Dim, Shape
from exporter.readers.onnx import dims

MOST_VALUES = 128
"""The elements of tensors up to this size are followed through the graph."""

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_DTYPES = {
    code: _NUMPY_NAMES.get(name.lower(), name.lower()) if code else None
    for name, code in TensorProto.DataType.items()
}


class Fact(NamedTuple):
    """A value's type, and the elements of a small tensor."""

    dtype: int = TensorProto.UNDEFINED
    shape: Shape = None
    values: tuple[Any, ...] | None = None
    """In row-major order. An element is a number, a dimension's symbol, or `None` if unknown."""
    containers: tuple[str | int, ...] = ()
    """What holds the tensor, outermost first: `sequence`, `optional`, or a map's key dtype."""

    def shown(self) -> tuple[str | None, Shape]:
        """Return the dtype and shape for the graph. A container has no shape."""
        if not self.containers:
            return dtype_name(self.dtype), dims.public(self.shape)
        name = dtype_name(self.dtype) or "?"
        for each in reversed(self.containers):
            name = (
                f"{each}({name})" if isinstance(each, str) else f"map({dtype_name(each)}, {name})"
            )
        return name, None

    def type_only(self) -> Fact:
        """Return this fact without its elements."""
        return self._replace(values=None)

    def shareable(self) -> Fact:
        """Return this fact without private symbols, which differ from one call to the next."""
        return self._replace(shape=dims.public(self.shape), values=dims.public(self.values))


UNKNOWN = Fact()


def dtype_name(code: int) -> str | None:
    """Return the name of one of `TensorProto`'s data types."""
    return _DTYPES.get(code, f"unknown({code})")


def either(first: Fact, second: Fact) -> Fact:
    """Return what holds for a value that may be the one or the other, which ONNX types alike."""
    if first == second:
        return first
    shape = None
    if first.shape is not None and second.shape is not None:
        pairs = zip(first.shape, second.shape, strict=False)
        if len(first.shape) == len(second.shape):
            shape = tuple(one if one == other else None for one, other in pairs)
    containers = max(first.containers, second.containers, key=len)
    return Fact(first.dtype or second.dtype, shape, None, containers)


def from_type(proto: TypeProto, *, declared: bool) -> Fact:
    """Return the fact that a type states: one `declared` by the model, or else our own."""
    containers: list[str | int] = []
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        if kind == "map_type":
            containers.append(proto.map_type.key_type)
            proto = proto.map_type.value_type
        else:
            containers.append(kind.removesuffix("_type"))
            proto = getattr(proto, kind).elem_type
    if kind not in ("tensor_type", "sparse_tensor_type"):
        return Fact(containers=tuple(containers))
    tensor = getattr(proto, kind)
    shape = None
    if tensor.HasField("shape") and len(tensor.shape.dim) <= dims.LARGEST_RANK:
        shape = tuple(_dim(dim, declared) for dim in tensor.shape.dim)
    return Fact(tensor.elem_type, shape, None, tuple(containers))


def _dim(proto: Any, declared: bool) -> Dim:
    if proto.HasField("dim_value"):
        return dims.size(proto.dim_value)
    symbol = proto.dim_param
    if not isinstance(symbol, str):
        return None
    return dims.declared(symbol) if declared else symbol or None


def to_type(fact: Fact) -> TypeProto:
    """Return a fact's type as ONNX writes it."""
    outer = inner = TypeProto()
    for each in fact.containers:
        if isinstance(each, str):
            inner = getattr(inner, f"{each}_type").elem_type
        else:
            inner.map_type.key_type = each
            inner = inner.map_type.value_type
    inner.tensor_type.elem_type = fact.dtype
    if fact.shape is not None:
        inner.tensor_type.shape.SetInParent()
        for dim in fact.shape:
            added = inner.tensor_type.shape.dim.add()
            if isinstance(dim, int):
                added.dim_value = dim
            elif dim is not None:
                added.dim_param = dim
    return outer
