"""The tags by which the dashboard shows times and bytes, and adds them up for each scope."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from anyascii import anyascii
from tensorboard.compat.proto.config_pb2 import RunMetadata

from exporter.analysis.metrics import BYTES, TIME, Metric
from exporter.ir import Graph, Node, Profile

PROFILE_TAG = "profile"

_DEVICE = re.compile(r"([A-Za-z_]+)(?::(\d+))?$")


def tags_for(
    flat: Graph, metrics: Mapping[str, Metric], names: Mapping[Node, str]
) -> dict[str, RunMetadata]:
    """Return the profile and each figure of bytes. Nodes that were folded may share a name."""
    tags = {
        name: _step_stats(names, {}, metric.of, "unspecified")
        for name, metric in metrics.items()
        if metric.kind.unit == BYTES and metric.of
    }
    if TIME in metrics:
        sizes = {x: x.measurement.output_bytes for x in flat.nodes if x.measurement}
        if not any(sizes.values()):  # Not every profile has them.
            sizes = {x: int(metrics["activation_bytes"].among([x])) for x in sizes}
        device = (flat.profile or Profile()).device
        tags[PROFILE_TAG] = _step_stats(names, metrics[TIME].of, sizes, device)
    return tags


def _step_stats(
    names: Mapping[Node, str], times: Mapping[Node, float], sizes: Mapping[Node, float], device: str
) -> RunMetadata:
    """Lay nodes end to end, scope by scope: a scope's time runs from its first to its last."""
    seconds: dict[str, float] = defaultdict(float)
    totals: dict[str, float] = defaultdict(float)
    places: dict[str, str] = {}
    for node, size in sizes.items():
        totals[name := names[node]] += size
        places[name] = node.device or device
        if node in times:
            seconds[name] += times[node]
    metadata, clock = RunMetadata(), 1.0
    devices = {
        each: metadata.step_stats.dev_stats.add(device=_device(each)).node_stats
        for each in dict.fromkeys(places.values())
    }
    for name in sorted(totals, key=lambda each: each.split("/")) if times else totals:
        stats = devices[places[name]].add(node_name=name)
        stats.memory.add(total_bytes=min(int(totals[name]), (1 << 63) - 1))
        if name in seconds:  # Rounding the clock, and not each time, keeps the sums right.
            start, clock = round(clock), clock + seconds[name] * 1e6
            stats.all_start_micros, stats.all_end_rel_micros = start, round(clock) - start
    return metadata


def _device(name: str) -> str:
    """Spell a device so that the dashboard includes it. This replaces each node's own."""
    if re.search(r"device:[^:]+:\d+$", name):
        return anyascii(name)
    match = _DEVICE.search(name)
    return f"/device:{match[1]}:{match[2] or 0}" if match else "/device:unspecified:0"
