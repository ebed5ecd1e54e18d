"""How the table finds the arguments of a PyTorch op.

Every reader names them as PyTorch does. A tensor is the port `name`, and a list of tensors the
ports `name_0`, `name_1` and so on. Any other argument is the attribute `name`, in which text stands
for each number that is computed; those numbers are ports too. A default may be left out.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from exporter.ops import Op

_REQUIRED: Any = object()
_WORD = re.compile(r"[a-z_]+")


def arg(names: str, default: Any = _REQUIRED) -> Callable[[Op], Any]:
    """Return the setting that is an argument, which may go by several names."""

    def find(op: Op) -> Any:
        for name in names.split():
            if name in op.node.attrs:
                return _with_numbers(op, name, op.node.attrs[name])
            if name in op.node.input_names:
                return op.values(name)
        if default is _REQUIRED:
            raise ValueError(f"it has no argument {names!r}")
        return op.get(default)

    return find


def is_given(op: Op, name: str) -> bool:
    """Tell whether a call has an argument, of any type."""
    return name in op.node.attrs or bool(ports(op, name))


def ports(op: Op, name: str) -> list[int]:
    """Return the positions of the operands that make up one argument."""
    return [
        position
        for position, port in enumerate(op.node.input_names)
        if port == name or (port.startswith(f"{name}_") and port[len(name) + 1 :].isdigit())
    ]


def _with_numbers(op: Op, name: str, attr: Any) -> Any:
    entries = attr if isinstance(attr, tuple) else (attr,)
    if not any(isinstance(each, str) for each in entries):
        return attr
    if positions := ports(op, name):
        computed = [number for each in positions for number in op.values(each)]
        if len(computed) == sum(isinstance(each, str) for each in entries):
            numbers = iter(computed)
            return tuple(next(numbers) if isinstance(each, str) else each for each in entries)
    elif isinstance(attr, str) and _WORD.fullmatch(attr):
        return attr
    raise ValueError("the argument is not known")
