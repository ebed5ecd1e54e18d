"""What each block of memory would hold in a real run, as the ops that would fill it.

A model may keep a tensor where we cannot take it back, such as in an `lru_cache`. Its history lets
it have its values after all. A history lasts only as long as a tensor that depends on it.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from exporter.readers.pytorch import compat

_clock = itertools.count()
_meta_blocks: MutableMapping[torch.UntypedStorage, Block] = weakref.WeakKeyDictionary()
"""These outlive a simulation, as a fake tensor may."""


@dataclass(slots=True, eq=False)
class Block:
    """The memory of one tensor and its views."""

    size: int
    device: torch.device
    source: torch.UntypedStorage | None = None
    """What it held before the call."""
    is_made: bool = False
    """Whether an op made it. If not, and without a source, it never had values."""
    steps: list[_Step] = field(default_factory=list)
    """The ops that have filled or changed it."""
    is_stale: bool = False
    """Whether it is real, but an op should have written into it what only a fake tensor has."""
    is_made_up: bool = False
    """Whether its values come from a choice of ours."""


class Region(NamedTuple):
    """One tensor's part of a block."""

    block: Block
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, storage: torch.UntypedStorage) -> torch.Tensor:
        """Return that tensor."""
        tensor = torch.empty(0, dtype=self.dtype, device=storage.device)
        return tensor.set_(storage, self.offset, self.shape, self.strides)


class _Step(NamedTuple):
    time: int
    run: Callable[[Callable[[Region], torch.Tensor]], list[torch.Tensor]]
    reads: list[Region]
    makes: list[Region | None]
    """One for each result, unless that is an operand."""


class History:
    """Notes the ops of one simulation. It keeps none of their results alive."""

    def __init__(self) -> None:
        self.real_blocks: MutableMapping[torch.UntypedStorage, Block] = weakref.WeakKeyDictionary()

    def block_of(self, tensor: torch.Tensor) -> Block:
        """Return a real or meta tensor's block. One that is new to us was there before the call."""
        storage = tensor.untyped_storage()
        blocks = _meta_blocks if tensor.is_meta else self.real_blocks
        if (block := blocks.get(storage)) is None:
            block = blocks[storage] = Block(storage.nbytes(), tensor.device)
            if not tensor.is_meta:
                try:
                    block.source, _ = storage, storage.data_ptr()
                except RuntimeError:  # Its `data` has been set to a fake tensor.
                    block.is_stale = True
        return block

    def region_of(self, tensor: torch.Tensor) -> Region:
        """Return where a real or meta tensor lies."""
        block = self.block_of(tensor)
        return Region(block, tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())

    def add(
        self, run: Any, reads: list[Region], writes: list[Region], makes: list[Region | None]
    ) -> None:
        """Note an op. `run` takes what finds a region's tensor, and returns the op's results."""
        step = _Step(next(_clock), run, reads, makes)
        for region in filter(None, makes):
            region.block.source, region.block.is_made = None, True
        is_made_up = any(each.block.is_made_up for each in reads)
        for region in (*writes, *filter(None, makes)):
            region.block.steps.append(step)
            region.block.is_made_up |= is_made_up


def replay_bytes(wanted: Block) -> int | None:
    """Return the memory that a replay would fill in all, or `None` if values are lacking."""
    blocks = _plan(wanted)[1]
    if not all(each.is_made or each.source is not None for each in blocks):
        return None
    return sum(each.size for each in blocks if each.steps)


def replayed(wanted: Region) -> torch.Tensor | None:
    """Return what a real run would have had in a region, if that can be known."""
    if replay_bytes(wanted.block) is None:
        return None
    steps, last_reads = _plan(wanted.block)
    held: dict[Block, torch.UntypedStorage] = {}

    def find(region: Region) -> torch.Tensor:
        if (block := region.block) not in held:
            if block.source is None:
                held[block] = torch.UntypedStorage(block.size, device=block.device)
            else:
                held[block] = block.source.clone() if block.steps else block.source
        return region.of(held[block])

    with torch.inference_mode(False), compat.plain_ops():
        for step in steps:
            try:
                for region, result in zip(step.makes, step.run(find), strict=True):
                    if region and region.block in last_reads:
                        find(region).copy_(result)
            except RuntimeError:  # A size that we guessed is not the real one.
                return None
            for region in step.reads:
                if last_reads[region.block] == step.time:
                    held.pop(region.block, None)
        return find(wanted)


def _plan(wanted: Block) -> tuple[list[_Step], dict[Block, float]]:
    """Return the ops that a block depends on in order, and when each block is last read."""
    steps: dict[int, _Step] = {}
    last_reads: dict[Block, float] = {}
    pending: list[tuple[Block, float]] = [(wanted, float("inf"))]
    while pending:
        block, time = pending.pop()
        if time > last_reads.get(block, -1):
            last_reads[block] = time
            for step in block.steps:
                if step.time < time and step.time not in steps:
                    steps[step.time] = step
                    pending += [(each.block, step.time) for each in step.reads]
    return [steps[time] for time in sorted(steps)], last_reads
