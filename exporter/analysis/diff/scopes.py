"""Keeps edits within whole blocks.

Where one of several like blocks is removed, the end of one and the start of the next explain the
change with as few edits. A node that is one of a kind tells which block became which.
"""

from __future__ import annotations

from collections.abc import Hashable

from exporter.analysis.diff.indexed_graphs import UNMATCHED, Pair, Sides, unique_pairs

_Scope = tuple[str, ...]


def moved_namesakes(sides: Sides) -> list[Pair]:
    """Return the nodes that have the same path once scopes are renamed; none if none are."""
    moves = _moves(sides)
    targets = set(moves.values())

    def key(number: int) -> Hashable:
        node = sides.nodes[number]
        scope = node.scope
        if number in sides.before:
            for outer in reversed(_enclosing(scope)):
                if outer in moves:
                    scope = moves[outer] + scope[len(outer) :]
                    break
                if outer in targets:  # Another scope has taken its name.
                    return number
        return scope, node.name, sides.op[number]

    return unique_pairs(sides.before, sides.after, key) if moves else []


def spread(sides: Sides, partners: list[int]) -> int:
    """Count the scopes, at every level, that gain or lose a node."""
    pairs = zip(sides.nodes, partners, strict=True)
    scopes = {node.scope for node, partner in pairs if partner == UNMATCHED}
    return len({outer for scope in scopes for outer in _enclosing(scope)})


def _moves(sides: Sides) -> dict[_Scope, _Scope]:
    moves: dict[_Scope, _Scope] = {}
    for pair in unique_pairs(sides.before, sides.after, sides.exact.__getitem__):
        old, new = (sides.nodes[each].scope for each in pair)
        while old and new and old[-1] == new[-1]:
            old, new = old[:-1], new[:-1]
        if old and new:
            moves.setdefault(old, new)
    return moves


def _enclosing(scope: _Scope) -> list[_Scope]:
    return [scope[:depth] for depth in range(1, len(scope) + 1)]
