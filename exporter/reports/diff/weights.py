"""Which weights have other values, in words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import inf

from exporter.analysis.diff.weights import WeightDiff, scope_of
from exporter.ir import Node, Scope
from exporter.ir.text import list_some
from exporter.reports.findings import Finding
from exporter.reports.wording import shortened

_MOST_LINES, _MOST_NAMED = 60, 8


def weight_lines(weights: WeightDiff) -> list[str]:
    """Return the changes by scope."""
    lines = _tree(weights)
    for title, names in _lone(weights):
        if names:
            lines.append(f"{title}: {list_some(names, _MOST_NAMED)}")
    return lines


def weight_verdict(weights: WeightDiff) -> str:
    """Return the sum of the changes."""
    if not (whole := weights.scopes[()]).weights:
        return "No weight has the same name on both sides, so no values were compared."
    total = f"{whole.changed_weights:,} of {whole.weights:,} weights changed"
    return f"{total}: {whole}." if whole.changed_elements else f"{total}."


def weight_findings(weights: WeightDiff, nodes: Mapping[str, Node]) -> Iterator[Finding]:
    """Yield the weights that one side lacks, and then the others by how far they have moved."""
    for title, names in _lone(weights):
        yield from (Finding(nodes.get(x), "weight", f"{title}: {x}") for x in names)
    for each in sorted(
        weights.changed, key=lambda x: -x.tally.relative_change if x.tally else -inf
    ):
        yield Finding(nodes.get(each.name), "weight", f"{each.name}: {each}")


def _lone(weights: WeightDiff) -> list[tuple[str, list[str]]]:
    return [("Only after", weights.added), ("Only before", weights.removed)]


def _tree(weights: WeightDiff) -> list[str]:
    """List the changed scopes and weights, to the greatest depth that fits."""
    own = {scope_of(each.name): each for each in weights.changed}
    paths = [path for path, tally in weights.scopes.items() if path and tally.changed_weights]
    depth = max(map(len, paths), default=0)
    while depth > 1 and sum(len(path) <= depth for path in paths) > _MOST_LINES:
        depth -= 1
    lines = []
    for path in sorted((x for x in paths if len(x) <= depth), key=_natural)[:_MOST_LINES]:
        tally, indent = weights.scopes[path], "  " * (len(path) - 1)
        if path in own:
            lines.append(f"{indent}~ {path[-1]}: {own[path]}")
        else:
            counts = f"{tally.changed_weights:,} of {tally.weights:,} weights"
            moved = f": {tally}" if tally.changed_elements else ""
            lines.append(f"{indent}{path[-1]}/  ({counts}{moved})")
    return [*lines, shortened("weight")] if len(lines) < len(paths) else lines


def _natural(path: Scope) -> list[tuple[int, str]]:
    return [(len(part) if part.isdecimal() else 0, part) for part in path]
