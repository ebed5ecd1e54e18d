"""The comparison of two models' values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from exporter.analysis.compare.causes import Cause, explain
from exporter.analysis.compare.distance import Distance
from exporter.analysis.compare.locating import SUDDEN, Fault, hidden_fault, locate
from exporter.analysis.compare.outputs import pair_outputs
from exporter.analysis.compare.pairing import Pairing
from exporter.analysis.compare.precision import rank_layers, tolerance_of
from exporter.analysis.compare.run import Run
from exporter.faults import guarded
from exporter.ir import Graph, Mark, Node, NodeKind
from exporter.reports.compare import report
from exporter.reports.forms import Block, Report

_MARKED_LAYERS = 3


@dataclass(frozen=True, slots=True)
class Divergence:
    """The first nodes whose values part."""

    node_a: Node
    node_b: Node
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    distance: Distance | None
    """Between their results, unless those have different sizes."""
    error_before: float
    """The relative error of their operands."""
    is_sudden: bool
    """Whether the error grows there by more than rounding explains."""
    causes: tuple[Cause, ...]
    later_a: tuple[Node, ...]
    """The ops after `node_a` that the other model does in one, and so may be at fault as well."""
    later_b: tuple[Node, ...]

    @property
    def path_a(self) -> str:
        """Return the node's scope and name in the first model."""
        return self.node_a.path

    @property
    def path_b(self) -> str:
        """Return the node's scope and name in the second model."""
        return self.node_b.path


class Comparison(Report):
    """How the values of two models compare on the same inputs. It prints as a report.

    Attributes:
        close: Whether the models compute the same, within the tolerance.
        first: The first nodes whose values part, with `path_a` and `path_b`, or `None` if close.
        layers: For a quantised or half-precision model, the ops by the error that each adds.
        graph: The first model with the result marked, to export or to draw.

    """

    def __init__(
        self, a: Run, b: Run, rtol: float | None, atol: float | None, moves_channels: bool
    ) -> None:
        self._tolerance = tolerance = tolerance_of(a, b, rtol, atol)
        self._outputs = pair_outputs(a, b, tolerance, moves_channels)
        pairing = Pairing(a, b)
        fault = self._fault(pairing)
        self.close = fault is None
        self.first = self._divergence(pairing, fault) if fault else None
        self.layers = rank_layers(pairing) if tolerance.is_coarse else []
        self._notes = list(report.notes(a, b, self._outputs, moves_channels))
        computed = [x for x in a.steps if x.is_activation and x.node.kind is NodeKind.OP]
        self._counts = sum(step in pairing.pairs for step in computed), len(computed)
        parts = self.first, self._outputs, self.layers, tolerance, self._counts, self._notes
        self._report = report.make_blocks(*parts)  # While nodes have only their own attributes.
        self.graph = self._marked(pairing)

    def _fault(self, pairing: Pairing) -> Fault | None:
        tolerance = self._tolerance
        differing = [(pair.a, pair.b) for pair in self._outputs if not pair.close]
        faults = [locate(pairing, tolerance, differing)] if differing else []
        if tolerance.is_default and not tolerance.is_coarse:
            faults += filter(None, [hidden_fault(pairing, tolerance)])
        return min(faults, key=lambda fault: fault.a[0].time, default=None)

    def _divergence(self, pairing: Pairing, fault: Fault) -> Divergence:
        epsilon = self._tolerance.epsilon
        a, b, causes = explain(pairing, fault, 16 * epsilon)
        is_sudden = fault.growth(epsilon) >= (SUDDEN / 3 if self._tolerance.is_coarse else SUDDEN)
        later_a, later_b = (
            tuple(dict.fromkeys(x.node for x in stretch if x.node is not node and not x.is_copy))
            for node, stretch in ((a, fault.a), (b, fault.b))
        )
        shapes = fault.a[-1].tensor.shape, fault.b[-1].tensor.shape
        before = fault.before.relative
        return Divergence(
            a, b, shapes, fault.after, before, is_sudden, tuple(causes), later_a, later_b
        )

    def _marked(self, pairing: Pairing) -> Graph:
        for step in pairing.a.steps:
            if step.is_activation and (error := pairing.error(step)) is not None:
                step.node.attrs["relative_error"] = float(f"{error:.3g}")
        for node in pairing.a.graph.nodes:
            for value in node.outputs:
                value.statistics = None  # Those of the weights, which only the causes needed.
        for rank, layer in enumerate(self.layers):
            layer.node_a.attrs["added_error"] = float(f"{layer.added:.3g}")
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
            "outputs": [
                {"name_a": x.name_a, "name_b": x.name_b, "close": x.close} | _errors(x.distance)
                for x in self._outputs
            ],
            "layers": [
                {"path_a": x.path_a, "path_b": x.path_b, "added_error": x.added}
                | {"error_before": x.before, "relative_error": x.after}
                for x in self.layers
            ],
            "tensors": {"paired": self._counts[0], "total": self._counts[1]},
            "notes": self._notes,
        }

    def _blocks(self) -> list[Block]:
        return self._report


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
