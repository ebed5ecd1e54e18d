"""Between ONNX's types and ours.

A container has a dtype such as `sequence(float32)`. While a model is read, its shape is that of the
tensors in it.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from onnx import TensorProto, TypeProto

from exporter.ir import Dim, Tensor, dims
from exporter.ir.tensors import HIGHEST_RANK, without_anonymous

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_DTYPES = {
    code: _NUMPY_NAMES.get(name.lower(), name.lower()) if code else None
    for name, code in TensorProto.DataType.items()
}
DTYPE_CODES = {name: code for code, name in _DTYPES.items() if name}

# What onnx, PyTorch, onnxruntime and Paddle call a size that they do not know.
_GENERATED = re.compile(r"unk_+\d+|\w\S*_dim_\d+|.*_o\d+_+d\d+|.*DynamicDimension\.\d+|None|-\d+|")


def dtype_name(code: int) -> str | None:
    """Return the name of one of `TensorProto`'s data types."""
    return _DTYPES.get(code, f"unknown({code})")


def is_container(dtype: str | None) -> bool:
    """Tell a sequence, an optional or a map from a tensor."""
    return dtype is not None and dtype.startswith(("sequence(", "optional(", "map("))


def item_of(sequence: Tensor) -> Tensor:
    """Return the type of a sequence's items. A tensor stands for itself."""
    if not is_container(sequence.dtype):
        return Tensor(sequence.dtype, sequence.shape)
    dtype = (sequence.dtype or "").partition("(")[2][:-1]
    return Tensor(None if dtype == "?" else dtype, sequence.shape)


def shareable(tensor: Tensor) -> Tensor:
    """Return a type without anonymous symbols, which differ from one call to the next."""
    values: Any = tensor.values
    return Tensor(tensor.dtype, without_anonymous(tensor.shape), without_anonymous(values))  # type: ignore[arg-type]


def from_type(proto: TypeProto, *, declared: bool = True) -> Tensor:
    """Return what a type states: one that is `declared` by the model, or else our own."""
    spelling = "{}"
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        if kind == "map_type":
            spelling = spelling.format(f"map({dtype_name(proto.map_type.key_type)}, {{}})")
            proto = proto.map_type.value_type
        else:
            spelling = spelling.format(f"{kind.removesuffix('_type')}({{}})")
            proto = getattr(proto, kind).elem_type
    tensor = proto.sparse_tensor_type if kind == "sparse_tensor_type" else proto.tensor_type
    dtype, shape = dtype_name(tensor.elem_type), None
    if tensor.HasField("shape") and len(tensor.shape.dim) <= HIGHEST_RANK:
        shape = tuple(_dim(dim, declared) for dim in tensor.shape.dim)
    return Tensor(dtype if spelling == "{}" else spelling.format(dtype or "?"), shape)


def _dim(proto: Any, declared: bool) -> Dim:
    if proto.HasField("dim_value"):
        return dims.as_size(proto.dim_value)
    symbol = proto.dim_param
    if not isinstance(symbol, str):
        return None
    return _declared_dim(symbol) if declared else symbol or None


@lru_cache(maxsize=1024)
def _declared_dim(symbol: str) -> Dim:
    """Spell arithmetic as we do, so that equal sizes are seen to be equal."""
    return None if "?" in symbol or _GENERATED.fullmatch(symbol) else dims.as_size(dims.add(symbol))


def to_type(tensor: Tensor) -> TypeProto:
    """Return a type as ONNX writes it."""
    outer = inner = TypeProto()
    dtype = tensor.dtype or ""
    while is_container(dtype):
        container, _, dtype = dtype[:-1].partition("(")
        if container == "map":
            key, _, dtype = dtype.partition(", ")
            inner.map_type.key_type = DTYPE_CODES.get(key, 0)
            inner = inner.map_type.value_type
        else:
            inner = getattr(inner, f"{container}_type").elem_type
    inner.tensor_type.elem_type = DTYPE_CODES.get(dtype, 0)
    if tensor.shape is not None:
        inner.tensor_type.shape.SetInParent()
        for dim in tensor.shape:
            added = inner.tensor_type.shape.dim.add()
            if isinstance(dim, int):
                added.dim_value = dim
            elif dim is not None:
                added.dim_param = dim
    return outer
