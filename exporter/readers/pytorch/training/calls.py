"""Records a training call as it happens or, where watching would change its numbers, afterwards."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from threading import get_ident
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from exporter.errors import ExportWarning, ModelRunError
from exporter.ir import Graph
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.tracing.modules import class_name, unwrapped
from exporter.readers.pytorch.tracing.snapshots import Snapshot, preserved
from exporter.readers.pytorch.tracing.torchscript import (
    Interpreter,
    is_compiled,
    raised_in_interpreter,
    signature_of,
)
from exporter.readers.pytorch.training.recorder import StepRecorder
from exporter.readers.pytorch.training.shards import Shards, replaced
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
    _outcome: Graph | Exception | None = field(default=None, init=False)
    _warnings: list[ExportWarning] = field(default_factory=list, init=False)

    def run(self) -> Any:
        """Make the call, and record it if that changes nothing. Only the model's errors get out."""
        if any(map(is_compiled, self.model.modules())):
            return self.function(*self.args, **self.kwargs)
        with ExitStack() as stack:
            try:
                shards = Shards(self.model)
                with shards.standing_in():
                    recorder = self._recorder(shards, None)
                stop = stack.enter_context(recorder.recording())
                stack.enter_context(_giving_way(recorder, stop))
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

    def graph(self, warn: Warn) -> Graph:
        """Return the graph, from a second call if the real one was not recorded."""
        if self._outcome is None:
            try:
                self._outcome = self._repeat(takes_gradients=False, interprets=True)
            except ModelRunError as error:
                cause = error.__cause__ or error
                takes_gradients, is_beyond_us = "grad" in str(cause), raised_in_interpreter(cause)
                if not (takes_gradients or is_beyond_us):
                    raise
                self._outcome = self._repeat(takes_gradients, interprets=not is_beyond_us)
        if isinstance(self._outcome, Exception):
            raise self._outcome
        for warning in self._warnings:
            warn(warning)
        return self._outcome

    def _recorder(self, shards: Shards, snapshot: Snapshot | None) -> StepRecorder:
        module, is_step = unwrapped(self.model), self.method != "forward"
        name = f"{class_name(module)}.{self.method}" if is_step else class_name(module)
        recorder = StepRecorder(name, module, shards, is_step, snapshot)
        names = argument_names(signature_of(getattr(module, self.method)), len(self.args))
        recorder.add_inputs(dict(zip(names, self.args, strict=True)) | self.kwargs)
        return recorder

    def _repeat(self, takes_gradients: bool, interprets: bool) -> Graph:
        """Call the model eagerly and in this process alone, and undo what that does."""
        shards = Shards(self.model)
        with (
            shards.standing_in(),
            replaced(unwrapped(self.model), self.stand_ins),
            torch.no_grad(),
            _in_isolation(),
            preserved() as snapshot,
        ):
            snapshot.keep([self.args, self.kwargs])
            recorder = self._recorder(shards, snapshot)
            interpreter = Interpreter(recorder.stack)
            for module in filter(is_compiled, self.model.modules() if interprets else ()):
                vars(module)["forward"] = interpreter.method(module, "forward")
            with torch.set_grad_enabled(takes_gradients), recorder.recording():
                try:
                    result = self.function(*self.args, **self.kwargs)
                except Exception as error:
                    recorder.raise_own_fault()
                    raise ModelRunError(
                        f"{class_name(self.model)} is compiled or fused, so it was called again, "
                        f"eagerly and on its own. That raised {type(error).__name__}: {error} "
                        "Pass the plain model to export_to_tensorboard instead."
                    ) from error
            return recorder.graph(result, self._warnings.append)


@contextmanager
def _giving_way(recorder: StepRecorder, stop: Callable[[], None]) -> Iterator[None]:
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
        fast_path = (torch.backends.mha, "get_fastpath_enabled")
        patches.enter_context(intercept([fast_path], may_fuse_attention))
        yield


@contextmanager
def _in_isolation() -> Iterator[None]:
    """Keep a call away from the compiler, the optimizers, other processes and autocast's cache."""
    with ExitStack() as undo:
        undo.enter_context(compat.running_eagerly())
        undo.enter_context(register_optimizer_step_pre_hook(partial(_refuse_step, get_ident())))
        undo.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "None of the inputs have requires_grad")
        # A weight that was cast without gradients would be used again by the training.
        undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            undo.enter_context(_NoCollectives())
        yield


def _refuse_step(thread: int, *_: Any) -> None:
    if get_ident() == thread:  # The hook is on every optimizer of the process.
        raise RuntimeError("It would step an optimizer.")


class _NoCollectives(compat.TorchDispatchMode):
    """Raises where this process would wait for the others, which make no second call."""

    supports_higher_order_operators = True

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func.namespace in _COLLECTIVES:
            raise RuntimeError(f"It would wait for the other processes in {func}.")
        return func(*args, **(kwargs or {}))
