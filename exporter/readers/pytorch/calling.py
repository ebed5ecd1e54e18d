"""The one place that calls a user's model. It leaves the model as it was."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import nn

from exporter.errors import ModelRunError, UsageError
from exporter.ir import Scope
from exporter.ir.gc_pause import many_objects
from exporter.ir.text import name_some
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.simulation.fake_tensors import is_plain
from exporter.readers.pytorch.simulation.simulator import Simulator
from exporter.readers.pytorch.simulation.substitutes import Substitutes
from exporter.readers.pytorch.tensors import spell_type
from exporter.readers.pytorch.tracing.example_inputs import example_arguments, with_declared_inputs
from exporter.readers.pytorch.tracing.failures import Failure
from exporter.readers.pytorch.tracing.interrupts import interrupts_raised
from exporter.readers.pytorch.tracing.modules import ModuleIndex, class_name, unwrapped
from exporter.readers.pytorch.tracing.snapshots import Snapshot, preserved
from exporter.readers.pytorch.tracing.structures import (
    find,
    is_module,
    is_tensor,
    modules_in,
    named_by,
    replace_leaves,
)
from exporter.readers.pytorch.tracing.torchscript import (
    Interpreter,
    is_compiled,
    raised_in_interpreter,
    signature_of,
)
from exporter.readers.toolkit.calls import argument_names, missing_inputs, required_arguments
from exporter.readers.toolkit.reader import Request

T = TypeVar("T")

_MOST_IMAGES = 4096
_MOST_YIELDS = 100
"""How many results we take from a generator, which may never end."""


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

    def reachable(self) -> list[Any]:
        """Return the objects and modules that it is bound to, or that it names."""
        return [self.module, *_reachable_from(self.function)]

    def modules(self) -> list[nn.Module]:
        """Return the outermost modules among those."""
        return list({id(each): each for _, each in find(self.reachable(), is_module)}.values())


def target_of(model: Any) -> Target:
    """Return what to call for a module, method or function."""
    if is_module(model):
        return Target(model, class_name(model), signature_of(unwrapped(model).forward), model, True)
    if compat.is_a(model, "ScriptMethod"):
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


def _reachable_from(function: Any) -> list[Any]:
    if isinstance(function, functools.partial):
        return [function.args, function.keywords, *_reachable_from(function.func)]
    if not inspect.isfunction(function):
        return [getattr(function, "__self__", function)]
    inner = _reachable_from(function.__wrapped__) if hasattr(function, "__wrapped__") else []
    return [*inner, *(module for _, module in modules_in(named_by(function)))]


def with_inputs(target: Target, request: Request, run: Callable[[Request], T]) -> T:
    """Run a model on the inputs that were given, or on its own, or else on none."""
    if request.inputs is not None or request.kwargs:
        return run(request)
    if target.is_whole and (declared := with_declared_inputs(target.module, request)):
        return run(declared)
    missing = missing_inputs(target.name, target.signature)
    if required_arguments(target.signature):
        raise missing
    try:
        return run(request)
    except ModelRunError as error:
        if not inspect.signature(target.signature).parameters:
            raise
        raise missing from error.__cause__


def with_fallback(run: Callable[[bool, bool], T]) -> T:
    """Call `run(takes_gradients, interprets)` in the way that shows most and costs least.

    Saving activations takes many times the memory, and our interpreter knows only TorchScript's
    usual ops. If the model fails for either reason, it is called again just as it is.
    """
    try:
        return run(False, True)
    except ModelRunError as error:
        cause = error.__cause__ or error
        takes_gradients = "grad" in str(cause)
        if not (takes_gradients or raised_in_interpreter(cause)):
            raise
        first = error
    try:
        return run(takes_gradients, False)
    except ModelRunError as error:
        if str(cause) != str(error.__cause__):
            raise
    raise first  # The same fault, seen with more of its scopes.


class ModelCall:
    """One call that is ready to be made."""

    def __init__(self, target: Target, snapshot: Snapshot, args: Any, kwargs: Any) -> None:
        self.target, self.snapshot, self._function = target, snapshot, target.function
        self._args, self._kwargs = list(args), dict(kwargs)
        self.originals: dict[int, int] = {}
        """In a simulation, the identity of the user's own tensor for that of each substitute."""
        self._described: list[str] = []
        with many_objects():
            snapshot.keep([self._args, self._kwargs, target.reachable()])

    @property
    def arguments(self) -> dict[str, Any]:
        """Return the arguments by name."""
        names = argument_names(self.target.signature, len(self._args))
        return dict(zip(names, self._args, strict=True)) | self._kwargs

    def pass_by_name(self, arguments: dict[str, Any]) -> None:
        """Put other arguments in the place of all."""
        self._args, self._kwargs = [], arguments

    def inputs(self) -> list[tuple[Scope, torch.Tensor]]:
        """Return the tensors in the arguments as they are now, each with its path."""
        return list(find(self.arguments, is_tensor))

    def batch(self) -> int | None:
        """Return the length of a list of images, or else of the first input's first axis."""
        if images := self.images():
            return len(images)
        tensors = (each for _, each in self.inputs() if is_plain(each) and each.dim())
        return next((len(each) for each in tensors if len(each)), None)

    def images(self) -> list[Any] | None:
        """Return the first argument if it is a list of images without a batch, as a detector's."""
        first = next(iter(self.arguments.values()), None)
        if not (type(first) is list and all(is_tensor(x) and x.dim() == 3 for x in first)):
            return None
        stems = (each.in_channels for each in self.modules() if isinstance(each, nn.Conv2d))
        return first if {len(each) for each in first} == {next(stems, None)} else None

    def modules(self) -> list[nn.Module]:
        """Return all the modules that the model or its arguments hold."""
        roots = find([self._args, self._kwargs, self.target.reachable()], is_module)
        return [each for _, root in roots for each in nn.Module.modules(root)]

    def unwrap(self, interpreter: Interpreter | None) -> None:
        """Bypass what hides ops, or runs threads or collectives."""
        for module in self.modules():
            if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
                vars(module)["forward"] = module.module
            elif interpreter and is_compiled(module):
                vars(module)["forward"] = interpreter.method(module, "forward")
        if interpreter and compat.is_a(self._function, "ScriptMethod"):
            self._function = interpreter.method(self.target.module, self._function.name)  # type: ignore[attr-defined]

    def run(self) -> Any:
        """Make the call."""
        with compat.without_function_modes():
            self._described = [f"{'.'.join(path)}: {spell_type(x)}" for path, x in self.inputs()]
        result = self._function(*self._args, **self._kwargs)
        # A generator's work is done only as it is read.
        return list(islice(result, _MOST_YIELDS)) if isinstance(result, Iterator) else result

    def error(self, failure: Failure, remedy: str = "") -> ModelRunError:
        """Return the error that tells the user of a failure."""
        error, place, op = failure.error, failure.place, failure.call
        where = f" in {'/'.join(place.call.scope)}" if place.call.scope else ""
        where += f" at {place.source}" if place.source else ""
        lines = [f"{self.target.name} raised {type(error).__name__}{where}: {error}"]
        if op:
            lines.append(f"The failing op is {op.op}({', '.join(map(spell_type, op.tensors))}).")
        inputs = name_some(self._described) or "without tensors"
        remedy = remedy or "Check that the model runs on these inputs."
        return ModelRunError("\n".join([*lines, f"The inputs were {inputs}. {remedy}"]))


