"""A format's table of ops, and how each node is counted by it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import TypeAlias

from exporter.ir import BodyKind, Category, Graph, Node, NodeKind, Tensor, Value, Work, dims
from exporter.ops.control import Call
from exporter.ops.elements import is_followed
from exporter.ops.kind import OpKind, Uncounted
from exporter.ops.op import MISFITS, Op
from exporter.ops.reshaping import Bundle, Cast, View

Entry: TypeAlias = OpKind | Callable[[Op], OpKind | None]
"""A kind, or a function that picks one for a node. `None` is an op that we do not know."""

UNLISTED = Uncounted("what {op} computes is unknown")
_MISFIT = Uncounted("this form of {op} has no formula")
_CALL = Call()
_LONGEST_CHAIN = 16


class OpTable:
    """Maps a format's own op types to kinds. An op that it lacks has no shape and no cost."""

    def __init__(
        self,
        entries: Mapping[str, Entry],
        key: Callable[[Node], str] = attrgetter("op"),
        *,
        implies_weights: bool = False,
    ) -> None:
        """Make a table.

        Args:
            entries: Each key lists one or more op types, with spaces between them.
            key: Gives a node's name in the table, where that is not just its op type.
            implies_weights: Whether only an op's type tells which weights it has, so that those
                of an unlisted op are missing from the graph.

        """
        self.key, self._implies_weights = key, implies_weights
        self.entries: dict[str, Entry] = {}
        for names, entry in entries.items():
            for name in names.split():
                if self.entries.setdefault(name, entry) is not entry:
                    raise ValueError(f"The table lists {name} twice.")

    def kind_of(self, node: Node) -> OpKind:
        """Return the kind of an op."""
        if node.bodies and node.bodies[0].kind is BodyKind.CALL:
            return _CALL  # A function may be named like any op.
        entry = self.entries.get(self.key(node), UNLISTED)
        try:
            return entry if isinstance(entry, OpKind) else entry(Op(node, self)) or UNLISTED
        except MISFITS:
            return _MISFIT

    def category(self, name: str) -> Category:
        """Return an op type's category, for a reader that needs it before the node is whole."""
        entry = self.entries.get(name)
        return entry.category if isinstance(entry, OpKind) else Category.OTHER

    def categorise(self, node: Node) -> OpKind:
        """Give an op its kind's category unless it has one, and return the kind."""
        kind = self.kind_of(node)
        if node.category is Category.OTHER:
            node.category = kind.category
        return kind

    def add_work(self, graph: Graph) -> None:
        """Say what each op of a graph costs, in place. A reader names this as its `add_work`."""
        for node in graph.walk():
            if node.kind is NodeKind.OP:
                kind, op = self.categorise(node), Op(node, self)
                try:
                    node.work = kind.work(op)
                except MISFITS:
                    node.work = _MISFIT.work(op)
                for value in node.outputs:
                    if value.shape and None in value.shape:
                        node.work = _with_unnamed_axis(node.work, kind, op)
                        break
                if kind is UNLISTED and self._implies_weights and not node.input_names:
                    reason = f"the weights of {node.op} are unknown"
                    node.work = replace(node.work or Work(), hidden_weights=reason)
                if isinstance(kind, View):
                    _share_memory(kind, op)
                if kind.packed:
                    _unpack_weights(kind.packed, op)

    def behind(self, value: Value, through: Callable[[OpKind], bool] | None = None) -> Value:
        """Return the data behind a chain of ops that hand it on, or of the kinds `through`."""
        for _ in range(_LONGEST_CHAIN):
            node = value.producer
            entry = self.entries.get(self.key(node)) if node.kind is NodeKind.OP else None
            if not isinstance(entry, OpKind) or node.bodies or not (through or _hands_on)(entry):
                break
            op = Op(node, self)
            data = value.port if isinstance(entry, Bundle) else entry.data
            if not op.has(data):
                break
            value = node.inputs[op.position(data)] or value
        return value

    def stated(self, value: Value) -> Tensor:
        """Return a value's type as the graph has it, with the elements of a small constant."""
        source = self.behind(value).producer
        constant = source.attrs.get("value") if source.kind is NodeKind.CONSTANT else None
        return Tensor(value.dtype, value.shape, getattr(constant, "values", None))

    def folded(self, value: Value) -> Tensor:
        """Return the same, with the elements that a few ops work out from constants and shapes."""

        @cache
        def fold(depth: int, value: Value) -> Tensor:
            tensor, node = self.stated(value), value.producer
            if tensor.values or not (depth and node.kind is NodeKind.OP and is_followed(tensor)):
                return tensor
            results = self.kind_of(node).infer(Op(node, self, partial(fold, depth - 1)))
            return replace(tensor, values=results[value.port].values)

        return fold(_LONGEST_CHAIN, value)


def _hands_on(kind: OpKind) -> bool:
    return isinstance(kind, View) and not isinstance(kind, Cast)


def _share_memory(kind: View, op: Op) -> None:
    with suppress(*MISFITS):
        position, dtype = op.position(kind.data), op.tensor(kind.data).dtype
        for value in op.node.outputs:
            if value.dtype == dtype:
                value.shares = position


def _unpack_weights(packed: Callable[[Op], Mapping[int | str, int]], op: Op) -> None:
    try:
        counts = {op.position(each): count for each, count in packed(op).items()}
    except MISFITS:
        op.node.work = replace(op.node.work or Work(), hidden_weights="its weights are packed")
        return
    for position, count in counts.items():
        if value := op.node.inputs[position]:
            weight = op.table.behind(value, lambda kind: kind.keeps_elements).producer
            weight.work = replace(weight.work or Work(), elements=str(count))


def _with_unnamed_axis(work: Work | None, kind: OpKind, op: Op) -> Work | None:
    """Say how long an output's unnamed axis is, so that a summary can follow the batch along it."""
    if kind.keeps_elements and op.has(kind.data):
        return _sized(work, op.term(kind.data), False)
    if kind.keeps_axes and kind.category is not Category.MOVEMENT:
        return work
    node = op.node
    positions = {value: position for position, value in enumerate(node.inputs)}

    def in_terms(value: Value) -> Tensor:
        tensor = op.table.stated(value)
        axes = enumerate(tensor.shape or ())
        sizes = (d if isinstance(d, int) else f"in{positions[value]}[{at}]" for at, d in axes)
        return tensor if tensor.shape is None else replace(tensor, shape=tuple(sizes))

    lengths = []
    for value, found in zip(node.outputs, kind.infer(Op(node, op.table, in_terms)), strict=True):
        if value.shape and None in value.shape:
            fits = len(found.shape or ()) == len(value.shape)
            lengths.append((found.shape or ())[value.shape.index(None)] if fits else None)
    elements = None
    if None in (first := node.outputs[0].shape or ()) and lengths[0] is not None:
        axis = first.index(None)
        elements = f"({lengths[0]}) * out0[:{axis}] * out0[{axis + 1}:]"
    return _sized(work, elements, any(dims.symbols(each) != {each} for each in lengths))


@lru_cache(maxsize=4096)
def _sized(work: Work | None, elements: str | None, resizes: bool) -> Work:
    return replace(work or Work(), elements=elements, resizes=resizes)
