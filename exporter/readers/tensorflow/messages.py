"""Parses TensorFlow's messages with TensorBoard's classes, leaving the weights out."""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef
from tensorboard.compat.proto.tensor_pb2 import TensorProto

from exporter.readers.tensorflow.recognise import Container
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.long_literals import text_without_long_literals
from exporter.readers.toolkit.schemas import class_of
from exporter.readers.toolkit.text_messages import parse_text_message
from exporter.readers.toolkit.wire import Buffer, parse_without_weights

_PAYLOADS = {
    "TensorProto": [
        name
        for name in TensorProto.DESCRIPTOR.fields_by_name
        if name == "tensor_content" or name.endswith("_val")
    ]
}


def parse_binary(container: Container, data: Buffer, start: int = 0, end: int | None = None) -> Any:
    """Return the message in some bytes. Raises `DecodeError`."""
    return parse_without_weights(message_class(container), data, _PAYLOADS, start, end)


def parse_text(container: Container, file: ModelFile) -> Any:
    """Return the message in a file of protobuf's text format. Raises `MalformedError`."""
    text = text_without_long_literals(file).replace('tensor_content: "..."', "")
    return parse_text_message(text, message_class(container)())


def message_class(container: Container) -> Any:
    """Return the class of the message that a file holds."""
    if container is Container.SAVED_MODEL:
        return _saved_model_class()
    return GraphDef if container is Container.GRAPH else MetaGraphDef


@cache
def _saved_model_class() -> Any:
    """Declare the one message that TensorBoard lacks: a list of its `MetaGraphDef`s."""
    meta = MetaGraphDef.DESCRIPTOR
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(
        name="tbexport/saved_model.proto", package="tbexport", dependency=[meta.file.name]
    )
    file.message_type.add(name="SavedModel").field.add(
        name="meta_graphs",
        number=2,
        label=field.LABEL_REPEATED,
        type=field.TYPE_MESSAGE,
        type_name=f".{meta.full_name}",
    )
    declared = meta.file.pool.AddSerializedFile(file.SerializeToString())
    return class_of(declared.message_types_by_name["SavedModel"])
