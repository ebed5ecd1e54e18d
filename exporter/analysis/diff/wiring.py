"""Which matched nodes read something else than before."""

from __future__ import annotations

from collections import defaultdict

from exporter.analysis.diff.indexed_graphs import (
    CONTROL,
    DOWN,
    UNMATCHED,
    UP,
    Edge,
    Sides,
    port_of,
    slot_of,
)
from exporter.ir import NodeKind

Source = tuple[int, int]
"""A matched node, by its number in the first graph, and one of its ports."""

_MOST_SOURCES = 16
"""How many sources we track through each unmatched node. Past that, readers count as rewired."""


def rewired(sides: Sides, partners: list[int]) -> dict[int, list[int]]:
    """Return the slots that differ, `CONTROL` among them, for each node of the first graph.

    A node that reads the same value through added nodes, or no longer through removed ones, is
    not rewired: the addition or removal says it all. With every node matched, this is exact.
    """
    sources = _Sources(sides, partners)
    edges, found = sides.edges[UP], {}
    for old in sides.before:
        new = partners[old]
        is_plain = new == UNMATCHED or [(r, partners[n]) for r, n in edges[old]] == edges[new]
        if not is_plain and (slots := _differing(edges[old], edges[new], sources)):
            found[old] = slots
    return found


def _differing(old: list[Edge], new: list[Edge], sources: _Sources) -> list[int]:
    were, are = (
        {slot_of(edge[0]): sources.of(edge) for edge in edges if edge[0] != CONTROL}
        for edges in (old, new)
    )
    slots = [
        slot
        for slot in sorted(were.keys() | are.keys())
        if were.get(slot, set()).isdisjoint(are.get(slot, ()))
    ]
    if sources.lacks_control(old, new) or sources.lacks_control(new, old):
        slots.append(CONTROL)
    return slots


class _Sources:
    """The matched values that flow into each unmatched node, through unmatched nodes alone."""

    def __init__(self, sides: Sides, partners: list[int]) -> None:
        self._partners = partners
        self._through: defaultdict[int, set[Source]] = defaultdict(set)
        entries = [
            (node, edge)
            for node, partner in enumerate(partners)
            if partner == UNMATCHED
            for edge in sides.edges[UP][node]
            if partners[edge[1]] != UNMATCHED
        ]
        data = (NodeKind.OP, NodeKind.INPUT)
        entries.sort(key=lambda entry: sides.nodes[entry[1][1]].kind not in data)
        for first, edge in entries:
            (source,) = self.of(edge)
            pending = [first]
            for node in pending:
                known = self._through[node]
                if source not in known and len(known) < _MOST_SOURCES:
                    known.add(source)
                    pending += (n for _, n in sides.edges[DOWN][node] if partners[n] == UNMATCHED)

    def of(self, edge: Edge) -> set[Source]:
        role, producer = edge
        if self._partners[producer] == UNMATCHED:
            return self._through[producer]
        return {(min(producer, self._partners[producer]), port_of(role))}

    def lacks_control(self, edges: list[Edge], others: list[Edge]) -> bool:
        """Tell whether a control edge from a matched node has nothing in its place in `others`."""
        direct = (edge for edge in edges if self._partners[edge[1]] != UNMATCHED)
        wanted, offered = (
            {node for edge in side if edge[0] == CONTROL for node, _ in self.of(edge)}
            for side in (direct, others)
        )
        return not wanted <= offered
