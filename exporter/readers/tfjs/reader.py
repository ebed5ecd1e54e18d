"""Hands a model's topology to the conversion of TensorFlow's graphs, or to that of Keras's."""

from __future__ import annotations

import json
from base64 import b64encode
from typing import Any

from exporter.errors import MalformedError
from exporter.ir import Graph
from exporter.readers.keras.files.hdf5 import Entry
from exporter.readers.keras.files.reader import read_config
from exporter.readers.keras.files.weight_lookup import Hdf5Weights
from exporter.readers.tfjs import model_file
from exporter.readers.tfjs.graph_model import read_graph_model
from exporter.readers.tfjs.manifest import weight_groups
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.parsed import checked, member
from exporter.readers.toolkit.reader import Request


def read(file: ModelFile, request: Request) -> Graph:
    """Read a `model.json`, or the folder that holds it."""
    file = model_file(file) or file
    try:
        document = checked(json.loads(file.text(), object_hook=_with_base64), dict, "the file")
    except ValueError as error:
        raise MalformedError(str(error)) from error
    if "node" in member(document, "modelTopology", dict):
        return read_graph_model(file, document, request)
    arrays = [
        (tuple(each.name.split("/")), Entry(shape=each.shape, dtype=each.stored_dtype))
        for group in weight_groups(document)
        for each in group.weights
    ]
    return read_config(file, document, Hdf5Weights(arrays) if arrays else None, request)


def _with_base64(record: dict[str, Any]) -> dict[str, Any]:
    """Spell an attribute's text as protobuf does. Early converters wrote a list of its bytes."""

    def spelled(text: Any) -> Any:
        is_bytes = isinstance(text, list) and text and all(type(each) is int for each in text)
        return b64encode(bytes(text)).decode() if is_bytes else text

    if isinstance(text := record.get("s"), list):
        record["s"] = spelled([spelled(each) for each in text])
    return record
