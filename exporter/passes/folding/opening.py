"""Chooses the scopes to open. All others are drawn as one box each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from exporter.ir import Category, Node
from exporter.passes.boxes.tree import Box, flow_order
from exporter.passes.folding.skeleton import Skeleton
from exporter.passes.side_work import LAYERS
from exporter.passes.structure.boxing import LAYER, SIDE_WORK

_SMALL_PAGE, _PAGE, _LARGE_PAGE = (48, 24), (56, 32), (80, 42)
"""Boxes and rows: for a model that opens whole, for most, and for what holds a major share."""
_FRAME_ROWS = 0.5
"""The room that an open scope's frame and title take."""
_MARKED_BOXES = 400
_LAYER_OPS = 12
"""The most ops that one layer is spelled out in, as a normalization often is."""
_NEGLIGIBLE, _MAJOR = 0.01, 0.1


@dataclass(frozen=True, slots=True)
class Tree:
    """A skeleton's boxes, and what is known of those that are not scopes of the model."""

    root: Box
    skeleton: Skeleton
    repeats: dict[Box, int]
    minor: set[Box]
    shares: Mapping[Node, float]
    """Of the model's parameters and multiply-accumulates, for the nodes that have any."""
    classes: Mapping[Box, str]


def open_to_depth(tree: Tree, depth: int) -> set[Box]:
    """Open the scopes above a depth. A run of identical blocks is not a level of its own.

    Nor is a box of ours around all that a scope has, which would show nothing.
    """
    opened = {tree.root}
    pending = [(tree.root, 1)]
    while pending:
        scope, level = pending.pop()
        boxes = list(_openable(scope))
        for box in boxes:
            is_free = box in tree.repeats or (len(boxes) == 1 and box.role == "layers")
            if is_free or level < depth:
                opened.add(box)
                pending.append((box, level if is_free else level + 1))
    return opened


def open_marked(tree: Tree) -> set[Box]:
    """Open the scopes that hold marked nodes, level by level while the picture stays drawable."""
    opened, level, boxes = {tree.root}, [tree.root], len(tree.root.children)
    while level:
        level = [b for scope in level for b in _openable(scope) if any(n.mark for n in b.leaves())]
        boxes += sum(len(box.children) - 1 for box in level)
        if boxes > _MARKED_BOXES:
            break
        opened.update(level)
    return opened


def open_to_fit(tree: Tree, asked: set[Box]) -> set[Box]:
    """Open what holds the parameters and multiply-accumulates, once for each design of block.

    A small model opens whole. The scopes that were `asked` for have the first claim to the page.
    """
    page = _Page(tree, asked)
    everything = list(page.candidates(tree.root))
    for box in everything:  # The list grows as we go.
        everything += page.candidates(box)
    if page.attempt(everything, _SMALL_PAGE):
        return page.opened
    scope, seen = tree.root, {page.designs[box] for box in asked}
    while not asked and (boxes := page.candidates(scope)):  # Down to the block that matters most.
        totals: dict[Hashable, float] = defaultdict(float)
        kinds = {box: tree.classes.get(box) or page.designs[box] for box in boxes}
        for box, kind in kinds.items():
            totals[kind] += page.shares[box]
        scope = max(boxes, key=lambda box: (totals[kinds[box]], page.shares[box]))
        if not page.attempt([scope], _LARGE_PAGE):
            break
        seen.add(page.designs[scope])
    tried = set(page.opened)
    lists: list[Box] = []
    while boxes := [box for box in everything if box not in tried and page.is_in_sight(box)]:
        tried.add(box := max(boxes, key=page.shares.__getitem__))
        if page.designs[box] not in seen:
            share = page.shares[box] / (page.shares[tree.root] or 1)
            if share >= _NEGLIGIBLE and page.attempt(
                [box], _LARGE_PAGE if share > _MAJOR else _PAGE
            ):
                seen.add(page.designs[box])
        elif all(page.is_block(each) for each in _wrappers(box)[-1].children):
            lists.append(box)
    page.attempt(lists, _PAGE)  # The other stages, with their blocks closed.
    return page.opened


