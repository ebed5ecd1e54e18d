"""Describes example inputs to Paddle, each under the name of its argument."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import paddle

from exporter.errors import UsageError
from exporter.readers.paddle.compat import INPUT_SPEC
from exporter.readers.toolkit.calls import (
    InputSpec,
    argument_names,
    call_arguments,
    missing_inputs,
    required_arguments,
)
from exporter.readers.toolkit.reader import Request

_TENSORS = (paddle.Tensor, paddle.static.InputSpec, InputSpec, np.ndarray)


def example_specs(model: Any, name: str, request: Request) -> list[Any]:
    """Return the positional and keyword arguments, with a specification for each tensor."""
    forward = model.forward if isinstance(model, paddle.nn.Layer) else model
    function = undecorated(forward)
    inputs = request.inputs
    if inputs is None and not request.kwargs:
        inputs = () if function is forward else tuple(INPUT_SPEC.of(forward) or ())
        if not inputs and required_arguments(function):
            raise missing_inputs(name, function)
    positional, keywords = call_arguments(function, inputs, request.kwargs)
    names = argument_names(function, len(positional))
    return [
        [_described(*each) for each in zip(names, positional, strict=True)],
        {key: _described(key, value) for key, value in keywords.items()},
    ]


def named_leaves(name: str, nest: Any) -> Iterator[tuple[str, Any]]:
    """Yield what is inside lists and mappings, named by the way there: `output.logits`."""
    if isinstance(nest, Mapping | list | tuple):
        for key, item in nest.items() if isinstance(nest, Mapping) else enumerate(nest):
            yield from named_leaves(f"{name}.{key}", item)
    else:
        yield name, nest


def undecorated(function: Any) -> Any:
    """Return what `paddle.jit.to_static` wrapped, whose signature is the user's."""
    if not hasattr(function, "dygraph_function"):
        return function
    inner, instance = function.dygraph_function, function.class_instance
    return inner.__get__(instance) if instance and not hasattr(inner, "__self__") else inner


def _described(name: str, nest: Any) -> Any:
    if isinstance(nest, _TENSORS):
        own_name = nest.name if isinstance(nest, paddle.static.InputSpec) else None
        try:
            return paddle.static.InputSpec(list(nest.shape), nest.dtype, own_name or name, True)
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"Paddle has no dtype {nest.dtype} for the input {name}. Use one such as float32."
            ) from error
    if isinstance(nest, Mapping):
        return {key: _described(f"{name}.{key}", item) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        items = [_described(f"{name}.{index}", item) for index, item in enumerate(nest)]
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    return nest
