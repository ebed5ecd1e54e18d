"""Two flat graphs as lists of numbers, which is all that matching looks at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from exporter.analysis.diff import compared_fields
from exporter.ir import Graph, Node, NodeKind
from exporter.ir.attr_json import attrs_json

UP, DOWN = 0, 1
"""The directions: to a node's producers, and to its readers."""

Edge = tuple[int, int]
"""A role and the node at the other end. The role packs the operand's slot and the port."""

CONTROL = -1
"""The role of every control edge."""

UNMATCHED = -1

Pair = tuple[int, int]

_PORT_BITS = 32


def slot_of(role: int) -> int:
    """Return which operand an edge is, or `CONTROL`."""
    return role >> _PORT_BITS


def port_of(role: int) -> int:
    """Return which output an edge carries. A control edge has a number that no port has."""
    return role & ((1 << _PORT_BITS) - 1)


class Sides:
    """The nodes of both graphs, numbered in one row: those before, and then those after.

    Each node has three labels, which are equal for nodes that agree in more and more: `op`, then
    `setup` with the settings, then `exact` with the operands' roles and the outputs' types too.
    """

    def __init__(self, before: Graph, after: Graph) -> None:
        self.graphs = before, after
        self.nodes = before.nodes + after.nodes
        self.before = range(len(before.nodes))
        self.after = range(len(before.nodes), len(self.nodes))
        self.with_symbols = compared_fields.symbols_count(before, after)
        self.native = before.native or after.native
        self.op: list[int] = []
        self.setup: list[int] = []
        self.exact: list[int] = []
        self._label()
        self.edges: tuple[list[list[Edge]], ...] = tuple([[] for _ in self.nodes] for _ in range(2))
        """By direction, and then by node."""
        self._connect(before, self.before)
        self._connect(after, self.after)

    def _label(self) -> None:
        labels: dict[Hashable, int] = {}
        for node in self.nodes:
            op = labels.setdefault((node.kind, compared_fields.operation(node)), len(labels))
            settings = (
                attrs_json(compared_fields.settings(node, self.native)) if node.attrs else "{}"
            )
            setup = labels.setdefault((op, settings), len(labels))
            operands = len(node.inputs) - node.inputs.count(None), compared_fields.port_names(node)
            exact = setup, operands, compared_fields.types(node, self.with_symbols)
            self.op.append(op)
            self.setup.append(setup)
            self.exact.append(labels.setdefault(exact, len(labels)))

    def _connect(self, graph: Graph, numbers: range) -> None:
        index = dict(zip(graph.nodes, numbers, strict=True))
        for node, number in index.items():
            edges = self.edges[UP][number]
            for slot, value in enumerate(node.inputs):
                if value is not None:
                    edges.append((slot << _PORT_BITS | value.port, index[value.producer]))
            if node.control_inputs:
                edges += ((CONTROL, index[each]) for each in dict.fromkeys(node.control_inputs))
            for role, producer in edges:
                self.edges[DOWN][producer].append((role, number))

    def name(self, number: int) -> str:
        """Return a node's full name in its source, or else its path."""
        node = self.nodes[number]
        return node.original_name or node.path

    def of_kind(self, *kinds: NodeKind) -> tuple[list[int], list[int]]:
        """Return the nodes of these kinds on each side."""
        nodes: list[Node] = self.nodes
        old, new = (
            [n for n in side if nodes[n].kind in kinds] for side in (self.before, self.after)
        )
        return old, new


def groups(
    old: Iterable[int], new: Iterable[int], key: Callable[[int], Hashable]
) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the nodes of both sides that share a key, for each key that both sides have."""
    found: defaultdict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for number in old:
        found[key(number)][0].append(number)
    for number in new:
        if group := found.get(key(number)):
            group[1].append(number)
    return (group for group in found.values() if group[1])


def unique_pairs(
    old: Iterable[int], new: Iterable[int], key: Callable[[int], Hashable]
) -> list[Pair]:
    """Return the pairs of nodes that share a key with no other node."""
    firsts, seconds = _by_key(old, key), _by_key(new, key)
    pairs = ((first, seconds.get(each, UNMATCHED)) for each, first in firsts.items())
    return [pair for pair in pairs if UNMATCHED not in pair]


def _by_key(numbers: Iterable[int], key: Callable[[int], Hashable]) -> dict[Hashable, int]:
    found: dict[Hashable, int] = {}
    for number in numbers:
        if found.setdefault(each := key(number), number) != number:
            found[each] = UNMATCHED
    return found
