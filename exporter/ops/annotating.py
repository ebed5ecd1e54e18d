"""Says what each op of a graph costs, which memory it shares, and how long an unnamed axis is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from exporter.ir import BodyKind, Dim, Graph, Node, NodeKind, Shape, Tensor, Value, dims
from exporter.ir.dims import LARGEST
from exporter.ir.work import BATCH, COSTLIEST_BRANCH, evaluate_formula
from exporter.ops.inference import Inference
from exporter.ops.kind import OpKind, amend
from exporter.ops.kinds.reshaping import View
from exporter.ops.op import Op, Operand
from exporter.ops.table import MISFIT, UNLISTED, Table

_BATCH = dims.anonymous(BATCH)


class OpTable(Table):
    """Maps a format's own op types to kinds, which give each node its shapes and its cost."""

    def add_work(self, graph: Graph) -> None:
        """Say what each op of a graph costs, in place. A reader names this as its `add_work`."""
        nodes = [node for node in graph.walk() if node.kind is NodeKind.OP]
        follower = _Follower(self)
        follower.follow(graph, nodes)
        for node in nodes:
            kind, op = self.categorise(node), Op(node, self, follower.type_in_all_runs)
            try:
                node.work = kind.work(op)
            except ValueError:
                node.work = MISFIT.work(op)
            for value in node.outputs:
                if value.shape and None in value.shape:
                    _add_unnamed_axis(kind, op, follower.lengths.get(node))
                    break
            if kind is UNLISTED and self.implies_weights and not node.input_names:
                amend(node, hidden_weights=f"the weights of {node.op} are unknown")
            if isinstance(kind, View):
                _share_memory(kind, op)
            if kind.packed:
                _unpack_weights(kind.packed, op)


def count_costliest(branches: Iterable[Iterable[Node]]) -> None:
    """Count only one of some branches that are not bodies of one op, after `add_work`."""

    def macs(node: Node) -> int:
        """Take each open size as 1, which tells the costlier branch of most choices."""
        shapes = (list(map(_with_ones, each)) for each in (node.inputs, node.outputs))
        count = evaluate_formula((node.work and node.work.macs) or "0", next(shapes), next(shapes))
        return count if isinstance(count, int) else LARGEST

    products = ([node for node in each if node.work and node.work.macs] for each in branches)
    for rank, nodes in enumerate(sorted(products, key=lambda each: -sum(map(macs, each)))):
        for node in nodes:
            amend(node, note=COSTLIEST_BRANCH, **({"macs": "0"} if rank else {}))


def _with_ones(value: Value | None) -> Shape:
    shape = value.shape if value else None
    return shape and tuple(size if isinstance(size, int) else 1 for size in shape)


class _Follower(Inference):
    """Runs a graph for the counts of its loops, and for a batch that has no name."""

    sizes_weights = False

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.lengths: dict[Node, list[Dim]] = {}
        """Of each output's unknown axis, in terms of the operands' axes or else of the batch."""

    def follow(self, graph: Graph, ops: list[Node]) -> None:
        given = [Tensor(x.dtype, x.shape) for node in graph.inputs for x in node.outputs[:1]]
        named = [
            Tensor(x.dtype, (_BATCH, *x.shape[1:])) if x.shape and x.shape[0] is None else x
            for x in given
        ]
        if named != given or any(x.kind is BodyKind.BODY for node in ops for x in node.bodies):
            self.run(graph, named)
        for node in self.doubtful():
            self.lengths.pop(node, None)
            self.agreed.update((x, self.table.declared_type(x)) for x in node.outputs)

    def type_in_all_runs(self, value: Value) -> Tensor:
        """Return a value's declared type, with the elements that the run has found."""
        if (found := self.agreed.get(value)) and found.values:
            return Tensor(value.dtype, value.shape, found.values)
        return self.table.declared_type(value)

    def step(self, node: Node) -> None:
        super().step(node)
        unnamed = [x for x in node.outputs if x.shape and None in x.shape]
        if not unnamed:
            return
        terms: dict[Any, Dim] = {_BATCH: BATCH}
        for position, value in reversed(list(enumerate(node.inputs))):
            if value and value.shape and value.shape.count(None) <= 1:
                sizes = enumerate(self.known(value).shape or ())
                terms.update((x, f"in{position}[{at}]") for at, x in sizes if isinstance(x, str))
        found = [dims.bind(self._length(value), terms) for value in unnamed]
        pairs = zip(found, self.lengths.get(node, found), strict=True)
        self.lengths[node] = [a if a == b and not dims.is_unknown(a) else None for a, b in pairs]

    def _length(self, value: Value) -> Dim:
        pairs = zip(value.shape or (), self.known(value).shape or (), strict=False)
        return next((size for stated, size in pairs if stated is None), None)


def _add_unnamed_axis(kind: OpKind, op: Op, lengths: list[Dim] | None) -> None:
    """Say how long an output's unnamed axis is, so that a summary can follow the batch along it."""
    node = op.node
    if kind.keeps_elements and op.has(kind.data):
        amend(node, elements=op.formula_name(kind.data))
        return
    if lengths and lengths[0] is not None and None in (first := node.outputs[0].shape or ()):
        axis = first.index(None)
        amend(node, elements=f"({lengths[0]}) * out0[:{axis}] * out0[{axis + 1}:]")
    if not all(kind.keeps_axes if x is None else dims.symbols(x) == {x} for x in lengths or [None]):
        amend(node, resizes=True)


def _share_memory(kind: OpKind, op: Op) -> None:
    with suppress(ValueError):
        position, dtype = op.position(kind.data), op.tensor(kind.data).dtype
        for value in op.node.outputs:
            if value.dtype == dtype:
                value.shares = position


def _unpack_weights(packed: Callable[[Op], Mapping[Operand, int]], op: Op) -> None:
    try:
        counts = {op.position(each): count for each, count in packed(op).items()}
    except ValueError:
        amend(op.node, hidden_weights="its weights are packed")
        return
    for position, count in counts.items():
        if value := op.node.inputs[position]:
            weight = op.table.source_of(value, lambda kind: kind.keeps_elements).producer
            amend(weight, elements=str(count))