@contextmanager
def isolated() -> Iterator[Snapshot]:
    """Run a model eagerly, and undo at the end what it does to all that the snapshot has seen."""
    with interrupts_raised(), compat.running_eagerly(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "None of the inputs have requires_grad")
        with preserved() as snapshot:
            yield snapshot


@contextmanager
def calling(
    target: Target,
    request: Request,
    simulator: Simulator | None = None,
    batch: int | None = None,
    dtype: torch.dtype | None = None,
) -> Iterator[ModelCall]:
    """Prepare a call on copies of the inputs. A simulator also gets tensors of its own.

    Only a simulation can have another batch than that of the inputs, or floats of another dtype.
    """
    with ExitStack() as stack:
        snapshot = stack.enter_context(isolated())
        if simulator is None:
            yield ModelCall(target, snapshot, *_arguments(target, request))
            return
        snapshot.before_draw()
        stack.enter_context(simulator.running(snapshot))
        substitutes, index = Substitutes(simulator, dtype), ModuleIndex()
        with many_objects():
            for module in target.modules():
                index.add(module, (class_name(module),))
            stack.enter_context(substitutes.in_modules(index.modules()))
        for module in index.modules():
            if compat.is_a(module, "ScriptModule"):
                snapshot.keep(module)  # One by one, since TorchScript hides its children.
            elif isinstance(module, nn.TransformerEncoder) and not simulator.is_real:
                module.use_nested_tensor = False  # No fake tensor is ragged.
        with torch.no_grad():
            call = ModelCall(target, snapshot, *_arguments(target, request))
            _substitute_inputs(call, substitutes, batch)
        call.originals = substitutes.originals()
        yield call


def _arguments(target: Target, request: Request) -> tuple[Any, Any]:
    return example_arguments(target.signature, target.module, request)


def _substitute_inputs(call: ModelCall, substitutes: Substitutes, batch: int | None) -> None:
    given = call.batch()
    if batch is not None and given is None:
        raise UsageError("No input has an axis to take for the batch. Leave out its size.")
    if batch and call.images():
        if batch > _MOST_IMAGES:
            raise UsageError(f"A list of more than {_MOST_IMAGES:,} images is too long to follow.")
        for each in call.arguments.values():  # The targets are a list too.
            if type(each) is list and len(each) == given:
                again = (each[at % len(each)] for at in range(batch))
                each[:] = [
                    replace_leaves(x, lambda y: y.clone() if is_tensor(y) else y) for x in again
                ]
        call.snapshot.keep(call.arguments)
        batch = None
    batches = None if given is None or batch in (None, given) else (given, batch or 0)
    inputs = {id(each): substitutes.of_input(each, batches) for _, each in call.inputs()}
    substitutes.in_containers(call.snapshot.kept(), inputs)
