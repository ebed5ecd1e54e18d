"""Finds the ops that a graph spells out, such as a GELU in five ops or a layer norm in nine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from exporter.ir import Category, Node
from exporter.passes.boxes.tree import Box
from exporter.passes.structure.verbs import verb

PLAIN = frozenset(
    {Category.ELEMENTWISE, Category.REDUCTION, Category.MOVEMENT, Category.ACTIVATION}
)
NORMS = ("layer_norm", "rms_norm", "norm")

_MOST_OPS = 24
_SCALINGS = {**dict.fromkeys(NORMS, 4), "gelu": 1}
"""How many ops may follow the point where the formula's paths meet."""


class Formula(NamedTuple):
    """Ops that work on one tensor alone. They have no name if we do not know them."""

    name: str
    boxes: list[Box]
    source: Box | None


def find_formulas(
    sources: Mapping[Box, Sequence[Box | None]], readers: Mapping[Box, Sequence[Box]]
) -> dict[Box, Formula]:
    """Return each formula by its last op. `sources` has the main flow's boxes, in order."""
    positions: dict[Box | None, int] = {None: -1}
    found: dict[Box, Formula] = {}
    for position, (box, own) in enumerate(sources.items()):
        positions[box] = position
        if len(own) < 2 or not _is_plain(box):
            continue
        if not (formula := _back_to_source(box, sources, readers, positions)):
            continue
        source, boxes = formula.source, formula.boxes
        # A layer norm first takes away the mean, and then divides what is left.
        if source and (first := found.get(source)) and not first.name:
            is_next = set(readers[source]) <= set(boxes)
            if is_next and (name := _name([*first.boxes, *boxes])) in NORMS:
                formula = Formula(name, [*first.boxes, *boxes], first.source)
        for member in formula.boxes:
            found.pop(member, None)
        found[box] = formula
    claimed = {box for formula in found.values() for box in formula.boxes}
    for name, boxes, _ in found.values():
        for _step in range(_SCALINGS.get(name, 0)):
            after = readers.get(boxes[-1], ())
            if len(after) != 1 or after[0] in claimed or len(sources.get(after[0], ())) != 1:
                break
            if not _scales(after[0].node, name):
                break
            boxes.append(after[0])
    return {formula.boxes[-1]: formula for formula in found.values()}


def _back_to_source(
    end: Box,
    sources: Mapping[Box, Sequence[Box | None]],
    readers: Mapping[Box, Sequence[Box]],
    positions: Mapping[Box | None, int],
) -> Formula | None:
    """Follow an op's operands back to one tensor, through ops that nothing else reads."""
    members, frontier = {end: None}, set(sources[end])
    while len(frontier) > 1:
        last = max(frontier, key=lambda each: positions.get(each, len(sources)))
        if not (last and last in positions and _is_plain(last) and sources[last]):
            return None
        if len(members) == _MOST_OPS or not all(each in members for each in readers[last]):
            return None
        members[last] = None
        frontier.remove(last)
        frontier.update(sources[last])
    boxes = list(reversed(members))
    return Formula(_name(boxes), boxes, frontier.pop())


def _is_plain(box: Box) -> bool:
    return box.node is not None and box.node.category in PLAIN and verb(box.node.op) != "resize"


def _scales(node: Node | None, name: str) -> bool:
    if node is None or (word := verb(node.op)) == "quantise":
        return False
    if name == "gelu":
        return word == "multiply"
    return word == "cast" or (node.category is Category.ELEMENTWISE and len(node.inputs) > 1)


def _name(boxes: list[Box]) -> str:
    nodes = [box.node for box in boxes if box.node]
    verbs = [verb(node.op) for node in nodes]
    if means := [node for node in nodes if node.category is Category.REDUCTION]:
        if "root" not in verbs:
            return ""
        shape = means[0].outputs[0].shape if means[0].outputs else None
        whole = nodes[-1].outputs[0].shape if nodes[-1].outputs else None
        is_of_last_axis = shape and whole and shape[: len(whole) - 1] == whole[:-1]
        if not (is_of_last_axis and "mean" in means[0].op.lower()):
            return "norm"
        return "layer_norm" if "subtract" in verbs else "rms_norm"
    if "erf" in verbs or ("tanh" in verbs and verbs.count("multiply") > 2):
        return "gelu"
    moves = sum(node.category is Category.MOVEMENT for node in nodes)
    if moves > 1 and verbs.count("multiply") in (2, 4) and {"negate", "subtract"} & set(verbs):
        return "rotary"
    return "silu" if verbs == ["sigmoid", "multiply"] and "hard" not in nodes[0].op.lower() else ""
