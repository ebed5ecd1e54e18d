"""Chooses the matching that explains the second graph with the fewest edits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from exporter.analysis.diff.alignment import align
from exporter.analysis.diff.fixed_matches import pinned_pairs
from exporter.analysis.diff.indexed_graphs import DOWN, UNMATCHED, UP, Pair, Sides, unique_pairs
from exporter.analysis.diff.isomorphism import isomorphism
from exporter.analysis.diff.neighbourhood_hashes import Contexts
from exporter.analysis.diff.scopes import moved_namesakes, spread
from exporter.analysis.diff.wiring import rewired

_MANY_EDITS = 5000


class Matching(NamedTuple):
    """Each node's partner or `UNMATCHED`, and what follows from that."""

    partners: list[int]
    rewired: dict[int, list[int]]
    changed: list[int]
    """The matched nodes of the first graph that differ from their partners in any way."""

    @property
    def cost(self) -> int:
        """Count the nodes that are added, removed or changed."""
        return self.partners.count(UNMATCHED) + len(self.changed)


def match(sides: Sides) -> Matching:
    """Return the best of a few matchings. Each is checked node by node, however it was found."""
    old, new = (Counter(sides.exact[n] for n in side) for side in (sides.before, sides.after))
    unavoidable = max((old - new).total(), (new - old).total(), 1)
    tried = []
    for partners, is_by_structure in _attempts(sides):
        tried.append(_checked(sides, partners))
        best = min(each.cost for each in tried)
        # If structure too rewrites much of a large graph, little is left to find.
        is_hopeless = is_by_structure and best > max(_MANY_EDITS, len(sides.nodes) // 3)
        if best <= unavoidable or is_hopeless:
            break
    shortest = min(tried, key=lambda each: each.cost)
    return shortest if is_hopeless else _tidied(sides, shortest)


def _tidied(sides: Sides, matching: Matching) -> Matching:
    """Prefer a matching that is as short, and whose additions and removals lie in fewer scopes."""
    if spread(sides, matching.partners) < 2 or not (moved := moved_namesakes(sides)):
        return matching
    pins = pinned_pairs(sides)
    other = _checked(sides, align(sides, Contexts(sides, pins), pins + moved, DOWN))
    return min(matching, other, key=lambda each: (each.cost, spread(sides, each.partners)))


def _attempts(sides: Sides) -> Iterator[tuple[list[int], bool]]:
    """Yield matchings, and whether each is by structure. Names come first, and so win ties."""
    pins = pinned_pairs(sides)
    if (partners := isomorphism(sides, pins)) is not None:
        yield partners, True
    contexts = Contexts(sides, pins)
    if named := _namesakes(sides, pins):
        yield align(sides, contexts, pins + named, DOWN), False
    yield align(sides, contexts, pins, DOWN), True
    yield align(sides, contexts, pins, UP), True


def _namesakes(sides: Sides, pins: list[Pair]) -> list[Pair]:
    pairs = unique_pairs(sides.before, sides.after, lambda n: (sides.name(n), sides.op[n]))
    pinned = set(pins)
    return [pair for pair in pairs if pair not in pinned]


def _checked(sides: Sides, partners: list[int]) -> Matching:
    slots, exact = rewired(sides, partners), sides.exact
    changed = [
        node
        for node in sides.before
        if partners[node] != UNMATCHED and (node in slots or exact[node] != exact[partners[node]])
    ]
    return Matching(partners, slots, changed)
