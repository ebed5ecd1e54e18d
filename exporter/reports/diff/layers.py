"""What happened to the layers, in words."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from exporter.analysis.diff import conversions
from exporter.analysis.diff.layers import LayerDiff
from exporter.ir import Node
from exporter.ir.text import first_lines
from exporter.reports.findings import Finding
from exporter.reports.wording import counted

_MOST_NAMED = 12
_REWRITTEN = {
    conversions.FOLDED: ("batch norm", "folded"),
    conversions.FUSED: ("activation", "fused into the layer before"),
    conversions.SPLIT_OFF: ("activation", "split off from the layer before"),
    conversions.PRECOMPUTED: ("layer", "computed in advance"),
    conversions.SPELLED_OUT: ("layer", "spelled out in smaller ops"),
}


class Group(NamedTuple):
    """Layers with the same fate."""

    kind: str
    noun: str
    fate: str
    nodes: list[Node]
    details: dict[Node, list[str]] | None = None

    @property
    def title(self) -> str:
        """Return how many there are, and what became of them."""
        return f"{counted(len(self.nodes), self.noun)} {self.fate}"

    def findings(self) -> Iterator[Finding]:
        """Yield one for each layer."""
        for node in self.nodes:
            text = ", ".join(self.details[node]) if self.details else f"{self.noun} {self.fate}"
            yield Finding(node, self.kind, text)


def groups_of(layers: LayerDiff) -> list[Group]:
    """Return the layers that are others now, and then those that only have another form."""
    groups = [
        Group("changed", "layer", "changed", list(layers.changed), layers.changed),
        Group("added", "layer", "added", layers.added),
        Group("removed", "layer", "removed", layers.removed),
    ]
    for mark, adapters in layers.adapters.items():
        ranks = ", ".join(map(str, sorted({each.rank for each in adapters})))
        fate = f"of rank {ranks} {mark}, with {sum(x.parameters for x in adapters):,} parameters"
        groups.append(Group("adapter", "adapter", fate, [each.base for each in adapters]))
    for (noun, before, after), nodes in layers.precisions.items():
        groups.append(Group("precision", noun, f"went from {before} to {after}", nodes))
    groups.append(Group("float", "layer", "stayed in float", layers.still_float))
    groups += [Group(fate, *_REWRITTEN[fate], x) for fate, x in layers.rewritten.items()]
    return [group for group in groups if group.nodes]


def layer_verdict(groups: list[Group]) -> str:
    """Return all that happened to the layers, in one sentence."""
    titles = ", ".join(group.title for group in groups)
    return (
        f"{titles}, nothing else changed in the layers." if groups else "The layers are the same."
    )


def layer_lines(group: Group) -> list[str]:
    """List a group's layers. Those that differ only in their numbers share a line."""
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for each in group.findings():
        item = f"{each.path}: {each.text}" if group.details else str(each.path)
        alike[re.sub(r"(?<=[/._])\d+(?=/)", "*", item)].append(item)
    lines = [f"  {key}  ({len(x)})" if x[1:] else f"  {x[0]}" for key, x in alike.items()]
    return [f"{group.title}:", *first_lines(lines, _MOST_NAMED, "  ")]
