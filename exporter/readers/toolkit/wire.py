"""Protobuf at the wire level: recognise a message, and parse one without its weights.

Protobuf copies every byte that it parses, unknown fields too, so payloads are cut out first.
"""

from __future__ import annotations

import mmap
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from exporter import limits

Buffer: TypeAlias = bytes | mmap.mmap
M = TypeVar("M", bound=Message)

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5

LARGEST_PAYLOAD = 2048
"""A tensor whose data takes more than this many bytes loses all of it."""

_RESIDENT_BYTES = 16 << 20
_ELEMENTS = {VARINT: rb"[\x80-\xff]{0,9}[\x00-\x7f]", FIXED64: rb".{8}", FIXED32: rb".{4}"}


class Field(NamedTuple):
    """One field of a message. Its content is `buffer[start:end]`."""

    number: int
    wire_type: int
    start: int
    end: int


def fields(buffer: Buffer, start: int = 0, end: int | None = None) -> Iterator[Field]:
    """Yield the fields of one message, without reading their content.

    A field that overruns the message is yielded, so that a truncated file can be recognised,
    and `DecodeError` follows.
    """
    end = len(buffer) if end is None else min(end, len(buffer))
    position = start
    while position < end:
        field = Field(*_field_at(buffer, position))
        position = field.end
        yield field
    if position > end:
        raise DecodeError(f"a field runs {position - end:,} bytes past the end")


def _field_at(buffer: Buffer, position: int) -> tuple[int, int, int, int]:
    tag, start = read_varint(buffer, position)
    number, wire_type = tag >> 3, tag & 7
    if number == 0 or wire_type not in (VARINT, FIXED64, BYTES, FIXED32):
        raise DecodeError(f"bad field tag at byte {position}")
    if wire_type == BYTES:
        length, start = read_varint(buffer, start)
        return number, wire_type, start, start + length
    if wire_type == VARINT:
        return number, wire_type, start, read_varint(buffer, start)[1]
    return number, wire_type, start, start + (8 if wire_type == FIXED64 else 4)


def leading_fields(
    buffer: Buffer, start: int = 0, end: int | None = None, most: int = 64
) -> list[Field]:
    """Return a message's first fields, stopping quietly at damage. For recognising files."""
    found: list[Field] = []
    try:
        for field in fields(buffer, start, end):
            found.append(field)
            if len(found) == most:
                break
    except DecodeError:
        pass
    return found


def read_varint(buffer: Buffer, position: int) -> tuple[int, int]:
    """Return the unsigned number at a position, and the position after it."""
    if position < len(buffer) and (value := buffer[position]) < 0x80:
        return value, position + 1
    value = 0
    for index, byte in enumerate(buffer[position : position + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise DecodeError(f"unfinished number at byte {position}")


def parse_without_weights(
    message_class: type[M],
    buffer: Buffer,
    payloads: Mapping[str, Collection[str]],
    start: int = 0,
    end: int | None = None,
) -> M:
    """Parse a message, leaving out the payload of large tensors. Raises `DecodeError`.

    `payloads` maps a tensor message's name (`TensorProto`) to the fields that hold its data.
    Large fields that the schema does not declare are left out too. If a tensor message declares
    `repeated int64 left_out`, it gets the number and the bytes of each field that was left out.
    """
    end = len(buffer) if end is None else end
    if end > len(buffer):
        raise DecodeError(f"the message runs {end - len(buffer):,} bytes past the end")
    slim = _Slimmer(buffer, payloads).message(start, end, message_class.DESCRIPTOR, depth=0)
    return message_class.FromString(slim)


class _Slimmer:
    """Copies a message without its payloads, in one pass from front to back."""

    def __init__(self, buffer: Buffer, payloads: Mapping[str, Collection[str]]) -> None:
        self._buffer, self._payloads = buffer, payloads
        self._released = 0

    def message(self, start: int, end: int, descriptor: Any, depth: int) -> bytes:
        limits.NESTING.check(depth)
        names = self._payloads.get(descriptor.name, ())
        payload = {descriptor.fields_by_name[name].number for name in names}
        kept, data = bytearray(), bytearray()
        data_size = 0
        sizes: defaultdict[int, int] = defaultdict(int)
        repeats: defaultdict[int, int] = defaultdict(int)
        position = start
        while position < end:
            number, wire_type, content, stop = _field_at(self._buffer, position)
            repeats[number] += 1
            if stop > end:
                raise DecodeError(f"a field runs {stop - end:,} bytes past the end")
            if number in payload:
                if wire_type != BYTES:
                    stop = self._end_of_run(self._buffer[position:content], wire_type, stop, end)
                data_size += stop - position
                sizes[number] += stop - content
                if data_size <= LARGEST_PAYLOAD:
                    data += self._buffer[position:stop]
            elif stop - content <= LARGEST_PAYLOAD:
                stop, more = self._end_of_short_fields(self._buffer[position], stop, end)
                repeats[number] += more
                kept += self._buffer[position:stop]
            elif declared := descriptor.fields_by_number.get(number):
                if declared.type == FieldDescriptor.TYPE_MESSAGE:
                    inner = self.message(content, stop, declared.message_type, depth + 1)
                    kept += _varint(number << 3 | BYTES) + _varint(len(inner)) + inner
                else:
                    kept += self._buffer[position:stop]
            if repeats[number] > limits.NODES.most and number not in payload:
                limits.NODES.check(repeats[number])
            position = stop
            if position - self._released > _RESIDENT_BYTES:
                self._release(position)
        if data_size > LARGEST_PAYLOAD and (note := descriptor.fields_by_name.get("left_out")):
            key = _varint(note.number << 3 | VARINT)
            kept += b"".join(key + _varint(each) for pair in sizes.items() for each in pair)
        return bytes(kept + data if data_size <= LARGEST_PAYLOAD else kept)

    def _end_of_run(self, tag: bytes, wire_type: int, position: int, end: int) -> int:
        """Skip many elements of an unpacked repeated field at once."""
        run = re.compile(b"(?s:%b%b){0,4096}" % (re.escape(tag), _ELEMENTS[wire_type]))
        match = run.match(self._buffer, position, end)
        return match.end() if match else position

    def _end_of_short_fields(self, tag: int, position: int, end: int) -> tuple[int, int]:
        """Skip and count the repeats of a field that are under 128 bytes, as most nodes are."""
        if tag >= 0x80 or tag & 7 != BYTES:
            return position, 0
        buffer, last = self._buffer, min(end, position + _RESIDENT_BYTES)
        count = 0
        while position + 1 < last and buffer[position] == tag:
            length = buffer[position + 1]
            if length >= 0x80 or position + 2 + length > last:
                break
            position += 2 + length
            count += 1
        return position, count

    def _release(self, position: int) -> None:
        """Hand back the mapped pages before a position: once touched, they count as our memory."""
        until = position - position % mmap.PAGESIZE
        if isinstance(self._buffer, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self._buffer.madvise(mmap.MADV_DONTNEED, self._released, until - self._released)
        self._released = until


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
