"""One run as a graph of tensors, with calls opened and loops unrolled."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from exporter.analysis.compare.departure import Departure
from exporter.analysis.compare.dtypes import Precision, coarsest
from exporter.ir import Category, Graph, Node, NodeKind, Value
from exporter.ir.dtypes import is_quantised
from exporter.ir.tensors import element_count
from exporter.passes.inline import inline_with_origins
from exporter.running.recording import Recorded, Recording
from exporter.running.runs import PlainRun, Rerun, Site


@dataclass(slots=True, eq=False, repr=False)
class RecordedTensor:
    """One tensor of the run, and what it was made from."""

    value: Value
    tensor: Recorded
    time: int
    operands: list[RecordedTensor] = field(default_factory=list)
    """The nearest recorded tensors before it."""
    readers: list[RecordedTensor] = field(default_factory=list)
    depends_on_input: bool = False
    """Whether it depends on an input."""
    depends_on_floats: bool = False
    """Whether it depends on a weight or on a floating-point input, as masks and indices do not."""

    @property
    def node(self) -> Node:
        """Return the node that made it."""
        return self.value.producer

    @property
    def is_float(self) -> bool:
        """Tell real and complex numbers from integers and truth values."""
        return self.tensor.dtype.kind in "fc"

    @property
    def is_activation(self) -> bool:
        """Tell the model's main flow from its work on weights, masks and shapes."""
        return self.depends_on_input and self.depends_on_floats

    @property
    def is_copy(self) -> bool:
        """Tell whether its op only handed on the elements of an operand, in whatever order."""
        own = self.tensor
        if any((x.tensor.offset, x.tensor.size) == (own.offset, own.size) for x in self.operands):
            return True
        fed = [each for each in self.operands if each.is_activation]
        is_moved = self.node.category in (Category.MOVEMENT, Category.CONTROL)
        return is_moved and len(fed) == 1 and fed[0].tensor.size == own.size

    @property
    def source(self) -> RecordedTensor:
        """Return the tensor of which this is a copy, or else itself."""
        step = self
        while step.is_copy and (fed := [each for each in step.operands if each.is_activation]):
            step = next((x for x in fed if x.tensor.offset == step.tensor.offset), fed[0])
        return step

    @property
    def dtypes(self) -> list[str | None]:
        """Return the dtypes of an op's real result and of its weights, which may be packed."""
        values = [x for x in self.node.inputs if x and x.producer.kind is NodeKind.PARAMETER]
        if self.is_activation and self.is_float:
            values.append(self.value)
        return list(map(_stored_dtype, values))

    @property
    def quantised_from(self) -> RecordedTensor | None:
        """Return the floats of which this is the quantised form, if it is that."""
        fed = [each for each in self.operands if each.is_activation]
        if not (self.is_float and is_quantised(self.value.dtype) and len(fed) == 1):
            return None
        is_float = fed[0].is_float and not is_quantised(fed[0].value.dtype)
        return fed[0] if is_float and fed[0].tensor.size == self.tensor.size else None


class Reruns(NamedTuple):
    """The ways in which a model can be run again."""

    with_inputs: Callable[[Callable[[Any], Any], Collection[Site]], dict[Site, Any]] | None = None
    """Takes what changes each input, and returns the tensors that are wanted."""
    with_changes: Callable[[Mapping[Site, Any]], AbstractContextManager[Rerun]] | None = None


