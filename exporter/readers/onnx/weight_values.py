"""The values of a model's initializers, read from where they lie."""

from __future__ import annotations

import math
from typing import Any

from onnx import ModelProto, TensorProto, numpy_helper

from exporter.errors import MalformedError, ModelNotFoundError, UnsupportedModelError
from exporter.ir.weights import Weight, Weights
from exporter.locations import refuse_link_out
from exporter.readers.onnx.recognition import encoding_of
from exporter.readers.onnx.types import dtype_name
from exporter.readers.toolkit import ModelFile, parse_without_weights
from exporter.readers.toolkit.weight_values import live_weight, stored_weight
from exporter.readers.toolkit.wire import fields

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9


def of_file(file: ModelFile) -> Weights:
    """Return the initializers of a binary file's main graph."""
    if encoding_of(file) != "binary":
        raise UnsupportedModelError(f"{file} is text. Load it with onnx.load, and pass that.")
    weights = {}
    for graph in (each for each in fields(file.data) if each.number == _GRAPH):
        for _, _, start, end in (
            each
            for each in fields(file.data, graph.start, graph.end)
            if each.number == _INITIALIZER
        ):
            tensor = parse_without_weights(
                TensorProto, file.data, {"TensorProto": ["raw_data"]}, start, end
            )
            raw = next(
                (each for each in fields(file.data, start, end) if each.number == _RAW_DATA), None
            )
            if tensor.data_location == TensorProto.EXTERNAL:
                weights[tensor.name] = _external(file, tensor)
            elif raw:
                weights[tensor.name] = _stored(file, raw.start, raw.end - raw.start, tensor)
            elif tensor.data_type != TensorProto.STRING:
                weights[tensor.name] = _decoded(tensor)
    return weights


def of_model(model: ModelProto) -> Weights:
    """Return the initializers of a loaded model's main graph."""
    if any(each.data_location == TensorProto.EXTERNAL for each in model.graph.initializer):
        raise UnsupportedModelError("The model's external data is not loaded. Pass its file.")
    numeric = (each for each in model.graph.initializer if each.data_type != TensorProto.STRING)
    return {each.name: _decoded(each) for each in numeric}


def initializer_array(tensor: TensorProto, file: ModelFile | None) -> Any:
    """Return a stored tensor's elements, or `None` if they are text, or packed several a byte."""
    is_external = tensor.data_location == TensorProto.EXTERNAL
    if tensor.data_type == TensorProto.STRING or (is_external and file is None):
        return None
    weight = _external(file, tensor) if is_external and file else _decoded(tensor)
    elements = weight.read(0, math.prod(weight.shape))
    is_whole = weight.shape == tuple(tensor.dims) and not elements.dtype.names
    return elements.reshape(weight.shape) if is_whole else None


def _decoded(tensor: TensorProto) -> Weight:
    try:
        return live_weight(tensor.name, numpy_helper.to_array(tensor))
    except (KeyError, ValueError) as error:
        raise MalformedError(f"the data of {tensor.name!r} does not fit its type") from error


def _stored(file: ModelFile, start: int, size: int, tensor: TensorProto) -> Weight:
    dtype = (dtype_name(tensor.data_type) or "unknown").replace("float8e", "float8_e")
    return stored_weight(file, start, size, dtype, tuple(tensor.dims))


def _external(file: ModelFile, tensor: TensorProto) -> Weight:
    entries = {each.key: each.value for each in tensor.external_data}
    data = file.beside(entries.get("location", ""))
    if data is None:
        raise ModelNotFoundError(
            f"{file} keeps {tensor.name!r} in {entries.get('location')!r}, which is not beside it. "
            "Put that file there."
        )
    refuse_link_out(data.local_path, file.local_path)
    try:
        start = int(entries.get("offset", 0))
        return _stored(data, start, int(entries.get("length", len(data.data) - start)), tensor)
    except ValueError as error:
        raise MalformedError(f"the place of {tensor.name!r} is not a number") from error
