"""The weights of live models, state dicts and trees of arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from exporter import limits
from exporter.ir.weights import Weights
from exporter.readers.toolkit.objects import is_instance

_WRAPPER = "_orig_mod."


def live_weights(model: Any) -> Weights | None:
    """Return an object's weights, or `None` if we do not know where it keeps them."""
    from exporter.readers.toolkit.weight_values import live_weight

    if any(is_instance(model, each, "Layer") for each in ("keras", "tf_keras")):
        arrays = dict(_keras_variables(model))
    elif isinstance(model, Mapping):
        arrays = dict(_leaves(model, ()))
    elif callable(getattr(model, "state_dict", None)):
        arrays = dict(_leaves(model.state_dict(), ()))
    elif any(is_instance(model, each, "Module") for each in ("flax", "equinox")):
        arrays = dict(_jax_leaves(model))
    else:
        return None
    return {name.replace(_WRAPPER, ""): live_weight(name, array) for name, array in arrays.items()}


def _is_array(item: Any) -> bool:
    return hasattr(item, "shape") and hasattr(item, "dtype") and "key<" not in str(item.dtype)


def _leaves(item: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    limits.NESTING.check(len(path))
    if isinstance(item, Mapping | list | tuple):
        for key, inner in item.items() if isinstance(item, Mapping) else enumerate(item):
            yield from _leaves(inner, (*path, str(key)))
    elif _is_array(item):
        yield ".".join(path), item


def _keras_variables(model: Any) -> Iterator[tuple[str, Any]]:
    seen: set[str] = set()
    for variable in model.weights:
        name = (getattr(variable, "path", None) or variable.name).removesuffix(":0")
        while name in seen:
            name += "_"
        seen.add(name)
        yield name, variable


def _jax_leaves(model: Any) -> Iterator[tuple[str, Any]]:
    import jax

    if is_instance(model, "flax", "Module") and not hasattr(model, "apply"):
        from flax import nnx

        model = nnx.state(model)
    for path, leaf in jax.tree_util.tree_flatten_with_path(model)[0]:
        if _is_array(leaf):
            names = (str(key).strip(".[]'") for key in path)
            yield ".".join(name for name in names if name != "value"), leaf
