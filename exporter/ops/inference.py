"""Works out the dtypes and shapes that a format leaves unknown. What it states is kept."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from exporter import limits
from exporter.ir import Body, BodyKind, Graph, Node, NodeKind, Shape, Tensor, Value, dims
from exporter.ir.algorithms import dependency_order
from exporter.ir.tensors import element_count
from exporter.ir.work import BATCH
from exporter.ops import elements
from exporter.ops.control import Loop, either
from exporter.ops.kind import OpKind
from exporter.ops.op import MISFITS, UNKNOWN, Op
from exporter.ops.table import OpTable

_HANDLES = ("resource", "variant")
"""A value of such a dtype is followed as what it holds: a variable, or a list's elements."""
_VISITS_PER_NODE, _SPARE_VISITS = 20, 100_000
"""Bodies are gone through once for each use, until this much is spent. The rest stay unknown."""


def infer_types(graph: Graph, table: OpTable) -> list[Node]:
    """Fill in a graph's values and categories, in place.

    Returns the nodes at which knowledge ends: all their operands have a rank, but no output has.
    """
    inference = _Inference(graph, table)
    inference.run(graph, ())
    doubtful = {inner for each in inference.doubtful for inner in each.graphs()}
    for each in graph.graphs():
        for node in () if each in doubtful else each.nodes:
            for value in node.outputs:
                found = inference.agreed.get(value, UNKNOWN)
                value.dtype = value.dtype or found.dtype
                value.shape = _completed(value.shape, shown(found.shape))
    return [node for node in graph.walk() if _is_dead_end(node)]


def follow_batch(graph: Graph, table: OpTable) -> None:
    """Say how long an unnamed axis is where an op's own operands do not tell, in place.

    That is so for a state that is made from the input's shape. Call it after `add_work`.
    """
    lost = [n for n in graph.walk() if n.work and n.work.resizes and not n.work.elements]
    given = [Tensor(v.dtype, v.shape) for node in graph.inputs for v in node.outputs[:1]]
    named = [
        Tensor(x.dtype, (BATCH, *x.shape[1:])) if x.shape and x.shape[0] is None else x
        for x in given
    ]
    if not lost or named == given:
        return
    inference = _Inference(graph, table)
    inference.run(graph, named)
    doubtful = {node for each in inference.doubtful for node in each.walk()}
    for node in lost:
        stated, found = node.outputs[0].shape, inference.agreed.get(node.outputs[0], UNKNOWN).shape
        if node.work and stated and found and stated.count(None) == 1 and node not in doubtful:
            axis = stated.index(None)
            if found[axis] is not None and dims.symbols(found[axis]) <= {BATCH}:
                count = f"({found[axis]}) * out0[:{axis}] * out0[{axis + 1}:]"
                node.work = replace(node.work, elements=count)


def shown(shape: Shape) -> Shape:
    """Return a shape in which sizes that depend on anonymous symbols are unknown."""
    if shape is None or not any(map(dims.is_unknown, shape)):
        return shape
    return tuple(None if dims.is_unknown(size) else size for size in shape)


def _is_dead_end(node: Node) -> bool:
    return (
        node.kind is NodeKind.OP
        and bool(node.outputs)
        and all(value.shape is None for value in node.outputs)
        and all(v.shape is not None or v.producer.kind.is_weight for v in node.inputs if v)
    )


def _is_open(value: Value, kind: OpKind) -> bool:
    """Tell a weight that lacks a size. A format's own rule may also size an input, as a label."""
    if value.producer.kind is NodeKind.INPUT:
        return value.shape is None and kind.weights is not None
    return value.producer.kind.is_weight and (value.shape is None or None in value.shape)


def _completed(stated: Shape, inferred: Shape) -> Shape:
    if stated is None or inferred is None:
        return inferred if stated is None else stated
    if None not in stated or len(stated) != len(inferred):
        return stated
    return tuple(b if a is None else a for a, b in zip(stated, inferred, strict=True))


