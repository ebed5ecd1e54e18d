"""Times a model as onnxruntime's defaults run it, and leads each kernel back to its nodes."""

from __future__ import annotations

import json
import os
import re
import statistics
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from exporter.ir import Graph, Measurement, Node, NodeKind, Profile
from exporter.readers.onnx import protos, runtime
from exporter.readers.onnx.conversion import Conversion
from exporter.readers.onnx.declared import Trust
from exporter.readers.onnx.inputs import Inputs
from exporter.readers.toolkit.files import ModelFile
from exporter.running.timing import OTHER_KERNELS, REORDERING, add_fused, share_out, timed_runs

_LABEL = re.compile(r"tbexport\d+x")
_BLOCKED = re.compile(r"(_bn|_mul)?_nchwc(_token_\d+)?$")
"""A kernel on blocked channels is named for the tensor that it replaces."""
_ADDED = ("ReorderInput", "ReorderOutput", "Transpose", "Reshape", "Cast")
"""Kernels that the optimiser puts in by itself."""


def profile(
    graph: Graph, model: ModelProto, inputs: Inputs, file: ModelFile | None, feeds: dict[str, Any]
) -> None:
    """Measure the graph of a model. This renames the model's nodes, so pass a copy."""
    for number, proto in enumerate(_node_protos(model)):
        proto.name = f"tbexport{number}x"
    # The source's names can be missing or repeated. A second reading has ours, in the same order.
    twin = Conversion(model, inputs, Trust()).graph
    labelled = {y.name: x for x, y in zip(graph.walk(), twin.walk(), strict=True)}
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "optimised.onnx")
        with runtime.session(model, file, level=None, is_profiled=True, saves_to=path) as session:
            session.run(None, feeds)
            steps = len(timed_runs(lambda: session.run(None, feeds)))
            events = json.loads(Path(session.end_profiling()).read_bytes())
            plain = statistics.median(timed_runs(lambda: session.run(None, feeds)))
        optimised = onnx.load(path, load_external_data=False)
    replaced = _replaced(graph, labelled, list(_node_protos(optimised)))
    elsewhere: dict[str, float] = defaultdict(float)
    copies: Counter[Node] = Counter()
    for (name, op), (time, size) in _kernels(events).items():
        if nodes := replaced.get(name):
            share_out(op, time, size, nodes)
            copies.update(nodes)
        elif op not in ("If", "Loop", "Scan", "SequenceMap"):  # Their time is that of their bodies.
            elsewhere[REORDERING if op in _ADDED else OTHER_KERNELS] += time
    for node in graph.nodes:  # What was folded away takes no time.
        copies.pop(node, None)
        if node.kind is NodeKind.OP and not node.bodies:
            node.measurement = node.measurement or Measurement(0, 0)
    for node, count in copies.items():  # Each call of a function is a copy of it.
        assert node.measurement
        node.measurement = replace(
            node.measurement, microseconds=node.measurement.microseconds / count
        )
    graph.profile = Profile(
        "onnxruntime", steps=steps, plain_microseconds=plain, elsewhere=tuple(elsewhere.items())
    )


def _node_protos(model: ModelProto) -> Iterator[NodeProto]:
    containers: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    for container in containers:  # The list grows as we go.
        for node in container.node:
            containers += (graph for each in node.attribute for graph in protos.graphs_in(each))
            yield node


def _kernels(events: list[dict[str, Any]]) -> dict[tuple[str, str], tuple[float, int]]:
    """Return each kernel's median time, with all of a loop's iterations, and its output's size."""
    runs: list[dict[tuple[str, str], float]] = [defaultdict(float)]
    sizes: dict[tuple[str, str], int] = {}
    for event in events:  # An event is logged as it ends, so a run follows its nodes.
        if event["name"] == "model_run":
            runs.append(defaultdict(float))
        elif event["name"].endswith("_kernel_time"):
            kernel = event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]
            runs[-1][kernel] += event["dur"]
            sizes[kernel] = int(event["args"].get("output_size", 0))
    medians = {kernel: statistics.median(run[kernel] for run in runs[1:-1]) for kernel in sizes}
    # On a busy machine, the medians of short kernels add up to less than any run does.
    scale = statistics.median(sum(x.values()) for x in runs[1:-1]) / (sum(medians.values()) or 1)
    return {kernel: (medians[kernel] * scale, size) for kernel, size in sizes.items()}


def _replaced(
    graph: Graph, labelled: dict[str, Node], kernels: list[NodeProto]
) -> dict[str, list[Node]]:
    """Return each kernel's nodes, which start from those that it is named for or ends in."""
    uses = Counter(value.name for node in graph.walk() for value in node.outputs)
    makers = {x.name: node for node in graph.walk() for x in node.outputs if uses[x.name] == 1}
    makers |= {x.name: node for node in graph.nodes for x in node.outputs}  # Bodies reuse names.
    ends: dict[str, list[Node]] = {}
    for kernel in kernels:
        tensors = [*map(protos.text, kernel.output), _BLOCKED.sub("", protos.text(kernel.name))]
        labels = _LABEL.findall(str(kernel.name)) or _LABEL.findall(str(tensors))  # Older releases.
        named = [*map(labelled.get, labels), *map(makers.get, tensors)]
        nodes = [x for x in dict.fromkeys(named) if x and x.kind is NodeKind.OP and not x.bodies]
        if kernel.op_type in _ADDED:
            nodes = [node for node in nodes if node.op == kernel.op_type]
        ends[protos.text(kernel.name)] = nodes
    operands = {protos.text(x.name): set(map(protos.text, x.input)) for x in kernels}
    add_fused(graph, ends, operands)
    return ends
