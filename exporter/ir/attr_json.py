"""Attributes as JSON: the spelling in which they are stored, and in which they are compared."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from exporter.ir.attrs import Attr, DTypeAttr, FunctionAttr, ShapeAttr, format_attr
from exporter.ir.tensors import Shape, Tensor

# These two are part of the stored format: with others, a model would differ from its own log.
_LONGEST_JSON = 2048
_START_KEPT = 128


def attrs_json(attrs: Mapping[str, Attr]) -> str:
    """Return a node's attributes as one JSON object, with the very long ones abridged."""
    if not attrs:
        return "{}"
    text = _encode(attrs)
    if len(text) <= _LONGEST_JSON:
        return text
    return _encode({key: abridge(attr) for key, attr in attrs.items()})


def abridge(attr: Attr) -> Attr:
    """Return an attribute or, if it is very long, text that holds its start and a digest."""
    text = _encode(attr)
    if len(text) <= _LONGEST_JSON:
        return attr
    digest = hashlib.sha256(text.encode()).hexdigest()[:32]
    return f"{format_attr(attr, all_digits=True)[:_START_KEPT]}... (sha256 {digest})"


def attr_from_json(data: Any) -> Attr:
    """Return the attribute for parsed JSON. Raises `ValueError` if there is none."""
    match data:
        case None | bool() | int() | float() | str():
            return data
        case list():
            return tuple(map(attr_from_json, data))
        case {"bytes": str(text)}:
            return text.encode("latin-1")
        case {"complex": [float(real), float(imaginary)]}:
            return complex(real, imaginary)
        case {"dtype": str(name)}:
            return DTypeAttr(name)
        case {"function": str(name)}:
            return FunctionAttr(name)
        case {"shape": shape}:
            return ShapeAttr(shape_from_json(shape))
        case {"tensor": [str() | None as dtype, shape, list() | None as values]}:
            elements: Any = attr_from_json(values)
            return Tensor(dtype, shape_from_json(shape), elements)
    raise ValueError("an attribute is of no known type")


def shape_from_json(data: Any) -> Shape:
    """Return the shape for parsed JSON. Raises `ValueError` if there is none."""
    if data is None:
        return None
    if type(data) is not list or not {int, str, type(None)}.issuperset(map(type, data)):
        raise ValueError("a shape is not a list of dimensions")
    return tuple(data)


def _tagged(attr: object) -> dict[str, Any]:
    """Spell what JSON has no type for."""
    match attr:
        case Tensor(dtype, shape, values):
            return {"tensor": (dtype, shape, values)}
        case bytes():
            return {"bytes": attr.decode("latin-1")}
        case complex():
            return {"complex": (attr.real, attr.imag)}
        case DTypeAttr(name):
            return {"dtype": name}
        case FunctionAttr(name):
            return {"function": name}
        case ShapeAttr(shape):
            return {"shape": shape}
    raise TypeError(f"{type(attr).__name__} is not a type of attribute")


_encode = json.JSONEncoder(separators=(",", ":"), default=_tagged, check_circular=False).encode
