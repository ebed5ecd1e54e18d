"""Adds an event file to a run, beside whatever logs are there."""

from __future__ import annotations

import struct
import time
from collections.abc import Sequence
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event

from exporter.checksums import masked_crc
from exporter.files import write_atomically
from exporter.writers.tensorboard.events import is_graph_event
from exporter.writers.tensorboard.file_order import NextFile

WRITER = "tbexport/1"
"""Marks our files, with the version of what they hold."""


def write_event_file(file: NextFile, events: Sequence[Event], job_writer: Any = None) -> None:
    """Write the events to a new file, and those of the graph to a job's `FileWriter` too."""
    now = time.time()
    header = file_header(now)
    header.source_metadata.writer = WRITER
    records = framed(header)
    for event in events:
        event.wall_time, event.step = now, file.step
        records += framed(event)
    write_atomically(file.location, b"".join(records))
    if job_writer is not None:
        for event in filter(is_graph_event, events):
            job_writer.add_event(event)
        job_writer.flush()


def file_header(now: float) -> Event:
    """Return the event that a file starts with."""
    return Event(wall_time=now, file_version="brain.Event:2")


def framed(event: Event) -> list[bytes]:
    """Return the pieces of an event's record."""
    data = event.SerializeToString()
    length = struct.pack("<Q", len(data))
    return [length, masked_crc([length]), data, masked_crc([data])]
