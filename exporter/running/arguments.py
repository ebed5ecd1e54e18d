"""The arrays among a model's example inputs, wherever in them they lie."""

from __future__ import annotations

import dataclasses
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from exporter.errors import UsageError
from exporter.ir.tensors import PREVIEW_ELEMENTS
from exporter.readers.toolkit.calls import InputSpec, argument_names, call_arguments
from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.pytree_paths import leaf_at
from exporter.running.feeds import as_array, is_array

_DESCRIPTIONS = ("InputSpec", "KerasTensor", "ShapeDtypeStruct", "TensorSpec")
_KEYS = ("key", "rng", "rngs")


class Arguments(NamedTuple):
    """Inputs, as `read` takes them."""

    inputs: Any
    kwargs: Mapping[str, Any]
    moves_channels: bool = False

    def mapped(self, change: Callable[[Any], Any]) -> Arguments:
        """Return the arguments with each array changed."""
        inputs, kwargs = (_mapped(each, change) for each in (self.inputs, self.kwargs))
        return self._replace(inputs=inputs, kwargs=kwargs)

    def leaves(self) -> Iterator[tuple[str, Any]]:
        """Yield what the containers hold, each with its key or, if it has none, with `""`."""
        pending: list[tuple[str, Any]] = [("", self.kwargs), ("", self.inputs)]
        while pending:
            name, item = pending.pop()
            if isinstance(item, Mapping):
                pending += [(f"{name}.{k}" if name else str(k), x) for k, x in item.items()][::-1]
            elif isinstance(item, list | tuple):
                pending += [(name and f"{name}.{at}", x) for at, x in enumerate(item)][::-1]
            else:
                yield name, item

    def arrays(self) -> dict[str, Any]:
        """Return each array and number as NumPy's, by its key or else by its place, as `#0`."""
        places = itertools.count()
        found = ((name, x) for name, x in self.leaves() if is_array(x) or type(x) in (int, float))
        return {name or f"#{next(places)}": as_array(item) for name, item in found}

    def made_up(self) -> Arguments:
        """Return the arguments with noise in the place of each `InputSpec`."""
        labels = map(str, itertools.count())
        return self.mapped(lambda x: as_array(x, next(labels)) if isinstance(x, InputSpec) else x)


def with_batch(model: Any, given: Arguments, batch: int) -> Arguments | None:
    """Repeat or drop examples. The batch is the first axis of the first array, if there is one."""
    weights = _weights_among(model, given)
    found: list[Any] = []
    given.mapped(lambda array: found.append(array) or array)  # type: ignore[func-returns-value]
    sizes = {id(x): x.shape[0] for x in found if len(x.shape) and id(x) not in weights}
    if not sizes:
        return None
    resized = {key for key, size in sizes.items() if size == next(iter(sizes.values()))}
    try:
        return given.mapped(lambda x: _resized(x, batch) if id(x) in resized else x)
    except Exception as error:  # Each framework has its own for a lack of memory.
        raise UsageError(
            f"Cannot make a batch of {batch:,} from the inputs: {str(error)[:200]}. "
            "Pass inputs of that size, or choose a smaller one."
        ) from error


def _weights_among(model: Any, given: Arguments) -> set[int]:
    """Return the identity of each array that is a weight or a random key, as JAX passes those."""
    args, kwargs = call_arguments(model, given.inputs, given.kwargs)
    named = dict(zip(argument_names(model, len(args)), args, strict=True)) | kwargs
    found = set()
    for argument, value in named.items():
        is_variables = isinstance(value, Mapping) and "params" in value
        for path, item in Arguments(None, {argument: value}).leaves():
            is_key = argument in _KEYS and "float" not in str(getattr(item, "dtype", ""))
            if is_key or leaf_at(argument, path.split(".")[1:], is_variables).is_weight:
                found.add(id(item))
    return found


def _resized(array: Any, batch: int) -> Any:
    if type(array).__name__ in _DESCRIPTIONS:
        name = {"name": array.name} if getattr(array, "name", None) else {}
        return type(array)((batch, *array.shape[1:]), array.dtype, **name)
    rows = np.resize(np.arange(array.shape[0]), batch)
    is_tensorflow = is_instance(array, "tensorflow", "Tensor", "Variable")
    return sys.modules["tensorflow"].gather(array, rows) if is_tensorflow else array[rows]


def listed_numbers(item: Any) -> Iterator[tuple[Any, ...]]:
    """Yield the elements of each short list of numbers. A framework makes a constant of it."""
    if isinstance(item, Mapping):
        item = tuple(item.values())
    if isinstance(item, list) and len(item) <= PREVIEW_ELEMENTS:
        leaves = tuple(leaf for _, leaf in Arguments(item, {}).leaves())
        if leaves[1:] and all(isinstance(leaf, int | float) for leaf in leaves):
            yield leaves
    if isinstance(item, list | tuple):
        yield from itertools.chain.from_iterable(map(listed_numbers, item))


def _mapped(item: Any, change: Callable[[Any], Any]) -> Any:
    """Look inside plain containers, dataclasses and a tokenizer's mapping."""
    if is_array(item):
        return change(item)
    is_record = dataclasses.is_dataclass(item) and not callable(item)
    if isinstance(item, Mapping):
        parts = dict(item)
    elif is_record:
        parts = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    elif isinstance(item, list | tuple):
        parts = dict(enumerate(item))
    else:
        return item
    changed = {key: _mapped(each, change) for key, each in parts.items()}
    if all(changed[key] is parts[key] for key in parts):
        return item
    if isinstance(item, Mapping):
        return changed
    if is_record:
        return dataclasses.replace(item, **changed)
    return getattr(type(item), "_make", type(item))(changed.values())
