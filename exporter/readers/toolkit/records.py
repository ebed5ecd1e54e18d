"""The records of TensorBoard's event files: a length, its checksum, the data, its checksum."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from exporter.checksums import masked_crc
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.wire import Buffer

_HEADER = struct.Struct("<Q4s")
_CHECKSUM_BYTES = 4
_CHUNK_BYTES = 1 << 20
_WALL_TIME_TAG = b"\x09"


class Record(NamedTuple):
    """One record. Its data is `buffer[start:end]`."""

    start: int
    end: int


def records(buffer: Buffer) -> Iterator[Record]:
    """Yield the records up to the first damaged header, without reading their data.

    The last may run past the end of the buffer, as when a job was killed: see `is_whole`.
    """
    position = 0
    while (start := position + _HEADER.size) <= len(buffer):
        length, checksum = _HEADER.unpack(buffer[position:start])
        if checksum != _checksum(buffer, position, position + 8):
            return
        yield Record(start, start + length)
        position = start + length + _CHECKSUM_BYTES


def is_whole(buffer: Buffer, record: Record) -> bool:
    """Tell whether a record's data is all there and matches its checksum."""
    stored = buffer[record.end : record.end + _CHECKSUM_BYTES] if record.end < len(buffer) else b""
    return len(stored) == _CHECKSUM_BYTES and stored == _checksum(buffer, *record)


def is_event_file(file: ModelFile) -> bool:
    """Tell an event file from any other, a data set of records included."""
    first = next(records(file.data), None)
    start = file.data[first.start : first.start + 32] if first else b""
    return start.startswith(_WALL_TIME_TAG) or b"brain.Event" in start


def event_files(directory: ModelFile) -> list[ModelFile]:
    """Return a run's event files by name or, if it has none, those of the runs directly in it."""

    def own(run: ModelFile) -> list[ModelFile]:
        return [file for name, file in run.children().items() if "tfevents" in name]

    return own(directory) or [file for run in directory.children().values() for file in own(run)]


def _checksum(buffer: Buffer, start: int, end: int) -> bytes:
    starts = range(start, end, _CHUNK_BYTES)
    return masked_crc(buffer[each : min(each + _CHUNK_BYTES, end)] for each in starts)
