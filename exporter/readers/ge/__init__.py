"""Huawei GE (GraphEngine, CANN): `.air` and `.om` models, and `ge_proto` and `ge_onnx` dumps."""

from __future__ import annotations

import re

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import FileReader, lazy
from exporter.readers.toolkit.wire import BYTES, VARINT, Field, leading_fields

_MODEL_FIELDS = {(1, BYTES), (2, VARINT), (3, BYTES), (7, BYTES), (11, BYTES)}
_GRAPH_FIELDS = {(number, BYTES) for number in (1, 4, 5, 6, 11)}
_GRAPH, _OP = 7, 6
_MOST_FIELDS = 10_000
"""A graph lists its inputs and outputs before its first op."""

_PLAIN_FIELDS = r'(?:\s*+(?:#.*+|\w++\s*+:\s*+(?:"(?:[^"\\\n]|\\.)*+"|[\w.-]++)))*+\s*+'
_OPEN = r"\s*+:?\s*+\{"
_PROTO_DUMP = re.compile(f"{_PLAIN_FIELDS}graph{_OPEN}{_PLAIN_FIELDS}op{_OPEN}")
_ONNX_DUMP = re.compile(
    f'{_PLAIN_FIELDS}graph{_OPEN}{_PLAIN_FIELDS}node{_OPEN}(?=[^{{}}]*op_type\\s*:\\s*"ge:)'
)


def _is_om(file: ModelFile) -> bool:
    return file.data[:4] == b"IMOD" or (file.data[:4] == b"PICO" and b"\0" in file.data[:64])


def _is_air(file: ModelFile) -> bool:
    graph = _find(leading_fields(file.data), _GRAPH, _MODEL_FIELDS)
    if graph is None:
        return False
    op = _find(leading_fields(file.data, graph.start, graph.end, _MOST_FIELDS), _OP, _GRAPH_FIELDS)
    if op is None:
        return False
    name_and_type = leading_fields(file.data, op.start, op.end, most=2)
    return [field[:2] for field in name_and_type] == [(1, BYTES), (2, BYTES)]


def _find(fields: list[Field], number: int, expected: set[tuple[int, int]]) -> Field | None:
    """Return the first field with this number, unless a foreign one comes before it."""
    for field in fields:
        if (field.number, field.wire_type) not in expected:
            return None
        if field.number == number:
            return field
    return None


_add_work = lazy(f"{__name__}.costs:add_work")

READERS = (
    FileReader(
        format="ge",
        description="a Huawei GE model",
        add_work=_add_work,
        recognises=_is_air,
        read=lazy(f"{__name__}.files:read_air"),
        extensions=(".air",),
    ),
    FileReader(
        format="ge",
        description="a Huawei GE model",
        add_work=_add_work,
        recognises=_is_om,
        read=lazy(f"{__name__}.files:read_om"),
        extensions=(".om",),
    ),
    FileReader(
        format="ge",
        description="a Huawei GE dump",
        add_work=_add_work,
        recognises=lambda file: bool(_PROTO_DUMP.match(file.head)),
        read=lazy(f"{__name__}.files:read_proto_dump"),
        extensions=(".txt",),
    ),
    FileReader(
        format="ge",
        description="a Huawei GE dump",
        add_work=_add_work,
        recognises=lambda file: bool(_ONNX_DUMP.match(file.head)),
        read=lazy(f"{__name__}.files:read_onnx_dump"),
        extensions=(".pbtxt",),
        priority=10,  # It is also an ONNX model, but not one that means anything as such.
    ),
)
