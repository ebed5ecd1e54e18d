"""Takes values of an expected type from parsed JSON and the like, or says what is wrong."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from exporter.errors import MalformedError

T = TypeVar("T")

_REQUIRED: Any = object()
_WORDS = {dict: "an object", list: "a list", str: "text", int: "a whole number", bool: "a flag"}


def checked(value: object, expected: type[T], what: str) -> T:
    """Return a value if it has the type. `what` names it for the error."""
    if not isinstance(value, expected) or (expected is int and isinstance(value, bool)):
        raise MalformedError(f"{what} is not {_WORDS.get(expected, expected.__name__)}")
    return value


def member(record: Mapping[str, Any], key: str, expected: type[T], default: T = _REQUIRED) -> T:
    """Return a member of a record. A default stands in for one that is absent or `null`."""
    value = record.get(key)
    if value is None and default is _REQUIRED:
        raise MalformedError(f"{key!r} is missing")
    return default if value is None else checked(value, expected, repr(key))


def members(record: Mapping[str, Any], key: str, expected: type[T]) -> list[T]:
    """Return a member that is a list of one type. One that is absent is empty."""
    return [
        checked(each, expected, f"an entry of {key!r}") for each in member(record, key, list, [])
    ]
