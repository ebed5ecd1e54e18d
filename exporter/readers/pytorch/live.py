"""Reads a live model by calling it once, and leaves it as it was."""

from __future__ import annotations

import functools
import inspect
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from exporter.errors import ExportError, ModelRunError
from exporter.ir import Graph
from exporter.readers.pytorch.examples import declared_inputs, example_arguments
from exporter.readers.pytorch.modules import class_name, unwrapped
from exporter.readers.pytorch.recorder import Recorder
from exporter.readers.pytorch.stack import is_users_file
from exporter.readers.pytorch.state import preserved
from exporter.readers.pytorch.structures import find, is_module, is_object, is_tensor
from exporter.readers.pytorch.values import spell_type
from exporter.readers.support.calls import argument_names, missing_inputs, required_arguments
from exporter.readers.support.reader import Request
from exporter.readers.support.unknowns import name_some


@dataclass(frozen=True, slots=True)
class _Target:
    """What to call."""

    function: Callable[..., Any]
    name: str
    signature: Callable[..., Any]
    """A function with the parameters that the user wrote."""
    module: nn.Module | None = None
    """The module that scopes are relative to."""
    is_whole: bool = False
    """Whether the call stands for all of that module, and not for one of its methods."""


def read(model: Any, request: Request) -> Graph:
    """Return the graph of a module, method, function or exported program."""
    target = _target(model)
    inputs = request.inputs
    if inputs is None and not request.kwargs:
        inputs = declared_inputs(target.module) if target.is_whole else None
        if inputs is None and _needs_arguments(target.signature):
            raise missing_inputs(target.name, target.signature)
    try:
        with torch.no_grad():  # Saving activations would take many times the memory.
            return _capture(target, inputs, request)
    except ModelRunError as error:
        if "grad" not in str(error.__cause__) or not torch.is_grad_enabled():
            raise
    return _capture(target, inputs, request)  # The model takes gradients itself.


def _target(model: Any) -> _Target:
    if is_module(model):
        inner = unwrapped(model)
        return _Target(model, class_name(inner), inner.forward, model, is_whole=True)
    function = model
    while isinstance(function, functools.partial):
        function = function.func
    if is_module(function):
        return _Target(model, class_name(function), model, function, is_whole=True)
    name = getattr(function, "__name__", type(function).__name__)
    owner = getattr(inspect.unwrap(function), "__self__", getattr(function, "__self__", None))
    if is_module(owner):
        return _Target(model, f"{class_name(owner)}.{name}", model, owner, name == "forward")
    return _Target(model, name, model)


def _needs_arguments(signature: Callable[..., Any]) -> bool:
    try:
        return bool(inspect.signature(signature).parameters) and (
            bool(required_arguments(signature)) or True
        )
    except ValueError:
        return True


def _capture(target: _Target, inputs: Any, request: Request) -> Graph:
    with preserved() as snapshot, torch.compiler.set_stance("force_eager"):
        args, kwargs = example_arguments(target.signature, inputs, target.module, request)
        named = dict(zip(argument_names(target.signature, len(args)), args, strict=True)) | kwargs
        snapshot.keep([named, *_reachable(target.function)])
        recorder = Recorder(target.name, target.module, snapshot)
        recorder.add_inputs(named)
        described = [
            f"{'.'.join(path)}: {spell_type(each)}" for path, each in find(named, is_tensor)
        ]
        with warnings.catch_warnings(), recorder.recording():
            warnings.filterwarnings("ignore", "None of the inputs have requires_grad")
            try:
                result = target.function(*args, **kwargs)
            except ExportError:
                raise
            except Exception as error:
                raise _run_error(target, described, error, recorder) from error
        if target.is_whole:
            recorder.add_unused_parameters(target.module)
        return recorder.finish(result, request.warn)


def _reachable(function: Any) -> list[Any]:
    """Return the objects and modules that a callable is bound to, or that it names."""
    if isinstance(function, functools.partial):
        return [function.args, function.keywords, *_reachable(function.func)]
    if not inspect.isfunction(function):
        return [getattr(function, "__self__", function)]
    names = inspect.getclosurevars(inspect.unwrap(function))
    found = find([names.nonlocals, names.globals], is_object)
    return [item for _, item in found if is_module(item)]


def _run_error(
    target: _Target, inputs: list[str], error: Exception, recorder: Recorder
) -> ModelRunError:
    frames = list(traceback.walk_tb(error.__traceback__))
    where = ""
    if scope := recorder.stack.locate(frames[-1][0]).call.scope:
        where += f" in {'/'.join(scope)}"
    if users := [each for each in frames if is_users_file(each[0].f_code.co_filename)]:
        where += f" at {users[-1][0].f_code.co_filename}:{users[-1][1]}"
    lines = [f"{target.name} raised {type(error).__name__}{where}: {error}"]
    remedy = "Check that the model runs on these inputs."
    if recorder.failure and recorder.failure[0] is error:
        call = recorder.failure[1]
        lines.append(f"The failing op is {call.op}({', '.join(map(spell_type, call.tensors))}).")
        if "meta" in str(error).lower() and any(each.is_meta for each in call.tensors):
            remedy = "Tensors on the meta device have no values: use real weights for this model."
    lines.append(f"The inputs were {name_some(inputs) or 'without tensors'}. {remedy}")
    return ModelRunError("\n".join(lines))
