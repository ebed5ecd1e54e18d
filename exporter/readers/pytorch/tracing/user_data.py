"""Keeps the user's data out of the graph, where it travels as Python's numbers.

Such a number looks like any setting. So once there are some about, from a list or an array among
the inputs or from `.item()`, a number is shown only if the code or the module spells it out.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from dataclasses import replace
from types import FrameType
from typing import Any

import numpy as np

from exporter.ir import Node, Tensor
from exporter.readers.pytorch.tracing.invocations import Invocation
from exporter.readers.pytorch.tracing.scopes import Place
from exporter.readers.pytorch.tracing.structures import find

HIDDEN = "from the data"

_ELEMENTS = ("other", "value", "fill_value", "index", "min", "max", "exponent", "input")
"""The arguments in which a whole number is an element, and not a size or an axis."""


class UserData:
    """Knows which kinds of number are about."""

    def __init__(self) -> None:
        self._has_floats = self._has_integers = False

    def add_arguments(self, arguments: Any) -> None:
        """Note the arrays and the lists of numbers in a call's arguments."""
        for _, item in find(arguments, _is_data):
            self.add(item)

    def add(self, data: Any) -> None:
        """Note a number, a list or an array that has come to Python."""
        first = next(_numbers(data.flat[:1].tolist() if isinstance(data, np.ndarray) else data), 0)
        self._has_integers = True
        self._has_floats |= not isinstance(first, numbers.Integral)

    def hide_settings(self, node: Node, call: Invocation, place: Place) -> None:
        """Replace those of an op's settings that may be data."""
        if not self._has_integers:
            return
        for name in node.attrs.keys() & call.arguments.keys():
            suspects = [
                each
                for each in _numbers(call.arguments[name])
                if (name in _ELEMENTS if isinstance(each, numbers.Integral) else self._has_floats)
            ]
            if suspects and not _spelled_out(place).issuperset(suspects):
                node.attrs[name] = HIDDEN

    def literal(self, tensor: Tensor, call: Invocation, place: Place) -> Tensor:
        """Return a tensor that was made from Python's data, without values that may be data."""
        data = call.arguments.get("data")
        if self._has_integers or data is None or isinstance(data, np.ndarray):
            given = tensor.values or () if data is None else _numbers(data)
            if isinstance(data, np.ndarray) or not _spelled_out(place).issuperset(given):
                return replace(tensor, values=None)
        return tensor


def _is_data(item: Any) -> bool:
    is_numbers = isinstance(item, list | tuple) and item and isinstance(item[0], numbers.Number)
    return bool(is_numbers) or isinstance(item, np.ndarray | np.generic)


def _numbers(item: Any) -> Iterator[Any]:
    if isinstance(item, list | tuple | frozenset):
        for each in item:
            yield from _numbers(each)
    elif isinstance(item, numbers.Number) and not isinstance(item, bool):
        yield item


def _spelled_out(place: Place) -> set[Any]:
    """Return the numbers in the user's function and in the settings of its module."""
    constants = place.user.f_code.co_consts if isinstance(place.user, FrameType) else ()
    return set(_numbers([constants, place.call.settings]))
