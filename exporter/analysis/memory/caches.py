"""A decoder's key-value cache, which is known by its names."""

from __future__ import annotations

import re
from typing import NamedTuple

from exporter.ir.memory_timeline import Allocation, Part, Timeline, is_cache

_NAMED_PARTS = (Part.BUFFERS, Part.INPUTS, Part.OUTPUTS, Part.TEMPORARIES)
_HEADS_FIRST = re.compile(r"past|present|^cache/")
"""The names that transformers gives to tensors of batch, heads, tokens and features."""
_FIXED = re.compile(r"cross|encoder|past_key_values/\d+/[23]$|_states")
"""An encoder's keys, and the states of recurrent layers, do not grow."""


class Cache(NamedTuple):
    """The cache as the call leaves it."""

    bytes: int
    bytes_per_token: int | None
    """What one more token of one sequence adds, if the layout is known."""
    sliding_window: int | None = None
    """The length from which layers with a sliding window stop growing."""
    bytes_per_token_past_window: int | None = None

    def to_dict(self) -> dict[str, int | None]:
        """Return the figures, with those of a sliding window only if there is one."""
        if self.sliding_window:
            return self._asdict()
        return {"bytes": self.bytes, "bytes_per_token": self.bytes_per_token}


def mark_cache(timeline: Timeline) -> Cache | None:
    """Make the cache a part of its own, and return its size."""
    given: list[Allocation] = []
    left: list[Allocation] = []
    for allocation in timeline.allocations:
        if allocation.part in _NAMED_PARTS and allocation.name and is_cache(allocation.name):
            if allocation.end >= len(timeline.moments):
                (given if allocation.part is Part.INPUTS else left).append(allocation)
            allocation.part = Part.KV_CACHE
    if not (left := left or given):  # One that was given has a successor, or was written to.
        return None
    growing = [each for each in left if each.shape and not _FIXED.search(each.name)]
    shares = [_per_token(each) for each in growing if len(each.shape or ()) > 1]
    held, windows = sum(each.bytes for each in left), [x.window for x in growing if x.window]
    if not (shares and all(shares)):
        return Cache(held, None)
    if not windows:
        return Cache(held, sum(shares))
    return Cache(
        held, sum(shares), max(windows), sum(_per_token(x) for x in growing if not x.window)
    )


def _per_token(allocation: Allocation) -> int:
    match allocation.shape:
        case (int(batch), _, int(tokens), _) if _HEADS_FIRST.search(allocation.name):
            return allocation.bytes // (batch * tokens)
    return 0
