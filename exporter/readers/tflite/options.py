"""An operator's settings, from whichever table of options it carries."""

from __future__ import annotations

import inspect
import re
import struct
from functools import cache
from typing import Any

from flatbuffers import flexbuffers

from exporter.ir import Attr, DTypeAttr
from exporter.readers.tflite.compat import tflite
from exporter.readers.tflite.tensors import dtype_name
from exporter.readers.tflite.vectors import Vectors, enum_names

_UNIONS = {
    "BuiltinOptions": enum_names(tflite.BuiltinOptions),
    "BuiltinOptions2": enum_names(tflite.BuiltinOptions2),
}
_ENUMS = {
    "Padding": enum_names(tflite.Padding),
    "FusedActivationFunction": enum_names(tflite.ActivationFunctionType),
    "WeightsFormat": enum_names(tflite.FullyConnectedOptionsWeightsFormat),
    "KernelType": enum_names(tflite.LSTMKernelType),
    "Mode": enum_names(tflite.MirrorPadMode),
    "ComparisonDirection": enum_names(tflite.StablehloComparisonDirection),
}
_DTYPE_FIELDS = re.compile(r"(In|Out)DataType|(Idx)?Out(put)?Type|(Key|Value)Dtype")
_HELPERS = ("Init", "Length", "IsNone", "AsNumpy")
_FLEXIBLE_FIELDS = ("CompositeAttributes", "CustomAttributes")
_MOST_FLEXIBLE_BYTES = 1 << 16
_MOST_FLEXIBLE_ITEMS = 64


def read_options(operator: Any, vectors: Vectors) -> dict[str, Attr]:
    """Return the settings by the schema's own names. Options newer than our schema are left out."""
    attrs = _flexible(operator, "CustomOptions", vectors)
    for union, names in _UNIONS.items():
        schema = getattr(tflite, names.get(getattr(operator, f"{union}Type")(), ""), None)
        if schema is None or (table := getattr(operator, union)()) is None:
            continue
        options = schema()
        options.Init(table.Bytes, table.Pos)
        for field, key in _fields(schema):
            if field in _FLEXIBLE_FIELDS:
                attrs = _flexible(options, field, vectors) | attrs
            elif hasattr(schema, f"{field}Length"):
                attrs[key] = tuple(vectors.items(options, field))
            elif (value := getattr(options, field)()) is not None:
                attrs[key] = _setting(field, value, vectors)
    return attrs


@cache
def _fields(schema: type) -> list[tuple[str, str]]:
    """Return each accessor of a generated class, with its field's name in the schema."""
    return [
        (name, re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower())
        for name, member in vars(schema).items()
        if inspect.isfunction(member) and not name.endswith(_HELPERS)
    ]


def _setting(field: str, value: Any, vectors: Vectors) -> Any:
    if isinstance(value, bytes):
        return vectors.text(value)
    if _DTYPE_FIELDS.fullmatch(field):
        return DTypeAttr(dtype_name(value))
    return _ENUMS.get(field, {}).get(value, value)


def _flexible(table: Any, field: str, vectors: Vectors) -> dict[str, Attr]:
    """Return the plain entries of a FlexBuffer map. A custom op may store anything else there."""
    if not 0 < getattr(table, f"{field}Length")() <= _MOST_FLEXIBLE_BYTES:
        return {}
    data = bytes(vectors.items(table, field))
    try:
        entries = flexbuffers.GetRoot(data).AsMap
        keys, values = entries.Keys, entries.Values
        pairs = [(keys[i], values[i]) for i in range(min(len(entries), _MOST_FLEXIBLE_ITEMS))]
        return {
            key.AsKey: value.Value
            for key, value in pairs
            if value.IsNumeric or value.IsBool or value.IsString
        }
    except (TypeError, ValueError, LookupError, AssertionError, OverflowError, struct.error):
        return {}
