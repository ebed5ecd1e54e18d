"""Hashes of what lies around a node. They only suggest matches, so a collision does no harm."""

from __future__ import annotations

from functools import cached_property

from exporter.analysis.diff.sides import DOWN, UP, Pair, Sides


class Contexts:
    """Works out each hash when it is first wanted."""

    def __init__(self, sides: Sides, pins: list[Pair]) -> None:
        self._sides, self._pins = sides, pins
        self._near: dict[tuple[int, int, int], int] = {}

    def near(self, node: int, direction: int, depth: int) -> int:
        """Hash the ops and settings within a few steps in one direction, but not the node's own."""
        if depth == 0:
            return 0
        key = node, direction, depth
        if key not in self._near:
            setup = self._sides.setup
            beyond = [
                (role, setup[other], self.near(other, direction, depth - 1))
                for role, other in self._sides.edges[direction][node]
            ]
            self._near[key] = hash(tuple(sorted(beyond)))
        return self._near[key]

    def around(self, node: int, depth: int) -> tuple[int, int, int]:
        """Describe a node and what is within a few steps of it, in both directions."""
        return self._sides.setup[node], self.near(node, UP, depth), self.near(node, DOWN, depth)

    @cached_property
    def whole(self) -> tuple[list[int], list[int]]:
        """By direction, hash each node with all that lies that way. A cycle hides what is past."""
        return self._whole(UP), self._whole(DOWN)

    def _whole(self, direction: int) -> list[int]:
        ahead, behind = self._sides.edges[direction], self._sides.edges[1 - direction]
        hashes = list(self._sides.exact)
        for old, new in self._pins:
            hashes[old] = hashes[new] = hash((old, 0))
        waiting = list(map(len, ahead))
        ready = [node for node, count in enumerate(waiting) if not count]
        for node in ready:
            beyond = sorted([(role, hashes[other]) for role, other in ahead[node]])
            hashes[node] = hash((hashes[node], *beyond))
            for _, other in behind[node]:
                waiting[other] -= 1
                if not waiting[other]:
                    ready.append(other)
        return hashes
