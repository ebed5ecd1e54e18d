"""Records a training call as it happens or, where watching would change its numbers, afterwards."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from threading import get_ident
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from exporter.errors import ExportWarning, ModelRunError
from exporter.ir import Graph, Mark
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.calling import ModelCall, Target, isolated, with_fallback
from exporter.readers.pytorch.probes.backward import (
    MeasuredGradients,
    OwnBackwardPass,
    WeightGradients,
    silence_hooks,
)
from exporter.readers.pytorch.probes.gradients import Gradients
from exporter.readers.pytorch.probes.plain import FAST_PATH
from exporter.readers.pytorch.probes.probe import Probe
from exporter.readers.pytorch.probes.values import Values, record, statistics_of
from exporter.readers.pytorch.tracing.modules import class_name, unwrapped
from exporter.readers.pytorch.tracing.snapshots import Snapshot, random_state_now
from exporter.readers.pytorch.tracing.structures import find, is_tensor
from exporter.readers.pytorch.tracing.torchscript import (
    Interpreter,
    is_compiled,
    signature_of,
)
from exporter.readers.pytorch.training import results
from exporter.readers.pytorch.training.recorder import StepRecorder
from exporter.readers.pytorch.training.shards import Shards, replaced
from exporter.readers.pytorch.training.wanted import Fault, Wanted
from exporter.readers.toolkit.calls import argument_names
from exporter.readers.toolkit.patching import intercept
from exporter.reporting import Warn

_COLLECTIVES = ("c10d", "_c10d_functional", "_c10d_functional_autograd")


@dataclass(slots=True)
class RealCall:
    """One call that the user's training makes."""

    model: nn.Module
    """With any wrappers."""
    method: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    stand_ins: Mapping[str, Any]
    wanted: Wanted
    _result: Any = field(default=None, init=False)
    _outcome: Graph | Exception | None = field(default=None, init=False)
    _warnings: list[ExportWarning] = field(default_factory=list, init=False)
    problems: list[ExportWarning] | None = field(default=None, init=False)
    """What the first listener to look has found in the graph."""
    _autocasts: dict[str, torch.dtype] = field(default_factory=dict, init=False)
    _backward: MeasuredGradients | None = field(default=None, init=False)
    _rewind: Callable[[], AbstractContextManager[None]] = field(default=nullcontext, init=False)
    fault: Fault | None = field(default=None, init=False)
    _awaits_backward: bool = field(default=False, init=False)
    is_repeated: bool = field(default=False, init=False)

    def run(self, wrapper: Callable[..., Any] | None) -> Any:
        """Make the call, and record it if that changes nothing. Only the model's errors get out."""
        if Wanted.FIND_NAN in self.wanted:
            self._rewind = random_state_now()
            devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
            self._autocasts = {device: torch.get_autocast_dtype(device) for device in devices}
        if (
            wrapper
            or Wanted.GRAPH not in self.wanted
            or any(map(is_compiled, self.model.modules()))
        ):
            return (wrapper or self.function)(*self.args, **self.kwargs)
        with ExitStack() as stack:
            try:
                shards = Shards(self.model)
                with shards.standing_in():
                    recorder = self._recorder(shards, None, self._probes(is_real=True))
                stop = stack.enter_context(recorder.recording())
                stack.enter_context(_stop_before_compiled(recorder, stop))
            except Exception as fault:
                stack.close()
                self._outcome = fault
            result = self.function(*self.args, **self.kwargs)
        if self._outcome is None and not recorder.has_given_way:
            try:
                self._outcome = recorder.graph(result, self._warnings.append)
            except Exception as fault:
                self._outcome = fault
        return result

    @contextmanager
    def showing(self, result: Any) -> Iterator[None]:
        """Let the next three methods see the result. To keep it would keep autograd's graph."""
        self._result = result
        try:
            yield
        finally:
            self._result = None

    def is_finite(self) -> bool:
        """Tell whether the loss is finite or, if the call returns none, all its results."""
        if not all(map(results.is_finite, results.telling_tensors(self._result))):
            self.fault = Fault.RESULT
        return self.fault is None

    def if_loss_spoils_gradient(self, notice: Callable[[], None]) -> None:
        """Call `notice` if a loss outside the model sends back a gradient that is not finite."""

        def spoilt() -> None:
            self.fault = Fault.LOSS
            notice()

        for tensor in results.telling_tensors(self._result):
            if tensor.grad_fn and tensor.dim():
                results.on_spoilt_gradient(tensor, spoilt)

    def check_gradients(self, notice: Callable[[bool], None]) -> None:
        """After the backward pass, tell `notice` whether the weights' gradients are finite.

        If not, `graph` makes that pass again, while the weights are still as they were.
        """

        def check(_creates_graph: bool) -> None:
            gradients = [x.grad for x in self.model.parameters() if x.grad is not None]
            # A scaled loss overflows float16 now and then by design.
            if not gradients or any(each.dtype is torch.float16 for each in gradients):
                return
            is_sound = results.are_finite(gradients)
            if not is_sound and not self.fault:
                self.fault, seen = Fault.BACKWARD, self._outcome
                if not (
                    isinstance(seen, Graph) and any(x.mark is Mark.NOT_FINITE for x in seen.nodes)
                ):
                    self._outcome = self.problems = self._backward = None
            notice(is_sound)

        ends = [each for each in results.telling_tensors(self._result) if each.grad_fn]
        if ends and torch.float16 not in self._autocasts.values():
            results.after_backward_from(ends, check)

    def when_ready(self, notice: Callable[[], None]) -> None:
        """Call `notice` once all that is wanted is known: now, or after the backward pass."""

        def after_backward(creates_graph: bool) -> None:
            backward = self._backward
            if creates_graph and backward and (weights := backward.weights_in_waiting()):
                backward.forget()  # It was part of the loss, as a gradient penalty is.
                results.after_backward_from(weights, after_backward)
                return
            self._awaits_backward = False
            notice()

        if self._measures_gradients:
            self._read()
            ends = [each for _, each in find(self._result, is_tensor) if each.grad_fn]
            if self._backward and not self._backward.has_run and ends:
                self._backward.watch(ends)
                self._awaits_backward = True
                results.after_backward_from(ends, after_backward)
                return
        notice()

    def graph(self, warn: Warn) -> Graph:
        """Return the graph, from a second call if the real one was not recorded."""
        outcome = self._read()
        if backward := self._backward:
            self._backward = None
            backward.unwatch()
            if not self._awaits_backward:  # Else any gradient of a weight is another batch's.
                backward.settle()
        if isinstance(outcome, Exception):
            raise outcome
        for warning in self._warnings:
            warn(warning)
        return outcome

    def optimizer_names(self) -> str:
        """Return ` (Adam)` or the like. Nothing leads from a model to them, so all are searched."""
        weights = set(map(id, self.model.parameters()))
        found = (x for x in gc.get_objects() if issubclass(type(x), torch.optim.Optimizer))
        names = {
            type(each).__name__
            for each in found
            for group in vars(each).get("param_groups", ())
            if not weights.isdisjoint(map(id, group["params"]))
        }
        return f" ({', '.join(sorted(names))})" if names else ""

    def _read(self) -> Graph | Exception:
        if self._outcome is None:
            self.is_repeated = True
            try:
                self._outcome = with_fallback(self._repeat)
            except Exception as fault:
                self._outcome = fault
        return self._outcome

    def _probes(self, is_real: bool) -> list[Probe]:
        measure = partial(statistics_of, with_histogram=Wanted.HISTOGRAMS in self.wanted)
        probes: list[Probe] = []
        if self.wanted.needs_statistics:
            probes.append(Values(partial(record, measure=measure)))
        if self.fault is Fault.BACKWARD:
            probes.append(OwnBackwardPass(measure))
        elif self._measures_gradients:
            self._backward = (MeasuredGradients if is_real else WeightGradients)(measure)
            probes.append(self._backward)
        elif Wanted.GRADIENTS in self.wanted:
            probes.append(Gradients())
        return probes

    @property
    def _measures_gradients(self) -> bool:
        return Wanted.GRADIENTS in self.wanted and self.wanted.needs_statistics

    def _recorder(
        self, shards: Shards, snapshot: Snapshot | None, probes: list[Probe]
    ) -> StepRecorder:
        module, is_step = unwrapped(self.model), self.method != "forward"
        name = f"{class_name(module)}.{self.method}" if is_step else class_name(module)
        recorder = StepRecorder(name, module, shards, is_step, snapshot, probes)
        names = argument_names(signature_of(getattr(module, self.method)), len(self.args))
        recorder.add_inputs(dict(zip(names, self.args, strict=True)) | self.kwargs)
        return recorder

    def _repeat(self, takes_gradients: bool, interprets: bool) -> Graph:
        """Call the model eagerly and in this process alone, and undo what that does."""
        shards = Shards(self.model)
        if shards and self.wanted.needs_statistics:
            raise ModelRunError(
                f"{'The loss is not finite, but t' if self.fault else 'T'}he values of this "
                "call were not seen, and a sharded model cannot be called again by one process. "
                "Without torch.compile, every=1 sees those of each step."
            )
        module = unwrapped(self.model)
        target = Target(self.function, class_name(module), getattr(module, self.method), self.model)
        shows_backward = Wanted.GRADIENTS in self.wanted and not self._measures_gradients
        shows_backward |= self.fault is Fault.BACKWARD
        with (
            self._rewind(),
            shards.standing_in(),
            replaced(module, self.stand_ins),
            torch.no_grad(),
            _on_its_own(),
            isolated() as snapshot,
        ):
            call = ModelCall(target, snapshot, self.args, self.kwargs)
            recorder = self._recorder(shards, snapshot, self._probes(is_real=False))
            if self.fault is Fault.BACKWARD:
                silence_hooks(call.modules())
            call.unwrap(Interpreter(recorder.stack) if interprets else None)
            with ExitStack() as modes:
                modes.enter_context(torch.set_grad_enabled(takes_gradients or shows_backward))
                for device, dtype in self._autocasts.items():
                    modes.enter_context(torch.autocast(device, dtype, cache_enabled=False))
                modes.enter_context(recorder.recording())
                try:
                    result = call.run()
                except Exception as error:
                    recorder.raise_own_fault()
                    remedy = (
                        "It could not be watched, so it was called again, eagerly and on its own. "
                        "Pass the plain model to export_to_tensorboard instead."
                    )
                    raise call.error(recorder.explain(error), remedy) from error
            return recorder.graph(result, self._warnings.append)


