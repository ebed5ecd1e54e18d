"""Reads FlatBuffers without a schema. The format checks nothing, so every offset is checked here.

A field is asked for by its slot: its place in the schema's table, from 0. A union takes two slots,
its type (a `B`) and then its table. Numbers are described by `struct`'s letters, such as `i`.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Sequence
from typing import Any, TypeVar

from exporter import limits
from exporter.errors import MalformedError

T = TypeVar("T")

_OFFSET_BYTES = 4
_SPARE_ITEMS = 1 << 16


def has_identifier(data: bytes | mmap.mmap, identifier: bytes) -> bool:
    """Tell whether a file's identifier starts with these bytes."""
    return data[_OFFSET_BYTES : _OFFSET_BYTES + len(identifier)] == identifier


def root_table(data: bytes | mmap.mmap, start: int = 0) -> Table:
    """Return the root of the FlatBuffer that begins at `start`."""
    buffer = _Buffer(data)
    return Table(buffer, buffer.follow(start))


def pick(items: Sequence[T], index: int, what: str) -> T:
    """Return the item that an index in the file refers to."""
    if not 0 <= index < len(items):
        raise MalformedError(f"there is no {what} {index}")
    return items[index]


class _Buffer:
    """Hands out about as many items in all as the file has bytes.

    Tables can point at each other's vectors, so a small file could otherwise unfold without end.
    """

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data
        self._left = len(data) + _SPARE_ITEMS

    def unpack(self, layout: str, position: int) -> tuple[Any, ...]:
        self.check(position, struct.calcsize(layout))
        return struct.unpack_from(layout, self.data, position)

    def follow(self, position: int) -> int:
        return position + int(self.unpack("<I", position)[0])

    def vector(self, position: int, item_bytes: int) -> tuple[int, int]:
        """Return where a vector's items start, and their number."""
        (length,) = self.unpack("<I", position)
        self.check(position + _OFFSET_BYTES, length * item_bytes)
        return position + _OFFSET_BYTES, length

    def text(self, position: int) -> str:
        start, length = self.vector(position, 1)
        self.spend(length // 8)  # Equal strings are often stored once.
        return self.data[start : start + length].decode(errors="replace")

    def check(self, position: int, size: int) -> None:
        if not 0 <= position <= len(self.data) - size:
            raise MalformedError("it points outside the file")

    def spend(self, items: int) -> None:
        self._left -= items
        if self._left < 0:
            raise MalformedError("its lists are longer than the file")


class Table:
    """One table. A field that is absent reads as its default, as empty, or as `None`."""

    __slots__ = ("_buffer", "_vtable", "_vtable_bytes", "position")

    def __init__(self, buffer: _Buffer, position: int) -> None:
        buffer.spend(1)
        self._buffer, self.position = buffer, position
        self._vtable: int = position - buffer.unpack("<i", position)[0]
        self._vtable_bytes: int = buffer.unpack("<H", self._vtable)[0]

    def has(self, slot: int) -> bool:
        """Tell whether a field is stored."""
        return self._field(slot) is not None

    def number(self, slot: int, letter: str, default: Any = 0) -> Any:
        """Return a number, a flag (`?`) or a member of an enumeration."""
        position = self._field(slot)
        return default if position is None else self._buffer.unpack(f"<{letter}", position)[0]

    def text(self, slot: int) -> str:
        """Return a string."""
        position = self._target(slot)
        return "" if position is None else self._buffer.text(position)

    def table(self, slot: int) -> Table | None:
        """Return a table, or the value of a union."""
        position = self._target(slot)
        return None if position is None else Table(self._buffer, position)

    def numbers(self, slot: int, letter: str) -> tuple[Any, ...]:
        """Return a vector of numbers."""
        start, length = self._items(slot, struct.calcsize(f"<{letter}"))
        return self._buffer.unpack(f"<{length}{letter}", start)

    def texts(self, slot: int) -> list[str]:
        """Return a vector of strings."""
        return [self._buffer.text(position) for position in self._targets(slot)]

    def tables(self, slot: int) -> list[Table]:
        """Return a vector of tables."""
        return [Table(self._buffer, position) for position in self._targets(slot)]

    def span(self, slot: int, item_bytes: int = 1) -> tuple[int, int]:
        """Return where a vector starts in the file, and its length, without reading it."""
        position = self._target(slot)
        return (0, 0) if position is None else self._buffer.vector(position, item_bytes)

    def blob(self, slot: int, most: int) -> bytes | None:
        """Return a vector of bytes, or `None` if it has more than `most`."""
        start, length = self.span(slot)
        if length > most:
            return None
        self._buffer.spend(length // 8)
        return self._buffer.data[start : start + length]

    def _field(self, slot: int) -> int | None:
        entry = 4 + 2 * slot
        if entry >= self._vtable_bytes:
            return None
        offset: int = self._buffer.unpack("<H", self._vtable + entry)[0]
        return self.position + offset if offset else None

    def _target(self, slot: int) -> int | None:
        position = self._field(slot)
        return None if position is None else self._buffer.follow(position)

    def _items(self, slot: int, item_bytes: int) -> tuple[int, int]:
        start, length = self.span(slot, item_bytes)
        limits.NODES.check(length)
        self._buffer.spend(length)
        return start, length

    def _targets(self, slot: int) -> list[int]:
        start, length = self._items(slot, _OFFSET_BYTES)
        offsets = self._buffer.unpack(f"<{length}I", start)
        return [start + _OFFSET_BYTES * index + each for index, each in enumerate(offsets)]
