"""The comparison of two models."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from exporter.analysis.diff.edits import list_edits
from exporter.analysis.diff.indexed_graphs import UNMATCHED, Sides
from exporter.analysis.diff.knowledge import informed
from exporter.analysis.diff.layers import compare_layers
from exporter.analysis.diff.matching import match
from exporter.analysis.diff.merging import merge
from exporter.errors import UsageError
from exporter.faults import guarded
from exporter.ir import Graph, Mark, Node
from exporter.ir.graph import Answer
from exporter.ir.weights import Weights
from exporter.passes.inline import inline
from exporter.passes.redact import redact, redact_alike
from exporter.reports.diff import report
from exporter.reports.diff.layers import Group, groups_of, layer_lines, layer_verdict
from exporter.reports.findings import Finding, attach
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
        names: Sequence[str] = ("", ""),
    ) -> None:
        self._has_graphs, self._names = bool(before and after), names
        graphs = [before, after] if before and after else [Graph(), Graph()]
        if any(each.is_redacted for each in graphs):  # What one side has lost cannot be compared.
            graphs = redact_alike(*graphs)
        graphs = list(map(inline, graphs))
        graphs = list(map(informed, graphs, graphs[::-1]))
        self._sides = sides = Sides(*graphs)
        self._matching = match(sides)
        self._edits = list_edits(sides, self._matching)
        self.added = self._edits[Mark.ADDED]
        self.removed = self._edits[Mark.REMOVED]
        self.changed = self._edits[Mark.CHANGED]
        self._weight_notes: dict[Node, str] = {}
        self._weight_nodes: dict[str, Node] = {}
        self.weights: WeightDiff | None = weights and self._compare_weights(*weights)
        self.layers = compare_layers(*map(redact, graphs)) if by_layers else None

    def _compare_weights(self, before: Weights, after: Weights) -> WeightDiff:
        from exporter.analysis.diff.weights import compare_weights, names_of_nodes

        if not (before or after):
            raise UsageError(
                "Neither model holds the values of any weight, so none could be compared. Pass "
                "files that were saved with their weights, or leave out weights."
            )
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
        self._weight_nodes = {name: node for node, name in (*old.items(), *new.items())}
        return result

    @cached_property
    @guarded
    def graph(self) -> Graph:
        """Return both models as one graph with the edits marked, to export or to draw."""
        if not self._has_graphs:
            raise UsageError("Weights alone have no graph to show. Compare the models themselves.")
        if self.layers:
            graph, copies = self.layers.marked()
            copies |= zip(self._sides.graphs[1].nodes, graph.nodes, strict=True)
        else:
            graph, copies = merge(self._sides, self._matching.partners, self.changed)
        for node, note in self._weight_notes.items():
            copy = copies[node]
            copy.mark, copy.attrs["changed_values"] = copy.mark or Mark.CHANGED, note
        sides = dict(zip(("Before", "After"), self._names, strict=True))
        notes = ("The values of weights are not compared.",) if self.weights is None else ()
        elsewhere = attach(self.findings, copies)
        graph.answer = Answer("Diff", sides, "\n".join((self.verdict, *notes)), not self, elsewhere)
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

    @property
    def _edit_count(self) -> int:
        return len(self.added) + len(self.removed) + len(self.changed)

    @cached_property
    def _groups(self) -> list[Group]:
        return groups_of(self.layers) if self.layers and self._edit_count else []

    @property
    def _structure_verdict(self) -> str:
        if not self._edit_count:
            return "No differences." if self.weights is None else "The structure is the same."
        return layer_verdict(self._groups) if self.layers else report.edit_verdict(self._edits)

    @property
    @guarded
    def verdict(self) -> str:
        """Return what the report comes to, in one line."""
        parts = [self._structure_verdict] if self._has_graphs else []
        if self.weights is not None:
            from exporter.reports.diff.weights import weight_verdict

            parts.append(weight_verdict(self.weights))
        return " ".join(parts)

    @cached_property
    @guarded
    def findings(self) -> list[Finding]:
        """Return each difference, the worst first, with a `path`, a `kind` and a `text`."""
        found = [each for group in self._groups for each in group.findings()]
        if not self.layers:
            found += report.edit_findings(self._edits)
        if self.weights is not None:
            from exporter.reports.diff.weights import weight_findings

            found += weight_findings(self.weights, self._weight_nodes)
        return found

    def _blocks(self) -> list[Block]:
        lines = [line for group in self._groups for line in layer_lines(group)]
        total = self._structure_verdict
        if self.layers and self._edit_count:
            total += f" Node by node, with the minor ops, there are {self._edit_count:,} edits."
        elif self._edit_count:
            lines = report.edit_tree(self._edits, *self._sides.graphs)
        if self.weights is None:
            return [lines, [f"{total} The values of weights are not compared."]]
        from exporter.reports.diff.weights import weight_lines, weight_verdict

        sums = [total] if self._has_graphs else []
        return [lines, sums, weight_lines(self.weights), [weight_verdict(self.weights)]]
