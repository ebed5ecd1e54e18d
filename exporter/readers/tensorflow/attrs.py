"""TensorFlow's attributes, dtypes, shapes and tensors, in the IR's terms."""

from __future__ import annotations

import struct
from typing import Any

from google.protobuf import json_format
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from exporter.errors import MalformedError
from exporter.ir import Attr, DTypeAttr, FunctionAttr, Shape, ShapeAttr, Tensor
from exporter.ir.tensorflow_dtypes import dtype_name
from exporter.ir.tensors import PREVIEW_ELEMENTS, Scalar, element_count, shape_of

_LARGEST_RANK = 254

# For each dtype, the field that lists its values and the `struct` code of its packed form.
_STORAGE = {
    "float32": ("float_val", "f"),
    "float64": ("double_val", "d"),
    "float16": ("half_val", "H"),
    "bfloat16": ("half_val", "H"),
    "bool": ("bool_val", "?"),
    "int8": ("int_val", "b"),
    "int16": ("int_val", "h"),
    "int32": ("int_val", "i"),
    "int64": ("int64_val", "q"),
    "uint8": ("int_val", "B"),
    "uint16": ("int_val", "H"),
    "uint32": ("uint32_val", "I"),
    "uint64": ("uint64_val", "Q"),
    "string": ("string_val", ""),
}
_FROM_BITS = {
    "float16": lambda bits: struct.unpack("<e", struct.pack("<H", bits & 0xFFFF))[0],
    "bfloat16": lambda bits: struct.unpack("<f", struct.pack("<2xH", bits & 0xFFFF))[0],
}


def read_dtype(number: int) -> str | None:
    """Return a dtype's name. A reference to a variable ends in `_ref`."""
    if not number:
        return None
    if number not in types_pb2.DataType.values():
        return f"unknown({number})"
    return dtype_name(types_pb2.DataType.Name(number))


def read_shape(proto: Any) -> Shape:
    """Return the shape in a `TensorShapeProto`."""
    if proto.unknown_rank or len(proto.dim) > _LARGEST_RANK:
        return None
    return shape_of(dim.name if dim.size < 0 and dim.name else dim.size for dim in proto.dim)


def read_attr(proto: Any) -> Attr:
    """Return the content of an `AttrValue`."""
    field = proto.WhichOneof("value")
    if field == "list":
        lists = proto.list.ListFields()
        return tuple(_item(each.name, item) for each, items in lists for item in items)
    return _item(field, getattr(proto, field)) if field else None


def read_json_attrs(node_def: dict[str, Any]) -> dict[str, Attr]:
    """Return the attributes of a `NodeDef` in protobuf's JSON form."""
    stored = parse_json(node_def, NodeDef()).attr
    return {name: read_attr(stored[name]) for name in sorted(stored) if not name.startswith("_")}


def parse_json(document: dict[str, Any], message: Any) -> Any:
    """Fill in a message from protobuf's JSON form, and return it."""
    try:
        return json_format.ParseDict(document, message, ignore_unknown_fields=True)
    except (json_format.ParseError, SystemError) as error:  # The latter, for half a surrogate pair.
        raise MalformedError(str(error)) from error


def _item(field: str, value: Any) -> Attr:
    match field:
        case "s":
            return _text(value)
        case "type":
            return DTypeAttr(read_dtype(value) or "invalid")
        case "shape":
            return ShapeAttr(read_shape(value))
        case "tensor":
            dtype, shape = read_dtype(value.dtype), read_shape(value.tensor_shape)
            return Tensor(dtype, shape, _values(value, dtype, element_count(shape)))
        case "func":
            return FunctionAttr(value.name)
        case "placeholder":
            return f"${value}"
    return value  # type: ignore[no-any-return]


def _text(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _values(proto: Any, dtype: str | None, count: int | None) -> tuple[Scalar, ...] | None:
    if count is None or count > PREVIEW_ELEMENTS or dtype not in _STORAGE:
        return None
    field, code = _STORAGE[dtype]
    values = list(getattr(proto, field)[:count])
    if content := proto.tensor_content:
        if not code or len(content) != struct.calcsize(f"<{count}{code}"):
            return None
        values = list(struct.unpack(f"<{count}{code}", content))
    if dtype == "string":
        if count and not values:  # Too long to have been parsed.
            return None
        values = list(map(_text, values))
    # The last value stands for all that follow it, and none at all for zeros.
    values += (values[-1:] or [False if dtype == "bool" else 0]) * (count - len(values))
    return tuple(map(_FROM_BITS[dtype], values) if dtype in _FROM_BITS else values)
