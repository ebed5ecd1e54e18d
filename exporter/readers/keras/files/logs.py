"""The config that Keras's `TensorBoard` callback writes to an event file."""

from __future__ import annotations

from itertools import islice

from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.records import Record, event_files, is_whole, records
from exporter.readers.toolkit.wire import BYTES, Buffer, leading_fields

_GRAPH, _SUMMARY, _META_GRAPH = 4, 5, 9
_TO_CONFIG = (_SUMMARY, 1, 8, 8)
"""From an event to the text: summary, value, tensor, string_val."""
_CONFIG_PLUGIN, _TRACE_PLUGIN = b"graph_keras_model", b"graph_run_metadata"
_METADATA_BYTES = 256
_EARLY_RECORDS = 8
"""The callback writes the config before training starts."""


def logged_config(log: ModelFile) -> bytes | None:
    """Return the last config in an event file or a run, unless that also holds a GraphDef."""
    if log.is_dir and any(
        not (each.is_dir or "tfevents" in name or name.startswith("."))
        for name, each in log.children().items()
    ):
        return None  # Logs often lie beside a model, which is then what is meant.
    files = [each.data for each in (event_files(log) if log.is_dir else [log])]
    configs = (
        _config(data, record)
        for data in reversed(files)
        for record in islice(records(data), _EARLY_RECORDS)
    )
    config = next(filter(None, configs), None)
    return None if config is None or any(map(_has_graph, files)) else config


def _config(data: Buffer, record: Record) -> bytes | None:
    if _CONFIG_PLUGIN not in _tail(data, record) or not is_whole(data, record):
        return None
    for number in _TO_CONFIG:
        inner = [each for each in leading_fields(data, *record) if each[:2] == (number, BYTES)]
        if not inner:
            return None
        record = Record(inner[0].start, inner[0].end)
    return data[record.start : record.end]


def _has_graph(data: Buffer) -> bool:
    return any(
        _TRACE_PLUGIN in _tail(data, record)
        or any(x.number in (_GRAPH, _META_GRAPH) for x in leading_fields(data, *record, most=3))
        for record in records(data)
    )


def _tail(data: Buffer, record: Record) -> bytes:
    """Return the end of an event, where a summary names its plugin."""
    return data[max(record.start, record.end - _METADATA_BYTES) : min(record.end, len(data))]
