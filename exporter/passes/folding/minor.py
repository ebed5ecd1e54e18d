"""Boxes the ops that would bury the main flow: masks, spelled-out formulas, rows of reshapes."""

from __future__ import annotations

from collections import Counter, defaultdict

from exporter.ir import Category, Node, NodeKind
from exporter.ir.algorithms import strong_components
from exporter.passes.boxes.tree import Box, enclose, flow_order
from exporter.passes.folding.skeleton import Skeleton
from exporter.passes.structure.boxing import LAYER, SIDE_WORK

_ARITHMETIC = (Category.ELEMENTWISE, Category.REDUCTION)
_SHORTEST_FORMULA = 4


def box_minor_work(root: Box, skeleton: Skeleton) -> set[Box]:
    """Box minor work in every scope of a tree, in place, and return the new, nameless boxes."""
    side = _side_work(skeleton)
    readers = Counter(each for node in skeleton.graph.nodes for each in set(node.producers()))
    made: set[Box] = set()
    for scope in list(root.scopes()):
        if scope.role in (LAYER, SIDE_WORK):
            continue
        if side is not None:
            made.update(_enclose(scope, _connected(scope, side)))
            made.update(_enclose(scope, _formulas(scope, skeleton)))
        made.update(_enclose(scope, _reshapes(scope, readers)))
    return made


def _enclose(scope: Box, groups: list[list[Box]]) -> list[Box]:
    boxes = [Box("", children=group) for group in groups if len(group) < len(scope.children)]
    enclose(scope, boxes)
    return boxes


def _side_work(skeleton: Skeleton) -> set[Node] | None:
    """Return the ops that come before every layer. Without layers, no op is minor: `None`."""
    main = {n for n, held in skeleton.contents.items() if held.own[0] in skeleton.flow.main}
    if not main:
        return None
    read = {producer for node in skeleton.graph.nodes for producer in node.producers()}
    return {
        node
        for node in skeleton.graph.nodes
        if node.kind is NodeKind.OP and node not in main and not node.mark
        if node.category is not Category.CONTROL or node not in read
    }


def _connected(scope: Box, side: set[Node]) -> list[list[Box]]:
    """Group connected side work, but never across a box that lies between two parts of it."""
    ordered = flow_order(scope.children)
    stages: dict[Box, int] = {}
    neighbours: dict[Box, list[Box]] = defaultdict(list)
    for box in ordered:
        passed = (stages.get(read, 0) + (read.node not in side) for read in box.reads)
        stages[box] = max(passed, default=0)
        for read in box.reads:
            if box.node in side and read.node in side and stages.get(read) == stages[box]:
                neighbours[box].append(read)
                neighbours[read].append(box)
    leaders = {
        b: each[0] for each in strong_components(ordered, neighbours.__getitem__) for b in each
    }
    groups: dict[Box, list[Box]] = defaultdict(list)
    for box in ordered:
        groups[leaders[box]].append(box)
    return [group for group in groups.values() if len(group) > 1]


def _formulas(scope: Box, skeleton: Skeleton) -> list[list[Box]]:
    """Group the arithmetic that works on one tensor alone, such as a GELU in five ops."""
    origins: dict[Node, Node] = {}
    groups: dict[Node, list[Box]] = defaultdict(list)
    for box in flow_order(scope.children):
        node = box.node
        if (
            node
            and node.category in _ARITHMETIC
            and not (node.mark or skeleton.contents[node].stored)
        ):
            sources = {origins.get(each, each) for each in node.producers()}
            if len(sources) == 1:
                origins[node] = sources.pop()
                groups[origins[node]].append(box)
    return [group for group in groups.values() if len(group) >= _SHORTEST_FORMULA]


def _reshapes(scope: Box, readers: Counter[Node]) -> list[list[Box]]:
    """Group each unbranched row of ops that only rearrange one tensor."""
    rows: list[list[Box]] = []
    ends: dict[Node, list[Box]] = {}
    for box in flow_order(scope.children):
        node = box.node
        if not node or node.category is not Category.MOVEMENT or node.mark:
            continue
        producer, *others = set(node.producers()) or (None,)
        if producer and not others:
            row = ends.pop(producer, []) if readers[producer] == 1 else []
            if not row:
                rows.append(row)
            row.append(box)
            ends[node] = row
    return [row for row in rows if len(row) > 1]
