"""All kinds of model pass their tensors by name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeVar

from exporter.errors import MalformedError
from exporter.ir import GraphBuilder, Value
from exporter.readers.coreml.parse import Feature

T = TypeVar("T")


def add_inputs(builder: GraphBuilder, inputs: Iterable[Feature]) -> dict[str, Value]:
    """Add a model's inputs, and return them by name."""
    values = {}
    for name, dtype, shape, attrs in inputs:
        values[name] = builder.input(name, dtype, shape)
        values[name].producer.attrs |= attrs
    return values


def look_up(values: Mapping[str, T], name: str) -> T:
    """Return what a name stands for."""
    if name not in values:
        raise MalformedError(f"{name!r} is read, but nothing makes it")
    return values[name]
