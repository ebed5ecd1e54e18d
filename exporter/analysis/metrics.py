"""The one form of a figure on a node: a count, bytes, a time, or the user's own.

`metrics_of(costs)` gives all that a graph has, by name. A view needs to know none of them:

    for metric in metrics_of(count_costs(graph, {})).values():
        amount = metric.among(nodes)  # Of any node, scope or box of `costs.flat`.
        text = reports.wording.spell(metric, nodes)
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

from exporter.analysis.costs.counting import Costs
from exporter.analysis.costs.roofline import Bound
from exporter.analysis.overlays import Overlay
from exporter.ir import Node

COUNT, BYTES, SECONDS, OWN = "count", "bytes", "seconds", "own"
TIME, MIN_TIME, OVERLAY = "time", "min_time", "overlay"


class Kind(NamedTuple):
    """What a figure is, and what it is called."""

    unit: str
    title: str
    column: str
    noun: str = ""
    """What follows an amount, as in `3 MB of weights`."""


KINDS = {
    "parameters": Kind(COUNT, "Parameters", "Parameters", "parameters"),
    "trainable": Kind(COUNT, "Trainable parameters", "Trainable", "trainable"),
    "weight_bytes": Kind(BYTES, "Weight bytes", "Weights", "of weights"),
    "macs": Kind(COUNT, "Multiply-accumulates", "MACs", "MACs"),
    "activation_bytes": Kind(BYTES, "Activation bytes", "Activations", "of activations"),
    "saved_bytes": Kind(BYTES, "Saved for the backward pass", "Saved", "saved"),
    TIME: Kind(SECONDS, "Time", "Time"),
    MIN_TIME: Kind(SECONDS, "Lower bound on the time", "At least", "at least"),
    OVERLAY: Kind(OWN, "Overlay", "Overlay"),
}


@dataclass(eq=False)
class Metric:
    """One figure of the nodes of a flat graph, which adds up over any set of them."""

    name: str
    of: Mapping[Node, float]
    """Without the nodes that have none. An overlay may be of whole scopes: ask `among`."""
    unknown: Set[Node] = frozenset()
    """The nodes whose figure could not be worked out."""
    elsewhere: tuple[tuple[str, float], ...] = ()
    """Named amounts that belong to the total, but to no node."""
    overlay: Overlay | None = None
    """For the user's own figure. Its `label` gives a category, where it has those."""

    @property
    def kind(self) -> Kind:
        """Return its unit and its names."""
        return KINDS[self.name]

    @cached_property
    def total(self) -> float:
        """Return the figure of the whole model."""
        if self.overlay:
            return self.overlay.among(self.overlay.entries_of)
        return sum(self.of.values()) + sum(amount for _, amount in self.elsewhere)

    def among(self, nodes: Collection[Node]) -> float:
        """Return the figure of some nodes."""
        if self.overlay:
            return self.overlay.among(nodes)
        return sum(map(self.of.get, nodes, repeat(0)))

    def is_whole(self, nodes: Collection[Node]) -> bool:
        """Tell whether the figure of some nodes leaves none of them out."""
        return not self.unknown or self.unknown.isdisjoint(nodes)


def metrics_of(costs: Costs, bounds: Mapping[Node, Bound] | None = None) -> dict[str, Metric]:
    """Return the figures that a graph has, in the order of `KINDS`. `bounds` are for a device."""
    flat, distinct = costs.flat, set(costs.of.values())
    names = ["parameters", "weight_bytes", "macs", "activation_bytes"]
    if any(x.trainable for x in distinct) and any(x.frozen for x in distinct):
        names.insert(1, "trainable")
    if any(cost.saved_bytes for cost in distinct):
        names.append("saved_bytes")
    found = [_counted(costs, name) for name in names]
    if times := {x: x.measurement.microseconds / 1e6 for x in flat.nodes if x.measurement}:
        others = flat.profile.elsewhere if flat.profile else ()
        found.append(Metric(TIME, times, elsewhere=tuple((x, time / 1e6) for x, time in others)))
    if bounds is not None:
        unknown = {node for node, bound in bounds.items() if not bound.is_whole}
        found.append(Metric(MIN_TIME, {x: bound.seconds for x, bound in bounds.items()}, unknown))
    if flat.overlay:
        found.append(Metric(OVERLAY, {}, overlay=Overlay(flat)))
    return {metric.name: metric for metric in found}


def _counted(costs: Costs, name: str) -> Metric:
    amounts = {node: amount for node, cost in costs.of.items() if (amount := getattr(cost, name))}
    left_out = (nodes for (measure, _), nodes in costs.left_out.items() if measure == name)
    return Metric(name, amounts, set().union(*left_out))
