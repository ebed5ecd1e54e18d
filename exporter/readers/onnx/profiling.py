"""Runs a model in onnxruntime, and puts each node's time and output size on the graph."""

from __future__ import annotations

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from exporter.errors import ExportWarning
from exporter.ir import Graph, Measurement, NodeKind
from exporter.ir.text import name_some
from exporter.readers.onnx import protos, runtime
from exporter.readers.onnx.conversion import Conversion
from exporter.readers.onnx.declared import Trust
from exporter.readers.onnx.inputs import Inputs
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request

_RUNS = 3
"""Each figure is the median of this many runs, after one to warm up."""
_LABEL = re.compile(r"tbexport\d+x")


def profile(
    graph: Graph,
    model: ModelProto,
    inputs: Inputs,
    file: ModelFile | None,
    feeds: dict[str, Any],
    request: Request,
) -> None:
    """Measure the graph of a model. This renames the model's nodes, so pass a copy."""
    for number, proto in enumerate(_node_protos(model)):
        proto.name = f"tbexport{number}x"
    # The source's names can be missing or repeated. A second reading has ours, in the same order.
    twin = Conversion(model, inputs, Trust()).graph
    figures = _figures(_run(model, file, feeds))
    for node, renamed in zip(graph.walk(), twin.walk(), strict=True):
        if node.kind is NodeKind.OP and not node.bodies:  # A caller's time is that of its bodies.
            node.measurement = figures.get(renamed.name)
    ops = [node for node in graph.nodes if node.kind is NodeKind.OP and not node.bodies]
    if missed := [node.path for node in ops if not node.measurement]:
        message = f"onnxruntime does not run {name_some(missed)} as such, so no time is shown."
        request.warn(ExportWarning(message))


def _node_protos(model: ModelProto) -> Iterator[NodeProto]:
    containers: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    for container in containers:  # The list grows as we go.
        for node in container.node:
            containers += (graph for each in node.attribute for graph in protos.graphs_in(each))
            yield node


def _run(model: ModelProto, file: ModelFile | None, feeds: dict[str, Any]) -> list[dict[str, Any]]:
    with runtime.session(model, file, is_profiled=True) as session:
        for _ in range(1 + _RUNS):
            session.run(None, feeds)
        return list(json.loads(Path(session.end_profiling()).read_bytes()))


def _figures(events: list[dict[str, Any]]) -> dict[str, Measurement]:
    """Sum over a loop's iterations, and average over the calls of a function."""
    runs: list[dict[str, float]] = [defaultdict(float)]
    sizes: dict[str, int] = {}
    copies: dict[str, set[str]] = defaultdict(set)
    for event in events:  # An event is logged as it ends, so a run follows its nodes.
        if event["name"] == "model_run":
            runs.append(defaultdict(float))
        elif event["name"].endswith("_kernel_time") and (match := _LABEL.search(event["name"])):
            runs[-1][match[0]] += event["dur"]
            sizes[match[0]] = int(event["args"].get("output_size", 0))
            copies[match[0]].add(event["name"])
    return {
        label: Measurement(
            statistics.median(run[label] for run in runs[1:-1]) / len(copies[label]), size
        )
        for label, size in sizes.items()
    }
