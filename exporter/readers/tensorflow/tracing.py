"""From a function or module to one concrete function, leaving the user's own as it was."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from exporter.errors import ModelRunError, UnsupportedModelError, UsageError
from exporter.readers.tensorflow.compat import TRACES, USES_AUTOGRAPH, Function
from exporter.readers.tensorflow.model_copy import ModelCopy, holds_modules
from exporter.readers.tensorflow.simplify import choose_signature
from exporter.readers.tensorflow.variable_paths import python_function
from exporter.readers.toolkit.calls import (
    InputSpec,
    call_arguments,
    missing_inputs,
    required_arguments,
)
from exporter.readers.toolkit.randomness import random_state_kept
from exporter.readers.toolkit.reader import Request

_ConcreteFunction = tf.types.experimental.ConcreteFunction


class Trace(NamedTuple):
    """A concrete function, which refers to its variables weakly, and what holds them."""

    function: Any
    owner: Any


class _UnbuiltError(UsageError):
    """Tracing would add a variable to the user's model."""


def trace(model: Any, request: Request) -> Trace:
    """Return the trace of a model: for the example inputs, or else the one that it declares."""
    has_inputs = request.inputs is not None or bool(request.kwargs)
    name = getattr(model, "__name__", type(model).__name__)
    function = _entry_point(model, request, has_inputs)
    if isinstance(function, _ConcreteFunction):
        return Trace(function, model)
    signature, autograph = None, True
    if isinstance(function, Function):
        signature, autograph = function.input_signature, USES_AUTOGRAPH.of(function, True)
        if (signature is not None or not has_inputs) and (traces := _traces(function)):
            return Trace(traces[0], model)
        # Tracing the user's own `tf.function` would add to what it saves later.
        function = python_function(function)
    if not has_inputs and signature is None and required_arguments(function):
        raise missing_inputs(name, function)
    arguments = call_arguments(function, request.inputs, request.kwargs)
    args, kwargs = tf.nest.map_structure(_argument, arguments)

    def attempt(model_copy: ModelCopy | None) -> Trace:
        own = model_copy.function if model_copy else function
        with _failures_named(name, model_copy):
            fresh = tf.function(own, input_signature=signature, autograph=autograph)
            return Trace(fresh.get_concrete_function(*args, **kwargs), own if model_copy else model)

    with random_state_kept():
        if holds_modules(function) and (model_copy := _copy_of(function)):
            traced = attempt(model_copy)
            if model_copy.has_built or model_copy.is_faithful:
                return traced
        try:
            return attempt(None)
        except _UnbuiltError:
            with contextlib.suppress(ModelRunError):  # The refusal may be what broke it.
                return attempt(_copy_of(function))
            raise


def _entry_point(model: Any, request: Request, has_inputs: bool) -> Any:
    """Return the callable that stands for a model."""
    is_chosen = "signature" in request.options
    if isinstance(model, Function | _ConcreteFunction) or inspect.isroutine(model):
        return choose_signature({}, request)[1] if is_chosen else model
    functions = {
        name: getattr(model, name)
        for name in dir(model)
        if isinstance(inspect.getattr_static(model, name, None), Function | _ConcreteFunction)
        and not name.startswith("_default_")
    }
    if callable(model):
        functions.setdefault("__call__", model.__call__)
    signatures = dict(getattr(model, "signatures", {}))
    if is_chosen:
        return choose_signature(functions | signatures, request)[1]
    if callable(model) and (has_inputs or not signatures):
        return functions["__call__"]
    if signatures or functions:
        return choose_signature(signatures or functions, request)[1]
    raise UnsupportedModelError(
        f"{type(model).__name__} has no __call__, signature or tf.function, so it has no graph. "
        "Pass the method that computes the model, with example inputs."
    )


def _traces(function: Any) -> list[Any]:
    """Return the traces that a function was saved with, or those it has made, latest first."""
    if saved := getattr(function, "concrete_functions", None):
        return list(saved)
    if function.input_signature is None and function.experimental_get_tracing_count():
        return list(reversed(TRACES.of(function)()))
    return []


def _copy_of(function: Any) -> ModelCopy | None:
    with contextlib.suppress(Exception):  # Without a copy, making a variable is refused.
        return ModelCopy(function)
    return None


def _argument(item: Any) -> Any:
    if not isinstance(item, InputSpec):
        return item
    try:
        return tf.TensorSpec(item.shape, item.dtype)
    except TypeError as error:
        raise UsageError(f"TensorFlow has no dtype {item.dtype!r}. Try float32.") from error


@contextlib.contextmanager
def _failures_named(name: str, model_copy: ModelCopy | None) -> Iterator[None]:
    """Report what tracing raises, and stop it from adding variables to the user's model."""
    refusals: list[UsageError] = []

    def create(next_creator: Any, **settings: Any) -> Any:
        if model_copy and model_copy.is_building():
            model_copy.has_built = True
            return next_creator(**settings)
        message = (
            f"{name} makes variables when it is first called, in an object that cannot be copied, "
            "and exporting must not change it. Call it once, then export it."
        )
        refusals.append(_UnbuiltError(message))
        raise refusals[0]

    try:
        with tf.variable_creator_scope(create):
            yield
    except Exception as error:  # AutoGraph wraps whatever is raised, our refusal too.
        if refusals:
            raise refusals[0] from None
        raise ModelRunError(
            f"Tracing {name} raised {type(error).__name__}: {error}\n"
            "Check that tf.function can call it with these inputs."
        ) from error
