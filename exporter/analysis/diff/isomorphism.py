"""Finds the matching under which two graphs are the same, if there is one.

Nodes start in classes by label, and a class splits whenever its members' neighbours differ
(Hopcroft's refinement, in O(E log N)). What stays together is symmetric: we match one pair, refine
again, and take the choice back if it leads to a class with more nodes of one graph than the other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from exporter.analysis.diff.indexed_graphs import DOWN, UP, Pair, Sides, groups

_RETRIES_PER_NODE = 20
_RETRIES_ANYWAY = 200_000
"""How many moves of a node we take back before giving up. Only contrived graphs come near."""


def isomorphism(sides: Sides, pins: list[Pair]) -> list[int] | None:
    """Return each node's partner, such that all labels, edges and pins agree. Or `None`."""
    labels: list[Hashable] = list(sides.exact)
    for old, new in pins:
        labels[old], labels[new] = (old, labels[old]), (old, labels[new])
    classes = list(groups(sides.before, sides.after, labels.__getitem__))
    balanced = sum(len(old) for old, new in classes if len(old) == len(new))
    if not balanced == len(sides.before) == len(sides.after):
        return None
    partition = _Partition(sides, classes)
    if not (partition.refine(set(range(len(classes)))) and _break_symmetries(partition, sides)):
        return None
    partners = [0] * len(sides.nodes)
    for (old,), (new,) in partition.classes:
        partners[old], partners[new] = new, old
    return partners


def _break_symmetries(partition: _Partition, sides: Sides) -> bool:
    """Search depth first until every class is one pair."""
    budget = _RETRIES_ANYWAY + _RETRIES_PER_NODE * len(sides.nodes)
    choices: list[tuple[int, int, Iterator[int]]] = []
    node = 0
    while node < len(sides.before):
        if partition.size(partition.class_of[node]) == 1:
            node += 1
            continue
        choices.append((node, len(partition.classes), partition.candidates(node)))
        while True:
            if not choices or budget < 0:
                return False
            node, checkpoint, candidates = choices[-1]
            budget -= partition.undo(checkpoint)
            if (partner := next(candidates, None)) is None:
                choices.pop()
            elif partition.refine({partition.move([node, partner])}):
                break
    return True


class _Partition:
    """Classes of nodes, each with as many from one graph as from the other."""

    def __init__(self, sides: Sides, classes: list[tuple[list[int], list[int]]]) -> None:
        self._edges, self._first_after = sides.edges, len(sides.before)
        self.classes = [(set(old), set(new)) for old, new in classes]
        self._parents: dict[int, int] = {}
        self.class_of = [0] * len(sides.nodes)
        for number, (old, new) in enumerate(classes):
            for node in old + new:
                self.class_of[node] = number

    def size(self, number: int) -> int:
        return len(self.classes[number][0])

    def candidates(self, node: int) -> Iterator[int]:
        """Yield a node's possible partners. The first nearly always fits, and costs no listing."""
        others = self.classes[self.class_of[node]][1]
        others.add(first := others.pop())
        yield first
        yield from others - {first}

    def move(self, nodes: list[int]) -> int:
        """Split nodes of one class off into a new one, and return its number."""
        number = len(self.classes)
        parent = self._parents[number] = self.class_of[nodes[0]]
        source = self.classes[parent]
        target: tuple[set[int], set[int]] = set(), set()
        self.classes.append(target)
        for node in nodes:
            side = node >= self._first_after
            source[side].remove(node)
            target[side].add(node)
            self.class_of[node] = number
        return number

    def undo(self, count: int) -> int:
        """Go back to when there were this many classes. Return how many nodes moved."""
        moved = 0
        while len(self.classes) > count:
            parent = self._parents[len(self.classes) - 1]
            for target, nodes in zip(self.classes[parent], self.classes.pop(), strict=True):
                target |= nodes
                moved += len(nodes)
                for node in nodes:
                    self.class_of[node] = parent
        return moved

    def refine(self, pending: set[int]) -> bool:
        """Split by the edges to these classes, and so on. False if a class loses its balance."""
        while pending:
            for parent, parts in self._neighbours(pending.pop()).items():
                if any(2 * sum(n < self._first_after for n in part) != len(part) for part in parts):
                    return False
                if sum(map(len, parts)) == 2 * self.size(parent):
                    parts.pop()  # One part stays behind.
                pieces = [parent, *map(self.move, parts)]
                if parent not in pending:  # Edges to the largest follow from those to the rest.
                    pieces.remove(max(pieces, key=self.size))
                pending.update(pieces)
        return True

    def _neighbours(self, number: int) -> dict[int, list[list[int]]]:
        """Group a class's neighbours by their own class, and then by their edges to it."""
        roles: defaultdict[int, list[int]] = defaultdict(list)
        for side in self.classes[number]:
            for node in side:
                for direction in (UP, DOWN):
                    for role, other in self._edges[direction][node]:
                        roles[other].append(2 * role + direction)
        alike: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for other, found in roles.items():
            alike[self.class_of[other], *sorted(found)].append(other)
        parts: defaultdict[int, list[list[int]]] = defaultdict(list)
        for key, part in alike.items():
            parts[key[0]].append(part)
        return parts
