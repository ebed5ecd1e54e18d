"""The timeline of a graph: its nodes run in order, and each value is freed after its last use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from exporter.analysis.costs.counting import Costs, count_costs
from exporter.analysis.costs.figures import size_of
from exporter.analysis.costs.nodes import lacking, stored_kind
from exporter.analysis.costs.sizes import Sizes
from exporter.ir import Category, Graph, Node, NodeKind, Scope, Value
from exporter.ir.algorithms import dependency_order
from exporter.ir.dims import symbols
from exporter.ir.memory_timeline import (
    FOREVER,
    Allocation,
    Measure,
    Moment,
    Part,
    Resized,
    Timeline,
)
from exporter.ir.text import name_some
from exporter.passes.inline import LOOP_OPS, inline
from exporter.passes.structure.finding import found_scopes

_PARTS = {
    NodeKind.PARAMETER: Part.WEIGHTS,
    NodeKind.BUFFER: Part.BUFFERS,
    NodeKind.CONSTANT: Part.BUFFERS,
    NodeKind.INPUT: Part.INPUTS,
    NodeKind.OP: Part.TEMPORARIES,
}


def graph_measure(graph: Graph, dims: Mapping[str, int]) -> Measure:
    """Return what measures a graph with these sizes for its symbols."""
    flat, unbound = inline(graph), Sizes({})
    for node in flat.inputs:
        unbound.visit(node)

    scopes = found_scopes(flat)

    def measure(sizes: Resized) -> Timeline:
        resized = {} if sizes.batch is None else dict.fromkeys(unbound.assumed, sizes.batch)
        costs = count_costs(graph, {**dims, **resized}, flat)
        timeline = _Schedule(costs, scopes).timeline
        timeline.batch = next((costs.sizes.dims.get(name) for name in unbound.assumed), None)
        timeline.dims = dict(costs.sizes.dims)
        if costs.sizes.assumed:
            flag = f"--dim {costs.sizes.assumed[0]}=N"
            timeline.notes.append(f"The batch is taken as 1. For another, pass {flag}, or dims=.")
        if flat is not graph and any(node.category is Category.CONTROL for node in flat.nodes):
            timeline.notes.append("A loop's body runs once here, and each branch runs in turn.")
        return timeline

    return measure


def _reads(node: Node) -> Iterable[Node]:
    """Return what a node waits for, which for a loop's variable is not its next value."""
    if node.op in LOOP_OPS:
        return [value.producer for value in node.inputs[:1] if value]
    return node.producers()


def _just_in_time(ordered: list[Node]) -> list[Node]:
    """Put off work on weights alone, such as dequantising, until its result is needed.

    A file may list all of it first, but no runtime holds all those results beside the weights.
    """
    fixed: dict[Node, None] = {}
    for node in ordered:
        is_op = node.kind is NodeKind.OP
        if node.kind.is_stored or (is_op and all(each in fixed for each in _reads(node))):
            fixed[node] = None
    return dependency_order([*(each for each in ordered if each not in fixed), *fixed], _reads)


def _is_same(operand: Value, result: Value) -> bool:
    """Tell a value that is handed on, or that is written in place, as Caffe's are, by name."""
    is_handed_on = result.producer.category is Category.CONTROL or operand.name == result.name
    return is_handed_on and (operand.dtype, operand.shape) == (result.dtype, result.shape)


class _Schedule:
    def __init__(self, costs: Costs, scopes: Mapping[Node, Scope]) -> None:
        self.timeline = Timeline()
        self._costs, self._scopes = costs, scopes
        self._held: dict[Value, Allocation] = {}
        self._unknown: list[Value] = []
        ordered = _just_in_time(dependency_order(costs.flat.nodes, _reads))
        for node in ordered:
            if node.kind is NodeKind.OUTPUT:
                self._keep(node)
            elif node.kind is NodeKind.OP:
                self._run(node)
            else:
                self._store(node)
        if self._unknown:
            self.timeline.left_out.append(self._why_unknown())
        self.timeline.left_out += dict.fromkeys(
            f"Some weights are left out: {node.work.hidden_weights}."
            for node in ordered
            if node.work and node.work.hidden_weights
        )

    def _store(self, node: Node) -> None:
        part, cost = _PARTS[stored_kind(node)], self._costs.of[node]
        if part is Part.WEIGHTS and not (cost.weight_bytes or cost.unknown_weight_bytes):
            return  # Another call of the same function has brought it.
        for value in node.outputs:
            allocation = self._allocate(
                value, part, Moment(scope=self._scopes.get(node, node.scope))
            )
            allocation.name = node.path
            allocation.end = 1 if part is Part.INPUTS else FOREVER

    def _run(self, node: Node) -> None:
        moments = self.timeline.moments
        now = len(moments)
        moments.append(
            Moment(
                scope=self._scopes.get(node, node.scope),
                op=node.name or node.op,
                source=node.source,
            )
        )
        for value in node.inputs:
            if value and (allocation := self._held.get(value)):
                allocation.end = max(allocation.end, now + 1)
        for value in node.outputs:
            if shared := self._shared(value):
                self._held[value] = shared
            else:
                allocation = self._allocate(value, Part.TEMPORARIES, moments[now])
                allocation.start, allocation.end = now, now + 1

    def _shared(self, value: Value) -> Allocation | None:
        """Return the storage of a view, of a write in place, or of what control flow hands on."""
        node = value.producer
        operands = [] if value.shares is None else node.inputs[value.shares : value.shares + 1]
        if not operands and (value.name or node.category is Category.CONTROL):
            operands = [each for each in reversed(node.inputs) if each and _is_same(each, value)]
        return next((self._held[each] for each in operands if each and each in self._held), None)

    def _keep(self, output: Node) -> None:
        if (value := output.inputs[0]) and (allocation := self._held.get(value)):
            allocation.end = FOREVER
            if allocation.part is Part.TEMPORARIES:
                allocation.part, allocation.name = Part.OUTPUTS, output.path

    def _allocate(self, value: Value, part: Part, origin: Moment) -> Allocation:
        shape = self._costs.sizes.shape(value)
        size = self._costs.of[value.producer].weight_bytes or size_of(value.dtype, shape)[1]
        allocation = self._held[value] = Allocation(size or 0, part, origin, value.dtype, shape)
        if size is None:
            self._unknown.append(value)
        elif size:
            self.timeline.allocations.append(allocation)
        return allocation

    def _why_unknown(self) -> str:
        values = self._unknown
        shapes = {self._costs.sizes.shape(value) for value in values}
        unbound = frozenset[str]().union(*(symbols(dim) for each in shapes for dim in each or ()))
        names = name_some([value.producer.path for value in values])
        return f"The tensors of {names} are left out: {lacking(unbound)}."
