"""Tells the weights among a call's arrays from its inputs, and names each from its pytree."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from exporter.errors import UsageError
from exporter.ir import NodeKind
from exporter.readers.jax.compat import is_nnx, key_name, variable_class
from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.pytree_paths import WEIGHT_NAMES, Leaf, leaf_at, weight


class Root:
    """An argument, the model itself, or something that a function closes over."""

    def __init__(self, name: str, value: Any, *, is_optional: bool = False) -> None:
        self.name, self.value, self._is_optional = name, value, is_optional
        self._graph, self._tree = None, value
        if is_nnx(value):  # Unlike a pytree, its graph keeps shared weights shared.
            self._graph, self._tree = sys.modules["flax.nnx"].split(value)

    def arrays(self) -> Iterator[tuple[Any, Leaf]]:
        """Yield each array with its role, in the order that `rebuild` takes them."""
        for path, item in jax.tree_util.tree_leaves_with_path(self._tree, is_leaf=_holds_weights):
            for rest, array in jax.tree_util.tree_leaves_with_path(item):
                if is_array(array):
                    keys = _keys(path if _is_box(item) and len(rest) == 1 else (*path, *rest))
                    leaf = self._leaf(keys, item, array)
                    optional = self._is_optional or leaf.kind is NodeKind.BUFFER
                    yield array, replace(leaf, is_optional=optional)

    def rebuild(self, tracers: Iterator[Any]) -> Any:
        """Return a copy with tracers in place of arrays. Other leaves stay as they are."""
        tree = jax.tree.map(lambda x: next(tracers) if is_array(x) else x, self._tree)
        return tree if self._graph is None else sys.modules["flax.nnx"].merge(self._graph, tree)

    def _leaf(self, keys: list[str], container: Any, array: Any) -> Leaf:
        named = [self.name, *keys] if self.name else keys
        if kind := variable_class(container):
            return weight(issubclass(kind, sys.modules["flax.nnx"].Param), named, named)
        if is_equinox(container) or self._graph is not None:
            is_float = jax.dtypes.issubdtype(abstract(array).dtype, np.inexact)
            return weight(is_float and self._graph is None, named, named)
        return leaf_at(self.name, keys, is_variables(self.value))


def label_of(path: Iterable[Any]) -> str:
    """Spell a pytree path: `layers.0.kernel`."""
    return ".".join(_keys(path))


def _keys(path: Iterable[Any]) -> list[str]:
    return list(map(key_name, path))


def is_array(thing: Any) -> bool:
    """Tell an array, or a description of one, from a setting."""
    return isinstance(thing, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct | InputSpec)


def abstract(array: Any) -> Any:
    """Return the shape and dtype of an array."""
    try:  # A float64 becomes a float32 in silence, as it does in a real call.
        dtype = jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)
    except TypeError as error:
        raise UsageError(f"JAX has no dtype {array.dtype!r}. Use one such as float32.") from error
    return jax.ShapeDtypeStruct(array.shape, dtype)


def is_equinox(thing: Any) -> bool:
    """Tell whether this is a module of Equinox."""
    return is_instance(thing, "equinox", "Module")


def is_variables(thing: Any) -> bool:
    """Tell whether this is what a Linen module's `init` returns."""
    return isinstance(thing, Mapping) and isinstance(thing.get("params"), Mapping)


def holds_model(name: str, thing: Any) -> bool:
    """Tell whether something that a function closes over is a module or its weights."""
    is_named = bool(WEIGHT_NAMES.fullmatch(name)) and isinstance(thing, Mapping | list | tuple)
    return is_nnx(thing) or is_equinox(thing) or is_variables(thing) or is_named


def _holds_weights(thing: Any) -> bool:
    return is_equinox(thing) or _is_box(thing)


def _is_box(thing: Any) -> bool:
    """Tell whether Flax has wrapped one array in this, to note its kind or its sharding."""
    return bool(variable_class(thing)) or is_instance(thing, "flax", "AxisMetadata")