class _Inference:
    """Runs a graph on what is known of its tensors."""

    def __init__(self, graph: Graph, table: OpTable) -> None:
        self.agreed: dict[Value, Tensor] = {}
        """What has held for each value in all runs of its graph."""
        self.doubtful: set[Graph] = set()
        """The bodies that have a use which was not gone through."""
        self._table = table
        self._current: dict[Value, Tensor] = {}
        self._variables: dict[tuple[Node, int], Tensor] = {}
        """What has held for each loop variable in all trips, by its caller and result."""
        self._orders = {
            each: dependency_order(each.nodes, Node.producers) for each in graph.graphs()
        }
        self._visits_left = _VISITS_PER_NODE * sum(map(len, self._orders.values())) + _SPARE_VISITS
        self._running: set[Graph] = set()
        self._labels = itertools.count()

    def run(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Return what a graph gives for these arguments."""
        if graph in self._running or self._visits_left < 0:
            self.doubtful.add(graph)
            return [UNKNOWN] * len(graph.outputs)
        self._running.add(graph)
        limits.NESTING.check(len(self._running))
        self._visits_left -= len(graph.nodes)
        formals = dict(zip(graph.inputs, arguments, strict=False))
        for node in self._orders[graph]:
            if node.kind is NodeKind.OP:
                results = self._op(node)
            else:
                results = [formals.get(node) or self._table.stated(v) for v in node.outputs]
            for value, result in zip(node.outputs, results, strict=True):
                self._define(value, result)
        self._running.remove(graph)
        return [self._known(node.inputs[0]) for node in graph.outputs]

    def _known(self, value: Value | None) -> Tensor:
        if value is None:
            return UNKNOWN
        return self._current.get(value) or Tensor(value.dtype, value.shape)

    def _define(self, value: Value, inferred: Tensor) -> None:
        if value.dtype in _HANDLES:
            self._current[value] = UNKNOWN if inferred.dtype in _HANDLES else inferred
            self.agreed[value] = Tensor(value.dtype, ())
            return
        dtype, shape = value.dtype or inferred.dtype, _completed(value.shape, inferred.shape)
        if shape and None in shape:
            shape = tuple(dims.anonymous(next(self._labels)) if d is None else d for d in shape)
        fits = inferred.values is not None and len(inferred.values) == element_count(shape)
        found = self._current[value] = Tensor(dtype, shape, inferred.values if fits else None)
        self.agreed[value] = either(self.agreed.get(value, found), found)

    def _op(self, node: Node) -> list[Tensor]:
        kind, op = self._table.categorise(node), Op(node, self._table, self._known)
        if any(value and _is_open(value, kind) for value in node.inputs):
            with suppress(*MISFITS):
                self._size_weights(kind, op)
        if node.bodies:
            bodies = sorted(node.bodies, key=lambda body: body.kind is not BodyKind.BODY)
            results = {body: self._body(node, body, kind) for body in bodies}
            op.results = [results[body] for body in node.bodies]
        stated = [Tensor(value.dtype, value.shape) for value in node.outputs]
        is_settled = all(
            t.dtype not in (None, *_HANDLES) and None not in (t.shape or ()) and t.shape is not None
            for t in stated
        )
        return (
            stated if is_settled and not any(map(elements.is_followed, stated)) else kind.infer(op)
        )

    def _size_weights(self, kind: OpKind, op: Op) -> None:
        for operand, shape in (kind.weights or kind.weight_shapes)(op).items():
            value = op.node.inputs[op.position(operand)] if op.has(operand) else None
            if value and _is_open(value, kind) and shape is not None:
                value.shape = _completed(value.shape, shown(tuple(map(dims.as_size, shape))))
                self._current.pop(value, None)
                self.agreed.pop(value, None)

    def _body(self, caller: Node, body: Body, kind: OpKind) -> list[Tensor]:
        """Run a body until its loop variables have shapes that hold in every trip."""
        variables = self._variables
        while True:
            arguments = []
            for binding, formal in zip(body.bindings, body.graph.inputs, strict=False):
                is_passed = binding.operand is not None
                given = self._known(caller.inputs[binding.operand or 0] if is_passed else None)
                if binding.sliced:
                    given = kind.slice_of(given, formal) if isinstance(kind, Loop) else UNKNOWN
                if binding.feedback is not None:
                    key, given = (caller, binding.feedback), Tensor(given.dtype, given.shape)
                    given = variables[key] = either(variables.get(key, given), given)
                arguments.append(given)
            results = self.run(body.graph, arguments)
            carried = {each.feedback for each in body.bindings if each.feedback is not None}
            has_changed = False
            for index in carried if body.kind is BodyKind.BODY else ():
                results[index] = either(variables[caller, index], results[index])
                has_changed |= results[index] != variables[caller, index]
                variables[caller, index] = results[index]
            if not has_changed:
                return results
