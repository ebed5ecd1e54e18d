"""Hashes of what lies around a node. They only suggest matches, so a collision does no harm."""

from __future__ import annotations

from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from exporter.analysis.diff.indexed_graphs import DOWN, UP, Pair, Sides

LOOKAHEAD = 3
"""The most steps that `near` and `around` look."""
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Contexts:
    """Works out each hash when it is first wanted."""

    def __init__(self, sides: Sides, pins: list[Pair]) -> None:
        self._sides, self._pins = sides, pins

    def near(self, node: int, direction: int, depth: int) -> int:
        """Hash the ops and settings within a few steps in one direction, but not the node's own."""
        return self._near[direction][depth][node] if depth else 0

    def around(self, node: int, depth: int) -> tuple[int, int, int]:
        """Describe a node and what is within a few steps of it, in both directions."""
        up, down = self._near
        return self._sides.setup[node], up[depth][node], down[depth][node]

    @cached_property
    def _near(self) -> list[list[list[int]]]:
        """By direction, depth and node. A sum over the edges does not depend on their order."""
        edges = self._sides.edges[UP]
        flat = np.fromiter(chain.from_iterable(chain.from_iterable(edges)), np.int64)
        roles, producers = _mixed(flat[::2].astype(np.uint64)), flat[1::2]
        readers = np.repeat(np.arange(len(edges)), list(map(len, edges)))
        setup = _mixed(np.array(self._sides.setup, np.uint64))
        found = []
        for here, there in ((readers, producers), (producers, readers)):
            depths = [np.zeros(len(edges), np.uint64) for _ in range(LOOKAHEAD + 1)]
            for nearer, further in pairwise(depths):
                np.add.at(further, here, _mixed(roles + _mixed(setup + nearer)[there]))
            found.append([each.tolist() for each in depths])
        return found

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


def _mixed(numbers: Any) -> Any:
    """Scatter 64-bit numbers, so that sums of different ones seldom agree."""
    for _ in range(2):
        numbers = (numbers + np.uint64(1)) * _ODD
        numbers ^= numbers >> np.uint64(32)
    return numbers
