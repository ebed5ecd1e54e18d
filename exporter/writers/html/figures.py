"""Every figure that a graph has, as the page's table, card and colours take it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from exporter.analysis.costs.counting import Costs
from exporter.analysis.metrics import Metric, metrics_of
from exporter.analysis.precisions import Precisions
from exporter.analysis.values import has_values, result_of
from exporter.ir import Node
from exporter.reports.wording import brief, rounded, spell

Reading = tuple[float, str]
"""An amount and its spelling, which is blank for nothing."""

ERRORS = {"relative_error": "Error", "effect_on_output": "Effect"}
"""The attributes that a comparison leaves on nodes."""


class Figure(NamedTuple):
    """A `sum` adds up over a scope, a `level` does not, and a `word` has no amount."""

    title: str
    kind: str
    read: Callable[[Sequence[Node]], Reading]


def figures_of(costs: Costs, wanted: str | None) -> Iterator[tuple[str, Figure]]:
    """Yield each figure with the name that `cost` has for it."""
    nodes = costs.flat.nodes
    for name, metric in metrics_of(costs).items():
        kind = ("word" if metric.overlay.is_categorical else "level") if metric.overlay else "sum"
        yield name, Figure(metric.kind.column, kind, partial(_metric, metric, len(nodes)))
    precisions = Precisions(costs, even_if_usual=wanted == "precision")
    if precisions.of:
        yield (
            "precision",
            Figure("Precision", "word", lambda x: (0, ", ".join(precisions.among(x)))),
        )
    order = {node: at for at, node in enumerate(nodes)}
    for name, title in (("values", "Largest value"), ("gradients", "Gradient norm")):
        if has_values(nodes, of_gradients=name == "gradients"):
            yield name, Figure(title, "level", partial(_magnitude, name, order))
    for name, title in ERRORS.items():
        if any(name in node.attrs for node in nodes):
            yield name, Figure(title, "level", partial(_largest, name))


def _metric(metric: Metric, everything: int, nodes: Sequence[Node]) -> Reading:
    if len(nodes) == everything:  # Some of a profile's time belongs to no node.
        return metric.total, spell(metric)
    amount = metric.among(nodes)
    if metric.overlay:
        return amount if math.isfinite(amount) else 0, spell(metric, nodes)
    is_whole = metric.is_whole(nodes)
    if metric.name in ("parameters", "trainable") and amount >= 1e6:  # It must fit a column.
        return amount, rounded(amount, metric.name) + ("" if is_whole else "+")
    return amount, brief(metric.name, amount, is_whole)


def _magnitude(name: str, order: dict[Node, int], nodes: Sequence[Node]) -> Reading:
    result = result_of(sorted(nodes, key=order.__getitem__))
    found = result and (result.statistics if name == "values" else result.gradient)
    if not found:
        return 0, ""
    if found.non_finite_share:
        return _level(math.inf)
    return _level(max(-found.minimum, found.maximum) if name == "values" else found.norm)


def _largest(name: str, nodes: Sequence[Node]) -> Reading:
    found = [each for node in nodes if isinstance(each := node.attrs.get(name), float)]
    return _level(max(found)) if found else (0, "")


def _level(amount: float) -> Reading:
    return (amount, f"{amount:.3g}") if math.isfinite(amount) else (0, "not finite")
