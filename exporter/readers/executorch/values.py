"""A method's table of values, which its instructions refer to by their places."""

from __future__ import annotations

from dataclasses import dataclass

from exporter.errors import MalformedError
from exporter.ir import Attr
from exporter.ir.tensors import Shape, shape_of
from exporter.readers.toolkit.flatbuffer import Table

_DTYPES = dict(enumerate(["uint8", "int8", "int16", "int32", "int64"]))
_DTYPES |= {5: "float16", 6: "float32", 7: "float64", 9: "complex64", 10: "complex128", 11: "bool"}
_DTYPES |= {12: "qint8", 13: "quint8", 14: "qint32", 15: "bfloat16", 16: "quint4x2", 17: "quint2x4"}
_DTYPES |= {22: "bits16", 23: "float8_e5m2", 24: "float8_e4m3fn", 25: "float8_e5m2fnuz"}
_DTYPES |= {26: "float8_e4m3fnuz", 27: "uint16", 28: "uint32", 29: "uint64"}

_INT, _BOOL, _DOUBLE, _TENSOR, _STRING, _INTS, _DOUBLES, _BOOLS, _TENSORS, _OPTIONALS = range(2, 12)
_NUMBERS = {_INT: ("q", "int64"), _BOOL: ("?", "bool"), _DOUBLE: ("d", "float64")}
_EXTERNAL = 1


@dataclass(frozen=True, slots=True)
class Slot:
    """One value: a tensor, a literal, or a list of other values."""

    dtype: str | None = None
    shape: Shape = None
    is_tensor: bool = False
    is_constant: bool = False
    name: str = ""
    layout: str | None = None
    address: tuple[int, ...] | None = None
    """The buffer and the offset that are planned for a tensor."""
    literal: Attr = None
    members: tuple[int, ...] | None = None
    """The places of a list's items. That of an omitted tensor is -1."""


def read_slot(value: Table) -> Slot:
    """Read an `EValue`."""
    kind, fields = value.number(0, "B"), value.table(1)
    if fields is None or kind < _INT:
        return Slot()
    if kind in _NUMBERS:
        letter, dtype = _NUMBERS[kind]
        zero = {"q": 0, "?": False, "d": 0.0}[letter]
        return Slot(dtype, (), literal=fields.number(0, letter, zero))
    if kind == _STRING:
        return Slot("string", (), literal=fields.text(0))
    if kind in (_DOUBLES, _BOOLS):
        return Slot(literal=fields.numbers(0, "d" if kind == _DOUBLES else "?"))
    if kind in (_INTS, _TENSORS, _OPTIONALS):
        return Slot(members=fields.numbers(0, "q" if kind == _INTS else "i"))
    if kind != _TENSOR:
        raise MalformedError(f"there is no type of value {kind}")
    code, planned, extra = fields.number(0, "b"), fields.table(6), fields.table(9)
    is_stored = fields.number(5, "I") > 0 or bool(extra and extra.number(2, "b") == _EXTERNAL)
    return Slot(
        _DTYPES.get(code, f"unknown({code})"),
        shape_of(fields.numbers(2, "i")),
        is_tensor=True,
        is_constant=is_stored and not planned,  # What has memory planned for it can change.
        name=extra.text(1) if extra else "",
        address=tuple(planned.number(slot, "I") for slot in range(3)) if planned else None,
        layout="NHWC" if fields.numbers(3, "B") == (0, 2, 3, 1) else None,
    )
