"""Matches the nodes of two graphs that differ, by growing outwards from pairs that are certain.

Rules propose pairs, from the safest to the boldest. After every new pair we start again from the
safest, so a bold guess is made only where nothing better is left. Each rule looks once at each
pair, and only a few steps far, which keeps the time near linear.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from exporter.analysis.diff.indexed_graphs import (
    DOWN,
    UNMATCHED,
    UP,
    Pair,
    Sides,
    groups,
    slot_of,
    unique_pairs,
)
from exporter.analysis.diff.neighbourhood_hashes import LOOKAHEAD, Contexts

Key = Callable[[int], Hashable]

_GAP = 32
"""How many unmatched nodes we look past, for where the graphs agree again."""
_PATIENCE = 20_000
_PATIENCE_PER_PAIR = 5
"""How many searches we may make, at first and for each pair found. Past that, the graphs have
so little in common that a bold match is chance, and only the surest rules go on."""


class _Rule(NamedTuple):
    """Matches neighbours of a matched pair that have the same place and the same `label`."""

    label: Key
    lookahead: int = 0
    """For how many further steps the graphs must agree as well."""
    skips: bool = False
    """Whether the nodes may lie beyond others that are unmatched."""
    guesses: bool = False
    """Whether to pair equally good nodes in their order, rather than leave them."""
    moves: bool = False
    """Whether the nodes may be joined to the pair by another operand or port."""


def align(sides: Sides, contexts: Contexts, seeds: Iterable[Pair], direction: int) -> list[int]:
    """Return each node's partner or `UNMATCHED`, preferring to grow in one direction."""
    return _Alignment(sides, contexts, direction).run(seeds)


def _rules(sides: Sides, direction: int) -> tuple[list[_Rule], list[_Rule]]:
    """Return the safe rules and the bold ones."""
    exact, setup, op = sides.exact.__getitem__, sides.setup.__getitem__, sides.op.__getitem__

    def kind(node: int) -> Hashable:
        return sides.nodes[node].kind, len(sides.edges[UP][node])

    def named(node: int) -> Hashable:
        return sides.nodes[node].kind, sides.name(node)

    # Among repeated layers, a replaced op looks just like an inserted one. Each direction bets on
    # one of the two, and the caller keeps the better result.
    replaced, inserted = _Rule(kind, LOOKAHEAD), _Rule(setup, LOOKAHEAD, skips=True)
    safe = [
        _Rule(exact),
        _Rule(setup, LOOKAHEAD),
        _Rule(op, LOOKAHEAD),
        *((replaced, inserted) if direction == DOWN else (inserted, replaced)),
    ]
    bold = [
        _Rule(setup, 1),
        _Rule(setup),
        _Rule(lambda node: (op(node), named(node)), LOOKAHEAD),
        _Rule(exact, LOOKAHEAD, guesses=True),
        _Rule(exact, skips=True),
        _Rule(exact, moves=True),
        _Rule(op),
        _Rule(exact, guesses=True),
        _Rule(op, skips=True),
        _Rule(named),
        _Rule(kind, 1),
        _Rule(kind, 1, skips=True),
    ]
    return safe, bold