class Run:
    """The tensors that lead to a model's outputs."""

    def __init__(
        self,
        graph: Graph,
        recording: Recording,
        plain: PlainRun | None = None,
        departure: Departure | None = None,
        reruns: Reruns | None = None,
    ) -> None:
        self.reruns = reruns or Reruns()
        inlined = inline_with_origins(graph)
        self.graph, copies = inlined.graph, dict(inlined.values())
        self._recording = recording
        self._latest: dict[Value, RecordedTensor] = {}
        steps: list[RecordedTensor] = []
        # A reader may show a weight or an input after the op that reads it.
        for tensor in sorted(recording.tensors, key=lambda x: _is_computed(x.value.producer)):
            value = copies.get(tensor.value)
            is_repeat = value is not None and steps and steps[-1].value is value
            if value is not None and not (is_repeat and steps[-1].tensor.offset == tensor.offset):
                steps.append(self._add(value, tensor, len(steps)))
        self.inputs = {x.node.name: self.read(x) for x in steps if x.node.kind is NodeKind.INPUT}
        results = ((node.name, node.inputs[0]) for node in self.graph.outputs)
        self.outputs = [(name, self._latest[x]) for name, x in results if x in self._latest]
        live = ancestors(step for _, step in self.outputs)
        self.steps = [step for step in steps if step in live]
        for step in self.steps:
            for operand in step.operands:
                operand.readers.append(step)
        self._live = live
        outputs = {copies.get(x): array for x, array in (plain.outputs if plain else {}).items()}
        self.plain = {x: outputs[x.value] for _, x in self.outputs if x.value in outputs}
        """The outputs of the run that a user makes, where recording may have changed them."""
        self.plain_dtype = plain.dtype if plain else None
        self.departure = departure
        if departure and (copy := copies.get(departure.node.outputs[0])):
            self.departure = departure._replace(node=copy.producer)

    def __contains__(self, step: RecordedTensor) -> bool:
        return step in self._live

    def step_of(self, node: Node) -> RecordedTensor:
        """Return a node's result or, if that was not recorded, the first output."""
        return next((step for step in self.steps if step.node is node), self.outputs[0][1])

    @cached_property
    def precision(self) -> Precision:
        """Return the coarsest dtype in which the model computes."""
        return coarsest(dtype for step in self.steps for dtype in step.dtypes)

    def changing(self, steps: Iterable[RecordedTensor]) -> AbstractContextManager[Rerun]:
        """Prepare to run the model again, and to change or to see these tensors."""
        assert self.reruns.with_changes
        return self.reruns.with_changes({x.tensor.site: x.tensor.dtype for x in steps})

    def read(self, step: RecordedTensor) -> Any:
        """Return a tensor's elements."""
        return self._recording.read(step.tensor)

    def _add(self, value: Value, tensor: Recorded, time: int) -> RecordedTensor:
        node = value.producer
        step = RecordedTensor(value, tensor, time, self._operands(node))
        is_input = node.kind is NodeKind.INPUT
        step.depends_on_input = is_input or any(each.depends_on_input for each in step.operands)
        is_source = node.kind is NodeKind.PARAMETER or (is_input and step.is_float)
        is_product = node.category is Category.EMBEDDING and step.is_float
        step.depends_on_floats = (
            is_source or is_product or any(each.depends_on_floats for each in step.operands)
        )
        self._latest[value] = step
        return step

    def _operands(self, node: Node) -> list[RecordedTensor]:
        found: dict[RecordedTensor, None] = {}
        pending, seen = [node], {node}
        for each in pending:  # The list grows as we go.
            if each.category is Category.SHAPE:
                continue
            for value in filter(None, each.inputs):
                if value in self._latest:
                    found[self._latest[value]] = None
                elif value.producer not in seen:
                    seen.add(value.producer)
                    pending.append(value.producer)
        return list(found)


def _stored_dtype(value: Value) -> str | None:
    """See through a live weight that claims to be floats, as torchao's do, but takes less room."""
    node, elements = value.producer, element_count(value.shape) or 0
    size = node.attrs.get("stored_bytes") if "trainable" in node.attrs and not node.work else None
    return "int8" if isinstance(size, int) and size < 1.75 * elements else value.dtype


def _is_computed(node: Node) -> bool:
    return not node.kind.is_stored


def ancestors(
    steps: Iterable[RecordedTensor], through: Callable[[RecordedTensor], bool] = lambda _: True
) -> set[RecordedTensor]:
    """Return these steps and those before them, going on only from those that pass a test."""
    found = set(steps)
    pending = list(found)
    while pending:
        step = pending.pop()
        if through(step):
            fresh = [each for each in step.operands if each not in found]
            found.update(fresh)
            pending += fresh
    return found


def in_order(steps: Iterable[RecordedTensor]) -> list[RecordedTensor]:
    """Return steps as they ran."""
    return sorted(steps, key=lambda step: step.time)
