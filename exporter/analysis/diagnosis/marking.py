"""Marks where each problem begins, and names them all in one warning."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from exporter.analysis.diagnosis.finiteness import first_not_finite
from exporter.analysis.diagnosis.flow import Finding, Flow
from exporter.analysis.diagnosis.magnitudes import dead_layers, explosions, vanishing_gradients
from exporter.errors import ExportWarning
from exporter.ir import Graph, Mark
from exporter.ir.graph import Reason
from exporter.ir.text import name_some
from exporter.reporting import Warn

if TYPE_CHECKING:
    from exporter.analysis.compare.departure import Departure


def diagnose(
    graph: Graph,
    options: Mapping[str, Any],
    warn: Warn,
    *,
    loss_is_scaled: bool = False,
    is_training: bool = False,
    departure: Departure | None = None,
) -> None:
    """Study a graph's statistics, as `values` and `find_nan` ask. Only `values` keeps them.

    The gradients of a scaled loss overflow now and then by design, so they are not searched.
    """
    if not (options.get("values") or options.get("find_nan")):
        return
    flow = Flow(graph, is_training)
    findings = first_not_finite(flow, searches_backward=not loss_is_scaled)
    if options.get("values"):
        findings = _origins(flow, findings, keeps_nan=bool(options.get("find_nan")))
    else:
        for value in (value for node in graph.walk() for value in node.outputs):
            value.statistics = value.gradient = None
    if departure and (departure.makes_nan or options.get("values")):
        mark = Mark.NOT_FINITE if departure.makes_nan else Mark.DIVERGES
        text = f"Inference parts from the recorded run at {flow.name(departure.node)}."
        findings.insert(0, Finding(departure.node, mark, f"{text} {departure.text}"))
    by_mark: dict[Mark, list[Finding]] = {}
    for rank, finding in enumerate(findings):
        node = flow.origins.get(finding.node, finding.node)
        node.mark, node.reasons = finding.mark, (Reason(rank, finding.mark, finding.text),)
        by_mark.setdefault(finding.mark, []).append(finding)
    if findings:
        warn(ExportWarning("\n".join(map(_sentences, by_mark.values()))))


def _origins(flow: Flow, not_finite: list[Finding], keeps_nan: bool) -> list[Finding]:
    """Return the problems that do not follow from another."""
    forward = [*not_finite, *explosions(flow), *dead_layers(flow)]
    follows = flow.after(each.node for each in forward)
    large = flow.after(each.node for each in forward if each.mark is Mark.TOO_LARGE)
    found = {
        each.node: each
        for each in reversed(forward)
        if (keeps_nan or each.node not in large if each in not_finite else each.node not in follows)
    }
    vanishing = vanishing_gradients(flow)
    return [*reversed(found.values())] + [
        each for each in reversed(vanishing) if each.node not in follows and each.node not in found
    ]


def _sentences(findings: list[Finding]) -> str:
    first, *others = findings
    also = f" So are {name_some([each.node.path for each in others])}." if others else ""
    return f"{first.text} Its node is marked {first.mark.value!r}.{also}"
