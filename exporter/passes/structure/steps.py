"""Finds the steps of a Python loop, which a trace has unrolled, by the module that each calls."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

from exporter.ir import NodeKind
from exporter.ir.work import MULTIPLYING
from exporter.passes.boxes.tree import FOUND, Box, flow_order
from exporter.passes.structure.repeats import CALL, STEP

_FEWEST_STEPS = 3


def find_loop(scope: Box) -> Box | None:
    """Return a box of the steps of the busiest loop among a scope's children."""
    stems = {CALL.sub("", box.name) for box in scope.children if "_call" in box.name}
    if not stems:
        return None
    row = [box for box in flow_order(scope.children) if box.kind in (NodeKind.OP, None)]
    row = [box for box in row if box.node or any(n.kind is NodeKind.OP for n in box.leaves())]
    words = [box.node.op if box.node else CALL.sub("", box.name) for box in row]
    calls: dict[str, list[int]] = defaultdict(list)
    for at, box in enumerate(row):
        if box.children and words[at] in stems:
            calls[words[at]].append(at)
    work = {
        stem: sum(node.category in MULTIPLYING for at in places for node in row[at].leaves())
        for stem, places in calls.items()
        if len(places) >= _FEWEST_STEPS
    }
    if not any(work.values()):
        return None
    bounds = _bounds(row, words, calls[max(work, key=work.__getitem__)])
    steps = [row[a:b] for a, b in pairwise(bounds)]
    if not all(steps) or not all(_feeds(*pair) for pair in pairwise(steps)):
        return None
    if all(len(step) == 1 for step in steps):
        return Box(f"{FOUND}loop", children=row[bounds[0] : bounds[-1]], role="loop")
    boxes = [Box(f"{FOUND}step_{n}", children=x, role=STEP) for n, x in enumerate(steps, 1)]
    constants = {box for box in scope.children if box.kind is NodeKind.CONSTANT and not box.reads}
    constants.difference_update(read for box in row[: bounds[0]] for read in box.reads)
    for box in boxes:
        used = [read for child in box.children for read in child.reads if read in constants]
        box.children += dict.fromkeys(used)
        constants.difference_update(used)
    return Box(f"{FOUND}loop", children=boxes, role="loop")


def _bounds(row: list[Box], words: list[str], starts: list[int]) -> list[int]:
    """Return where each step begins and the last ends, given the place of one call in each."""
    # What comes before the call in every step, the first included, is where a step begins.
    for _ in range(min(starts[0], *(b - a - 1 for a, b in pairwise(starts)))):
        if len({words[at - 1] for at in starts}) > 1:
            break
        starts = [at - 1 for at in starts]
    end, period = starts[-1], starts[-1] - starts[-2]
    while end < min(len(row), starts[-1] + period) and words[end] == words[end - period]:
        end += 1
    while end < len(row) and _helper(row[end]) and _helper(row[end]) == _helper(row[end - 1]):
        end += 1
    short = starts[-1] + period - end
    is_shared = len({tuple(words[at - short : at]) for at in starts[1:]}) == 1
    if 0 < short < min(period / 4, starts[1] - starts[0]) and is_shared:
        # The last step lacks what readies the next one, so that is where the others begin.
        starts[1:] = [at - short for at in starts[1:]]
    return [*starts, end]


def _helper(box: Box) -> str | None:
    return box.node.step if box.node else None


def _feeds(step: list[Box], following: list[Box]) -> bool:
    members = set(step)
    return any(not members.isdisjoint(box.reads) for box in following)
