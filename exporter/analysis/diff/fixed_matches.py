"""The nodes whose identity comes from outside the graph, so that structure may not swap them.

`a - b` and `b - a` have one structure. They differ only because callers feed `a` and `b` by name
or position, or because a checkpoint fills them by name.
"""

from __future__ import annotations

from collections import Counter

from exporter.analysis.diff.indexed_graphs import Pair, Sides, groups, unique_pairs
from exporter.ir import NodeKind


def pinned_pairs(sides: Sides) -> list[Pair]:
    """Return the inputs, outputs and weights that must be matched with each other."""
    pairs = _boundary(sides, NodeKind.INPUT) + _boundary(sides, NodeKind.OUTPUT)
    old, new = sides.of_kind(*(kind for kind in NodeKind if kind.is_weight))
    if _same_names(sides, old, new):  # Otherwise a name may have shifted to another layer.
        pairs += unique_pairs(old, new, sides.name)
    return pairs


def _boundary(sides: Sides, kind: NodeKind) -> list[Pair]:
    """Pair by name or, after a renaming, by position. A TensorFlow graph has no positions."""
    old, new = sides.of_kind(kind)
    if len(old) != len(new) or sides.native:
        return unique_pairs(old, new, sides.name)
    key = sides.name if _same_names(sides, old, new) else sides.exact.__getitem__
    alike = (group for group in groups(old, new, key) if len(group[0]) == len(group[1]))
    return [pair for group in alike for pair in zip(*group, strict=True)]


def _same_names(sides: Sides, old: list[int], new: list[int]) -> bool:
    return Counter(map(sides.name, old)) == Counter(map(sides.name, new))
