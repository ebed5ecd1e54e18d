"""Runs ATen's ops for the layouts of their results.

Small tensors that come from no weight, such as masks, lengths and positions, keep their values, so
that a model takes the same paths as in a real run. All others become fake tensors.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from types import FrameType
from typing import Any

import torch

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.simulation import selections
from exporter.readers.pytorch.simulation.fake_tensors import (
    CPU,
    META,
    FakeTensor,
    backing,
    device_of,
    is_dense,
    mapped,
    thread,
)
from exporter.readers.pytorch.simulation.guesses import Guesses, Question
from exporter.readers.pytorch.simulation.history import History, Region
from exporter.readers.pytorch.simulation.kernels import KernelCall, Layouts, layout_of
from exporter.readers.pytorch.tracing.invocations import tensors_in
from exporter.readers.pytorch.tracing.snapshots import Snapshot

_MOST_FLOATS, _MOST_INTEGERS = 1 << 18, 1 << 22
"""The elements of the largest tensors that keep their values."""

_OPS_FOR_A_MESSAGE = 8
"""A failure within so many ops of a guess is a check that the guess did not pass."""

_TESTS = ("equal", "allclose", "is_nonzero")
_ITEM = "_local_scalar_dense"

Watcher = Callable[[KernelCall, FrameType, Callable[[], Any]], Any]
"""Takes an op, its caller's frame and what runs it. Runs it and returns its result."""


def is_small(tensor: torch.Tensor) -> bool:
    """Tell whether a tensor is worth its values."""
    return bool(tensor.numel() <= (_MOST_FLOATS if tensor.is_floating_point() else _MOST_INTEGERS))


