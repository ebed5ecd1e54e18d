"""What happened to the layers, in words."""

from __future__ import annotations

import re
from collections import defaultdict

from exporter.analysis.diff.layers import LayerDiff
from exporter.ir.text import first_lines
from exporter.reports.wording import counted

_MOST_NAMED = 12


def layer_lines(layers: LayerDiff) -> list[str]:
    """Return the changes of precision, then the adapters, and then the other layers."""
    lines = []
    for (kind, before, after), nodes in layers.precisions.items():
        lines += _listed(kind, f"went from {before} to {after}", [node.path for node in nodes])
    for mark, adapters in layers.adapters.items():
        ranks = ", ".join(map(str, sorted({each.rank for each in adapters})))
        fate = f"of rank {ranks} {mark}, with {sum(x.parameters for x in adapters):,} parameters"
        lines += _listed("adapter", fate, [each.base.path for each in adapters])
    changes = [f"{node.path}: {', '.join(each)}" for node, each in layers.changed.items()]
    lines += _listed("layer", "changed", changes)
    lines += _listed("layer", "added", [node.path for node in layers.added])
    lines += _listed("layer", "removed", [node.path for node in layers.removed])
    return lines or ["The layers are the same."]


def _listed(noun: str, fate: str, items: list[str]) -> list[str]:
    """List items under a title. Those that differ only in their numbers share a line."""
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for item in items:
        alike[re.sub(r"(?<=[/._])\d+(?=/)", "*", item)].append(item)
    lines = [f"  {key}  ({len(x)})" if x[1:] else f"  {x[0]}" for key, x in alike.items()]
    title = f"{counted(len(items), noun)} {fate}:"
    return [title, *first_lines(lines, _MOST_NAMED, "  ")] if items else []
