"""Sets measured times beside what the ops do, and beside the least that a GPU needs for it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

from exporter.analysis.costs.counting import Costs
from exporter.analysis.costs.roofline import Bound, moved_bytes
from exporter.ir import Node, NodeKind, Profile

_NUMBERS = re.compile(r"\d+")


class Timing(NamedTuple):
    """The times of some nodes. `None` is what was not measured, or cannot be known."""

    seconds: float | None = None
    backward_seconds: float | None = None
    macs_per_second: float | None = None
    bytes_per_second: float | None = None
    min_seconds: float | None = None
    bound_by: str | None = None
    seconds_to_gain: float | None = None
    """What the forward pass takes beyond the bound."""


def profile_of(costs: Costs) -> Profile:
    """Return a graph's profile, which is of other sizes if the graph was given new ones since."""
    profile, known = costs.flat.profile or Profile(), costs.flat.dims
    if any(size != known.get(name, 1) for name, size in costs.sizes.dims.items()):
        return replace(profile, mismatch=profile.mismatch or "the graph was resized after it")
    return profile


def timing_of(
    nodes: Collection[Node], costs: Costs, bounds: Mapping[Node, Bound] | None, profile: Profile
) -> Timing:
    """Return the times of some nodes. Rates are of the forward pass, whose work is known."""
    timing = Timing()
    if bounds is not None:
        own = [bounds[node] for node in nodes if node in bounds]
        least = sum(each.seconds for each in own)
        computing = sum(each.seconds for each in own if each.arithmetic > each.bandwidth)
        binds = "arithmetic" if computing > least / 2 else "bandwidth"
        timing = Timing(min_seconds=least, bound_by=binds if least else None)
    if not (measured := {node: node.measurement for node in nodes if node.measurement}):
        return timing
    seconds = sum(each.microseconds for each in measured.values()) / 1e6
    backward = sum(each.backward_microseconds for each in measured.values()) / 1e6
    timing = timing._replace(seconds=seconds, backward_seconds=backward)
    ran = [node for node, x in measured.items() if x.microseconds > x.backward_microseconds]
    if profile.mismatch or not ran:
        return timing
    once = (seconds - backward) / profile.calls
    least = sum(bounds[node].seconds for node in ran if node in bounds) if bounds else 0
    moved = sum(sum(moved_bytes(node, costs).values()) for node in ran)
    is_fused = any(measured[node].kernel for node in ran)  # It moves other tensors than its nodes.
    return timing._replace(
        macs_per_second=sum(costs.of[node].macs for node in ran) / once,
        bytes_per_second=None if is_fused else moved / once,
        seconds_to_gain=(once - least) * profile.calls if bounds else None,
    )


def alike_ops(costs: Costs) -> list[list[Node]]:
    """Group the ops that do the same in each of a model's repeated blocks."""
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in costs.flat.nodes:
        if node.kind is NodeKind.OP:
            shapes = tuple(value and value.shape for value in node.inputs)
            groups[node.op, node.source, shapes, _NUMBERS.sub("", node.path)].append(node)
    return list(groups.values())
