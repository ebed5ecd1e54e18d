"""Runs the shape rules over a graph. What a format states is kept."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from exporter import limits
from exporter.ir import Body, BodyKind, Graph, Node, NodeKind, Shape, Tensor, Value, dims
from exporter.ir.algorithms import dependency_order
from exporter.ir.tensors import element_count, without_anonymous
from exporter.ops import elements
from exporter.ops.kind import OpKind
from exporter.ops.kinds.control import Loop, join
from exporter.ops.op import UNKNOWN, Op
from exporter.ops.table import Table

_HANDLES = ("resource", "variant")
"""A value of such a dtype is followed as what it holds: a variable, or a list's elements."""
_VISITS_PER_NODE, _SPARE_VISITS = 20, 100_000
"""Bodies are gone through once for each use, until this much is spent. The rest stay unknown."""
_DEEPEST = limits.NESTING.most // 2


def infer_types(
    graph: Graph, table: Table, reads: Callable[[Node], Iterable[Node]] = Node.producers
) -> None:
    """Fill in a graph's values and categories, in place. `reads` may leave out a cycle's edges."""
    inference = Inference(table, reads)
    inference.run(graph, ())
    inference.fill_in(graph)


def _completed(stated: Shape, inferred: Shape) -> Shape:
    if stated is None or inferred is None:
        return inferred if stated is None else stated
    if None not in stated or len(stated) != len(inferred):
        return stated
    return tuple(b if a is None else a for a, b in zip(stated, inferred, strict=True))


