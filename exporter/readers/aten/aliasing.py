"""Whether a write to one view of a storage reaches another. This module needs no PyTorch."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from exporter.ir import Category, GraphBuilder, Value

VIEW_WRITE = "view_write"

_FEW = 4
"""So many writes are checked one by one, which is quicker than keeping an index."""

_EFFORT = 10_000
_ADDRESS = 4096  # Any address will do: NumPy only does arithmetic on it.


class Region(NamedTuple):
    """The part of its storage that a tensor covers."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    item_size: int

    @property
    def end(self) -> int:
        """Return the offset after the last item."""
        steps = zip(self.shape, self.strides, strict=True)
        return self.start + sum((size - 1) * stride for size, stride in steps) + self.item_size


class Write(NamedTuple):
    """One change to a storage."""

    time: int
    region: Region | None
    """`None` if it is not known."""
    value: Value


class WriteLog:
    """The changes to one storage, indexed so that writing its rows one by one takes linear time."""

    def __init__(self) -> None:
        self._writes: list[Write] = []
        self._by_layout: dict[object, _SameLayout] = {}
        self._indexed = 0

    def add(self, write: Write) -> None:
        """Note a change that is later than all others."""
        self._writes.append(write)

    def reaching(self, region: Region | None, since: int) -> list[Value]:
        """Return the values of the later writes that reach a region, in order."""
        first = bisect.bisect_right(self._writes, since, key=lambda each: each.time)
        positions: Sequence[int] = range(first, len(self._writes))
        if region and len(positions) > _FEW + len(self._by_layout):
            self._index()
            near = [span for each in self._by_layout.values() for span in each.near(region)]
            if sum(len(span) for _, span in near) < len(positions):
                found = {entries[index][1] for entries, span in near for index in span}
                positions = sorted(each for each in found if each >= first)
        later = (self._writes[position] for position in positions)
        return [each.value for each in later if _overlap(each.region, region)]

    def _index(self) -> None:
        for position in range(self._indexed, len(self._writes)):
            region = self._writes[position].region
            layout = region and region[1:]
            if layout not in self._by_layout:
                self._by_layout[layout] = _SameLayout(region)
            self._by_layout[layout].add(region.start if region else 0, position)
        self._indexed = len(self._writes)


_Entries = list[tuple[int, int]]
"""Sorted pairs of an offset and a write's position in the log."""


class _SameLayout:
    """Writes that differ only in their start. Rows are told apart by it, and columns by its phase.

    A strided region repeats a run of `width` bytes at multiples of a period. Its phase is its start
    modulo that period.
    """

    def __init__(self, like: Region | None) -> None:
        self._like = like
        self._by_start: _Entries = []
        self._by_phase: _Entries = []
        self._width, self._period = like.item_size if like else 0, 0
        if like is None:
            return
        for stride, size in sorted(zip(like.strides, like.shape, strict=True)):
            if not self._period and stride <= self._width:
                self._width += (size - 1) * stride
            elif size > 1:
                self._period = math.gcd(self._period, stride)

    def add(self, start: int, position: int) -> None:
        bisect.insort(self._by_start, (start, position))
        if self._period:
            bisect.insort(self._by_phase, (start % self._period, position))

    def near(self, region: Region) -> list[tuple[_Entries, range]]:
        """Return stretches of entries that include every write which overlaps a region."""
        if (like := self._like) is None:
            return [(self._by_start, range(len(self._by_start)))]
        by_start = _between(self._by_start, region.start - (like.end - like.start), region.end)
        if self._period and region[1:] == like[1:]:
            phases = (region.start % self._period + turn * self._period for turn in (-1, 0, 1))
            spans = [_between(self._by_phase, x - self._width, x + self._width) for x in phases]
            if sum(map(len, spans)) < len(by_start):
                return [(self._by_phase, span) for span in spans]
        return [(self._by_start, by_start)]


def _between(entries: _Entries, low: int, high: int) -> range:
    return range(bisect.bisect_left(entries, (low + 1,)), bisect.bisect_left(entries, (high,)))


def join_writes(builder: GraphBuilder, stale: Value, writes: list[Value]) -> Value:
    """Return a tensor's value after writes through other views: a `view_write` of them all."""
    if not writes:
        return stale
    last = writes[-1].producer
    node = builder.node(VIEW_WRITE, "", last.scope, [stale, *writes], category=Category.MOVEMENT)
    node.source, node.step = last.source, last.step
    return node.add_output(stale.dtype, stale.shape)


def _overlap(first: Region | None, second: Region | None) -> bool:
    if first is None or second is None:
        return True
    if first.end <= second.start or second.end <= first.start:
        return False
    try:
        return bool(np.shares_memory(_phantom(first), _phantom(second), max_work=_EFFORT))  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True


def _phantom(region: Region) -> np.ndarray:
    interface = {
        "version": 3,
        "data": (_ADDRESS + region.start, True),
        "typestr": f"|V{region.item_size}",
        "shape": region.shape,
        "strides": region.strides,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
