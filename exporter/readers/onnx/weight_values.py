"""The values of a model's weights, read from where they lie."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from onnx import ModelProto, TensorProto, numpy_helper

from exporter.errors import MalformedError, ModelNotFoundError, UnsupportedModelError
from exporter.ir.weights import Weight, Weights
from exporter.locations import refuse_link_out
from exporter.readers.onnx.protos import text
from exporter.readers.onnx.recognition import encoding_of
from exporter.readers.onnx.types import dtype_name
from exporter.readers.toolkit import ModelFile, parse_without_weights
from exporter.readers.toolkit.weight_values import (
    is_learnable,
    live_weight,
    stored_weight,
    unique_name,
)
from exporter.readers.toolkit.wire import BYTES, Buffer, fields

_RAW_DATA = 9
_HOLDERS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "initializer", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "constant", 6: "graph", 11: "graph", 22: "sparse"},
    "sparse": {1: "initializer", 2: "initializer"},
}
"""For each kind of message, the fields that can lead to a tensor."""
_OUTPUT = 2


def of_file(file: ModelFile) -> Weights:
    """Return the initializers and the learnable constants of a binary file, in all its graphs."""
    if encoding_of(file) != "binary":
        raise UnsupportedModelError(f"{file} is text. Load it with onnx.load, and pass that.")
    return _weights(file.data, file)


def of_model(model: ModelProto) -> Weights:
    """Return those of a loaded model."""
    return _weights(model.SerializeToString(), None)


def _weights(data: Buffer, file: ModelFile | None) -> Weights:
    weights = Weights()
    for kind, output, start, end in _tensors(data):
        payload = {"TensorProto": ["raw_data"]} if file else {}
        tensor = parse_without_weights(TensorProto, data, payload, start, end)
        dtype, name = dtype_name(tensor.data_type) or "", text(output or tensor.name)
        if dtype == "string" or (
            kind == "constant" and not is_learnable(dtype, math.prod(tensor.dims))
        ):
            continue
        raw = next((each for each in fields(data, start, end) if each.number == _RAW_DATA), None)
        if tensor.data_location != TensorProto.EXTERNAL:
            weight = (
                _stored(file, raw.start, raw.end - raw.start, tensor)
                if raw and file
                else _decoded(tensor)
            )
        elif file:
            weight = _external(file, tensor)
        else:
            raise UnsupportedModelError("The model's external data is not loaded. Pass its file.")
        weights[unique_name(name, weights)] = weight
    return weights


def _tensors(data: Buffer) -> Iterator[tuple[str, bytes, int, int]]:
    """Yield where each tensor lies, with its kind and the output of any node that holds it."""
    pending = [("model", b"", 0, len(data))]
    for kind, output, start, end in pending:  # The list grows as we go.
        if kind not in _HOLDERS:
            yield kind, output, start, end
            continue
        own = [each for each in fields(data, start, end) if each.wire_type == BYTES]
        if kind in ("node", "graph"):
            names = (data[x.start : x.end] for x in own if x.number == _OUTPUT and kind == "node")
            output = next(names, b"")
        held = _HOLDERS[kind]
        pending += [(held[x.number], output, x.start, x.end) for x in own if x.number in held]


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
