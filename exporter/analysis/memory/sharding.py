"""An estimate of one rank's memory, when weights, gradients or optimizer state are sharded."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from exporter.ir import Scope
from exporter.ir.memory_timeline import Allocation, Moment, Part, Phase, Timeline

SHARDED = {
    "fsdp": (Part.OPTIMIZER, Part.GRADIENTS, Part.WEIGHTS),
    "zero1": (Part.OPTIMIZER,),
    "zero2": (Part.OPTIMIZER, Part.GRADIENTS),
    "zero3": (Part.OPTIMIZER, Part.GRADIENTS, Part.WEIGHTS),
}


class Sharding(NamedTuple):
    """One of `SHARDED`, over so many ranks."""

    method: str
    ranks: int


def shard(timeline: Timeline, sharding: Sharding) -> None:
    """Make a timeline that of one rank. Each numbered block is taken to be sharded as a unit."""
    if sharding.ranks == 1:
        return
    parts, moments = SHARDED[sharding.method], timeline.moments
    phases = [each.phase for each in moments]
    backward, end = phases.count(Phase.FORWARD), len(phases) - phases.count(Phase.OPTIMIZER)
    gathered = []
    if Part.WEIGHTS in parts:  # The block that runs, the next one, and all outside the blocks.
        gathered.append(("whole weights", _whole(timeline, Part.WEIGHTS, blocks=2), 0))
    if Part.GRADIENTS in parts:
        gathered.append(("whole gradients", _whole(timeline, Part.GRADIENTS, blocks=1), backward))
    for allocation in timeline.allocations:
        if allocation.part in parts or allocation.origin.phase is Phase.OPTIMIZER:
            allocation.bytes = -(-allocation.bytes // sharding.ranks)
    timeline.allocations += (
        Allocation(size, Part.GATHERED, Moment(), name=name, start=start, end=end)
        for name, size, start in gathered
        if size
    )


def _whole(timeline: Timeline, part: Part, blocks: int) -> int:
    """Return the bytes outside all blocks, plus those of so many of the largest blocks."""
    sizes: Counter[Scope] = Counter()
    for allocation in timeline.allocations:
        if allocation.part is part:
            scope = allocation.origin.scope
            depth = next((at + 1 for at, name in enumerate(scope) if name.isdigit()), 0)
            sizes[scope[:depth]] += allocation.bytes
    return sizes.pop((), 0) + sum(size for _, size in sizes.most_common(blocks))
