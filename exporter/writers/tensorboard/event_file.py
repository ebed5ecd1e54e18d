"""Adds an event file to a run, beside whatever logs are there.

TensorBoard reads a run's files in the order of their names and shows the last graph. Its Python
loader never returns to an earlier file, so a file that sorted after a training job's would cut off
that job's later scalars. Ours therefore sorts as early as it can: just after the last graph.
"""

from __future__ import annotations

import posixpath
import re
import struct
import time
import uuid
from collections.abc import Iterable
from typing import IO

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from exporter.checksums import masked_crc
from exporter.locations import locate
from exporter.writers.files import cannot_write, write_atomically

WRITER = "tbexport/1"
"""Marks our files, with the version of what they hold."""

_EARLIEST = "events.out.tfevents.0000000000"
_OURS = re.compile(r"(.*)\.tbexport\.(\d{13})\.[0-9a-f]{8}")
_BYTES_SEARCHED = 4 << 20
"""Other writers log their graph at the start of a run, so we look no further."""


def write_event_file(logdir: str, events: Iterable[Event]) -> str:
    """Write the events to a new file in a directory or URL, and return its location."""
    now = time.time()
    prefix, earlier = _place(logdir)
    step = len(earlier) + 1  # A graph replaces one with a lower step.
    stamp = max(int(now * 1000), max(earlier, default=0) + 1)
    header = Event(wall_time=now, file_version="brain.Event:2")
    header.source_metadata.writer = WRITER
    records = _record(header)
    for event in events:
        event.wall_time, event.step = now, step
        records += _record(event)
    location = posixpath.join(logdir, f"{prefix}.tbexport.{stamp:013}.{uuid.uuid4().hex[:8]}")
    write_atomically(location, b"".join(records))
    return location


def _record(event: Event) -> list[bytes]:
    data = event.SerializeToString()
    length = struct.pack("<Q", len(data))
    return [length, masked_crc([length]), data, masked_crc([data])]


def _place(logdir: str) -> tuple[str, list[int]]:
    """Return the name that our file must extend, and the stamps of our earlier exports there."""
    filesystem, folder = locate(logdir)
    try:
        filesystem.invalidate_cache(folder)
        entries = filesystem.ls(folder, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        entries = []
    except Exception as error:  # Each remote file system has errors of its own.
        raise cannot_write(logdir, error) from error
    prefix, stamps = _EARLIEST, []
    for entry in entries:
        name = posixpath.basename(entry["name"])
        if ours := _OURS.fullmatch(name):
            prefix = max(prefix, ours[1])
            stamps.append(int(ours[2]))
        elif "tfevents" in name and name > prefix and entry["type"] != "directory":
            try:
                with filesystem.open(entry["name"], "rb") as file:
                    prefix = name if _has_graph(file, entry["size"]) else prefix
            except (OSError, DecodeError):
                continue  # TensorBoard cannot get a graph from it either.
    return prefix, stamps


def _has_graph(file: IO[bytes], size: int) -> bool:
    while file.tell() < _BYTES_SEARCHED:
        length = int.from_bytes(file.read(12)[:8], "little")
        if not 0 < length < size:
            return False
        if Event.FromString(file.read(length + 4)[:-4]).HasField("graph_def"):
            return True
    return False
