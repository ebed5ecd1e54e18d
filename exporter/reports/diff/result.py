"""The comparison of two models."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from exporter.analysis.diff.edits import list_edits
from exporter.analysis.diff.indexed_graphs import UNMATCHED, Sides
from exporter.analysis.diff.layers import compare_layers
from exporter.analysis.diff.matching import match
from exporter.analysis.diff.merging import merge
from exporter.errors import UsageError
from exporter.faults import guarded
from exporter.ir import Graph, Mark, Node
from exporter.ir.weights import Weights
from exporter.passes.inline import inline
from exporter.passes.redact import redact, redact_alike
from exporter.reports.diff import report
from exporter.reports.diff.layers import layer_lines
from exporter.reports.forms import Block, Report

if TYPE_CHECKING:
    from exporter.analysis.diff.weights import WeightDiff


class Diff(Report):
    """What differs between two models. It is false if nothing does, and prints as a report.

    Attributes:
        added: The nodes that only the second model has.
        removed: The nodes that only the first model has.
        changed: The nodes whose op, settings, types or operands differ.
        weights: With `weights=True`, the weights that are `changed`, `added` and `removed`.
        layers: With `layers=True`, the changes of precision, the adapters and the other layers.

    """

    def __init__(
        self,
        before: Graph | None,
        after: Graph | None,
        weights: tuple[Weights, Weights] | None = None,
        by_layers: bool = False,
    ) -> None:
        self._has_graphs = bool(before and after)
        graphs = [before, after] if before and after else [Graph(), Graph()]
        if any(each.is_redacted for each in graphs):  # What one side has lost cannot be compared.
            graphs = redact_alike(*graphs)
        graphs = list(map(inline, graphs))
        self._sides = sides = Sides(*graphs)
        self._matching = match(sides)
        self._edits = list_edits(sides, self._matching)
        self.added = self._edits[Mark.ADDED]
        self.removed = self._edits[Mark.REMOVED]
        self.changed = self._edits[Mark.CHANGED]
        self._weight_notes: dict[Node, str] = {}
        self.weights: WeightDiff | None = weights and self._compare_weights(*weights)
        self.layers = compare_layers(*map(redact, graphs)) if by_layers else None

    def _compare_weights(self, before: Weights, after: Weights) -> WeightDiff:
        from exporter.analysis.diff.weights import compare_weights, names_of_nodes

        nodes, partners = self._sides.nodes, self._matching.partners
        old, new = map(names_of_nodes, self._sides.graphs, (before, after))
        pairs = (
            (nodes[partners[n]], nodes[n]) for n in self._sides.after if partners[n] != UNMATCHED
        )
        renamed = {new[b]: old[a] for a, b in pairs if a in old and b in new}
        result = compare_weights(before, after, renamed)
        changes = {after[each.name]: str(each) for each in result.changed}
        notes = {node: changes.get(after[name]) for node, name in new.items()}
        self._weight_notes = {node: note for node, note in notes.items() if note}
        return result

    @cached_property
    @guarded
    def graph(self) -> Graph:
        """Return both models as one graph with the edits marked, to export or to draw."""
        if not self._has_graphs:
            raise UsageError("Weights alone have no graph to show. Compare the models themselves.")
        after = self._sides.graphs[1]
        if self.layers:
            graph = self.layers.marked()
        else:
            graph = merge(self._sides, self._matching.partners, self.changed)
        copies = (node for node in graph.nodes if node.mark is not Mark.REMOVED)
        for node, copy in zip(after.nodes, copies, strict=True):
            if note := self._weight_notes.get(node):
                copy.mark, copy.attrs["changed_values"] = copy.mark or Mark.CHANGED, note
        return graph

    @guarded
    def to_dict(self) -> dict[str, Any]:
        """Return the whole report as plain data, ready for JSON."""
        data = {"same": not self, "weight_values_compared": self.weights is not None}
        parts = {"weights": self.weights, "layers": self.layers}
        extras = {key: part.to_dict() for key, part in parts.items() if part is not None}
        return data | report.as_data(self._edits) | extras

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed or self.weights)

    def _blocks(self) -> list[Block]:
        edits = len(self.added) + len(self.removed) + len(self.changed)
        lines: list[str] = []
        if self.layers and edits:
            lines = layer_lines(self.layers)
            total = f"Node by node, with the minor ops, there are {edits:,} edits."
        elif edits:
            lines, total = report.edit_tree(self._edits, *self._sides.graphs)
        else:
            total = "No differences." if self.weights is None else "The structure is the same."
        if self.weights is None:
            return [lines, [f"{total} The values of weights are not compared."]]
        from exporter.reports.diff.weights import weight_blocks

        return [lines, [total] if self._has_graphs else [], *weight_blocks(self.weights)]
