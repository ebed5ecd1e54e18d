"""Chooses the scopes to open. All others are drawn as one box each."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice

from exporter.ir import Category
from exporter.passes.boxes.tree import Box, flow_order
from exporter.passes.folding.repeats import leaves
from exporter.passes.folding.skeleton import Skeleton
from exporter.passes.side_work import LAYERS

_PAGE_BOXES = 48
_PAGE_ROWS = 24
_FRAME_ROWS = 0.5
"""The room that an open scope's frame and title take."""
_MARKED_BOXES = 400
_LAYER_OPS = 12
"""The most ops that one layer is spelled out in, as a normalization often is."""


@dataclass(frozen=True, slots=True)
class Tree:
    """A skeleton's boxes, and what is known of those that are not scopes of the model."""

    root: Box
    skeleton: Skeleton
    repeats: dict[Box, int]
    minor: set[Box]
    has_layers: bool


def open_to_depth(tree: Tree, depth: int) -> set[Box]:
    """Open the scopes above a depth. A run of identical blocks is not a level of its own."""
    opened = {tree.root}
    pending = [(tree.root, 1)]
    while pending:
        scope, level = pending.pop()
        for box in _openable(scope):
            if box in tree.repeats or level < depth:
                opened.add(box)
                pending.append((box, level + (box not in tree.repeats)))
    return opened


def open_marked(tree: Tree) -> set[Box]:
    """Open the scopes that hold marked nodes, level by level while the picture stays drawable."""
    opened, level, boxes = {tree.root}, [tree.root], len(tree.root.children)
    while level:
        level = [b for scope in level for b in _openable(scope) if any(n.mark for n in leaves(b))]
        boxes += sum(len(box.children) - 1 for box in level)
        if boxes > _MARKED_BOXES:
            break
        opened.update(level)
    return opened


def open_to_fit(tree: Tree) -> set[Box]:
    """Open as much as fits a page, from the top down.

    Of a level that does not fit whole, open one example of each design, the largest first.
    """
    opened, level = {tree.root}, [tree.root]
    most_rows = max(_PAGE_ROWS, _rows(tree.root, opened))

    def attempt(boxes: list[Box]) -> bool:
        trial = opened.union(*map(_wrappers, boxes))
        count = 1 + sum(len(scope.children) - 1 for scope in trial)
        if count > _PAGE_BOXES or _rows(tree.root, trial) > most_rows:
            return False
        opened.update(trial)
        return True

    while level:
        closed = [box for scope in level for box in _openable(_wrappers(scope)[-1])]
        level = [box for box in closed if not _is_unit(_wrappers(box)[-1], tree)]
        if not attempt(level):
            examples: dict[tuple[str, ...], Box] = {}
            for box in sorted(level, key=lambda box: -_size(box, tree)):
                examples.setdefault(tuple(node.op for node in leaves(box)), box)
            level = [box for box in examples.values() if attempt([box])]
    return opened


def _wrappers(box: Box) -> list[Box]:
    """Return a scope and, for as long as it is all that one holds, the scope inside."""
    found = [box]
    while len(found[-1].children) == 1 and found[-1].children[0].children:
        found.append(found[-1].children[0])
    return found


def _openable(scope: Box) -> list[Box]:
    """Return the scopes in a scope, less those of one op. A branch or a loop's body is kept."""
    has_bodies = any(box.node and box.node.category is Category.CONTROL for box in scope.children)
    return [box for box in scope.children if box.children and (has_bodies or _has_several(box))]


def _has_several(box: Box) -> bool:
    return len(list(islice(leaves(box), 2))) > 1


def _is_unit(box: Box, tree: Tree) -> bool:
    """Tell whether a box reads best as a whole: minor work, or one layer made of several ops."""
    if box in tree.minor:
        return True
    if box in tree.repeats:
        return False
    parts = [child for child in box.children if child not in tree.minor]
    if len(parts) > _LAYER_OPS or any(child.children for child in parts):
        return False
    nodes = list(leaves(box))
    kinds = [node.category for node in nodes if node.category in LAYERS]
    if len(kinds) > 1 or any(node.category is Category.CONTROL for node in nodes):
        return False
    has_weights = any(tree.skeleton.contents[node].stored for node in nodes)
    return has_weights or (tree.has_layers and not kinds)


def _size(box: Box, tree: Tree) -> int:
    return sum(1 + len(tree.skeleton.contents[node].hidden) for node in leaves(box))


def _rows(scope: Box, opened: set[Box]) -> float:
    """Estimate the height of an open scope."""
    ends: dict[Box, float] = {}
    for box in flow_order(scope.children):
        height = _rows(box, opened) if box in opened else 1
        ends[box] = height + max((ends.get(read, 0) for read in box.reads), default=0)
    return max(ends.values(), default=0) + _FRAME_ROWS * (len(scope.children) > 1)
