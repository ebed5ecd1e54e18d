"""The scopes and tensors that hold the most at the peak. Blocks that repeat are taken together."""

from __future__ import annotations

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import NamedTuple, TypeVar

from exporter.analysis.memory.usage import Usage
from exporter.ir import Scope
from exporter.ir.memory_timeline import Allocation, Part

T = TypeVar("T")

_ITEM = re.compile(r"(\.block_|)(\d{1,9})")
"""An item of a list, or a block that we found."""
_MOST_SCOPES = 12
_NEGLIGIBLE = 200
"""What is so many times smaller than the first of a list is left off it."""
_OF_NO_SCOPE = (Part.GATHERED, Part.WORKSPACE)
_OF_THE_MODEL = (Part.WEIGHTS, Part.BUFFERS, Part.GRADIENTS, Part.OPTIMIZER)


class Holder(NamedTuple):
    """A scope, without those of its sub-scopes that are listed themselves."""

    scope: Scope
    parts: Counter[Part]
    example: Scope
    """Its path in the first block, where it stands for several."""


class Alike(NamedTuple):
    """Tensors of one size, which one line makes in each of several blocks."""

    scope: Scope
    example: Allocation
    number: int


class Holders:
    """Names a run of blocks with the same weights by its range, as in `layers/0-31/mlp`."""

    def __init__(self, usage: Usage) -> None:
        self._held = [each for each in usage.at_peak if each.part not in _OF_NO_SCOPE]
        self._ranges = _ranges(x for x in usage.timeline.allocations if x.part is Part.WEIGHTS)
        scopes = {each.origin.scope for each in self._held}
        self._merged = {scope: self._merge(scope) for scope in scopes}

    def scopes(self) -> list[Holder]:
        """Return the fullest first, opened as far as a short list allows."""
        rows = {Scope(): self._held}
        closed = [(0, Scope())]
        while closed:
            _, scope = heapq.heappop(closed)
            inside = defaultdict(list)
            for each in rows[scope]:
                inside[self._merged[each.origin.scope][: len(scope) + 1]].append(each)
            if not scope or len(rows) + len(inside) - 1 <= _MOST_SCOPES:
                del rows[scope]
                rows.update(inside)
                for inner in inside.keys() - {scope}:
                    heapq.heappush(closed, (-sum(each.bytes for each in rows[inner]), inner))
        found = [
            Holder(scope, _by_part(members), min(x.origin.scope for x in members)[: len(scope)])
            for scope, members in rows.items()
        ]
        return _largest(found, lambda each: each.parts.total(), _MOST_SCOPES)

    def tensors(self, most: int) -> list[Alike]:
        """Return the largest that depend on the inputs."""
        groups = defaultdict(list)
        for each in self._held:
            if each.part not in _OF_THE_MODEL:
                origin = each.origin._replace(scope=self._merged[each.origin.scope])
                groups[origin, each.part, each.bytes, each.dtype, each.shape].append(each)
        found = [
            Alike(
                origin.scope if len(members) > 1 else members[0].origin.scope,
                members[0],
                len(members),
            )
            for (origin, *_), members in groups.items()
        ]
        return _largest(found, lambda each: each.example.bytes, most)

    def _merge(self, scope: Scope) -> Scope:
        return tuple(self._ranges.get(scope[: at + 1], name) for at, name in enumerate(scope))


def _largest(items: list[T], size: Callable[[T], int], most: int) -> list[T]:
    ranked = sorted(items, key=size, reverse=True)[:most]
    return [each for each in ranked if size(each) * _NEGLIGIBLE >= size(ranked[0])]


def _by_part(allocations: list[Allocation]) -> Counter[Part]:
    sizes: Counter[Part] = Counter()
    for each in allocations:
        sizes[each.part] += each.bytes
    return sizes


def _ranges(weights: Iterable[Allocation]) -> dict[Scope, str]:
    contents: dict[tuple[Scope, str], dict[int, set[object]]] = defaultdict(
        lambda: defaultdict(set)
    )
    for each in weights:
        scope = each.origin.scope
        for at, name in enumerate(scope):
            if item := _ITEM.fullmatch(name):
                contents[scope[:at], item[1]][int(item[2])].add((scope[at + 1 :], each.bytes))
    ranges: dict[Scope, str] = {}
    for (parent, stem), blocks in contents.items():
        keys = ((number, (number - at, blocks[number])) for at, number in enumerate(sorted(blocks)))
        for _, pairs in groupby(keys, key=lambda pair: pair[1]):
            if len(run := [number for number, _ in pairs]) > 1:
                ranges |= {(*parent, f"{stem}{n}"): f"{stem}{run[0]}-{run[-1]}" for n in run}
    return ranges