class _Alignment:
    def __init__(self, sides: Sides, contexts: Contexts, direction: int) -> None:
        self._sides, self._contexts, self._direction = sides, contexts, direction
        self._partners = [UNMATCHED] * len(sides.nodes)
        self._fresh: tuple[deque[int], deque[int]] = deque(), deque()
        """By direction, the matched nodes of the first graph that no rule has looked at."""
        self._last_queues = list(self._fresh)
        self._patience = _PATIENCE

    def run(self, seeds: Iterable[Pair]) -> list[int]:
        sides, contexts = self._sides, self._contexts
        for pair in chain(seeds, *map(self._identical, (1 - self._direction, self._direction))):
            self._match(*pair)
        safe, bold = _rules(sides, self._direction)
        exact = list(self._chained(safe[:1]))
        islands = self._anywhere(lambda node: contexts.around(node, LOOKAHEAD))
        surest = [*exact, islands]
        sources = [
            *exact,
            *self._chained(safe[1:]),
            islands,
            *self._chained(bold),
            self._anywhere(lambda node: (sides.exact[node], sides.name(node))),
            self._anywhere(lambda node: contexts.around(node, LOOKAHEAD), guesses=True),
            self._anywhere(lambda node: (sides.op[node], sides.name(node))),
            self._anywhere(lambda node: contexts.around(node, 1)),
        ]
        level = 0
        while level < len(sources):
            if (proposal := next(sources[level], None)) is None:
                level += 1
            elif self._match(*proposal):
                level = 0
            if self._patience <= 0 and sources is not surest:
                sources, level = surest, 0
        return self._partners

    def _match(self, old: int, new: int) -> bool:
        if self._partners[old] != UNMATCHED or self._partners[new] != UNMATCHED:
            return False
        self._partners[old], self._partners[new] = new, old
        self._patience += _PATIENCE_PER_PAIR
        for queue in self._fresh:
            queue.append(old)
        return True

    def _free(self, nodes: Iterable[int]) -> list[int]:
        partners = self._partners
        return [node for node in nodes if partners[node] == UNMATCHED]

    def _identical(self, direction: int) -> Iterator[Pair]:
        """Propose the nodes that alone have all that lies in one direction in common.

        A weight is left to follow its reader, wherever that is matched.
        """
        edges = self._sides.edges
        old, new = (
            [node for node in self._free(side) if edges[UP][node] and edges[direction][node]]
            for side in (self._sides.before, self._sides.after)
        )
        yield from unique_pairs(old, new, self._contexts.whole[direction].__getitem__)

    def _anywhere(self, key: Key, guesses: bool = False) -> Iterator[Pair]:
        """Propose, once, the nodes that share a key, wherever they are."""
        old, new = self._free(self._sides.before), self._free(self._sides.after)
        if old and new:
            yield from self._in_order(old, new, key) if guesses else unique_pairs(old, new, key)

    def _in_order(self, old: Iterable[int], new: Iterable[int], key: Key) -> Iterator[Pair]:
        """Pair nodes one at a time, because each pair may settle others."""
        for group in groups(old, new, key):
            free = ((node for node in side if self._partners[node] == UNMATCHED) for side in group)
            yield from zip(*free, strict=False)

    def _chained(self, rules: list[_Rule]) -> Iterator[Iterator[Pair | None]]:
        """Give each rule a queue, fed with the pairs that the rule before it left unfinished."""
        for rule in rules:
            for direction in (self._direction, 1 - self._direction):
                queue, self._last_queues[direction] = self._last_queues[direction], deque()
                yield self._apply(rule, direction, queue, self._last_queues[direction])

    def _apply(
        self, rule: _Rule, direction: int, queue: deque[int], unfinished: deque[int]
    ) -> Iterator[Pair | None]:
        """Propose pairs for ever, and `None` whenever the queue is empty."""
        while True:
            while queue and (self._patience > 0 or queue is self._fresh[direction]):
                old = queue.popleft()
                new = self._partners[old]
                if self._is_open(old, direction) and self._is_open(new, direction):
                    search = self._past_gaps if rule.skips else self._adjacent
                    self._patience -= 1
                    yield from search(rule, direction, old, new)
                    unfinished.append(old)
            yield None

    def _is_open(self, node: int, direction: int) -> bool:
        for _, other in self._sides.edges[direction][node]:
            if self._partners[other] == UNMATCHED:
                return True
        return False

    def _adjacent(self, rule: _Rule, direction: int, old: int, new: int) -> Iterable[Pair]:
        keys: dict[int, Hashable] = {}
        found: tuple[list[int], list[int]] = [], []
        for start, side in zip((old, new), found, strict=True):
            for role, node in self._sides.edges[direction][start]:
                if self._partners[node] == UNMATCHED and node not in keys:
                    ahead = self._contexts.near(node, direction, rule.lookahead)
                    keys[node] = rule.moves or role, rule.label(node), ahead
                    side.append(node)
        return (self._in_order if rule.guesses else unique_pairs)(*found, keys.__getitem__)

    def _past_gaps(self, rule: _Rule, direction: int, old: int, new: int) -> Iterator[Pair]:
        """Propose the nearest nodes that agree, with a gap before at least one of them."""
        olds, news = self._reach(old, direction), self._reach(new, direction)
        reached = olds | news

        def key(node: int) -> Hashable:
            ahead = self._contexts.near(node, direction, rule.lookahead)
            return reached[node][1], rule.label(node), ahead

        proposals = []
        for (first, *_), (second, *_) in groups(olds, news, key):
            shorter, longer = sorted((olds[first][0], news[second][0]))
            is_confirmed = rule.lookahead and self._sides.edges[direction][first]
            if longer and (is_confirmed or not shorter):
                proposals.append((shorter + longer, first, second))
        return ((first, second) for _, first, second in sorted(proposals))

    def _reach(self, start: int, direction: int) -> dict[int, tuple[int, int]]:
        """Return the unmatched nodes nearby, nearest first, each with its gap and operand slot."""
        edges, partners = self._sides.edges[direction], self._partners
        found = {n: (0, slot_of(role)) for role, n in edges[start] if partners[n] == UNMATCHED}
        pending = list(found)
        for node in islice(pending, _GAP):
            gap, slot = found[node]
            for role, other in edges[node][:_GAP]:
                if partners[other] == UNMATCHED and other not in found:
                    found[other] = gap + 1, slot_of(role) if direction == DOWN else slot
                    pending.append(other)
        return found