class _Page:
    """The scopes that are open so far, and what each box holds."""

    def __init__(self, tree: Tree, asked: set[Box]) -> None:
        self._tree = tree
        self.opened = {tree.root}.union(*map(_wrappers, asked))
        self.shares: dict[Box, float] = {}
        self.designs: dict[Box, Hashable] = {}
        """Equal for boxes with the same kinds of layer, however often and however wide."""
        self._parents: dict[Box, Box] = {}
        numbers: dict[Hashable, int] = {}
        for scope in reversed(list(tree.root.scopes())):
            for box in scope.children:
                self._parents[box] = scope
                if box.node:
                    held = tree.skeleton.contents[box.node]
                    shares = (tree.shares.get(node, 0) for node in (*held.own, *held.hidden))
                    self.shares[box] = sum(shares) if tree.shares else 1 + len(held.hidden)
                    self.designs[box] = box.node.op
            self.shares[scope] = sum(map(self.shares.__getitem__, scope.children))
            parts = [box for box in scope.children if self.shares[box] or not tree.shares]
            design = frozenset(map(self.designs.__getitem__, parts))
            if len(scope.children) == 1 and scope.children[0].children:
                self.designs[scope] = self.designs[scope.children[0]]
            else:
                self.designs[scope] = numbers.setdefault(design, len(numbers))

    def candidates(self, scope: Box) -> list[Box]:
        """Return the scopes in a scope that are worth opening."""
        inner = scope if scope is self._tree.root else _wrappers(scope)[-1]
        return [box for box in _openable(inner) if self.is_block(box)]

    def is_block(self, box: Box) -> bool:
        """Tell a scope that is more than one layer, and more than arithmetic."""
        if not box.children or _is_unit(_wrappers(box)[-1], self._tree):
            return False
        return bool(self.shares[box]) or any(n.category is Category.CONTROL for n in box.leaves())

    def is_in_sight(self, box: Box) -> bool:
        """Tell whether the scope around a box is open."""
        return self._parents[box] in self.opened

    def attempt(self, boxes: list[Box], room: tuple[int, int]) -> bool:
        """Open some scopes if there is room for that many boxes and rows."""
        trial = self.opened.union(*map(_wrappers, boxes))
        if 1 + sum(len(scope.children) - 1 for scope in trial) > room[0]:
            return False
        if _rows(self._tree.root, trial) > max(room[1], _rows(self._tree.root, self.opened)):
            return False
        self.opened = trial
        return True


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
    return len(box.leaves()) > 1


def _is_unit(box: Box, tree: Tree) -> bool:
    """Tell whether a box reads best as a whole: minor work, or one layer made of several ops."""
    if box in tree.minor or box.role in (LAYER, SIDE_WORK):
        return True
    if box in tree.repeats:
        return False
    parts = [x for x in box.children if x not in tree.minor and x.role not in (LAYER, SIDE_WORK)]
    if len(parts) > _LAYER_OPS or any(child.children for child in parts):
        return False
    nodes = box.leaves()
    kinds = [node.category for node in nodes if node.category in LAYERS]
    if len(kinds) > 1 or any(node.category is Category.CONTROL for node in nodes):
        return False
    has_weights = any(tree.skeleton.contents[node].stored for node in nodes)
    return has_weights or (bool(tree.shares) and not kinds)


def _rows(scope: Box, opened: set[Box]) -> float:
    """Estimate the height of an open scope."""
    ends: dict[Box, float] = {}
    for box in flow_order(scope.children):
        height = _rows(box, opened) if box in opened else 1
        ends[box] = height + max((ends.get(read, 0) for read in box.reads), default=0)
    return max(ends.values(), default=0) + _FRAME_ROWS * (len(scope.children) > 1)