@contextmanager
def _stop_before_compiled(recorder: StepRecorder, stop: Callable[[], None]) -> Iterator[None]:
    """Stop a recording that has just begun, for good, before code that it would change."""
    ours = compat.FUNCTION_MODES.modes()[-1]

    def give_way() -> None:
        if ours in compat.FUNCTION_MODES.modes():  # Inside an op, nothing is watching anyway.
            patches.close()
            recorder.has_given_way = True
            stop()

    def may_fuse_attention(original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not getattr(sys._getframe(2).f_locals.get("self"), "training", False):
            give_way()
        return original(*args, **kwargs)

    with ExitStack() as patches:
        patches.enter_context(compat.before_compiled_code(give_way))
        patches.enter_context(intercept([FAST_PATH], may_fuse_attention))
        yield


@contextmanager
def _on_its_own() -> Iterator[None]:
    """Keep a call away from the optimizers, other processes and autocast's cache."""
    with ExitStack() as undo:
        undo.enter_context(register_optimizer_step_pre_hook(partial(_refuse_step, get_ident())))
        # A weight that was cast without gradients would be used again by the training.
        undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            undo.enter_context(compat.dispatch_mode(_NoCollectives)())
        yield


def _refuse_step(thread: int, *_: Any) -> None:
    if get_ident() == thread:  # The hook is on every optimizer of the process.
        raise RuntimeError("It would step an optimizer.")


class _NoCollectives:
    """Raises where this process would wait for the others, which make no second call."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func.namespace in _COLLECTIVES:
            raise RuntimeError(f"It would wait for the other processes in {func}.")
        return func(*args, **(kwargs or {}))