class Inference:
    """Runs a graph on what is known of its tensors, or one node of a graph that is being read."""

    sizes_weights = True
    """Whether a weight that lacks sizes gets those that its op demands."""

    def __init__(
        self, table: Table, reads: Callable[[Node], Iterable[Node]] = Node.producers
    ) -> None:
        self.table, self._reads = table, reads
        self.agreed: dict[Value, Tensor] = {}
        """What has held for each value in all runs of its graph."""
        self._skipped: set[Graph] = set()
        self._current: dict[Value, Tensor] = {}
        self._variables: dict[tuple[Node, int], Tensor] = {}
        """What has held for each loop variable in all trips, by its caller and result."""
        self._orders: dict[Graph, list[Node]] = {}
        self._visits_left = _SPARE_VISITS
        self._running: set[Graph] = set()
        self._labels = itertools.count()

    def run(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Return what a graph gives for these arguments."""
        if graph not in self._orders:
            self._orders[graph] = dependency_order(graph.nodes, self._reads)
            self._visits_left += _VISITS_PER_NODE * len(graph.nodes)
        if graph in self._running or self._visits_left < 0 or len(self._running) > _DEEPEST:
            self._skipped.add(graph)
            return [UNKNOWN] * len(graph.outputs)
        self._running.add(graph)
        self._visits_left -= len(graph.nodes)
        formals = dict(zip(graph.inputs, arguments, strict=False))
        for node in self._orders[graph]:
            if node.kind is NodeKind.OP:
                self.step(node)
            else:
                for value in node.outputs:
                    self.define(value, formals.get(node) or self.table.declared_type(value))
        self._running.remove(graph)
        return [self.known(node.inputs[0]) for node in graph.outputs]

    def doubtful(self) -> set[Node]:
        """Return the nodes of the bodies that have a use which was not gone through."""
        graphs = {inner for each in self._skipped for inner in each.graphs()}
        return {node for each in graphs for node in each.nodes}

    def fill_in(self, graph: Graph) -> None:
        """Give a graph's values the types that have held in all runs."""
        doubtful = self.doubtful()
        for node in graph.walk():
            for value in node.outputs:
                found = UNKNOWN if node in doubtful else self.agreed.get(value, UNKNOWN)
                value.dtype = value.dtype or found.dtype
                value.shape = _completed(value.shape, without_anonymous(found.shape))

    def known(self, value: Value | None) -> Tensor:
        """Return what holds for a value in the current run."""
        if value is None:
            return UNKNOWN
        return self._current.get(value) or Tensor(value.dtype, value.shape)

    def define(self, value: Value, inferred: Tensor) -> None:
        """Note a value's type. Each unknown size gets a symbol, so that it can cancel out."""
        if value.dtype in _HANDLES:
            self._current[value] = UNKNOWN if inferred.dtype in _HANDLES else inferred
            self.agreed[value] = Tensor(value.dtype, ())
            return
        dtype, shape = value.dtype or inferred.dtype, _completed(value.shape, inferred.shape)
        if shape and None in shape:
            shape = tuple(dims.anonymous(next(self._labels)) if d is None else d for d in shape)
        if (dtype, shape) != (inferred.dtype, inferred.shape):
            fits = inferred.values is not None and len(inferred.values) == element_count(shape)
            inferred = Tensor(dtype, shape, inferred.values if fits else None)
        self._current[value] = inferred
        before = self.agreed.get(value)
        self.agreed[value] = join(before, inferred) if before else inferred

    def step(self, node: Node) -> None:
        """Work out the outputs of an op, whose operands come first."""
        kind, op = self.table.categorise(node), Op(node, self.table, self.known)
        if self.sizes_weights and any(value and _lacks_sizes(value, kind) for value in node.inputs):
            with suppress(ValueError):
                self._size_weights(kind, op)
        if node.bodies:
            bodies = sorted(node.bodies, key=lambda body: body.kind is not BodyKind.BODY)
            results = {body: self._body(op, body, kind) for body in bodies}
            op.results = [results[body] for body in node.bodies]
        for value, result in zip(node.outputs, self.outputs(kind, op), strict=True):
            self.define(value, result)

    def outputs(self, kind: OpKind, op: Op) -> Sequence[Tensor]:
        """Apply an op's rule, unless the format has said all that it could."""
        stated = [Tensor(value.dtype, value.shape) for value in op.node.outputs]
        if all(map(_is_settled, stated)):
            return stated
        found = kind.infer(op)
        if self.table.has_scalars:
            return found
        return [Tensor(x.dtype, (1,), x.values) if x.shape == () else x for x in found]

    def _size_weights(self, kind: OpKind, op: Op) -> None:
        for operand, shape in (kind.weights or kind.weight_shapes)(op).items():
            value = op.node.inputs[op.position(operand)] if op.has(operand) else None
            if value and _lacks_sizes(value, kind) and shape is not None:
                demanded = without_anonymous(tuple(map(dims.as_size, shape)))
                value.shape = _completed(value.shape, demanded)
                self._current.pop(value, None)
                self.agreed.pop(value, None)

    def _body(self, caller: Op, body: Body, kind: OpKind) -> list[Tensor]:
        """Run a body until its loop variables have shapes that hold in every trip."""
        node, variables = caller.node, self._variables
        while True:
            arguments = []
            for binding, formal in zip(body.bindings, body.graph.inputs, strict=False):
                given = UNKNOWN if binding.operand is None else caller.tensor(binding.operand)
                if binding.sliced:
                    given = kind.slice_of(given, formal) if isinstance(kind, Loop) else UNKNOWN
                if binding.feedback is not None:
                    key, given = (node, binding.feedback), Tensor(given.dtype, given.shape)
                    given = variables[key] = join(variables.get(key, given), given)
                arguments.append(given)
            results = self.run(body.graph, arguments)
            carried = {each.feedback for each in body.bindings if each.feedback is not None}
            if body.kind is not BodyKind.BODY:
                return results
            before = [variables[node, at] for at in carried]
            for at in carried:
                results[at] = variables[node, at] = join(variables[node, at], results[at])
            if before == [results[at] for at in carried]:
                return results


def _is_settled(stated: Tensor) -> bool:
    has_shape = stated.shape is not None and None not in stated.shape
    return has_shape and stated.dtype not in (None, *_HANDLES) and not elements.is_followed(stated)


def _lacks_sizes(value: Value, kind: OpKind) -> bool:
    """Tell a weight that lacks a size. A format's own rule may also size an input, as a label."""
    if value.producer.kind is NodeKind.INPUT:
        return value.shape is None and kind.weights is not None
    return value.producer.kind.is_weight and (value.shape is None or None in value.shape)
