"""Finds our own exports among event files. It follows field numbers, and parses no graph."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from typing import NamedTuple

from exporter.errors import ModelNotFoundError
from exporter.ir.serialization import PLUGIN, TAG
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.records import Record, is_whole, records
from exporter.readers.toolkit.wire import BYTES, Buffer, leading_fields

_WRITER = (10, 1)  # Event.source_metadata.writer
_TAG = (5, 1, 1)  # Event.summary.value.tag
_PLUGIN = (5, 1, 9, 1, 1)  # Event.summary.value.metadata.plugin_data.plugin_name
_CONTENT = (5, 1, 8, 8)  # Event.summary.value.tensor.string_val
_GRAPHS = (4, 9)  # Event.graph_def, Event.meta_graph_def

_CHECKSUM_BYTES = 4
_LEVELS_SEARCHED = 3
_ENTRIES_SEARCHED = 2000


class Export(NamedTuple):
    """One of our event files."""

    file: ModelFile
    name: str | None
    """What it was exported as: empty if it had no name, and `None` if damage hides it."""
    content: Record | None
    """Where the serialized graph is. `None` if the file is damaged."""


def exports(run: ModelFile) -> Iterator[Export]:
    """Yield the exports in an event file or a run's directory, latest first."""
    return filter(None, map(_export, _latest_first(run)))


def is_ours(run: ModelFile) -> bool:
    """Tell whether we wrote the latest graph of an event file or a run's directory."""
    later: list[ModelFile] = []
    for file in _latest_first(run):
        if _export(file):
            return not any(map(_has_graph, later))
        later.append(file)
    return False


def has_runs_below(directory: ModelFile) -> bool:
    """Tell whether a directory stands for runs of ours that are inside it."""
    return bool(runs_below(directory))


def runs_below(directory: ModelFile) -> list[str]:
    """Return where our runs are in a log directory, unless it has a graph of its own."""
    found: list[str] = []
    level = [directory]
    for _ in range(_LEVELS_SEARCHED):
        entries = (entry for each in level for entry in _entries(each))
        level = list(islice(entries, _ENTRIES_SEARCHED))
        for each in level:
            # A run's files are closed before the next is opened. A broken link is not a run.
            with suppress(ModelNotFoundError), ModelFile(each.location) as run:
                found += [run.location] if run.is_dir and is_ours(run) else []
    return [] if found and any(map(_has_graph, _latest_first(directory))) else found


def _entries(directory: ModelFile) -> list[ModelFile]:
    try:
        return list(directory.children().values())
    except ModelNotFoundError:
        return []


def _latest_first(run: ModelFile) -> list[ModelFile]:
    """Return the event files. TensorBoard shows the graph in the one whose name sorts last."""
    if not run.is_dir:
        return [run]
    return [file for name, file in reversed(run.children().items()) if "tfevents" in name]


def _export(file: ModelFile) -> Export | None:
    data = file.data
    remaining = records(data)
    header = next(remaining, None)
    if header is None or not _text(data, header, _WRITER).startswith("tbexport/"):
        return None
    whole = list(takewhile(partial(is_whole, data), remaining))
    for record in whole:
        if _text(data, record, _PLUGIN) == PLUGIN:
            name = _text(data, record, _TAG)[len(TAG) + 1 :]
            return Export(file, name, _find(data, record, _CONTENT))
    is_intact = whole and whole[-1].end + _CHECKSUM_BYTES == len(data)
    return None if is_intact else Export(file, None, None)


def _has_graph(file: ModelFile) -> bool:
    events = (leading_fields(file.data, *record, most=3) for record in records(file.data))
    return any(field.number in _GRAPHS for event in events for field in event)


def _text(data: Buffer, record: Record, path: tuple[int, ...]) -> str:
    start, end = _find(data, record, path) or (0, 0)
    return data[start:end].decode(errors="replace")


def _find(data: Buffer, message: Record, path: tuple[int, ...]) -> Record | None:
    """Follow field numbers inwards."""
    for number in path:
        found = [each for each in leading_fields(data, *message) if each[:2] == (number, BYTES)]
        if not found:
            return None
        message = Record(found[0].start, found[0].end)
    return message
