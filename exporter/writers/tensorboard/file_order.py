"""Where our event file must sort among a run's others, and what that means for a running job.

TensorBoard reads a run's files in the order of their names and shows the last graph. Its Python
loader never returns to an earlier file, so a file that sorted after a training job's would cut off
that job's later scalars. Ours therefore sorts as early as it can: just after the last graph. A
loader that is already past it sees the graph only if the job's own writer logs it too.
"""

from __future__ import annotations

import posixpath
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from itertools import islice
from typing import IO, Any

from fsspec import AbstractFileSystem
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from exporter.errors import ExportWarning
from exporter.files import cannot_write
from exporter.locations import locate
from exporter.reporting import Warn
from exporter.writers.tensorboard.events import stats_tag

_EARLIEST = "events.out.tfevents.0000000000"
_WITH_WRITER = f"{_EARLIEST}.with-writer"
"""Starts our names once a job's writer has logged a graph for us, anywhere in its file."""
_OURS = re.compile(r"(.*)\.tbexport\.(\d{13})\.[0-9a-f]{8}")
_BYTES_SEARCHED = 4 << 20
"""Other writers log their graph at the start of a run, so we look no further."""
_ACTIVE_SECONDS = 600
"""A file that changed this recently may be a running job's."""


@dataclass(frozen=True, slots=True)
class NextFile:
    """The event file of a run's next export."""

    location: str
    step: int
    """A graph replaces one with a lower step."""


def next_file(logdir: str, warn: Warn, *, with_writer: bool) -> NextFile:
    """Name the file. `with_writer` says that the job's own writer will log the graph too."""
    filesystem, files = _event_files(logdir)
    ours = list(filter(None, map(_OURS.fullmatch, files)))
    prefix = max([_WITH_WRITER if with_writer else _EARLIEST, *(each[1] for each in ours)])
    others = [name for name in files if name >= prefix and not _OURS.fullmatch(name)]
    if others and not with_writer:
        is_late = any(each[1] == _WITH_WRITER for each in ours)
        graphs = (name for name in others if _has_graph(filesystem, files[name], is_late))
        prefix = max([prefix, *graphs])
        if _is_active(filesystem, files[max(others)]):
            warn(_beside_a_job(logdir, sorts_last=prefix == max(others)))
    stamp = max([int(time.time() * 1000), *(int(each[2]) + 1 for each in ours)])
    name = f"{prefix}.tbexport.{stamp:013}.{uuid.uuid4().hex[:8]}"
    return NextFile(posixpath.join(logdir, name), len(ours) + 1)


def earlier_tags(logdir: str, name: str | None) -> list[str]:
    """Return the tags of times and bytes that our last export of this name wrote."""
    filesystem, files = _event_files(logdir)
    for entry in map(files.__getitem__, sorted(filter(_OURS.fullmatch, files), reverse=True)):
        with (
            suppress(OSError, DecodeError, ValueError),
            filesystem.open(entry["name"], "rb") as file,
        ):
            events = _events(file, entry["size"], entry["size"])
            _, graph = islice(events, 2)
            if [value.tag for value in graph.summary.value] == ([name] if name else []):
                return list(filter(None, (stats_tag(event, name) for event in events)))
    return []


def _event_files(logdir: str) -> tuple[AbstractFileSystem, dict[str, dict[str, Any]]]:
    filesystem, folder = locate(logdir)
    try:
        filesystem.invalidate_cache(folder)
        entries = filesystem.ls(folder, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        entries = []
    except Exception as error:  # Each remote file system has errors of its own.
        raise cannot_write(logdir, error) from error
    files = {posixpath.basename(each["name"]): each for each in entries}
    return filesystem, {
        name: each
        for name, each in files.items()
        if "tfevents" in name and each["type"] != "directory"
    }


def _has_graph(filesystem: AbstractFileSystem, entry: dict[str, Any], anywhere: bool) -> bool:
    try:
        with filesystem.open(entry["name"], "rb") as file:
            events = _events(file, entry["size"], entry["size"] if anywhere else _BYTES_SEARCHED)
            return any(event.HasField("graph_def") for event in events)
    except (OSError, DecodeError):
        return False  # TensorBoard cannot get a graph from it either.


def _events(file: IO[bytes], size: int, end: int) -> Iterator[Event]:
    while file.tell() < end and 0 < (length := int.from_bytes(file.read(12)[:8], "little")) < size:
        yield Event.FromString(file.read(length + 4)[:-4])


def _is_active(filesystem: AbstractFileSystem, entry: dict[str, Any]) -> bool:
    try:
        changed = filesystem.modified(entry["name"])
    except (OSError, NotImplementedError):
        return False
    moment = changed.replace(tzinfo=changed.tzinfo or UTC).timestamp()
    return bool(time.time() - moment < _ACTIVE_SECONDS)


def _beside_a_job(logdir: str, sorts_last: bool) -> ExportWarning:
    effect = (
        "stops showing that job's new scalars"
        if sorts_last
        else "shows the graph only after a restart"
    )
    return ExportWarning(
        f"A job may still be logging to {logdir}. If so, TensorBoard's Python loader (with "
        f"--load_fast=false, and on Windows) {effect}. Start TensorBoard with "
        f"--reload_multifile=true, or export to {posixpath.join(logdir, 'graph')} instead."
    )
