"""The values that a node's attributes can hold. All are immutable and free of frameworks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from exporter.ir.dtypes import rounded_to
from exporter.ir.tensors import Scalar, Shape, Tensor, format_shape


@dataclass(frozen=True, slots=True)
class DTypeAttr:
    """An attribute that is a dtype, such as the target of a cast."""

    dtype: str


@dataclass(frozen=True, slots=True)
class ShapeAttr:
    """An attribute that is a shape."""

    shape: Shape


@dataclass(frozen=True, slots=True)
class FunctionAttr:
    """An attribute that names a function."""

    name: str


Attr: TypeAlias = "Scalar | Tensor | DTypeAttr | ShapeAttr | FunctionAttr | tuple[Attr, ...] | None"


def format_attr(attr: Attr, all_digits: bool = False) -> str:
    """Spell an attribute for people, in full."""
    match attr:
        case tuple():
            return f"[{', '.join(format_attr(each, all_digits) for each in attr)}]"
        case float() if all_digits or (attr.is_integer() and abs(attr) < 1e16):
            return str(attr)
        case float() if attr == rounded_to("float32", attr):  # Without the digits that it gained.
            spellings = (float(f"{attr:.{digits}g}") for digits in range(1, 10))
            return str(next(each for each in spellings if rounded_to("float32", each) == attr))
        case bytes():
            return attr.decode(errors="backslashreplace")
        case DTypeAttr(name) | FunctionAttr(name):
            return name
        case ShapeAttr(shape):
            return format_shape(shape)
        case Tensor(dtype, shape, values):
            described = f"{dtype or 'unknown'} {format_shape(shape)}"
            return described if values is None else f"{described} {format_attr(values, all_digits)}"
    return str(attr)
