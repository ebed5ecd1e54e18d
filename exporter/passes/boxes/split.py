"""Splits a scope that is too wide, long or dense to lay out into stretches of its data flow."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate, count, pairwise

from exporter.ir import NodeKind
from exporter.passes.boxes.tree import FOUND, Box, enclose, flow_order

_FEW_TERMINALS = 8
"""Up to this many inputs and outputs stay outside the stretches, where they can be seen."""


@dataclass(frozen=True, slots=True)
class Capacity:
    """What a layout engine can draw in one scope."""

    children: int
    """A scope that shows more is split."""
    span: int
    """Likewise for the sum, over its edges, of the layout rows that each crosses."""
    stretch: int
    """The usual number of children after a split. A good place to cut may add half as many."""


def split(root: Box, capacity: Capacity) -> None:
    """Bring every scope of a tree within a capacity, in place."""
    for scope in root.scopes():
        split_scope(scope, capacity)


def split_scope(scope: Box, capacity: Capacity) -> None:
    """Bring one scope within a capacity, in place."""
    while not _fits(scope, capacity):
        enclose(scope, _stretches(scope, capacity))


def _fits(scope: Box, capacity: Capacity) -> bool:
    if len(scope.children) ** 3 <= capacity.span and len(scope.children) <= capacity.children:
        return True
    shown = scope.shown()
    if len(shown) > capacity.children:
        return False
    edges = sum(len(box.reads) for box in shown)
    return edges * len(shown) <= capacity.span or _span(flow_order(shown)) <= capacity.span


def _span(ordered: list[Box]) -> int:
    """Estimate the rows crossed, with each box in the first row that its operands allow."""
    rows: dict[Box, int] = {}
    first_read: dict[Box, int] = {}
    for box in ordered:
        rows[box] = 1 + max((rows.get(read, 0) for read in box.reads), default=0)
        for read in box.reads:
            first_read[read] = min(rows[box], first_read.get(read, rows[box]))
    for box in ordered:
        if box in first_read and not any(read in rows for read in box.reads):
            rows[box] = first_read[box] - 1
    return sum(abs(rows[box] - rows[read]) for box in ordered for read in box.reads if read in rows)


def _stretches(scope: Box, capacity: Capacity) -> list[Box]:
    ordered = flow_order(scope.shown())
    inner = [box for box in ordered if box.kind not in (NodeKind.INPUT, NodeKind.OUTPUT)]
    if len(ordered) - len(inner) <= _FEW_TERMINALS:
        ordered = inner
    levels = max(2, math.ceil(math.log(len(ordered), capacity.stretch)))
    cuts = _cuts(ordered, size=max(3, math.ceil(len(ordered) ** (1 / levels))))
    pieces = [ordered[start:end] for start, end in pairwise(cuts)]
    taken = {run[0].name for run in pieces if len(run) == 1}
    names = (name for number in count(1) if (name := f"{FOUND}part_{number}") not in taken)
    stretches = [Box(next(names), children=run, role="part") for run in pieces if len(run) > 1]
    constants = {box for box in scope.children if box.kind is NodeKind.CONSTANT}
    for stretch in stretches:
        used = [read for box in stretch.children for read in box.reads if read in constants]
        stretch.children += dict.fromkeys(used)
        constants.difference_update(used)
    return stretches


def _cuts(ordered: list[Box], size: int) -> list[int]:
    """Cut about every `size` boxes, where the fewest values cross: between blocks, not in one."""
    positions = {box: position for position, box in enumerate(ordered)}
    last_read = {read: position for position, box in enumerate(ordered) for read in box.reads}
    changes: dict[int, int] = defaultdict(int)
    for box, position in positions.items():
        if last_read.get(box, 0) > position:
            changes[position + 1] += 1
            changes[last_read[box] + 1] -= 1
    crossing = list(accumulate(changes.get(cut, 0) for cut in range(len(ordered))))
    cuts, slack = [0], size // 2
    while (aim := cuts[-1] + size) + slack < len(ordered):
        window = range(aim - slack, aim + slack + 1)
        cuts.append(min((crossing[cut], abs(cut - aim), cut) for cut in window)[-1])
    return [*cuts, len(ordered)]