class Simulator:
    """Runs ops on fake tensors, and on real ones where that is cheap. Use it for one call."""

    def __init__(self, guesses: Guesses | None) -> None:
        self.is_real = guesses is None
        """Without guesses to make, every kernel really runs."""
        self.guesses = guesses or Guesses(())
        self.free_answers = 0
        """How many questions any answer will do for, as when an optimizer scales its step."""
        self.has_chosen = False
        """Whether the result of a top-k or an argmax was made up."""
        self.has_failed = False
        """Whether an op raised, whatever the model then made of that."""
        self.fingerprint = 0
        """The same for two runs whose ops and shapes are."""
        self.watcher: Watcher | None = None
        self.history, self.layouts = History(), Layouts()
        self.made: MutableMapping[object, FakeTensor] = weakref.WeakValueDictionary()
        self._snapshot: Snapshot | None = None
        self._mode: Any = None
        self._ops = 0
        self._guessed_at: int | None = None

    @contextmanager
    def running(self, snapshot: Snapshot) -> Iterator[None]:
        """Take this thread's kernels. The snapshot hears of writes to what was there before."""
        self._snapshot, self._mode = snapshot, compat.dispatch_mode(_Mode)(self)
        outer, thread.simulator = getattr(thread, "simulator", None), self
        try:
            with compat.subclassing_allowed():
                compat.DISPATCH_MODES.push(self._mode)
                yield
        finally:
            compat.DISPATCH_MODES.remove(self._mode)
            thread.simulator = outer
            self._snapshot = self._mode = self.watcher = None

    @property
    def has_just_guessed(self) -> bool:
        """Tell whether little has happened since the last guess, and no op has failed."""
        return self._guessed_at is not None and self._ops - self._guessed_at <= _OPS_FOR_A_MESSAGE

    def has_values(self, tensor: torch.Tensor) -> bool:
        """Tell whether a tensor holds what it would in a real run."""
        if type(tensor) is not torch.Tensor or tensor.is_meta or not is_dense(tensor):
            return False
        return not self.history.block_of(tensor).is_stale

    def guess_elements(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return a real tensor, all of one number, for a model that takes a fake one to Python."""
        if not is_small(tensor):
            raise self.guesses.refusal()
        number = self._guess_number(tensor)
        with compat.plain_ops():
            return torch.full(tensor.shape, number, dtype=tensor.dtype, device=CPU)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if compat.is_higher_order(func):
            return self._run_higher_order(func, args, kwargs)
        if torch.is_inference_mode_enabled() and (composite := compat.composite_kernel(func)):
            with compat.DISPATCH_MODES.again(self._mode):  # Autograd would have opened it.
                return composite(*args, **kwargs)
        with compat.without_function_modes():
            call = KernelCall(func, args, kwargs)
            if not self.is_real and any(map(_unwraps_itself, call.operands)):
                return NotImplemented
            if self.watcher:
                return self.watcher(call, sys._getframe(2), partial(self._run_noting, call))
            return self._run_noting(call)

    def _run_higher_order(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (kernel := compat.eager_kernel(func)) is None:
            if self.is_real:
                return func(*args, **kwargs)
            raise self.guesses.refusal()
        seeing: AbstractContextManager[None] = nullcontext()  # Most refuse to run under a mode.
        if func.name().startswith("flex_attention"):
            seeing = compat.DISPATCH_MODES.again(self._mode)
        with seeing:
            return kernel(*args, **kwargs)

    def _run_noting(self, call: KernelCall) -> Any:
        self._ops += 1
        try:
            result = self._really(call) if self.is_real else self._run(call)
        except Exception:
            self.has_failed, self._guessed_at = True, None
            raise
        if not self.is_real:
            results = tensors_in(result)
            shapes = [each.shape for each in results if not each.is_nested]
            self.fingerprint = hash((self.fingerprint, call.kernel.name, *shapes))
            self._note(call, results)
        return result

    def _really(self, call: KernelCall) -> Any:
        assert self._snapshot is not None
        for tensor in call.written():
            if self.is_real or not self.history.block_of(tensor).is_made:
                if not self.is_real:  # In a real run, we cannot tell that it was there before.
                    self._snapshot.keep(tensor)
                self._snapshot.before_write(tensor)
        return call.run()

    def _run(self, call: KernelCall) -> Any:
        kernel, operands = call.kernel, call.operands
        if kernel.is_view and not any(type(each) is FakeTensor for each in operands):
            return call.run()
        if not all(is_dense(each) or each.is_meta for each in operands):
            raise self.guesses.refusal()
        if (device := call.kwargs.get("device")) == META:
            call.kwargs = {**call.kwargs, "device": (device := CPU)}
        is_known = all(map(self.has_values, operands))
        if kernel.name == _ITEM or kernel.name in _TESTS:
            return self._to_python(call, is_known)
        if is_known and kernel.written:
            return self._really(call)
        if not is_known and (decided := selections.decided(call, self.has_values)) is not None:
            return decided
        try:
            result = self.layouts.on_meta(call)
        except (RuntimeError, NotImplementedError):
            if is_known:
                return self._really(call)
            result = self._with_values(call)
        if is_known and all(map(is_small, tensors_in(result))):
            return self._really(call)
        devices = (device_of(each) for each in operands if not each.is_cpu)
        result = self._wrapped(call, result, device or next(devices, CPU))
        for tensor in call.written():
            self._after_write(tensor)
        return self._chosen(call, result)

    def _with_values(self, call: KernelCall) -> Any:
        """Try again with the masks and lengths on which a result's shape may depend."""
        try:
            return call.on_meta(lambda x: self.has_values(x) and not x.is_floating_point())
        except (RuntimeError, NotImplementedError):
            if not selections.depends_on_values(call):
                raise
        if (select := selections.selector(call)) is None:
            raise self.guesses.refusal()
        return select(call, self._guess(Question.SELECTION) == "all")

    def _wrapped(self, call: KernelCall, result: Any, device: torch.device) -> Any:
        operands = call.operands

        def wrap(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_meta or any(tensor is each for each in operands):
                return tensor
            if not is_dense(tensor):
                if all(map(is_dense, operands)):  # Its size depends on values.
                    raise self.guesses.refusal()
                return tensor
            if call.kernel.is_view and torch.is_inference_mode_enabled():
                with torch.inference_mode(operands[0].is_inference()):  # As its base was made.
                    fake = FakeTensor(tensor, device)
            else:
                fake = FakeTensor(tensor, device)
            if self.history.block_of(tensor).is_made or not call.kernel.is_view:
                self.made[id(fake)] = fake
            return fake

        return mapped(result, wrap)

    def _after_write(self, tensor: torch.Tensor) -> None:
        if type(tensor) is not FakeTensor:
            self.history.block_of(tensor).is_stale = True
        elif layout_of(tensor) != layout_of(tensor.meta):
            tensor.data = tensor

    def _chosen(self, call: KernelCall, result: Any) -> Any:
        """Give an argmax or a top-k its indices if we may: routing and decoding need them."""
        at = selections.position_of_indices(call, result)
        if at is None or Question.CHOICE not in self.guesses.allowed:
            return result
        results = tensors_in(result)
        if not (results[at].numel() and is_small(results[at])):
            return result
        results[at] = selections.even_choice(call, results[at])
        self.history.block_of(results[at]).is_made_up = self.has_chosen = True
        return results[0] if len(results) == 1 else tuple(results)

    def _to_python(self, call: KernelCall, is_known: bool) -> Any:
        is_test = call.kernel.name in _TESTS or call.operands[0].dtype is torch.bool
        if not is_known:
            return self._guess(Question.TEST) if is_test else self._guess_number(call.operands[0])
        result = call.run()
        if is_test and any(self.history.block_of(each).is_made_up for each in call.operands):
            return result != (self._guess(Question.CHOICE) == "the opposite")
        return result

    def _guess_number(self, tensor: torch.Tensor) -> Any:
        if tensor.dtype is torch.bool:
            return self._guess(Question.TEST)
        is_float = tensor.is_floating_point() or tensor.is_complex()
        return self._guess(Question.FLOAT if is_float else Question.INTEGER)

    def _guess(self, question: Question) -> Any:
        if self.free_answers:
            self.free_answers -= 1
            return question.value[0]
        self._guessed_at = None
        answer = self.guesses.answer(question)
        self._guessed_at = self._ops
        return answer

    def _note(self, call: KernelCall, results: list[torch.Tensor]) -> None:
        """Add an op to the history."""
        history = self.history
        if call.kernel.name == "lift_fresh" and self.has_values(results[0]):
            history.block_of(results[0]).source = results[0].untyped_storage().clone()
        if call.kernel.is_view or not all(map(is_dense, (*call.operands, *results))):
            return
        regions = {id(each): history.region_of(backing(each)) for each in call.operands}
        read = {each.block for each in regions.values()}
        makes: list[Region | None] = []
        for tensor in results:
            region = history.region_of(backing(tensor))
            region.block.device = tensor.device
            makes.append(None if region.block in read else region)
        writes = [regions[id(each)] for each in call.written()]
        history.add(call.to_replay(regions), list(regions.values()), writes, makes)


class _Mode:
    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._simulator.__torch_dispatch__(func, types, args, kwargs)


def _unwraps_itself(tensor: torch.Tensor) -> bool:
    """Tell a subclass, such as a quantised weight, that runs plain ops on its parts."""
    return type(tensor) is not FakeTensor and compat.has_own_dispatch(tensor)
