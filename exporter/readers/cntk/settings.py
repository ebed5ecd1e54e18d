"""A function's settings as attributes, turned to the order of CNTK's Python API."""

from __future__ import annotations

from typing import Any

from exporter.ir import Attr, DTypeAttr
from exporter.readers.cntk.model import Axis, Function, StoredShape, dtype_name
from exporter.readers.cntk.ops import LEADING_AXIS

_END_OF_STATIC_AXES = 2**31 - 3
_LEFT_OUT = {"rngSeed", "rngOffset", "maxTempMemSizeInSamples"}  # Run-time state and tuning.
_PER_AXIS = {"autoPadding", "sharing", "paddingHead", "paddingFoot"}
_CHOICES = {"poolingType": ("max", "average"), "paddingMode": ("constant", "reflect", "symmetric")}


def attributes(function: Function) -> dict[str, Attr]:
    """Return the settings that say what a primitive computes."""
    return {
        key: _setting(function.op, key, value)
        for key, value in sorted(function.settings.items())
        if key not in _LEFT_OUT
    }


def _setting(op: str, key: str, value: Any) -> Attr:
    if isinstance(value, list) and (key in _PER_AXIS or op == "TransposeAxes"):
        return _attr(value[::-1])
    if isinstance(value, int) and key == "newDataType":
        return DTypeAttr(dtype_name(value) or "unknown")
    if isinstance(value, int) and 0 <= value < len(_CHOICES.get(key, ())):
        return _CHOICES[key][value]
    return _attr(value)


def _attr(value: Any) -> Attr:
    match value:
        case Axis(position) if position == _END_OF_STATIC_AXES:
            return LEADING_AXIS
        case Axis():
            return -1 - value.position if value.is_static else value.name
        case StoredShape(dims):
            return dims[::-1]
        case list():
            return tuple(map(_attr, value))
        case dict():
            return tuple((key, _attr(value[key])) for key in sorted(value))
    plain: Attr = value
    return plain
