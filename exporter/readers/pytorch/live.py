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
from exporter.readers.pytorch.examples import example_arguments, with_declared_inputs
from exporter.readers.pytorch.modules import class_name, unwrapped
from exporter.readers.pytorch.recorder import Recorder
from exporter.readers.pytorch.script import (
    Interpreter,
    is_compiled,
    raised_in_interpreter,
    signature_of,
)
from exporter.readers.pytorch.stack import is_users_file
from exporter.readers.pytorch.state import preserved
from exporter.readers.pytorch.structures import find, is_module, is_tensor, modules_in, named_by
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
    """Return the graph of a module, method or function."""
    target = _target(model)
    if request.inputs is not None or request.kwargs:
        return _capture_somehow(target, request)
    if target.is_whole and (declared := with_declared_inputs(target.module, request)):
        return _capture_somehow(target, declared)
    missing = missing_inputs(target.name, target.signature)
    if required_arguments(target.signature):
        raise missing
    try:
        return _capture_somehow(target, request)
    except ModelRunError as error:
        if not inspect.signature(target.signature).parameters:
            raise
        raise missing from error.__cause__


def _target(model: Any) -> _Target:
    if is_module(model):
        return _Target(
            model, class_name(model), signature_of(unwrapped(model).forward), model, True
        )
    if isinstance(model, torch.ScriptMethod):
        owner = torch.jit._recursive.wrap_cpp_module(model.owner)
        name = f"{class_name(owner)}.{model.name}"
        return _Target(model, name, signature_of(model), owner, model.name == "forward")
    function = model
    while isinstance(function, functools.partial):
        function = function.func
    if is_module(function):
        return _Target(model, class_name(function), model, function, is_whole=True)
    name = getattr(function, "__name__", type(function).__name__)
    owner = getattr(inspect.unwrap(function), "__self__", getattr(function, "__self__", None))
    if is_module(owner):
        return _Target(model, f"{class_name(owner)}.{name}", model, owner, name == "forward")
    return _Target(model, name, signature_of(model))


def _capture_somehow(target: _Target, request: Request) -> Graph:
    """Call the model in the way that shows most and costs least, or else just as it is."""
    try:
        with torch.no_grad():  # Saving activations would take many times the memory.
            return _capture(target, request, interprets=True)
    except ModelRunError as error:
        cause = error.__cause__
        takes_gradients = "grad" in str(cause) and torch.is_grad_enabled()
        if not (takes_gradients or (cause and raised_in_interpreter(cause))):
            raise
    return _capture(target, request, interprets=False)


def _capture(target: _Target, request: Request, interprets: bool) -> Graph:
    with preserved() as snapshot, torch.compiler.set_stance("force_eager"):
        args, kwargs = example_arguments(target.signature, target.module, request)
        named = dict(zip(argument_names(target.signature, len(args)), args, strict=True)) | kwargs
        reachable = [named, target.module, *_reachable(target.function)]
        snapshot.keep(reachable)
        recorder = Recorder(target.name, target.module, snapshot)
        recorder.add_inputs(named)
        described = [f"{'.'.join(path)}: {spell_type(x)}" for path, x in find(named, is_tensor)]
        interpreter = Interpreter(recorder.stack) if interprets else None
        for _, module in find(reachable, is_module):
            _open_up(module, interpreter)
        function = target.function
        if interpreter and isinstance(function, torch.ScriptMethod):
            function = interpreter.method(target.module, function.name)
        with warnings.catch_warnings(), recorder.recording():
            warnings.filterwarnings("ignore", "None of the inputs have requires_grad")
            try:
                result = function(*args, **kwargs)
            except ExportError:
                raise
            except Exception as error:
                raise _run_error(target, described, error, recorder) from error
        if target.is_whole:
            recorder.add_unused_parameters(target.module)
        return recorder.finish(result, request.warn)


def _open_up(model: nn.Module, interpreter: Interpreter | None) -> None:
    """Bypass what hides ops, or runs threads or collectives. The snapshot undoes this."""
    for module in model.modules():
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            vars(module)["forward"] = module.module
        elif interpreter and is_compiled(module):
            vars(module)["forward"] = interpreter.method(module, "forward")


def _reachable(function: Any) -> list[Any]:
    """Return the objects and modules that a callable is bound to, or that it names."""
    if isinstance(function, functools.partial):
        return [function.args, function.keywords, *_reachable(function.func)]
    if not inspect.isfunction(function):
        return [getattr(function, "__self__", function)]
    inner = _reachable(function.__wrapped__) if hasattr(function, "__wrapped__") else []
    return [*inner, *(module for _, module in modules_in(named_by(function)))]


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
