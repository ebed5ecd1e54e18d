"""The weights of live models, state dicts and trees of arrays."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from exporter import limits
from exporter.errors import UnsupportedModelError
from exporter.ir.weights import Weight, Weights
from exporter.readers.toolkit.objects import is_instance

_SPELLINGS = {
    "_orig_mod.": "",
    "_packed_params._packed_params.0": "weight",
    "_packed_params._packed_params.1": "bias",
}
"""How compiled and quantised PyTorch modules name their weights, and what the graph calls them."""


def live_weights(model: Any) -> Weights | None:
    """Return an object's weights, or `None` if we do not know where it keeps them."""
    from exporter.readers.toolkit.weight_values import live_weight

    if any(is_instance(model, each, "Layer") for each in ("keras", "tf_keras")):
        arrays = dict(_keras_variables(model))
    elif isinstance(model, Mapping):
        arrays = dict(_leaves(model, ()))
    elif callable(getattr(model, "state_dict", None)):
        arrays = dict(_leaves(model.state_dict(), ()))
    elif is_instance(model, "flax", "Module") and hasattr(model, "apply"):
        arrays = dict(_leaves(model.variables if model.scope else {}, ()))
    elif any(is_instance(model, each, "Module") for each in ("flax", "equinox")):
        arrays = dict(_jax_leaves(model))
    else:
        return None
    distinct: dict[Hashable, Weight] = {}
    return {
        _plain(name): distinct.setdefault(_identity(array) or name, live_weight(name, array))
        for name, array in arrays.items()
    }


def unsaved_buffers(model: Any) -> Weights:
    """Return the buffers that a PyTorch module leaves out of its state dict."""
    from exporter.readers.toolkit.weight_values import live_weight

    saved = model.state_dict()
    buffers = ((name, each) for name, each in model.named_buffers() if name not in saved)
    return {_plain(name): live_weight(name, each) for name, each in buffers}


def _plain(name: str) -> str:
    for spelled, plain in _SPELLINGS.items():
        name = name.replace(spelled, plain)
    return name


def _identity(array: Any) -> Hashable:
    """Return what tied tensors have in common. A state dict has another object for each name."""
    if is_instance(array, "torch", "Tensor") and type(array).__name__ in ("Tensor", "Parameter"):
        is_stored = "strided" in str(array.layout) and array.data_ptr()
        return is_stored and (
            array.device,
            array.data_ptr(),
            array.dtype,
            array.shape,
            array.stride(),
        )
    return None


def _is_array(item: Any) -> bool:
    if is_instance(item, "torch", "UninitializedTensorMixin"):
        raise UnsupportedModelError("A lazy module has no weights to compare yet. Call it once.")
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

    if is_nnx := is_instance(model, "flax", "Module"):
        from flax import nnx

        model = nnx.state(model, nnx.Not(nnx.RngState))
    for path, leaf in jax.tree_util.tree_flatten_with_path(model)[0]:
        if _is_array(leaf):
            name = ".".join(str(key).strip(".[]'") for key in path)
            yield name.removesuffix(".value") if is_nnx else name, leaf
