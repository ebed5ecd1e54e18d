"""Whether a write to one view of a storage reaches another. This module needs no PyTorch."""

from __future__ import annotations

import bisect
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from exporter.ir import Category, GraphBuilder, Value

VIEW_WRITE = "view_write"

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


def writes_to(region: Region | None, writes: list[Write], since: int) -> list[Value]:
    """Return the values of a storage's later writes that reach a region."""
    later = writes[bisect.bisect_right(writes, since, key=lambda each: each.time) :]
    return [each.value for each in later if _overlap(each.region, region)]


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
