"""From ONNX's tensors and attributes to plain data."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    defs,
)

from exporter.errors import MalformedError
from exporter.ir import Attr, DTypeAttr, Tensor
from exporter.ir.tensors import (
    HIGHEST_RANK,
    MOST_FOLLOWED,
    PREVIEW_ELEMENTS,
    element_count,
    is_small,
    shape_of,
)
from exporter.ops import UNKNOWN
from exporter.readers.onnx import compat
from exporter.readers.onnx.types import DTYPE_CODES, dtype_name, from_type

_DTYPE_ATTRIBUTES = frozenset({"to", "dtype", "output_dtype", "output_datatype", "stash_type"})
_FIRST_IR_WITH_OPSETS = 3
_LITERAL_DTYPES = {int: "int64", float: "float32"}


def text(string: str | bytes) -> str:
    """Return a string field as text: protobuf hands over bytes where they are not UTF-8."""
    return string if isinstance(string, str) else string.decode(errors="replace")


def domain_of(string: str | bytes) -> str:
    """Return a domain, with the default one spelled as empty."""
    return "" if string == "ai.onnx" else text(string)


def stored_tensor(proto: TensorProto | SparseTensorProto) -> Tensor:
    """Return a stored tensor's type, and its elements if they are few and in the model itself."""
    shape = shape_of(proto.dims) if len(proto.dims) <= HIGHEST_RANK else None
    if isinstance(proto, SparseTensorProto):
        return Tensor(dtype_name(proto.values.data_type), shape)
    dtype, count = dtype_name(proto.data_type), element_count(shape)
    is_few = count is not None and count <= (
        MOST_FOLLOWED if dtype == "int64" else PREVIEW_ELEMENTS
    )
    if is_few and dtype in DTYPE_CODES and proto.data_location != TensorProto.EXTERNAL:
        with suppress(KeyError, ValueError):  # Data of another length.
            return Tensor(dtype, shape, compat.elements(proto))
    return Tensor(dtype, shape)


def initializers(graph: GraphProto) -> list[tuple[str, Tensor]]:
    """Return a graph's stored tensors with their names."""
    dense = [(each.name, stored_tensor(each)) for each in graph.initializer]
    return dense + [(each.values.name, stored_tensor(each)) for each in graph.sparse_initializer]


def constant_tensor(attributes: Iterable[AttributeProto]) -> Tensor:
    """Return the tensor that a `Constant` node holds, in whichever attribute."""
    for proto in attributes:
        content = _content(proto)
        if isinstance(content, TensorProto | SparseTensorProto):
            return stored_tensor(content)
        items = content if isinstance(content, tuple) else (content,)
        if items and isinstance(items[0], int | float | bytes):
            dtype = _LITERAL_DTYPES.get(type(items[0]), "string")
            values: Any = tuple(map(_plain, items)) if len(items) <= MOST_FOLLOWED else None
            return Tensor(dtype, (len(items),) if items is content else (), values)
        if proto.type == AttributeProto.INTS:
            return Tensor("int64", (0,), ())
    return UNKNOWN


def preview(tensor: Tensor) -> Tensor:
    """Return a stored tensor as the graph keeps it."""
    return tensor if is_small(tensor.shape) else Tensor(tensor.dtype, tensor.shape)


def graphs_in(proto: AttributeProto) -> list[GraphProto]:
    """Return the sub-graphs that an attribute holds."""
    return [proto.g] if proto.HasField("g") else list(proto.graphs)


def attribute(proto: AttributeProto, name: str) -> Attr:
    """Return the value of an attribute that is not a graph."""
    content = _content(proto)
    if name == "to" and isinstance(content, bytes):  # The first opset names the dtype.
        content = dict(TensorProto.DataType.items()).get(text(content), 0)
    if isinstance(content, int) and name in _DTYPE_ATTRIBUTES:
        dtype = dtype_name(content)
        return DTypeAttr(dtype) if dtype else content
    if isinstance(content, float):
        return float(str(np.float32(content)))  # 0.1 as it was written, not 0.10000000149.
    return tuple(map(_plain, content)) if isinstance(content, tuple) else _plain(content)


_FIELDS: dict[int, str] = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.TYPE_PROTO: "tp",
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
    AttributeProto.TYPE_PROTOS: "type_protos",
}
_LIST_FIELDS = frozenset({"floats", "ints", "strings", "tensors", "sparse_tensors", "type_protos"})


def _content(proto: AttributeProto) -> Any:
    """Return the field that an attribute's type names or, in the oldest models, that is set."""
    field = _FIELDS.get(proto.type) or next(
        (each.name for each, _ in proto.ListFields() if each.name in _FIELDS.values()), None
    )
    if field is None:
        return None
    content = getattr(proto, field)
    return tuple(content) if field in _LIST_FIELDS else content


def _string(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


_CONVERSIONS: dict[type, Callable[[Any], Attr]] = {
    bytes: _string,
    TensorProto: lambda proto: preview(stored_tensor(proto)),
    SparseTensorProto: lambda proto: preview(stored_tensor(proto)),
    TypeProto: lambda proto: DTypeAttr(from_type(proto).dtype or "?"),
}


def _plain(content: Any) -> Attr:
    convert = _CONVERSIONS.get(type(content))
    return convert(content) if convert else content


def opsets(model: ModelProto) -> dict[str, int]:
    """Return the version of each domain that a model imports."""
    if model.opset_import:
        return {domain_of(each.domain): each.version for each in model.opset_import}
    if model.ir_version >= _FIRST_IR_WITH_OPSETS:
        raise MalformedError("it imports no operator set")
    # A graph written by hand, without a header, has no IR version either.
    return {"": 1 if model.ir_version else defs.onnx_opset_version()}
