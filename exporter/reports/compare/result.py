"""The comparison of two models' values."""

from __future__ import annotations

import math
from typing import Any

from exporter.analysis.compare.distance import Distance
from exporter.analysis.compare.outputs import OutputPair
from exporter.analysis.compare.ranking import Ranking
from exporter.analysis.compare.verdict import Divergence, Verdict
from exporter.faults import guarded
from exporter.ir import Graph, Mark, NodeKind
from exporter.ir.graph import Answer
from exporter.reports.compare import findings, report
from exporter.reports.findings import attach
from exporter.reports.forms import Block, Report

_MARKED_LAYERS = 3


class Comparison(Report):
    """How the values of two models compare. It is true if they are close, and prints as a report.

    Attributes:
        close: Whether the models compute the same, within the tolerance.
        first: The first nodes whose values part, with `path_a` and `path_b`, or `None` if close.
        layers: For a quantised or half-precision model, the ops by their effect on the outputs.
        keep_in_float: The names of the worst of those, as `nodes_to_exclude` takes them.
        verdict: The report's first line.
        findings: What it says after that, the worst first, each with a `path`, `kind` and `text`.
        graph: The first model with the result marked, to export or to draw.

    """

    def __init__(
        self,
        worst: Verdict,
        ranking: Ranking,
        outputs: list[OutputPair],
        batches: report.Batches,
        names: list[str],
    ) -> None:
        """Take the verdict on the worst batch, and the outputs of all."""
        self._tolerance, self._outputs, self._batches = worst.tolerance, outputs, batches
        layers, kept = ranking
        self.close, self.first, self.layers = worst.first is None, worst.first, layers
        self.keep_in_float = list(dict.fromkeys([*worst.culprits, *kept]))
        self.verdict = findings.verdict_line(worst.first, outputs)
        self.findings = list(findings.findings_of(worst, outputs, layers))
        self._notes = list(report.notes(worst, layers, batches))
        steps = worst.pairing.a.steps
        computed = [x for x in steps if x.is_activation and x.node.kind is NodeKind.OP]
        self._counts = sum(step in worst.pairing.pairs for step in computed), len(computed)
        fine_print = [*self._notes, report.fine_print(worst.tolerance, self._counts)]
        # While nodes have only their own attributes.
        self._report = [*report.make_blocks(self, outputs), fine_print]
        self.graph = self._marked(worst)
        elsewhere = attach(self.findings, {node: node for node in self.graph.nodes})
        verdict = f"{self.verdict}\n{self.first.path_a}" if self.first else self.verdict
        sides, notes = dict(zip("AB", names, strict=True)), tuple(fine_print)
        self.graph.answer = Answer("Comparison", sides, verdict, self.close, elsewhere, notes)

    def __bool__(self) -> bool:
        return self.close

    def _marked(self, verdict: Verdict) -> Graph:
        pairing = verdict.pairing
        for step in pairing.a.steps:
            if step.is_activation and (error := pairing.error(step)) is not None:
                step.node.attrs["relative_error"] = float(f"{error:.3g}")
        for node in pairing.a.graph.nodes:
            for value in node.outputs:
                value.statistics = None  # Those of the weights, which only the causes needed.
        for rank, layer in enumerate(self.layers):
            layer.node_a.attrs["added_error"] = float(f"{layer.added:.3g}")
            if layer.effect is not None:
                layer.node_a.attrs["effect_on_output"] = float(f"{layer.effect:.3g}")
            if rank < _MARKED_LAYERS:
                layer.node_a.mark = Mark.CHANGED
        if first := self.first:
            first.node_a.mark = Mark.DIVERGES
            first.node_a.attrs["diverges_from"] = first.path_b
            if first.causes:
                first.node_a.attrs["causes"] = tuple(cause.text for cause in first.causes)
        return pairing.a.graph

    @guarded
    def to_dict(self) -> dict[str, Any]:
        """Return the whole report as plain data, ready for JSON."""
        tolerance = self._tolerance
        return {
            "close": self.close,
            "tolerance": {"dtype": tolerance.dtype, "rtol": tolerance.rtol, "atol": tolerance.atol},
            "first": self.first and _divergence_data(self.first),
            "verdict": self.verdict,
            "findings": [{"path": x.path, "kind": x.kind, "text": x.text} for x in self.findings],
            "outputs": list(map(_output_data, self._outputs)),
            "layers": [
                {"path_a": x.path_a, "path_b": x.path_b, "added_error": x.added}
                | {"error_before": x.before, "relative_error": x.after}
                | {"names": list(x.names), "effect": x.effect}
                for x in self.layers
            ],
            "keep_in_float": self.keep_in_float,
            "batches": self._batches._asdict(),
            "tensors": {"paired": self._counts[0], "total": self._counts[1]},
            "notes": self._notes,
        }

    def _blocks(self) -> list[Block]:
        return self._report


def _output_data(pair: OutputPair) -> dict[str, Any]:
    names = {"cosine": "cosine", "snr_db": "decibels", "top1_agreement": "top1"}
    figures = {key: getattr(pair.agreement, name, None) for key, name in names.items()}
    data = {"name_a": pair.name_a, "name_b": pair.name_b, "close": pair.close}
    return data | _errors(pair.distance) | figures


def _divergence_data(first: Divergence) -> dict[str, Any]:
    data: dict[str, Any] = {}
    sides = zip("ab", (first.node_a, first.node_b), first.shapes, strict=True)
    for side, node, shape in sides:
        facts: dict[str, Any] = {"path": node.path, "scope": list(node.scope), "op": node.op}
        facts |= {"source": node.source, "shape": list(shape)}
        data |= {f"{key}_{side}": fact for key, fact in facts.items()}
    causes = [{"kind": cause.kind, "text": cause.text} for cause in first.causes]
    more = {"error_before": first.error_before, "sudden": first.is_sudden, "causes": causes}
    return data | _errors(first.distance) | more


def _errors(distance: Distance | None) -> dict[str, float | None]:
    """JSON has no infinity, so an error that is no number is `None`."""
    if distance is None or not math.isfinite(distance.largest):
        return {"relative_error": None, "largest_error": None}
    return {"relative_error": distance.relative, "largest_error": distance.largest}
