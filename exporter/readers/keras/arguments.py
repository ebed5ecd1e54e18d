"""Tells the operands of a call from its settings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from exporter.ir import Attr, Tensor
from exporter.readers.keras.settings import to_attr

_NUMBERS = (bool, int, float)
_OPERAND_NAMES = ("x", "y", "x1", "x2")
"""The arguments in which a plain number is an operand, as in `1 - x`."""


def split_arguments(
    arguments: Mapping[str, Any], is_tensor: Callable[[Any], bool]
) -> tuple[list[tuple[str, Any]], dict[str, Attr]]:
    """Return the operands with their labels, a number as a `Tensor`, and the other arguments."""
    operands: list[tuple[str, Any]] = []
    attrs: dict[str, Attr] = {}
    for name, argument in arguments.items():
        if tensors := [each for each in leaves(argument, name) if is_tensor(each[1])]:
            operands += tensors
        elif name in _OPERAND_NAMES and type(argument) in _NUMBERS:
            operands.append((name, Tensor(None, (), (argument,))))
        elif (attr := to_attr(argument)) is not None:
            attrs[name] = attr
    return operands, attrs


def by_name(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return all arguments of a call by name."""
    return {**dict(zip(names, args, strict=True)), **kwargs}


def leaves(structure: Any, label: str = "") -> Iterator[tuple[str, Any]]:
    """Yield what nested containers hold, in Keras's order, each with a label such as `inputs.0`."""
    children: Any
    if isinstance(structure, Mapping):
        ordered = hasattr(structure, "move_to_end")
        children = [(key, structure[key]) for key in (structure if ordered else sorted(structure))]
    elif isinstance(structure, list | tuple):
        children = zip(getattr(structure, "_fields", range(len(structure))), structure, strict=True)
    elif isinstance(structure, slice):
        children = {"start": structure.start, "stop": structure.stop}.items()
    else:
        yield label, structure
        return
    for key, child in children:
        yield from leaves(child, f"{label}.{key}" if label else str(key))


def output_names(labels: Sequence[str]) -> list[str]:
    """Name a model's results from their labels: a key as it is, a position as `output_1`."""
    if len(labels) == 1 and not labels[0][:1].isalpha():
        return ["output"]
    return [f"output_{label}" if label[:1].isdigit() else label for label in labels]
