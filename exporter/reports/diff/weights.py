"""Which weights have other values, in words."""

from __future__ import annotations

from exporter.analysis.diff.weights import WeightDiff, scope_of
from exporter.ir import Scope
from exporter.ir.text import list_some
from exporter.reports.forms import Block
from exporter.reports.wording import shortened

_MOST_LINES, _MOST_NAMED = 60, 8


def weight_blocks(weights: WeightDiff) -> list[Block]:
    """Return the changes by scope, and their sum."""
    whole, lines = weights.scopes[()], _tree(weights)
    for title, names in (("Only after", weights.added), ("Only before", weights.removed)):
        if names:
            lines.append(f"{title}: {list_some(names, _MOST_NAMED)}")
    total = f"{whole.changed_weights:,} of {whole.weights:,} weights changed"
    if not whole.weights and lines:
        total = "No weight has the same name on both sides, so no values were compared"
    return [lines, [f"{total}: {whole}." if whole.changed_elements else f"{total}."]]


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
