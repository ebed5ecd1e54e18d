"""The symbolic arguments of a live model: from example inputs, or from what it declares."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from exporter.errors import UsageError
from exporter.readers.keras.arguments import leaves
from exporter.readers.keras.compat import HISTORY, Keras, Network, Remembered, keras_of
from exporter.readers.keras.live.layers import sizes_of
from exporter.readers.toolkit.calls import (
    call_arguments,
    missing_inputs,
    required_arguments,
)
from exporter.readers.toolkit.reader import Request
from exporter.running.feeds import is_array

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def has_examples(request: Request) -> bool:
    """Tell whether the user gave a tensor, and not only settings such as `training`."""
    return any(is_array(leaf) for _, leaf in leaves([request.inputs, request.kwargs]))


def given_call(model: Any, request: Request) -> Arguments:
    """Return the user's inputs as the arguments of a call."""
    args, kwargs = call_arguments(model.call, request.inputs, request.kwargs)
    if len(required_arguments(model.call)) == 1:  # Keras passes several inputs as one argument.
        if len(args) > 1 and all(is_array(leaf) for _, leaf in leaves(args)):
            args = (args,)
        elif not args and required_arguments(model.call)[0] not in kwargs:
            named = {name: each for name, each in kwargs.items() if is_array(each)}
            args, kwargs = (named,), {name: kwargs[name] for name in kwargs if name not in named}
    return args, kwargs


def example_call(model: Any, request: Request) -> Arguments:
    """Return the arguments with a `KerasTensor` for each array. Values are never read."""
    keras = keras_of(model)
    symbolic: Arguments = keras.tree.map_structure(
        partial(_symbolic, keras), given_call(model, request)
    )
    return symbolic


def remembered_arguments(model: Any) -> Remembered:
    """Return the arguments that a model was built for."""
    remembered = keras_of(model).remembered(model)
    if not remembered.args or len(remembered.args) < len(required_arguments(model.call)):
        raise missing_inputs(type(model).__name__, model.call)
    return remembered


def network_inputs(model: Any, network: Network, request: Request) -> list[Any]:
    """Return a Functional model's own inputs, with the sizes of the examples if there are any."""
    declared = [each for _, each in leaves(network.inputs)]
    if not has_examples(request):
        return declared
    keras, examples = (
        keras_of(model),
        in_declared_order(model, network, *example_call(model, request)),
    )
    return [_sized(keras, own, example) for own, example in zip(declared, examples, strict=True)]


def in_declared_order(model: Any, network: Network, args: Any, kwargs: Any) -> list[Any]:
    """Return what a call gives for each input of a Functional model."""
    labels, declared = map(list, zip(*leaves(network.inputs), strict=True))
    given = args[0] if args else kwargs["inputs"]
    for keys in (labels, [input_name(each) for each in declared]):
        if isinstance(given, Mapping) and given.keys() >= set(keys):
            given = [given[key] for key in keys]
    examples = [leaf for _, leaf in leaves(given)]
    if len(examples) != len(declared):
        names = ", ".join(map(input_name, declared))
        raise UsageError(
            f"{model.name} takes {len(declared)} inputs ({names}), but got {len(examples)}. "
            "Pass one for each, or leave the inputs out."
        )
    return examples


def input_name(tensor: Any) -> str:
    """Return the name of the layer behind a Functional model's input, as its summary shows."""
    return str(getattr(HISTORY.of(tensor)[0], "name", tensor.name))


def _sized(keras: Keras, declared: Any, example: Any) -> Any:
    if example is None or not keras.is_dense(declared):  # The input is optional, or has no sizes.
        return declared
    shape, own = tuple(example.shape), sizes_of(declared)
    # Keras adds or drops a last axis of size one, and takes a batch of any size.
    for candidate in (shape, (*shape, 1), shape[:-1] if shape[-1:] == (1,) else shape):
        fixed = (None,) * len(candidate) if own is None else own
        pairs = list(zip(fixed, candidate, strict=False))
        if len(candidate) == len(fixed) and all(None in p or p[0] == p[1] for p in pairs[1:]):
            sizes = [size if given is None else given for size, given in pairs]
            return keras.symbolic(sizes, declared.dtype)
    raise UsageError(
        f"The input {input_name(declared)!r} has the shape {declared.shape}, but the example has "
        f"{shape}. Include the batch axis, or leave the inputs out."
    )


def _symbolic(keras: Keras, thing: Any) -> Any:
    if not is_array(thing):
        return thing
    try:
        is_text = getattr(thing.dtype, "kind", None) in ("U", "S", "O")
        dtype = "string" if is_text else keras.dtype_name(thing.dtype)
    except ValueError as error:
        raise UsageError(f"Keras has no dtype {thing.dtype}. Use one such as float32.") from error
    # NumPy's default dtype says nothing of the model, which casts it on entry.
    dtype = keras.keras.backend.floatx() if dtype == "float64" else dtype
    return keras.symbolic(tuple(thing.shape), dtype)
