"""An estimate of one rank's memory, when weights, gradients or optimizer state are sharded."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from exporter.ir import Scope
from exporter.ir.memory_timeline import Allocation, Moment, Part, Phase, Timeline

SHARDED = {
    "fsdp": (Part.OPTIMIZER, Part.GRADIENTS, Part.WEIGHTS),
    "zero1": (Part.OPTIMIZER,),
    "zero2": (Part.OPTIMIZER, Part.GRADIENTS),
    "zero3": (Part.OPTIMIZER, Part.GRADIENTS, Part.WEIGHTS),
    "tp": (Part.OPTIMIZER, Part.GRADIENTS, Part.WEIGHTS),
}


class Sharding(NamedTuple):
    """One of `SHARDED`, over so many ranks."""

    method: str
    ranks: int


def shard(timeline: Timeline, sharding: Sharding) -> None:
    """Make a timeline that of one rank. Each numbered block is taken to be sharded as a unit."""
    if sharding.method == "tp":
        _split_layers(timeline, sharding.ranks)
        return
    if sharding.method.startswith("zero"):
        _add_master_weights(timeline)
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


def _add_master_weights(timeline: Timeline) -> None:
    """DeepSpeed steps a float32 copy of weights in half precision, and its state is float32 too."""
    if not any(each.phase is Phase.OPTIMIZER for each in timeline.moments):
        return
    for each in list(timeline.allocations):
        if each.dtype in ("float16", "bfloat16") and each.origin.phase is Phase.OPTIMIZER:
            each.bytes, each.dtype = 2 * each.bytes, "float32"
        elif each.dtype in ("float16", "bfloat16") and each.part is Part.GRADIENTS:
            origin = Moment(Phase.OPTIMIZER, each.origin.scope)
            timeline.allocations.append(
                Allocation(2 * each.bytes, Part.OPTIMIZER, origin, "float32", each.shape, each.name)
            )


def _split_layers(timeline: Timeline, ranks: int) -> None:
    """Divide the matrices, the cache's heads, and what attention and MLPs hold inside.

    Such a module has several matrices, one scope down. The last makes a tensor of the full width.
    """
    layers: dict[Scope, dict[Scope, None]] = defaultdict(dict)
    for each in timeline.allocations:
        if each.part is Part.WEIGHTS and len(each.shape or ()) > 1:
            scope = each.origin.scope
            layers[scope[:-1]][scope] = None
    inside = {
        scope
        for parent, own in layers.items()
        if len(own) > 1 and any(map(str.isdigit, parent))
        for scope in (parent, *list(own)[:-1])
    }
    for each in timeline.allocations:
        scope, shape, parts = each.origin.scope, each.shape or (), 1
        if each.part is Part.KV_CACHE:  # With more ranks than heads, each has a copy of one.
            heads = shape[1] if len(shape) == 4 else None
            parts = min(ranks, heads) if isinstance(heads, int) else 1
        elif each.part in SHARDED["tp"] or each.origin.phase is Phase.OPTIMIZER:
            parts = ranks if len(shape) > 1 else 1
        elif scope in inside or (scope[:-1] in inside and scope not in layers.get(scope[:-1], ())):
            parts = ranks
        each.bytes = -(-each.bytes // parts)


def _whole(timeline: Timeline, part: Part, blocks: int) -> int:
    """Return the bytes outside all blocks, plus those of so many of the largest blocks."""
    sizes: Counter[Scope] = Counter()
    for allocation in timeline.allocations:
        if allocation.part is part:
            scope = allocation.origin.scope
            depth = next((at + 1 for at, name in enumerate(scope) if name.isdigit()), 0)
            sizes[scope[:depth]] += allocation.bytes
    return sizes.pop((), 0) + sum(size for _, size in sizes.most_common(blocks))
