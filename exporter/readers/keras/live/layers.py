"""What a live layer says of itself."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras

from exporter.ir import Attr, Category, Node, Scope
from exporter.readers.keras.arguments import by_name
from exporter.readers.keras.assembly import Assembly, Operand, Weight, without_shared_prefix
from exporter.readers.keras.settings import settings
from exporter.readers.toolkit.calls import argument_names

_LEARNED = ("kernel", "embeddings")
"""These stay parameters when quantisation replaces them by variables that cannot be trained."""
_MOST_PARAMETERS = 32
"""How far into a signature to look for the place of an argument that is passed by keyword."""


def network_of(layer: Any) -> Any:
    """Return the Functional model that is all that a layer does, if there is one."""
    if not (isinstance(layer, keras.Model) and _is_standard(layer)):
        return None
    return layer if isinstance(layer, keras.Function) else getattr(layer, "_functional", None)


def is_composite(layer: Any) -> bool:
    """Tell whether a layer opens as a scope: a model, or a user's layer made of layers."""
    has_parts = isinstance(layer, keras.Layer) and bool(layer._layers)
    return isinstance(layer, keras.Model) or (has_parts and not _is_standard(layer))


def declares_shape(layer: Any) -> bool:
    """Tell whether a layer says what shape it gives without being called."""
    default = keras.Layer.compute_output_shape
    return isinstance(layer, keras.Layer) and type(layer).compute_output_shape is not default


def _is_standard(layer: Any) -> bool:
    return str(getattr(type(layer).call, "__module__", "")).startswith("keras.")


def variables(layer: Any) -> Iterator[tuple[Scope, Any, Weight]]:
    """Yield each weight of a layer once, with the names of the sublayers that lead to it."""
    pending: list[tuple[Scope, Any]] = [((), layer)] if isinstance(layer, keras.Layer) else []
    seen: set[int] = set()
    while pending:
        path, owner = pending.pop()
        if id(owner) in seen:
            continue
        seen.add(id(owner))
        state = {id(each) for each in owner._non_trainable_variables}
        for each in (*owner._trainable_variables, *owner._non_trainable_variables):
            if id(each) not in seen:
                seen.add(id(each))
                is_buffer = id(each) in state and each.name not in _LEARNED
                shape = tuple(map(int, each.shape))
                yield path, each, Weight(each.name, shape, each.dtype, is_buffer, each.trainable)
        pending += [((*path, inner.name), inner) for inner in reversed(owner._layers)]


def call_arguments_of(layer: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of a call by name, in the order of the layer's signature."""
    names = argument_names(layer.call, len(args) + _MOST_PARAMETERS)
    given = by_name(argument_names(layer.call, len(args)), args, kwargs)
    return {name: given[name] for name in names if name in given} | given


def add_call(
    assembly: Assembly, layer: Any, path: Scope, operands: list[Operand], attrs: dict[str, Attr]
) -> Node:
    """Add one call of a layer that does not open, with all the weights within it."""
    found = list(variables(layer))
    names = without_shared_prefix([(*owners, weight.name) for owners, _, weight in found])
    weights: dict[Hashable, Weight] = {
        id(variable): replace(weight, name=name)
        for name, (_, variable, weight) in zip(names, found, strict=True)
    }
    category = None if _is_standard(layer) else Category.OTHER
    op = type(layer).__name__
    return assembly.call(op, path, operands, _settings(layer) | attrs, weights, category)


def _settings(layer: Any) -> dict[str, Attr]:
    try:
        return settings(layer.get_config())
    except Exception:  # A user's layer need not be serialisable.
        return {}
