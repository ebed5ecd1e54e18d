"""Sees each kernel that runs, and notes when the memory of its results is given back."""

from __future__ import annotations

import bisect
import math
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, TypeVar

import torch

from exporter.errors import UsageError
from exporter.ir.memory_timeline import Allocation, Moment, Part, Phase, Timeline
from exporter.readers.aten import packed
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.memory.scratch import scratch_bytes
from exporter.readers.pytorch.simulation.fake_tensors import device_of, is_plain
from exporter.readers.pytorch.simulation.kernels import KernelCall
from exporter.readers.pytorch.simulation.simulator import Simulator
from exporter.readers.pytorch.tensors import spell_type, storage_of, type_of
from exporter.readers.pytorch.tracing.invocations import tensors_in
from exporter.readers.pytorch.tracing.scopes import CallStack
from exporter.readers.pytorch.tracing.snapshots import Snapshot

T = TypeVar("T")

_MADE = (Part.TEMPORARIES, Part.SAVED)
_PACKED = "Some weights are left out: PyTorch has packed them."
_SCATTERS = ("scatter", "scatter_add", "index_add", "index_put", "masked_scatter")


class TooLargeError(RuntimeError):
    """A real run would take more memory than it may."""


class Tracker:
    """Fills a timeline. It holds no tensor, so each lives as long as the program holds it."""

    def __init__(
        self, stack: CallStack, snapshot: Snapshot, simulator: Simulator, host: str, device: str
    ) -> None:
        self.timeline, self.simulator = Timeline(device=device), simulator
        self.host = host
        """The type of device that the tensors are on, which stands for the timeline's."""
        self.quantised: dict[Allocation, bool] = {}
        """The weights that are stored in fewer bits, and whether each is unpacked for each use."""
        self.allowance: float = math.inf
        """How much a real run may take beside the weights."""
        self.most_taken = 0
        """The most that the step has held, or has been about to, beside what it began with."""
        self._taken = 0
        self.phase: Phase | None = None
        """Outside a phase, ops run but take no memory."""
        self.from_inputs: set[Allocation] = set()
        self.unregistered_weights: list[torch.Tensor] = []
        """The trainable tensors that the call found outside the model and its inputs."""
        self.ops: set[str] = set()
        self.last = Moment()
        self._stack, self._snapshot = stack, snapshot
        self._live: dict[int, tuple[Allocation, weakref.ref[torch.UntypedStorage]]] = {}
        self._counts: list[int] = []
        self._makers: list[Moment] = []
        """Each op that may have made one of autograd's functions, and their count after it."""
        self._packed: dict[int, Any] = {}
        self._sums: list[tuple[Allocation, Allocation]] = []

    @contextmanager
    def tracking(self) -> Iterator[None]:
        """See this thread's kernels. What is held at the end is held for ever."""
        try:
            self.simulator.watcher = self._watch
            yield
        finally:
            self.simulator.watcher = None
            self._stack.stop()
            self._live.clear()
            # Under any mode, autograd adds and scatters out of place. Alone, it reuses the first.
            for first, total in self._sums:
                if first.end == total.start + 1:
                    first.end = total.start

    def begin(self, phase: Phase | None) -> None:
        """Start a phase, in which the caller's frame is outside the model."""
        self._stack.start(sys._getframe(1))
        if phase and phase is not self.phase:  # Even if its ops take no memory, it shows.
            self.timeline.moments.append(Moment(phase))
        self.phase = phase

    def find(self, tensor: torch.Tensor) -> list[Allocation]:
        """Return the allocations behind a tensor."""
        return [found[0] for each in storages_of(tensor) if (found := self._live.get(id(each)))]

    def held(self) -> list[Allocation]:
        """Return the allocations that are alive."""
        return [allocation for allocation, _ in list(self._live.values())]

    def add(
        self, tensor: torch.Tensor, part: Part, origin: Moment, name: str = "", start: int = 0
    ) -> list[Allocation]:
        """Follow those of a tensor's storages that are new, or that have been resized."""
        added = []
        for storage in storages_of(tensor):
            known, size = self._live.get(id(storage)), storage.nbytes()
            if known and (known[0].bytes == size or known[0] in self.quantised):
                continue
            if known:
                known[0].end = start
            allocation = Allocation(size, part, origin, *type_of(tensor), name, start)
            self._follow(storage, allocation, size if self.phase and part in _MADE else 0)
            if size and device_of(tensor).type == self.host:
                self.timeline.allocations.append(allocation)
            added.append(allocation)
        return added

    def quantise(self, weight: torch.Tensor, size: int, is_unpacked: bool) -> None:
        """Count a weight as stored in so many bytes."""
        for allocation in self.find(weight):
            allocation.bytes, self.quantised[allocation] = size, is_unpacked

    def ignore(self, tensor: torch.Tensor, like: Allocation | None) -> None:
        """Know a fake tensor by the name of what it stands for, whose memory is counted already."""
        for storage in storages_of(tensor):
            origin, name = (like.origin, like.name) if like else (Moment(), "")
            self._follow(storage, Allocation(storage.nbytes(), Part.WEIGHTS, origin, name=name))

    def _follow(
        self, storage: torch.UntypedStorage, allocation: Allocation, taken: int = 0
    ) -> None:
        key, live, moments = id(storage), self._live, self.timeline.moments

        def freed(_: object) -> None:
            allocation.end = len(moments)
            live.pop(key, None)
            self._taken -= taken

        self._taken += taken
        self.most_taken = max(self.most_taken, self._taken)
        live[key] = (allocation, weakref.ref(storage, freed))

    def as_one(
        self, op: str, operands: Sequence[torch.Tensor], run: Callable[[], T], scratch: int = 0
    ) -> T:
        """Count all that a function runs as one kernel, which takes so many bytes for itself."""
        with self.unseen():
            result = run()
        if self.phase:
            self.last = self._moment(self.phase, op, sys._getframe(1))
            self._record(op, (), self._read(op, operands), result, scratch)
        return result

    @contextmanager
    def unseen(self) -> Iterator[None]:
        """Let ops run without taking memory."""
        phase, self.phase = self.phase, None
        try:
            yield
        finally:
            self.phase = phase

    def _watch(self, call: KernelCall, frame: FrameType, run: Callable[[], Any]) -> Any:
        if not self.phase:
            return run()
        kernel = call.kernel
        # This also lets go of the frames that have ended, and their tensors.
        self.last = self._moment(self.phase, kernel.name, frame)
        read = self._read(kernel.name, call.operands)
        if self.simulator.is_real and self.allowance < math.inf:
            self._check_allowance(call)
        result = run()
        if kernel.changes_layout or not kernel.is_view:
            self._record(kernel.name, call.args, read, result)
        return result

    def _check_allowance(self, call: KernelCall) -> None:
        coming = 0
        if not (call.kernel.is_view or call.kernel.written) and all(map(is_plain, call.operands)):
            with suppress(RuntimeError, NotImplementedError):  # Its size depends on values.
                coming = sum(
                    each.nbytes for each in tensors_in(self.simulator.layouts.on_meta(call))
                )
        self.most_taken = max(self.most_taken, self._taken + coming)
        if self.most_taken > self.allowance:
            raise TooLargeError("the step is too large to run")

    def _moment(self, phase: Phase, op: str, frame: FrameType) -> Moment:
        if phase is Phase.OPTIMIZER:
            return Moment(phase, (), op)
        place = self._stack.locate(frame)
        moment = Moment(phase, place.call.path, op, place.source)
        if torch.is_grad_enabled():  # In the backward pass, a checkpoint is being recomputed.
            self._counts.append(compat.autograd_sequence_number())
            self._makers.append(moment)
        elif phase is Phase.BACKWARD and not (moment.scope or moment.source):
            number = compat.running_sequence_number()
            if number is not None and (at := bisect.bisect(self._counts, number)) < len(
                self._makers
            ):
                return Moment(phase, self._makers[at].scope, op, self._makers[at].source)
        return moment

    def _read(self, op: str, operands: Sequence[torch.Tensor]) -> list[Allocation]:
        read = []
        for tensor in operands:
            if not (found := self.find(tensor)):
                found = self._add_unknown(tensor, is_new=op == "lift_fresh")
            read += found
        return read

    def _add_unknown(self, tensor: torch.Tensor, is_new: bool) -> list[Allocation]:
        """Follow a tensor that no kernel made: one from Python's data, or a global."""
        if is_new or self.phase not in (Phase.FORWARD, Phase.DECODING):
            return self.add(tensor, Part.TEMPORARIES, self.last, start=len(self.timeline.moments))
        if tensor.grad_fn and torch.is_grad_enabled() and storages_of(tensor):
            raise UsageError(
                f"The model reads a tensor ({spell_type(tensor)}) that autograd computed before "
                "the call, and a backward pass would use up its graph. Detach that tensor."
            )
        is_weight = isinstance(tensor, torch.nn.Parameter)
        if tensor.requires_grad or self.simulator.is_real:
            self._snapshot.keep(tensor)
            self.unregistered_weights.append(tensor)
        return self.add(tensor, Part.WEIGHTS if is_weight else Part.BUFFERS, self.last)

    def _add_packed(self, argument: Any) -> None:
        """Count the weights that a quantised module keeps inside an opaque object."""
        for each in argument if isinstance(argument, list) else [argument]:
            if compat.is_a(each, "ScriptObject") and hash(each) not in self._packed:
                self._packed[hash(each)] = each
                opened = packed.unpack(each, compat.packed_state, torch.Tensor.tolist)
                if not opened and _PACKED not in self.timeline.left_out:
                    self.timeline.left_out.append(_PACKED)
                for name, tensor in (opened.weights if opened else {}).items():
                    size, origin = (
                        tensor.numel() * tensor.element_size(),
                        Moment(scope=self.last.scope),
                    )
                    weight = Allocation(size, Part.WEIGHTS, origin, *type_of(tensor), name)
                    self.timeline.allocations.append(weight)

    def _record(
        self, op: str, args: tuple[Any, ...], read: list[Allocation], result: Any, scratch: int = 0
    ) -> None:
        moment, moments = self.last, self.timeline.moments
        is_recomputed = torch.is_grad_enabled() and compat.running_sequence_number() is not None
        part = Part.SAVED if is_recomputed else Part.TEMPORARIES
        now, results = len(moments), tensors_in(result)
        made = [new for each in results for new in self.add(each, part, moment, start=now)]
        self.ops.add(op)
        if op.startswith(("quantized", "prepacked", "sparse::")):
            for argument in args:
                self._add_packed(argument)
        if not self.from_inputs.isdisjoint(read):
            self.from_inputs.update(each for tensor in results for each in self.find(tensor))
        if args:
            scratch += scratch_bytes(self.timeline.device, op, args, results)
        if not (made or scratch):
            return
        moments.append(moment)
        if self.quantised and made:
            scratch += self._unpacked_bytes(op, args, made)
        if scratch:
            own = Allocation(scratch, Part.TEMPORARIES, moment, start=now, end=now + 1)
            self.timeline.allocations.append(own)
        if moment.phase is Phase.BACKWARD and not is_recomputed and read and made:
            is_sum = op == "add" or (op in _SCATTERS and read[0].origin.op.endswith("zeros"))
            if is_sum and read[0].bytes == made[0].bytes and not compat.is_view(args[0]):
                self._sums.append((read[0], made[0]))

    def _unpacked_bytes(self, op: str, args: tuple[Any, ...], made: list[Allocation]) -> int:
        """Return the size of the quantised weights that a kernel unpacks. None is ever cast."""
        pairs = [(x, y) for x in tensors_in(args) for y in self.find(x) if y in self.quantised]
        if pairs and op == "_to_copy":
            made[0].bytes, self.quantised[made[0]] = 0, self.quantised[pairs[0][1]]
            return 0
        return sum(tensor.nbytes for tensor, weight in pairs if self.quantised[weight])


def storages_of(tensor: torch.Tensor) -> list[torch.UntypedStorage]:
    """Return the memory behind a tensor. A sparse or quantised one may have several blocks."""
    if not is_plain(tensor):
        with compat.without_dispatch_modes():
            inner = compat.parts_of(tensor)
        if inner:
            return [storage for each in inner for storage in storages_of(each)]
    storage = storage_of(tensor)
    return [] if storage is None else [storage]
