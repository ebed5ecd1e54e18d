"""Runs a model in onnxruntime, and puts each node's time and output size on the graph."""

from __future__ import annotations

import json
import re
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, helper

from exporter.errors import ExportWarning, MissingDependencyError, ModelRunError, UsageError
from exporter.ir import Graph, Measurement, NodeKind, Tensor
from exporter.ir.tensors import format_shape
from exporter.ir.text import printable
from exporter.readers.onnx import protos
from exporter.readers.onnx.conversion import Conversion
from exporter.readers.onnx.declared import Trust
from exporter.readers.onnx.inputs import Inputs
from exporter.readers.onnx.types import DTYPE_CODES
from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.unknowns import name_some

_RUNS = 3
"""Each figure is the median of this many runs, after one to warm up."""
_LABEL = re.compile(r"tbexport\d+x")


def profile(
    graph: Graph,
    model: ModelProto,
    inputs: Inputs,
    folder: str | None,
    feeds: dict[str, Any],
    request: Request,
) -> None:
    """Measure the graph of a model. This renames the model's nodes, so pass a copy.

    `folder` is where its external data lies. onnxruntime refuses paths that lead out of it.
    """
    for number, proto in enumerate(_node_protos(model)):
        proto.name = f"tbexport{number}x"
    # The source's names can be missing or repeated. A second reading has ours, in the same order.
    twin = Conversion(model, inputs, Trust()).graph
    figures = _figures(_run(model, folder, feeds))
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


def feeds_for(inputs: Inputs, request: Request) -> dict[str, Any]:
    """Return the arrays to run a model on, and give its inputs the sizes of the user's own."""
    types = inputs.listed
    given = dict(request.kwargs or {})
    if isinstance(request.inputs, Mapping):
        given.update(request.inputs)
    elif request.inputs is not None:
        ordered = request.inputs if type(request.inputs) is tuple else (request.inputs,)
        given.update(zip([*types, "(one more)"], ordered, strict=False))
    if unknown := [name for name in given if name not in types]:
        raise UsageError(
            f"The model has no input {name_some(unknown)}. It has: {printable(', '.join(types))}."
        )
    feeds = {
        name: _array(name, declared, given.get(name), request)
        for name, declared in types.items()
        if name in given or name not in inputs.defaults
    }
    with suppress(UsageError):  # Whether the sizes fit is for onnxruntime to say.
        inputs.give({name: Tensor(None, feeds[name].shape) for name in given})
    return feeds


def _array(name: str, declared: Tensor, given: Any, request: Request) -> Any:
    """Return what the user gave or else ones, which suit masks, indices and divisors alike."""
    try:
        if declared.dtype not in DTYPE_CODES:
            raise ValueError("it is not a tensor")
        dtype = helper.tensor_dtype_to_np_dtype(DTYPE_CODES[declared.dtype])
        if given is not None and not isinstance(given, InputSpec):
            return _converted(given, dtype)
        if given is None and declared.shape is None:
            raise ValueError("its shape is not known")
        ones = tuple(size if isinstance(size, int) else 1 for size in declared.shape or ())
        array = np.full(given.shape if given else ones, "a" if dtype.hasobject else 1, dtype)
    except (ValueError, MemoryError, RuntimeError) as error:
        raise UsageError(
            f"Cannot make the input {name!r} to profile with: {error}. "
            "Pass a NumPy array for it in inputs=, or its shape with --input."
        ) from error
    if given is None and array.shape != declared.shape:
        message = (
            f"The input {name!r} is {format_shape(declared.shape)}, and was profiled as "
            f"{format_shape(array.shape)}. Pass inputs= or --input to use your real sizes."
        )
        request.warn(ExportWarning(message))
    return array


def _converted(given: Any, dtype: Any) -> Any:
    try:
        return np.asarray(given, dtype)
    except TypeError as error:  # NumPy's answer to an object that holds no numbers.
        raise ValueError(error) from error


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
