"""The comparison of two graphs."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from exporter.analysis.diff import report
from exporter.analysis.diff.edits import list_edits
from exporter.analysis.diff.matching import match
from exporter.analysis.diff.merging import merge
from exporter.analysis.diff.sides import Sides
from exporter.ir import Graph, Mark
from exporter.passes.inline import inline


class Diff:
    """What differs between two models. It is false if nothing does, and prints as a report."""

    def __init__(self, before: Graph, after: Graph) -> None:
        self._sides = sides = Sides(inline(before), inline(after))
        self._matching = match(sides)
        self._edits = list_edits(sides, self._matching)
        self.added = self._edits[Mark.ADDED]
        self.removed = self._edits[Mark.REMOVED]
        self.changed = self._edits[Mark.CHANGED]

    @cached_property
    def graph(self) -> Graph:
        """Return both models as one graph with the edits marked, to export or to draw."""
        return merge(self._sides, self._matching.partners, self.changed)

    def to_dict(self) -> dict[str, Any]:
        """Return the whole report as plain data, ready for JSON."""
        return report.as_data(self._edits)

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed)

    def __repr__(self) -> str:
        return report.as_text(self._edits, *self._sides.graphs)
