"""Times a model as OpenVINO's defaults run it. Its kernels name the layers that they replace."""

from __future__ import annotations

import statistics
from collections import defaultdict
from datetime import timedelta
from typing import Any

from exporter.ir import Graph, Measurement, NodeKind, Profile
from exporter.readers.openvino import runtime
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request
from exporter.running.timing import OTHER_KERNELS, REORDERING, add_fused, share_out, timed_runs

_FACTS = ("layerType", "originalLayersNames")


def profile(graph: Graph, file: ModelFile, request: Request) -> None:
    """Measure the main graph. A loop has the time of all that is in it."""
    feeds = runtime.feeds_for(graph, request)
    with runtime.loaded(file) as (core, model, device):
        compiled = core.compile_model(model, device, {"PERF_COUNT": "YES"})
        running = compiled.create_infer_request()
        ports = {port: feeds[port.get_node().get_friendly_name()] for port in compiled.inputs}
        running.infer(ports)
        first = _mean_times(running)
        runs = timed_runs(lambda: running.infer(ports))
        means = _mean_times(running)
        kernels = {
            op.get_friendly_name(): [op.get_rt_info()[x].astype(str) for x in _FACTS]
            for op in compiled.get_runtime_model().get_ordered_ops()
        }
    ops = {x.original_name or x.path: x for x in graph.nodes if x.kind is NodeKind.OP}
    for node in ops.values():
        node.measurement = Measurement(0, 0)
    elsewhere: dict[str, float] = defaultdict(float)
    replaced = {
        name: [ops[x] for x in dict.fromkeys([*layers.split(","), name]) if x in ops]
        for name, (kind, layers) in kernels.items()
        if kind not in ("Reorder", "Const")
    }
    add_fused(graph, replaced, {})
    for name, (kind, _) in kernels.items():
        # The runtime's means take in the run that warmed it up.
        time = max(0, (means.get(name, 0) * (len(runs) + 1) - first.get(name, 0)) / len(runs))
        if nodes := replaced.get(name):
            share_out(kind, time, 0, nodes)
        elif time:
            elsewhere[REORDERING if kind == "Reorder" else OTHER_KERNELS] += time
    graph.profile = Profile(
        "OpenVINO",
        steps=len(runs),
        plain_microseconds=statistics.median(runs),
        elsewhere=tuple(elsewhere.items()),
    )


def _mean_times(running: Any) -> dict[str, float]:
    return {x.node_name: x.real_time / timedelta(microseconds=1) for x in running.profiling_info}
