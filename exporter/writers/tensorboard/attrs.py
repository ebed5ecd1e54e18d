"""The IR's attributes as `AttrValue`s. The dashboard shows whatever it gets, so we cut them."""

from __future__ import annotations

import math
import zlib
from typing import Any

from anyascii import anyascii
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.attr_value_pb2 import AttrValue, NameAttrList
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.compat.proto.tensor_shape_pb2 import TensorShapeProto

from exporter.ir import Attr, DTypeAttr, FunctionAttr, Shape, ShapeAttr, Tensor
from exporter.ir.attrs import format_attr
from exporter.ir.tensorflow_dtypes import dtype_name

_LONGEST_TEXT = 512
_LONGEST_LIST = 64

DTYPES: dict[str, int] = {
    dtype_name(name): number for name, number in types_pb2.DataType.items() if number
}

_VALUE_FIELDS: dict[str | None, tuple[str, type]] = {
    "float32": ("float_val", float),
    "float64": ("double_val", float),
    "int64": ("int64_val", int),
    "uint32": ("uint32_val", int),
    "uint64": ("uint64_val", int),
    "bool": ("bool_val", bool),
    **dict.fromkeys(("int8", "int16", "int32", "uint8", "uint16"), ("int_val", int)),
}


def attr_value(attr: Attr) -> AttrValue:
    """Return an attribute in TensorFlow's own type for it or, where there is none, as text."""
    if isinstance(attr, tuple):
        return _list_value(attr)
    field, value = _typed(attr)
    return AttrValue(**{field: value})


def text_value(text: str) -> bytes:
    """Return text as an attribute holds it."""
    return _cut(_encode(text))


def shape_proto(shape: Shape) -> TensorShapeProto:
    """Return a shape in which a symbol is an unknown size with a name."""
    if shape is None:
        return TensorShapeProto(unknown_rank=True)
    proto = TensorShapeProto()
    for dim in shape:
        if isinstance(dim, int):
            proto.dim.add(size=dim)
        else:
            proto.dim.add(size=-1, name=anyascii(dim or "")[:_LONGEST_TEXT])
    return proto


def _typed(attr: Attr) -> tuple[str, Any]:
    """Return the field of `AttrValue` that holds an attribute, and its content."""
    match attr:
        case bool():
            return "b", attr
        case int() if -(1 << 63) <= attr < 1 << 63:
            return "i", attr
        case float() if _fits_float32(attr):
            return "f", attr
        case bytes():
            return "s", _cut(attr)
        case DTypeAttr(dtype) if dtype in DTYPES:
            return "type", DTYPES[dtype]
        case ShapeAttr(shape):
            return "shape", shape_proto(shape)
        case FunctionAttr(name):
            return "func", NameAttrList(name=anyascii(name))
        case Tensor() if (tensor := _tensor_proto(attr)) is not None:
            return "tensor", tensor
    return "s", text_value(format_attr(attr))


def _fits_float32(number: float) -> bool:
    return number == 0 or not math.isfinite(number) or 1e-45 <= abs(number) <= 3.4028235e38


def _list_value(items: tuple[Attr, ...]) -> AttrValue:
    if len(items) > _LONGEST_LIST:
        return AttrValue(s=text_value(format_attr(items)))
    typed = [_typed(item) for item in items]
    fields = {field for field, _ in typed}
    if len(fields) > 1 or any(isinstance(item, tuple) for item in items):
        return AttrValue(s=text_value(format_attr(items)))
    content = {field: [value for _, value in typed] for field in fields}
    return AttrValue(list=AttrValue.ListValue(**content))


def _tensor_proto(tensor: Tensor) -> TensorProto | None:
    """Use the typed fields, which the dashboard shows as numbers. `None` if they cannot hold it."""
    if tensor.dtype not in DTYPES:
        return None
    proto = TensorProto(dtype=DTYPES[tensor.dtype], tensor_shape=shape_proto(tensor.shape))
    if tensor.values is None:
        return proto
    if tensor.dtype == "string":
        texts = (each if isinstance(each, bytes) else _encode(str(each)) for each in tensor.values)
        proto.string_val.extend(map(_cut, texts))
        return proto
    if tensor.dtype not in _VALUE_FIELDS:
        return None
    field, convert = _VALUE_FIELDS[tensor.dtype]
    try:
        getattr(proto, field).extend(map(convert, tensor.values))
    except (ValueError, TypeError, OverflowError):
        return None
    return proto


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _cut(text: bytes) -> bytes:
    """Shorten text, ending with a checksum so that different originals stay different."""
    if len(text) <= _LONGEST_TEXT:
        return text
    start = text[:_LONGEST_TEXT].decode(errors="ignore")
    return _encode(f"{start}... ({len(text):,} bytes, crc32 {zlib.crc32(text):08x})")
