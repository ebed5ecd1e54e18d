"""Runs a model in onnxruntime, and puts each node's time and output size on the graph."""

from __future__ import annotations

import json
import re
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from exporter.errors import ExportWarning, MissingDependencyError, ModelRunError, UsageError
from exporter.ir import Graph, Measurement, Node, NodeKind
from exporter.ir.tensors import format_shape
from exporter.ir.text import printable
from exporter.readers.onnx import protos
from exporter.readers.onnx.conversion import Conversion
from exporter.readers.onnx.declared import Trust
from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.unknowns import name_some

_RUNS = 3
"""Each figure is the median of this many runs, after one to warm up."""
_LABEL = re.compile(r"tbexport\d+x")


def profile(graph: Graph, model: ModelProto, folder: str | None, request: Request) -> None:
    """Measure the graph of a model. This renames the model's nodes, so pass a copy.

    `folder` is where its external data lies. onnxruntime refuses paths that lead out of it.
    """
    feeds = _feeds(graph, request)
    for number, proto in enumerate(_node_protos(model)):
        proto.name = f"tbexport{number}x"
    # The source's names can be missing or repeated. A second reading has ours, in the same order.
    twin = Conversion(model, protos.opsets(model), Trust()).graph
    figures = _figures(_run(model, folder, feeds))
    for node, renamed in zip(graph.walk(), twin.walk(), strict=True):
        if node.kind is NodeKind.OP and not node.bodies:  # A holder's time is that of its bodies.
            node.measurement = figures.get(renamed.name)
    ops = [node for node in graph.nodes if node.kind is NodeKind.OP and not node.bodies]
    if missed := [node.path for node in ops if not node.measurement]:
        message = f"onnxruntime does not run {name_some(missed)} as such, so no time is shown."
        request.warn(ExportWarning(message))


def _node_protos(model: ModelProto) -> Iterator[NodeProto]:
    holders: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    for holder in holders:  # The list grows as we go.
        for node in holder.node:
            holders += (graph for each in node.attribute for graph in protos.graphs_in(each))
            yield node


def _feeds(graph: Graph, request: Request) -> dict[str, Any]:
    inputs = {node.outputs[0].name or "": node for node in graph.inputs}
    given = dict(request.kwargs or {})
    if isinstance(request.inputs, Mapping):
        given.update(request.inputs)
    elif request.inputs is not None:
        ordered = request.inputs if type(request.inputs) is tuple else (request.inputs,)
        given.update(zip([*inputs, "(one more)"], ordered, strict=False))
    if unknown := [name for name in given if name not in inputs]:
        raise UsageError(
            f"The model has no input {name_some(unknown)}. It has: {printable(', '.join(inputs))}."
        )
    return {name: _array(node, given.get(name), request) for name, node in inputs.items()}


def _array(node: Node, given: Any, request: Request) -> Any:
    """Return what the user gave or else ones, which suit masks, indices and divisors alike."""
    (value,) = node.outputs
    try:
        dtype = np.dtype(object if value.dtype == "string" else value.dtype)
        if given is not None and not isinstance(given, InputSpec):
            return np.asarray(given, dtype)
        if given is None and value.shape is None:
            raise ValueError("its shape is not known")
        shape = (
            given.shape
            if given
            else tuple(d if isinstance(d, int) else 1 for d in value.shape or ())
        )
        array = np.full(shape, "a" if value.dtype == "string" else 1, dtype)
    except (TypeError, ValueError, MemoryError, RuntimeError) as error:
        raise UsageError(
            f"Cannot make the input {value.name!r} to profile with: {error}. "
            "Pass a NumPy array for it in inputs=, or its shape with --input."
        ) from error
    if given is None and shape != value.shape:
        message = (
            f"The input {value.name!r} is {format_shape(value.shape)}, and was profiled as "
            f"{format_shape(shape)}. Pass inputs= or --input to use your real sizes."
        )
        request.warn(ExportWarning(message))
    return array


def _run(model: ModelProto, folder: str | None, feeds: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        import onnxruntime
    except ImportError as error:
        raise MissingDependencyError(
            "Profiling an ONNX model needs onnxruntime. Run: pip install onnxruntime"
        ) from error
    with tempfile.TemporaryDirectory() as scratch:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_profiling, options.profile_file_prefix = True, str(Path(scratch, "profile"))
        options.log_severity_level = 4
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", folder or scratch
        )
        try:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
            for _ in range(1 + _RUNS):
                session.run(None, feeds)
        except Exception as error:  # onnxruntime's errors have no common base.
            cause = printable(" ".join(str(error).split()))
            raise ModelRunError(
                f"onnxruntime could not run the model: {cause} Check the inputs, and "
                "that external data lies beside a local model file, which needs onnxruntime 1.21. "
                "Or export without profiling."
            ) from error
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
