"""Runs a model in TFLite's interpreter, and shows each tensor of its entry point to an observer."""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from exporter.errors import MissingDependencyError, ModelRunError, UsageError
from exporter.ir import Graph, Value
from exporter.ir.tensors import format_shape, shape_of
from exporter.ir.text import one_of, printable
from exporter.readers.tflite.compat import tensor_details
from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request
from exporter.running import UNOPTIMISED
from exporter.running.feeds import as_array, inputs_by_name, observable
from exporter.running.runs import PlainRun

_RUNTIMES = {
    "ai_edge_litert": "ai_edge_litert.interpreter",
    "tensorflow": "tensorflow:lite",
    "tflite_runtime": "tflite_runtime.interpreter",
}
_RECORDING = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
"""A delegate would run many operators as one, and keep their tensors to itself."""
_DELEGATED = "TFLite's default delegate, XNNPACK, gives other values than its own kernels do."


def observe_run(
    graph: Graph,
    file: ModelFile,
    entry: tuple[str | None, int],
    indices: Mapping[Value, int],
    request: Request,
) -> None:
    """Run a signature and its subgraph. A quantised tensor is shown as the reals it means."""
    assert request.observe
    signature, subgraph = entry
    one_of([UNOPTIMISED], request.runtime or UNOPTIMISED, "A TFLite runtime")
    inputs = {node.name: node.outputs[0] for node in graph.inputs}
    given = inputs_by_name(request, inputs)
    results = {node.name: value for node in graph.outputs for value in node.inputs if value}
    with _reworded():
        interpreter = _interpreter(file, _RECORDING)
        details = tensor_details(interpreter, subgraph, indices.values())
        feeds = {
            name: _feed(name, given.get(name), details[indices[value]])
            for name, value in inputs.items()
        }

    def run(interpreter: Any, values: Iterable[Value]) -> Iterator[tuple[Value, Any]]:
        with _reworded():
            if signature is not None:
                interpreter.get_signature_runner(signature)(**feeds)
            else:
                _invoke(interpreter, {indices[inputs[name]]: x for name, x in feeds.items()})
        for value in values:
            try:
                array = np.asarray(interpreter.get_tensor(indices[value], subgraph))
            except ValueError:  # It is empty, or a handle, or of a type that NumPy lacks.
                continue
            if array.dtype.kind not in "OSU" and indices[value] in details:
                yield value, _dequantised(observable(array), details[indices[value]])

    recorded = {}
    for value, array in run(interpreter, (x for node in graph.nodes for x in node.outputs)):
        request.observe(value, array)
        if value in results.values():
            recorded[value] = array
    if request.observe_plain and request.runtime is None:
        with _reworded():
            interpreter = _interpreter(file, None)
        outputs = dict(run(interpreter, recorded))
        request.observe_plain(graph, PlainRun(recorded, outputs, lambda _: (None, _DELEGATED)))


@contextmanager
def _reworded() -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError) as error:
        cause = printable(" ".join(str(error).split()))
        raise ModelRunError(f"TFLite could not run the model: {cause} Check the inputs.") from error


def _interpreter(file: ModelFile, resolver: str | None) -> Any:
    module = next((name for top, name in _RUNTIMES.items() if importlib.util.find_spec(top)), None)
    if module is None:
        raise MissingDependencyError(
            "Running a TFLite model needs LiteRT or TensorFlow. Run: pip install ai-edge-litert"
        )
    runtime = pkgutil.resolve_name(module)
    resolvers = getattr(runtime, "experimental", runtime).OpResolverType
    source = {"model_path": file.local_path} if file.local_path else {"model_content": file.data[:]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Of TensorFlow's copy being deprecated.
        return runtime.Interpreter(
            **source,
            experimental_preserve_all_tensors=resolver is not None,
            experimental_op_resolver_type=getattr(resolvers, resolver or "AUTO"),
        )


def _invoke(interpreter: Any, feeds: Mapping[int, Any]) -> None:
    for index, array in feeds.items():
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    for index, array in feeds.items():
        interpreter.set_tensor(index, array)
    interpreter.invoke()


def _feed(name: str, given: Any, detail: Mapping[str, Any]) -> Any:
    dtype, (scale, zero) = np.dtype(detail["dtype"]), detail["quantization"]
    if given is None or isinstance(given, InputSpec):
        shape = given.shape if given else tuple(detail["shape"].tolist())
        given = InputSpec(shape, "float32" if scale else dtype.name)
    array = as_array(given, name)
    if array.dtype.kind == "O" and dtype.kind != "S":
        raise UsageError(f"The input {name!r} is no array of numbers. Pass a NumPy array for it.")
    declared = detail["shape_signature"].tolist()
    sizes = zip(declared[1:], array.shape[1:], strict=False)  # The batch can be resized.
    if declared and (len(declared) != array.ndim or any(a not in (-1, b) for a, b in sizes)):
        raise UsageError(
            f"The input {name!r} is {format_shape(shape_of(declared))}, but what is given for it "
            f"is {format_shape(array.shape)}. Pass one that fits."
        )
    if scale and array.dtype.kind == "f":
        array = np.clip(np.rint(array / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array(array, dtype, order="C")


def _dequantised(array: Any, detail: Mapping[str, Any]) -> Any:
    settings = detail["quantization_parameters"]
    scales, zeros = settings["scales"], settings["zero_points"]
    if not len(scales) or array.dtype.kind not in "iu":
        return array
    axis = settings["quantized_dimension"] if array.ndim > 1 else 0
    shape = [-1 if each == axis else 1 for each in range(array.ndim)]
    return (array.astype(np.float32) - zeros.astype(np.float32).reshape(shape)) * scales.reshape(
        shape
    )
