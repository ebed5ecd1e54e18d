"""The options of reading, which every public function takes. A new one is declared here alone."""

import inspect
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any, TypedDict, TypeVar

from exporter.errors import UsageError
from exporter.readers.registry import available_readers

_Function = TypeVar("_Function", bound=Callable[..., Any])


class ReadOptions(TypedDict, total=False):
    """How to read a model. Each option is for some formats only, and is off unless given.

    Options:
        profile: Run a PyTorch or ONNX model, and record each node's time and output memory.
        partial: If a PyTorch model raises, keep the graph up to the failure.
        find_nan: Mark where a NaN or an infinity begins in a PyTorch model.
        gradients: Add a PyTorch model's backward pass, and mark the weights that it misses.
        values: Run the model, record each tensor's statistics, and mark where a problem begins.
        signature: The signature or function to show, of a TensorFlow or TFLite model.
        method: The method to show, of a TorchScript or ExecuTorch file.
        infer_shapes: Have TensorFlow fill in the shapes that its graph does not store.
        startup: The startup program that goes with a Paddle program, live or as a path.
        phase: Show only the `train` or the `test` layers of a Caffe network.
        graph: Which graph of a logdir to read, by the `name` that it was exported with.
    """

    profile: bool
    partial: bool
    find_nan: bool
    gradients: bool
    values: bool
    signature: str | None
    method: str | None
    infer_shapes: bool
    startup: Any
    phase: str | None
    graph: str | None


_OPTIONS = {
    name: inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if annotation is bool else None,
        annotation=annotation,
    )
    for name, annotation in ReadOptions.__annotations__.items()
}


def takes_read_options(function: _Function) -> _Function:
    """Show the options in `help` and in notebooks, as `Unpack` shows them to type checkers."""
    signature = inspect.signature(function)
    *own, others = signature.parameters.values()
    parameters = [*own, *_OPTIONS.values(), others.replace(annotation=Any)]
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    function.__doc__ = "\n\n".join(inspect.getdoc(each) or "" for each in (function, ReadOptions))
    return function


def given_options(function: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are not at their defaults. Refuse a name that no reader takes."""
    for name in options.keys() - _OPTIONS.keys():
        known = {*_OPTIONS, *(each for reader in available_readers() for each in reader.options)}
        if name not in known:
            arguments = known.union(inspect.signature(function).parameters) - {"options"}
            near = get_close_matches(name.lower(), arguments, n=1)
            remedy = f"The options are: {', '.join(sorted(known))}."
            raise UsageError(
                f"{name!r} does not apply to {function.__name__}() or to any format. "
                + (f"Did you mean {near[0]!r}?" if near else remedy)
            )
    return {
        name: value
        for name, value in options.items()
        if name not in _OPTIONS or not (value is None or value is _OPTIONS[name].default)
    }
