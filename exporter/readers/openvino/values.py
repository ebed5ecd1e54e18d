"""Runs a model in OpenVINO, and shows each tensor of its main graph to an observer."""

from __future__ import annotations

from typing import Any

from exporter.ir import Graph, NodeKind, Value
from exporter.readers.openvino import runtime
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request
from exporter.running import UNOPTIMISED
from exporter.running.feeds import NUMPY_TYPES
from exporter.running.runs import PlainRun

_PRECISION = "INFERENCE_PRECISION_HINT"
_AS_WRITTEN = {"EXECUTION_MODE_HINT": "ACCURACY"}
_HALVES = {"bf16": "bfloat16", "f16": "float16"}


def observe_run(graph: Graph, file: ModelFile, request: Request) -> None:
    """Make an output of every result, which keeps the runtime from fusing ops, and run that."""
    assert request.observe
    feeds = runtime.feeds_for(graph, request)
    nodes = {x.original_name or x.path: x for x in graph.nodes if x.kind is not NodeKind.OUTPUT}
    with runtime.loaded(file, request.runtime) as (core, model, device):
        opened, arrays = model.clone(), {x.outputs[0]: feeds[x.name] for x in graph.inputs}
        ports: dict[Value, Any] = {}
        for op in opened.get_ordered_ops():
            node = nodes.get(op.get_friendly_name())
            if node is None or node.op != op.get_type_name().replace("Constant", "Const"):
                continue
            for value, port in zip(node.outputs, op.outputs(), strict=False):
                if value.dtype in NUMPY_TYPES and node.kind.is_stored:
                    arrays[value] = op.get_data()
                elif value.dtype in NUMPY_TYPES and node.kind is NodeKind.OP:
                    ports[value] = port
        exposed = runtime.imported().Model(
            list(ports.values()), opened.get_sinks(), opened.get_parameters()
        )
        results = runtime.run(core.compile_model(exposed, device, _AS_WRITTEN), feeds)
        arrays |= zip(ports, results, strict=True)
        plain = None
        if request.observe_plain and request.runtime != UNOPTIMISED:
            plain = _plain_run(graph, core.compile_model(model, device), feeds, arrays)
    for value, array in arrays.items():
        request.observe(value, array)
    if request.observe_plain and plain:
        request.observe_plain(graph, plain)


def _plain_run(
    graph: Graph, compiled: Any, feeds: dict[str, Any], recorded: dict[Value, Any]
) -> PlainRun:
    """Run with the default settings, under which some devices compute in half precision."""
    values = {node.name: node.inputs[0] for node in graph.outputs}
    names = (port.get_node().get_friendly_name() for port in compiled.outputs)
    found = zip(map(values.get, names), runtime.run(compiled, feeds), strict=True)
    outputs = {value: array for value, array in found if value in recorded and value}
    dtype = _HALVES.get(compiled.get_property(_PRECISION).get_type_name())
    text = "With its default settings, OpenVINO fuses ops, and that gives other values."
    if dtype:
        text = (
            f"With its default settings, OpenVINO computes in {dtype} on this device, and gives "
            f"other values. Set {_PRECISION} to f32."
        )
    return PlainRun({x: recorded[x] for x in outputs}, outputs, lambda _: (None, text), dtype)
