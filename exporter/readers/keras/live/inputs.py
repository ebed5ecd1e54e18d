"""The symbolic arguments of a live model: from example inputs, or from what it declares."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import keras

from exporter.errors import UsageError
from exporter.readers.keras.arguments import leaves
from exporter.readers.toolkit.calls import (
    InputSpec,
    call_arguments,
    missing_inputs,
    required_arguments,
)
from exporter.readers.toolkit.reader import Request

Call = tuple[tuple[Any, ...], dict[str, Any]]


def has_examples(request: Request) -> bool:
    """Tell whether the user gave a tensor, and not only settings such as `training`."""
    return any(_is_array(leaf) for _, leaf in leaves([request.inputs, request.kwargs]))


def example_call(model: Any, request: Request) -> Call:
    """Return the arguments with a `KerasTensor` for each array. Values are never read."""
    args, kwargs = call_arguments(model.call, request.inputs, request.kwargs)
    if len(required_arguments(model.call)) == 1:  # Keras passes several inputs as one argument.
        if len(args) > 1 and all(_is_array(leaf) for _, leaf in leaves(args)):
            args = (args,)
        elif not args and required_arguments(model.call)[0] not in kwargs:
            named = {name: each for name, each in kwargs.items() if _is_array(each)}
            args, kwargs = (named,), {name: kwargs[name] for name in kwargs if name not in named}
    symbolic: Call = keras.tree.map_structure(_symbolic, (args, kwargs))
    return symbolic


def remembered_call(model: Any, request: Request) -> Call:
    """Return the arguments that a model was built for. Keras keeps their shapes, not dtypes."""
    config = (model.get_build_config() if model.built else None) or {}
    shapes = list(config.get("shapes_dict", config).values())
    if not shapes or None in shapes or len(shapes) != len(required_arguments(model.call)):
        raise missing_inputs(type(model).__name__, model.call)
    args = tuple(keras.tree.map_shape_structure(keras.KerasTensor, shape) for shape in shapes)
    return args, dict(request.kwargs or {})


def network_inputs(network: Any, request: Request) -> list[Any]:
    """Return a Functional model's own inputs, with the sizes of the examples if there are any."""
    declared = list(network.inputs)
    if not has_examples(request):
        return declared
    args, kwargs = example_call(network, request)
    given = args[0] if args else kwargs["inputs"]
    labels = [label for label, _ in leaves(network._inputs_struct)]
    for keys in (labels, [input_name(each) for each in declared]):
        if isinstance(given, Mapping) and given.keys() >= set(keys):
            given = [given[key] for key in keys]
    examples = [leaf for _, leaf in leaves(given)]
    if len(examples) != len(declared):
        names = ", ".join(map(input_name, declared))
        raise UsageError(
            f"{network.name} takes {len(declared)} inputs ({names}), but got {len(examples)}. "
            "Pass one for each, or leave the inputs out."
        )
    return [_sized(own, example) for own, example in zip(declared, examples, strict=True)]


def input_name(tensor: Any) -> str:
    """Return the name of the layer behind a Functional model's input, as its summary shows."""
    return str(getattr(tensor._keras_history.operation, "name", tensor.name))


def _sized(declared: Any, example: Any) -> Any:
    if example is None:  # An optional input.
        return declared
    shape = tuple(example.shape)
    # Keras adds or drops a last axis of size one.
    for candidate in (shape, (*shape, 1), shape[:-1] if shape[-1:] == (1,) else shape):
        pairs = list(zip(declared.shape, candidate, strict=False))
        if len(candidate) == len(declared.shape) and all(None in p or p[0] == p[1] for p in pairs):
            sizes = [given if own is None else own for own, given in pairs]
            return keras.KerasTensor(sizes, declared.dtype)
    raise UsageError(
        f"The input {input_name(declared)!r} has the shape {declared.shape}, but the example has "
        f"{shape}. Include the batch axis, or leave the inputs out."
    )


def _is_array(thing: Any) -> bool:
    return isinstance(thing, InputSpec) or (hasattr(thing, "shape") and hasattr(thing, "dtype"))


def _symbolic(thing: Any) -> Any:
    if not _is_array(thing):
        return thing
    try:
        is_text = getattr(thing.dtype, "kind", None) in ("U", "S", "O")
        dtype = "string" if is_text else keras.backend.standardize_dtype(thing.dtype)
    except ValueError as error:
        raise UsageError(f"Keras has no dtype {thing.dtype}. Use one such as float32.") from error
    # NumPy's default dtype says nothing of the model, which casts it on entry.
    dtype = keras.config.floatx() if dtype == "float64" else dtype
    return keras.KerasTensor(tuple(thing.shape), dtype)
