"""The ways to call a live model on inputs that may have been meant for another."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from exporter.running.arguments import Arguments
from exporter.running.feeds import as_array
from exporter.running.layouts import channel_moves, has_channels


def calls_to_try(given: Arguments) -> Iterator[Arguments]:
    """Yield the call as given, then by position, and then both with their channels moved."""
    forms, arrays = [given], given.arrays()
    if isinstance(given.inputs, list):  # As a loader gives its tensors.
        forms.append(given._replace(inputs=tuple(given.inputs)))
    if any(not name.startswith("#") for name in arrays):
        settings = {key: each for key, each in given.kwargs.items() if key not in arrays}
        forms.append(Arguments(tuple(arrays.values()), settings))
    yield from forms
    if any(map(has_channels, arrays.values())):
        yield from itertools.starmap(_moved, itertools.product(forms, (0, 1)))


def _moved(given: Arguments, way: int) -> Arguments:
    def move(tensor: Any) -> Any:
        array = as_array(tensor)
        return channel_moves(array)[way] if has_channels(array) else tensor

    return given.mapped(move)._replace(moves_channels=True)


def parameters_of(model: Any) -> Mapping[str, inspect.Parameter]:
    """Return the parameters that a live model is called with."""
    try:
        return inspect.signature(getattr(model, "forward", model)).parameters
    except ValueError:  # It is compiled.
        return {}


def named_by_model(model: Any, seen: Mapping[str, Any], call: Arguments) -> dict[str, Any]:
    """Return the input tensors that a run has `seen`, in the order of the model's parameters.

    Its numeric settings follow them, because tracing can make inputs of those too.
    """
    parameters = parameters_of(model)
    order = {name: place for place, name in enumerate(parameters)}
    names = sorted(seen, key=lambda name: order.get(name.partition(".")[0], len(order)))
    given = call.arrays()
    arrays = {name: given.get(name, seen[name]) for name in names}
    if len(given) == len(names) and all(name.startswith("#") for name in given):
        arrays = dict(zip(names, given.values(), strict=True))  # Before any cast to half precision.
    numbers = {name: x for name, x in given.items() if not x.ndim and len(given) > len(names)}
    for name, parameter in parameters.items():
        if isinstance(setting := call.kwargs.get(name, parameter.default), int | float):
            numbers[name] = np.asarray(setting)
    return arrays | {name: each for name, each in numbers.items() if name not in arrays}
