"""Reads a live model by calling it once, and leaves it as it was."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import nn

from exporter.errors import ExportError, ModelRunError, UsageError
from exporter.ir import Graph
from exporter.ir.gc_pause import many_objects
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.probes import values
from exporter.readers.pytorch.probes.backward import OwnBackwardPass, silence_hooks
from exporter.readers.pytorch.probes.gradients import Gradients
from exporter.readers.pytorch.probes.probe import Probe
from exporter.readers.pytorch.probes.timing import RUNS, Timer, with_median_times
from exporter.readers.pytorch.tensors import spell_type
from exporter.readers.pytorch.tracing.example_inputs import (
    example_arguments,
    is_on_meta,
    with_declared_inputs,
)
from exporter.readers.pytorch.tracing.failures import run_error
from exporter.readers.pytorch.tracing.interrupts import interrupts_raised
from exporter.readers.pytorch.tracing.modules import class_name, unwrapped
from exporter.readers.pytorch.tracing.recorder import Recorder
from exporter.readers.pytorch.tracing.snapshots import preserved
from exporter.readers.pytorch.tracing.structures import (
    find,
    is_module,
    is_tensor,
    modules_in,
    named_by,
)
from exporter.readers.pytorch.tracing.torchscript import (
    Interpreter,
    is_compiled,
    raised_in_interpreter,
    signature_of,
)
from exporter.readers.toolkit.calls import argument_names, missing_inputs, required_arguments
from exporter.readers.toolkit.patching import intercept
from exporter.readers.toolkit.reader import Request
from exporter.running import statistics

T = TypeVar("T")

MOST_YIELDS = 100
"""How many results we take from a generator, which may never end."""

_NEED_VALUES = ("profile", "find_nan", "values")


@dataclass(frozen=True, slots=True)
class Target:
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
    run = functools.partial(call_with_inputs, target_of(model), request, _capture_with_fallback)
    graph = run()
    if request.options.get("profile"):  # That was the warm-up.
        return with_median_times([run() for _ in range(RUNS)])
    return graph


def call_with_inputs(target: Target, request: Request, run: Callable[[Target, Request], T]) -> T:
    """Run a model on the inputs that were given, or on its own, or else on none."""
    if request.inputs is not None or request.kwargs:
        return run(target, request)
    if target.is_whole and (declared := with_declared_inputs(target.module, request)):
        return run(target, declared)
    missing = missing_inputs(target.name, target.signature)
    if required_arguments(target.signature):
        raise missing
    try:
        return run(target, request)
    except ModelRunError as error:
        if not inspect.signature(target.signature).parameters:
            raise
        raise missing from error.__cause__


def target_of(model: Any) -> Target:
    """Return what to call for a module, method or function."""
    if is_module(model):
        return Target(model, class_name(model), signature_of(unwrapped(model).forward), model, True)
    if isinstance(model, torch.ScriptMethod):
        owner = compat.wrap_script_module(model.owner)
        name = f"{class_name(owner)}.{model.name}"
        return Target(model, name, signature_of(model), owner, model.name == "forward")
    function = model
    while isinstance(function, functools.partial):
        function = function.func
    if is_module(function):
        return Target(model, class_name(function), model, function, is_whole=True)
    name = getattr(function, "__name__", type(function).__name__)
    owner = getattr(inspect.unwrap(function), "__self__", getattr(function, "__self__", None))
    if is_module(owner):
        return Target(model, f"{class_name(owner)}.{name}", model, owner, name == "forward")
    return Target(model, name, signature_of(model))


def _capture_with_fallback(target: Target, request: Request) -> Graph:
    """Call the model in the way that shows most and costs least, or else just as it is."""
    # Saving activations takes many times the memory, so that is done only for the backward pass.
    shows_gradients = request.options.get("gradients") or request.wants_saved_bytes
    try:
        with torch.inference_mode(False) if shows_gradients else torch.no_grad():
            return _capture(target, request, interprets=True)
    except ModelRunError as error:
        cause = error.__cause__
        takes_gradients = "grad" in str(cause) and torch.is_grad_enabled()
        if not (takes_gradients or (cause and raised_in_interpreter(cause))):
            raise
        first = error
    try:
        with torch.inference_mode(False) if shows_gradients else nullcontext():
            return _capture(target, request, interprets=False)
    except ModelRunError as error:
        if str(cause) != str(error.__cause__):
            raise
    raise first  # The same fault, seen with more of its scopes.


def _capture(target: Target, request: Request, interprets: bool) -> Graph:
    with interrupts_raised(), compat.running_eagerly(), preserved() as snapshot:
        args, kwargs = example_arguments(target.signature, target.module, request)
        named = dict(zip(argument_names(target.signature, len(args)), args, strict=True)) | kwargs
        reachable = [named, target.module, *reachable_from(target.function)]
        with many_objects():
            snapshot.keep(reachable)
        _refuse_without_values(target, named, request)
        probes = _probes(request)
        recorder = Recorder(target.name, target.module, snapshot, probes)
        recorder.add_inputs(named)
        described = [f"{'.'.join(path)}: {spell_type(x)}" for path, x in find(named, is_tensor)]
        interpreter = Interpreter(recorder.stack) if interprets else None
        for _, module in find(reachable, is_module):
            open_up(module, interpreter)
            if request.observe_gradient and request.options.get("gradients"):
                silence_hooks(module)
        function = target.function
        if interpreter and isinstance(function, torch.ScriptMethod):
            function = interpreter.method(target.module, function.name)
        failure, on_meta = None, is_on_meta(target.module, named)
        with warnings.catch_warnings(), recorder.recording():
            warnings.filterwarnings("ignore", "None of the inputs have requires_grad")
            try:
                with _on_meta() if on_meta else nullcontext():
                    result = function(*args, **kwargs)
                    if isinstance(result, Iterator):  # Its work is done only as it is read.
                        result = list(islice(result, MOST_YIELDS))
            except ExportError:
                raise
            except Exception as error:
                failure = recorder.explain(error)
        recorder.raise_own_fault()
        if failure:
            is_partial = bool(request.options.get("partial"))
            refusal = run_error(target.name, described, failure, is_partial)
            refusal.graph = recorder.finish_at(failure, request.warn) if is_partial else None
            raise refusal from failure.error
        if target.is_whole:
            recorder.add_unused_parameters(target.module)
        return recorder.finish(result, request.warn)


def _probes(request: Request) -> list[Probe]:
    probes: list[Probe] = [Timer()] if request.options.get("profile") else []
    if request.observe and request.observe is not statistics.record:
        probes.append(values.Values(values.as_arrays(request.observe)))
    elif request.observe or request.options.get("find_nan"):
        probes.append(values.Values(values.record))
    if request.observe_gradient and request.options.get("gradients"):
        probes.append(OwnBackwardPass(values.statistics_of))
    elif request.options.get("gradients"):
        probes.append(Gradients())
    elif request.wants_saved_bytes:
        probes.append(Gradients(is_shown=False))
    return probes


@contextmanager
def _on_meta() -> Iterator[None]:
    """Let code run that takes a real device for granted."""

    def autocast(original: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        def on_cpu(item: Any) -> Any:
            return "cpu" if isinstance(item, str) and item == "meta" else item

        return original(*map(on_cpu, args), **{key: on_cpu(each) for key, each in kwargs.items()})

    with (
        # The fast path of PyTorch's transformers looks at a mask's values.
        intercept([(torch.backends.mha, "get_fastpath_enabled")], lambda *_: False),
        intercept([(torch.autocast, "__init__")], autocast),
    ):
        yield


def _refuse_without_values(target: Target, arguments: object, request: Request) -> None:
    for option in _NEED_VALUES:
        if request.options.get(option) and is_on_meta(target.module, arguments):
            raise UsageError(
                f"{target.name} is on the meta device, where nothing is computed, so {option!r} "
                "has nothing to measure. Use real weights and inputs, or leave the option out."
            )


def open_up(model: nn.Module, interpreter: Interpreter | None) -> None:
    """Bypass what hides ops, or runs threads or collectives. The snapshot undoes this."""
    for module in model.modules():
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            vars(module)["forward"] = module.module
        elif interpreter and is_compiled(module):
            vars(module)["forward"] = interpreter.method(module, "forward")


def reachable_from(function: Any) -> list[Any]:
    """Return the objects and modules that a callable is bound to, or that it names."""
    if isinstance(function, functools.partial):
        return [function.args, function.keywords, *reachable_from(function.func)]
    if not inspect.isfunction(function):
        return [getattr(function, "__self__", function)]
    inner = reachable_from(function.__wrapped__) if hasattr(function, "__wrapped__") else []
    return [*inner, *(module for _, module in modules_in(named_by(function)))]
