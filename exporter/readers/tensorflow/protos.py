"""Reads a GraphDef or MetaGraphDef that is in memory, of TensorFlow's class or TensorBoard's."""

from __future__ import annotations

from typing import Any

from exporter.errors import DamagedModelError, MalformedError
from exporter.ir import Graph
from exporter.ir.gc_pause import many_objects
from exporter.readers.tensorflow.messages import parse_binary
from exporter.readers.tensorflow.recognise import Container
from exporter.readers.tensorflow.stored import read_graph_def, read_meta_graph
from exporter.readers.toolkit.reader import Request


def read(message: Any, request: Request) -> Graph:
    """Return the graph of a copy, which leaves the user's message as it is."""
    data = message.SerializeToString()
    try:
        with many_objects():
            if message.DESCRIPTOR.name == "GraphDef":
                return read_graph_def(parse_binary(Container.GRAPH, data), request)
            return read_meta_graph(parse_binary(Container.META_GRAPH, data), request)
    except MalformedError as error:
        raise DamagedModelError(
            f"The TensorFlow graph is damaged: {error}. Save the model again."
        ) from error
