"""The arguments that the public functions share. A new option is declared here alone."""

import inspect
import os
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from numbers import Integral
from typing import Any, TypedDict, TypeVar

from exporter.errors import UsageError
from exporter.faults import guarded
from exporter.ir.gpus import GPUS, Gpu, gpu_named
from exporter.readers.registry import available_readers

_Function = TypeVar("_Function", bound=Callable[..., Any])
_LARGEST_SIZE = (1 << 63) - 1


class FormatOptions(TypedDict, total=False):
    """What to read of a model. Each option is for some formats only.

    Options:
        signature: The signature or function to show, of a TensorFlow, TFLite or Core ML model.
        method: The method or function to show, of a TorchScript, ExecuTorch, StableHLO or HLO file.
        infer_shapes: Have TensorFlow fill in the shapes that its graph does not store.
        startup: The startup program that goes with a Paddle program, live or as a path.
        phase: Show only the `train` or the `test` layers of a Caffe network.
        graph: Which graph of a logdir to read, by the `name` that it was exported with.
    """

    signature: str | None
    method: str | None
    infer_shapes: bool
    startup: Any
    phase: str | None
    graph: str | None


class ReadOptions(FormatOptions, total=False):
    """What to record while a model runs. `memory` and `compare` run it in their own way.

    Options:
        values: Run the model, record each tensor's statistics, and mark where a problem begins.
        profile: Run a PyTorch, ONNX or OpenVINO model, and record each node's time and output
            memory. Or the path of a `torch.profiler` trace, to take the times from.
        gradients: Add a PyTorch model's backward pass, and mark the weights that it misses. With
            `values`, measure the gradients of a PyTorch or JAX model.
        find_nan: Mark where a NaN or an infinity begins in a PyTorch model.
        partial: If a PyTorch model raises, keep the graph up to the failure.
    """

    values: bool
    profile: bool | str | os.PathLike[str]
    gradients: bool
    find_nan: bool
    partial: bool


_OPTIONS = {
    name: inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if annotation is bool or name == "profile" else None,
        annotation=annotation,
    )
    for name, annotation in ReadOptions.__annotations__.items()
}


def takes_read_options(function: _Function) -> _Function:
    """Show the options in `help` and in notebooks, as `Unpack` shows them to type checkers."""
    signature = inspect.signature(function)
    *own, others = signature.parameters.values()
    kinds = [FormatOptions, ReadOptions] if "ReadOptions" in others.annotation else [FormatOptions]
    listed = map(_OPTIONS.__getitem__, kinds[-1].__annotations__)
    parameters = [*own, *listed, others.replace(annotation=Any)]
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    function.__doc__ = "\n\n".join(inspect.getdoc(each) or "" for each in (function, *kinds))
    return guarded(function)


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
    given = {
        name: value
        for name, value in options.items()
        if name not in _OPTIONS or not (value is None or value is _OPTIONS[name].default)
    }
    for name in given.keys() & _OPTIONS.keys():
        if name not in inspect.signature(function).parameters:
            raise UsageError(
                f"The option {name!r} does not apply to {function.__name__}(). Leave it out."
            )
    return given


def check_depth(depth: Any) -> None:
    """Refuse a `depth` argument that is neither a number of levels nor `None`."""
    if depth is not None and (type(depth) is not int or depth < 0):
        raise UsageError(f"depth must be a whole number from 0, not {depth!r}. Or leave it out.")


def checked_gpu(device: Any, others: str = "", remedy: str = "") -> Gpu:
    """Return the GPU that a `device` argument names. A caller may take `others` as well."""
    if gpu := gpu_named(device):
        return gpu
    names = f"{others}one of: {', '.join(GPUS)}"
    raise UsageError(f"There is no device {repr(device)[:40]}. Pass {names}. {remedy}".rstrip())


def checked_dims(dims: Any) -> dict[str, int]:
    """Return the sizes that a `dims` argument gives."""
    if dims is None:
        return {}
    if not isinstance(dims, Mapping):
        raise UsageError(f"dims must be a mapping such as {{'batch': 8}}, not {repr(dims)[:40]}.")
    for name, size in dims.items():
        is_number = isinstance(size, Integral) and not isinstance(size, bool)
        if not (is_number and 0 <= int(size) <= _LARGEST_SIZE):
            raise UsageError(
                f"The size of {name!r} must be a whole number from 0, not {repr(size)[:40]}."
            )
    return {name: int(size) for name, size in dims.items()}
