"""What the `tflite` package's schema tells: the names of codes, and each operator's settings."""

from __future__ import annotations

import inspect
import re
import struct
from functools import cache
from typing import Any

from flatbuffers import flexbuffers

from exporter.errors import MalformedError
from exporter.ir import Attr, DTypeAttr
from exporter.readers.tflite.compat import tflite
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.flatbuffer import Table


def _names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


# The codes that are spelled out here are newer than the package.
_OPS = {209: "STABLEHLO_CASE", **_names(tflite.BuiltinOperator)}
_DTYPES = {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
_DTYPES |= _names(tflite.TensorType)
_UNIONS = {3: _names(tflite.BuiltinOptions), 11: _names(tflite.BuiltinOptions2)}
"""The tables of options that an operator can have, by the slot of their type."""
_CUSTOM_OPTIONS = 5
_ENUMS = {
    "Padding": _names(tflite.Padding),
    "FusedActivationFunction": _names(tflite.ActivationFunctionType),
    "WeightsFormat": _names(tflite.FullyConnectedOptionsWeightsFormat),
    "KernelType": _names(tflite.LSTMKernelType),
    "Mode": _names(tflite.MirrorPadMode),
    "ComparisonDirection": _names(tflite.StablehloComparisonDirection),
}
_DTYPE_FIELDS = re.compile(r"(In|Out)DataType|(Idx)?Out(put)?Type|(Key|Value)Dtype")
_HELPERS = ("Init", "Length", "IsNone", "AsNumpy")
_FLEXIBLE_FIELDS = ("CompositeAttributes", "CustomAttributes")
_LONGEST_SETTING = 1 << 12
_MOST_FLEXIBLE_BYTES = 1 << 16
_MOST_FLEXIBLE_ITEMS = 64


def op_name(code: int, custom: str) -> str:
    """Return an operator's name. A code that we do not know shows by its number."""
    name = _OPS.get(code, f"BUILTIN_{code}")
    return custom if custom and name == "CUSTOM" else name


def dtype_name(code: int) -> str:
    """Return the name of a `TensorType`."""
    return _DTYPES[code].lower() if code in _DTYPES else f"unknown({code})"


def read_options(operator: Table, file: ModelFile) -> dict[str, Attr]:
    """Return the settings by the schema's own names. Options newer than our schema are left out."""
    attrs = _flexible(operator.blob(_CUSTOM_OPTIONS, _MOST_FLEXIBLE_BYTES))
    for slot, names in _UNIONS.items():
        schema = getattr(tflite, names.get(operator.number(slot, "B"), ""), None)
        if schema is not None and (table := operator.table(slot + 1)):
            options = schema()
            options.Init(file.data, table.position)
            try:
                attrs |= _settings(options)
            except struct.error as error:
                raise MalformedError("an operator's options point outside the file") from error
    return attrs


def _settings(options: Any) -> dict[str, Attr]:
    attrs: dict[str, Attr] = {}
    for field, key in _fields(options.__class__):
        read = getattr(options, field)
        if hasattr(options, f"{field}Length"):
            length = getattr(options, f"{field}Length")()
            if field in _FLEXIBLE_FIELDS and length <= _LONGEST_SETTING:
                attrs = _flexible(bytes(map(read, range(length)))) | attrs
            elif length <= _LONGEST_SETTING:
                attrs[key] = tuple(map(read, range(length)))
        elif isinstance(value := read(), bytes):
            attrs[key] = value[:_LONGEST_SETTING].decode(errors="replace")
        elif _DTYPE_FIELDS.fullmatch(field):
            attrs[key] = DTypeAttr(dtype_name(value))
        elif value is not None:
            attrs[key] = _ENUMS.get(field, {}).get(value, value)
    return attrs


@cache
def _fields(schema: Any) -> list[tuple[str, str]]:
    """Return each accessor of a generated class, with its field's name in the schema."""
    return [
        (name, re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower())
        for name, member in vars(schema).items()
        if inspect.isfunction(member) and not name.endswith(_HELPERS)
    ]


def _flexible(data: bytes | None) -> dict[str, Attr]:
    """Return the plain entries of a FlexBuffer map. A custom op may store anything else there."""
    try:
        if not data or not (root := flexbuffers.GetRoot(data)).IsMap:
            return {}
        keys, values = root.AsMap.Keys, root.AsMap.Values
        pairs = [(keys[i], values[i]) for i in range(min(len(values), _MOST_FLEXIBLE_ITEMS))]
        return {
            key.AsKey: value.Value
            for key, value in pairs
            if value.IsNumeric or value.IsBool or value.IsString
        }
    except (ValueError, LookupError, AssertionError, OverflowError, struct.error):
        return {}
