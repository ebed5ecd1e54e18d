"""What a live layer says of itself."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from exporter.ir import Attr, Node, Scope
from exporter.readers.keras.arguments import by_name
from exporter.readers.keras.assembly import Assembly, Operand, Weight, without_shared_prefix
from exporter.readers.keras.compat import CONTROL_FLOW, PACKAGES, Network, keras_of
from exporter.readers.keras.live.failures import ModelError, model_code
from exporter.readers.keras.ops import CUSTOM, opens_in_time, operation_key, tensorflow_key
from exporter.readers.keras.settings import TF_OP_LAYERS, settings, snake_case
from exporter.readers.keras.variables import LEARNED
from exporter.readers.toolkit.calls import argument_names

_MOST_PARAMETERS = 32
"""How far into a signature to look for the place of an argument that is passed by keyword."""
_WRAPPERS = ("Lambda", "Pipeline", "SpectralNormalization", "RematWrapper")
"""Keras's own layers that do little but run the user's function or layers."""
_RECURRENT = ("RNN", "StackedRNNCells", "Bidirectional")


def sizes_of(tensor: Any) -> tuple[int | None, ...] | None:
    """Return a tensor's shape in plain numbers, if its rank is known."""
    if getattr(tensor.shape, "rank", 0) is None:
        return None
    return tuple(None if size is None else int(size) for size in tensor.shape)


def network_of(layer: Any) -> Network | None:
    """Return the Functional model that is all that a layer does, if there is one."""
    keras = keras_of(layer)
    is_plain_model = isinstance(layer, keras.keras.Model) and _is_standard(layer)
    return keras.network(layer) if is_plain_model else None


def opens(layer: Any) -> bool:
    """Tell whether a layer shows what its `call` does: all but Keras's own building blocks."""
    keras, op = keras_of(layer), _op_of(layer)
    if not isinstance(layer, keras.layers.Layer):
        return control_operation(layer) is not None
    if isinstance(layer, keras.keras.Model) or not _is_standard(layer) or op in _WRAPPERS:
        return True
    inside = keras.sublayers(layer)
    if op == "TimeDistributed":
        return any(opens(x) or opens_in_time(_op_of(x)) for x in inside)
    return op in _RECURRENT and any(opens(x) or _op_of(x).startswith("Conv") for x in inside)


def control_operation(operation: Any) -> str | None:
    """Return the function of `keras.ops` behind a Functional model's loop or branch."""
    name = snake_case(type(operation).__name__)
    is_layer = isinstance(operation, keras_of(operation).layers.Layer)
    return name if name in CONTROL_FLOW and not is_layer else None


def has_sublayers(layer: Any) -> bool:
    """Tell whether a layer that stays closed hides other layers."""
    keras = keras_of(layer)
    return isinstance(layer, keras.keras.Model) or bool(keras.sublayers(layer))


def declares_shape(layer: Any) -> bool:
    """Tell whether a layer says what shape it gives without being called."""
    base = keras_of(layer).layers.Layer
    return (
        isinstance(layer, base)
        and type(layer).compute_output_shape is not base.compute_output_shape
    )


def _is_from_keras(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).partition(".")[0] in PACKAGES


def _is_standard(layer: Any) -> bool:
    return _is_from_keras(type(layer).call)


def _op_of(layer: Any) -> str:
    """Return a layer's class or, if that only inherits its `call`, the class of Keras above it."""
    classes = filter(_is_from_keras, type(layer).__mro__) if _is_standard(layer) else [type(layer)]
    return next(iter(classes)).__name__


def variables(layer: Any) -> Iterator[tuple[Scope, Any, Weight]]:
    """Yield each weight of a layer once, with the names of the sublayers that lead to it."""
    keras = keras_of(layer)
    pending: list[tuple[Scope, Any]] = [((), layer)]
    seen: set[int] = set()
    while pending:
        path, owner = pending.pop()
        if id(owner) in seen:
            continue
        seen.add(id(owner))
        for each, name, is_state, trainable in keras.own_variables(owner):
            if id(each) not in seen:
                seen.add(id(each))
                is_buffer = is_state and name not in LEARNED
                dtype = keras.dtype_name(each.dtype)
                yield path, each, Weight(name, sizes_of(each), dtype, is_buffer, trainable)
        pending += [((*path, inner.name), inner) for inner in reversed(keras.sublayers(owner))]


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
    op, attrs = _op_of(layer), _settings(layer) | attrs
    if op != type(layer).__name__:
        attrs["subclass"] = type(layer).__name__
    node = assembly.call(op, path, operands, attrs, weights, _key(layer, op, attrs))
    assembly.callees[node] = id(layer), [label for label, _ in operands]
    return node


def _key(layer: Any, op: str, attrs: Mapping[str, Attr]) -> str | None:
    if op in TF_OP_LAYERS:
        return tensorflow_key(attrs.get("function"))
    if not _is_standard(layer):
        return CUSTOM
    return None if isinstance(layer, keras_of(layer).layers.Layer) else operation_key(op)


def _settings(layer: Any) -> dict[str, Attr]:
    try:
        with model_code():
            config = layer.get_config()
    except ModelError:  # A user's layer need not be serialisable.
        return {}
    return settings(config) if isinstance(config, Mapping) else {}
