"""Looks up the kind of each op of one format."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import TypeAlias

from exporter.ir import BodyKind, Category, Node, NodeKind, Tensor, Value
from exporter.ops.kind import OpKind, Uncounted
from exporter.ops.kinds.control import Call
from exporter.ops.kinds.reshaping import Bundle, Cast, View
from exporter.ops.op import Op

Entry: TypeAlias = OpKind | Callable[[Op], OpKind | None]
"""A kind, or a function that picks one for a node. `None` is an op that we do not know."""

UNLISTED = Uncounted("what {op} computes is unknown")
MISFIT = Uncounted("this form of {op} has no formula")
_CALL = Call()
_LONGEST_CHAIN = 16


class Table:
    """Maps a format's own op types to kinds. An op that it lacks has no shape and no cost."""

    def __init__(
        self,
        entries: Mapping[str, Entry],
        key: Callable[[Node], str] = attrgetter("op"),
        *,
        implies_weights: bool = False,
        has_scalars: bool = True,
    ) -> None:
        """Make a table.

        Args:
            entries: Each key lists one or more op types, with spaces between them.
            key: Gives a node's name in the table, where that is not just its op type.
            implies_weights: Whether only an op's type tells which weights it has, so that those
                of an unlisted op are missing from the graph.
            has_scalars: If not, an op that would give a scalar gives a vector of one element.

        """
        self.key, self.implies_weights, self.has_scalars = key, implies_weights, has_scalars
        self.entries: dict[str, Entry] = {}
        for names, entry in entries.items():
            for name in names.split():
                if self.entries.setdefault(name, entry) is not entry:
                    raise ValueError(f"The table lists {name} twice.")

    def kind_of(self, node: Node) -> OpKind:
        """Return the kind of an op."""
        try:
            return self._find(node)
        except ValueError:
            return MISFIT

    def _find(self, node: Node) -> OpKind:
        if node.bodies and node.bodies[0].kind is BodyKind.CALL:
            return _CALL  # A function may be named like any op.
        entry = self.entries.get(self.key(node), UNLISTED)
        return entry if isinstance(entry, OpKind) else entry(Op(node, self)) or UNLISTED

    def why_unknown(self, node: Node) -> str:
        """Say why an op has no shapes, although its operands have."""
        try:
            if (kind := self._find(node)) is UNLISTED:
                return f"We do not know the op {node.op!r}"
            (kind.shapes or kind.output_shapes)(Op(node, self))
        except ValueError as error:
            return f"Our rule for {node.op!r} does not fit ({error})"
        return f"We have no rule for the shapes of {node.op!r}"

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

    def source_of(self, value: Value, through: Callable[[OpKind], bool] | None = None) -> Value:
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

    def declared_type(self, value: Value) -> Tensor:
        """Return a value's type as the graph has it, with the elements of a small constant."""
        source = self.source_of(value).producer
        constant = source.attrs.get("value") if source.kind is NodeKind.CONSTANT else None
        return Tensor(value.dtype, value.shape, getattr(constant, "values", None))


def _hands_on(kind: OpKind) -> bool:
    return isinstance(kind, View) and not isinstance(kind, Cast)
