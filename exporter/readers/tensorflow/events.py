"""Finds the latest graph in event files."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.graph_pb2 import GraphDef

from exporter.readers.tensorflow.messages import parse_binary
from exporter.readers.tensorflow.recognise import Container
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.records import Record, is_whole, records
from exporter.readers.toolkit.wire import BYTES, FIXED64, Buffer, leading_fields

_WALL_TIME = 1
_GRAPH, _SUMMARY, _META_GRAPH = 4, 5, 9
_PLACES = {
    _SUMMARY: (1, 8, 8, 4, 2),  # value, tensor, string_val, function_graphs, the graph as traced
    _META_GRAPH: (2,),
    _GRAPH: (),
}
"""The fields of an event that can hold a GraphDef, least preferred first, and the way to it."""
_TRACE_PLUGIN = b"graph_run_metadata"
_METADATA_BYTES = 256


class _Logged(NamedTuple):
    field: int
    wall_time: float
    file: ModelFile
    record: Record
    content: Record


def latest_graph(files: Sequence[ModelFile]) -> Any:
    """Return the last whole GraphDef that was logged, or `None`. Raises `DecodeError`."""
    logged = [each for file in files for each in _graphs(file)]
    logged.sort(key=lambda each: (list(_PLACES).index(each.field), each.wall_time))
    for each in reversed(logged):
        if is_whole(each.file.data, each.record):
            graph_def = _graph_def(each.file.data, each.content, _PLACES[each.field])
            if graph_def.node:
                return graph_def
    if any(not is_whole(each.file.data, each.record) for each in logged):
        raise DecodeError("the record with the graph is cut short or fails its checksum")
    return None


def _graphs(file: ModelFile) -> Iterator[_Logged]:
    data = file.data
    for record in records(data):
        wall_time = 0.0
        for number, wire_type, start, end in leading_fields(data, *record, most=3):
            if (number, wire_type) == (_WALL_TIME, FIXED64) and end <= len(data):
                (wall_time,) = struct.unpack("<d", data[start:end])
            elif number in _PLACES and wire_type == BYTES:
                tail = data[max(start, end - _METADATA_BYTES) : end]  # Names a summary's plugin.
                if number != _SUMMARY or _TRACE_PLUGIN in tail:
                    yield _Logged(number, wall_time, file, record, Record(start, end))


def _graph_def(data: Buffer, content: Record, path: tuple[int, ...]) -> Any:
    """Follow field numbers inwards, to the largest where one repeats: a trace's main function."""
    for number in path:
        inner = [each for each in leading_fields(data, *content) if each[:2] == (number, BYTES)]
        if not inner:
            return GraphDef()
        content = Record(*max(inner, key=lambda each: each.end - each.start)[2:])
    return parse_binary(Container.GRAPH, data, *content)
