"""A recorder for real training: it leaves out the trainer's work, and keeps faults to itself."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial
from types import CodeType, FrameType
from typing import Any

import torch
from torch import nn

from exporter.ir import Graph, GraphBuilder, Node, NodeKind, Value
from exporter.readers.aten.ops.table import add_work
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.probes.backward import MeasuredGradients
from exporter.readers.pytorch.probes.probe import Probe
from exporter.readers.pytorch.tracing.data_dependence import TESTS
from exporter.readers.pytorch.tracing.invocations import Invocation, tensors_in
from exporter.readers.pytorch.tracing.pruning import drop_unread
from exporter.readers.pytorch.tracing.recorder import Keeper, Recorder
from exporter.readers.pytorch.tracing.scopes import Place
from exporter.readers.pytorch.tracing.structures import is_module, is_tensor
from exporter.readers.pytorch.training.shards import Shards
from exporter.readers.toolkit.objects import is_instance
from exporter.reporting import Warn


class _Work(enum.Enum):
    """What an op is run for."""

    MODEL = enum.auto()
    BOOKKEEPING = enum.auto()
    """Shown only where the model reads its result."""
    UPDATE = enum.auto()
    """Never shown."""
    SHARDING = enum.auto()
    """Shown only where it casts an activation."""


_WORK_OF = {
    "torch.optim.": _Work.UPDATE,
    "torch.nn.utils.clip_grad.": _Work.UPDATE,
    "torch.nn.modules.module.Module.zero_grad": _Work.UPDATE,
    "torch.distributed.fsdp.": _Work.SHARDING,
    "torch.distributed._composable.": _Work.SHARDING,
    "torch.nn.parallel.distributed.": _Work.BOOKKEEPING,
    "torch.amp.grad_scaler.": _Work.BOOKKEEPING,
    "lightning.": _Work.BOOKKEEPING,
    "lightning_fabric.": _Work.BOOKKEEPING,
    "pytorch_lightning.": _Work.BOOKKEEPING,
}
_BACKWARD = (torch.Tensor.backward, torch.autograd.backward)


class _Outcome(Probe):
    """Remembers how the last op ended, so that a fault after it does not run it again."""

    def __init__(self) -> None:
        self.results: list[Any] = []
        self.has_begun = False

    def run(self, call: Invocation, op: Callable[[], Any]) -> Any:
        self.has_begun = True
        self.results.append(op())
        return self.results[-1]


class _Studies(Probe):
    """Tells other probes of all but the stand-ins for sharded weights."""

    def __init__(self, probes: Sequence[Probe], shards: Shards) -> None:
        self._probes, self._hidden = probes, set(map(id, shards.stand_ins()))

    def run(self, call: Invocation, op: Callable[[], Any]) -> Any:
        for probe in self._probes:
            op = partial(probe.run, call, op)
        return op()

    def holds(self, tensor: torch.Tensor, value: Value) -> None:
        if id(tensor) not in self._hidden:
            for probe in self._probes:
                probe.holds(tensor, value)

    def ran(self, node: Node) -> None:
        for probe in self._probes:
            probe.ran(node)

    def finish(self, builder: GraphBuilder, warn: Warn) -> None:
        for probe in self._probes:
            probe.finish(builder, warn)


class StepRecorder(Recorder):
    """Records a model's call or, if `is_step`, a method that also logs and may update weights.

    With a `keeper` the call is only a rehearsal, and so its backward passes are skipped.
    """

    def __init__(
        self,
        name: str,
        model: nn.Module,
        shards: Shards,
        is_step: bool,
        keeper: Keeper | None,
        probes: Sequence[Probe],
    ) -> None:
        self._outcome = _Outcome()
        self._studies = _Studies(probes, shards)
        self._backward = [each for each in probes if isinstance(each, MeasuredGradients)]
        super().__init__(name, model, keeper, [self._outcome, self._studies])
        self.has_given_way = False
        self._shards, self._is_step = shards, is_step
        self._weights = nn.ParameterList(model.parameters())
        # A step with several optimizers freezes each one's weights in turn.
        self._trainable = {id(each): each.requires_grad for each in self._weights}
        self._losses: list[torch.Tensor] = []
        self._bookkeeping: set[Node] = set()
        self._work = _Work.MODEL

    def graph(self, result: Any, warn: Warn) -> Graph:
        """Return the graph of the call that gave this result, or raise the fault that ended it."""
        self.raise_own_fault()
        if self._is_step and (result is None or is_tensor(result)):
            losses = self._losses or [result]
            result = {f"loss_{n}" if n else "loss": loss for n, loss in enumerate(losses)}
        self.add_unused_parameters(self._weights)
        graph = self.finish(result, warn)
        graph.format = "pytorch"
        optional = {x for x in self._bookkeeping if x.kind is not NodeKind.PARAMETER}
        drop_unread(graph, optional, optional.__contains__)
        add_work(graph)
        return graph

    def _handle(
        self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], frame: FrameType
    ) -> Any:
        outcome = self._outcome
        outcome.has_begun = False
        try:
            if function in _BACKWARD:
                self._losses += [each for each in tensors_in(args[0]) if each in self._flow]
                if self._keeper:
                    return None
                for probe in self._backward:
                    probe.watch(tensors_in(args[0]))
            elif not self._fault and self._is_shown(function, args, kwargs, frame):
                nodes = self._builder.graph.nodes
                count = len(nodes)
                result = super()._handle(function, args, kwargs, frame)
                if self._work is not _Work.MODEL:
                    self._bookkeeping.update(nodes[count:])
                return result
        except Exception as error:
            if outcome.has_begun and not outcome.results:
                raise  # The op's own.
            self._fault = error
            if outcome.results:
                return outcome.results[0]
        finally:
            outcome.results.clear()
        return function(*args, **kwargs)

    def _is_shown(
        self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], frame: FrameType
    ) -> bool:
        self._work = _work_in(frame)
        if self._work is _Work.SHARDING:
            return function is torch.Tensor.to and args[0] in self._flow
        if self._work is _Work.UPDATE and self._keeper:
            with compat.without_function_modes():
                place = self.stack.locate(frame)._replace(is_muted=True)
                self._prepare(Invocation(function, args, kwargs), place)
        return self._work is not _Work.UPDATE

    def _add_host_read(self, call: Invocation, result: Any, place: Place) -> None:
        if self._work is _Work.MODEL:
            # A step reads its own results into Python to log them, which is no cause to warn.
            is_logged = self._is_step and not place.call.scope and call.op not in TESTS
            place = place._replace(is_internal=place.is_internal or is_logged)
            super()._add_host_read(call, result, place)

    def _read(self, tensor: torch.Tensor, place: Place, besides: Collection[Value] = ()) -> Value:
        real = tensor
        if tensor not in self._flow:
            tensor = self._shards.whole(tensor)
        value = super()._read(tensor, place, besides)
        if tensor is not real:
            self._studies.holds(real, value)
        if value.producer.kind is NodeKind.PARAMETER and id(tensor) in self._trainable:
            value.producer.attrs["trainable"] = self._trainable[id(tensor)]
        return value


def _work_in(frame: FrameType | None) -> _Work:
    """Go by the nearest frame that tells, because an optimizer may call the model in its turn."""
    while frame:
        if work := _work_of(frame.f_globals.get("__name__"), frame.f_code):
            return work
        names = (*frame.f_code.co_varnames[:1], *frame.f_code.co_freevars)
        if "self" in names and is_module(owner := frame.f_locals.get("self")):
            is_metric = is_instance(owner, "torchmetrics", "Metric", "MetricCollection")
            return _Work.BOOKKEEPING if is_metric else _Work.MODEL
        frame = frame.f_back
    return _Work.MODEL


@lru_cache(maxsize=4096)
def _work_of(module: str | None, code: CodeType) -> _Work | None:
    name = f"{module}.{code.co_qualname}"
    return next((work for prefix, work in _WORK_OF.items() if name.startswith(prefix)), None)
