"""Protobuf at the wire level: recognise a message, and parse one without its weights.

Protobuf copies every byte that it parses, unknown fields too, so payloads are cut out first.
"""

from __future__ import annotations

import mmap
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from exporter import limits

Buffer: TypeAlias = bytes | mmap.mmap
M = TypeVar("M", bound=Message)

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5

LARGEST_PAYLOAD = 4096
"""A tensor whose message is larger than this many bytes loses its payload."""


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
        tag, start = read_varint(buffer, position)
        number, wire_type = tag >> 3, tag & 7
        if number == 0 or wire_type not in (VARINT, FIXED64, BYTES, FIXED32):
            raise DecodeError(f"bad field tag at byte {position}")
        if wire_type == VARINT:
            _, position = read_varint(buffer, start)
        elif wire_type == BYTES:
            length, start = read_varint(buffer, start)
            position = start + length
        else:
            position = start + (8 if wire_type == FIXED64 else 4)
        yield Field(number, wire_type, start, position)
    if position > end:
        raise DecodeError(f"a field runs {position - end:,} bytes past the end")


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
    Large fields that the schema does not declare are left out too.
    """
    end = len(buffer) if end is None else end
    if end > len(buffer):
        raise DecodeError(f"the message runs {end - len(buffer):,} bytes past the end")
    slim = _slim(buffer, start, end, message_class.DESCRIPTOR, payloads, depth=0)
    return message_class.FromString(slim)


def _slim(
    buffer: Buffer,
    start: int,
    end: int,
    descriptor: Any,
    payloads: Mapping[str, Collection[str]],
    depth: int,
) -> bytes:
    if end - start <= LARGEST_PAYLOAD:
        return buffer[start:end]
    limits.NESTING.check(depth)
    dropped = {descriptor.fields_by_name[name].number for name in payloads.get(descriptor.name, ())}
    pieces: list[bytes] = []
    kept_from = previous_end = start
    for field in fields(buffer, start, end):
        field_from, previous_end = previous_end, field.end
        is_large = field.end - field.start > LARGEST_PAYLOAD
        if field.end > end or not (is_large or field.number in dropped):
            continue
        declared = descriptor.fields_by_number.get(field.number)
        if field.number in dropped or declared is None:
            pieces.append(buffer[kept_from:field_from])
        elif declared.type == FieldDescriptor.TYPE_MESSAGE:
            inner = _slim(
                buffer, field.start, field.end, declared.message_type, payloads, depth + 1
            )
            header = _varint(field.number << 3 | BYTES) + _varint(len(inner))
            pieces += (buffer[kept_from:field_from], header, inner)
        else:
            continue
        kept_from = field.end
    pieces.append(buffer[kept_from:end])
    return b"".join(pieces)


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
