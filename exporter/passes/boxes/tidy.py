"""Tucks away what buries a scope's main flow: weights, masks, shape arithmetic, argument lists.

No box made here is both left and entered again by the flow, so none draws a false cycle.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

from exporter.ir import Category, Graph, Node, NodeKind
from exporter.passes.boxes.tree import Box, enclose, flow_order

_BUSY = 10
"""A scope that shows no more children than this is left as its author wrote it."""
_WORTH_A_BOX = 3
_FEW_WEIGHTS = 4
"""So many bury nothing, and are likely the scope's own: they keep their paths."""

_LAYERS = {
    Category.MATMUL,
    Category.CONVOLUTION,
    Category.ATTENTION,
    Category.RECURRENT,
    Category.EINSUM,
    Category.EMBEDDING,
    Category.NORMALIZATION,
    Category.POOLING,
}
_WEIGHTS = (NodeKind.PARAMETER, NodeKind.BUFFER)


@dataclass(slots=True)
class _Flow:
    """Where each node's elements come from. Reading only a shape carries nothing along."""

    inputs: dict[Node, Node]
    """For a node that only prepares a model's input, such as a mask, that input."""
    main: set[Node]
    """The nodes at or after a layer: the model proper."""
    weighted: set[Node]
    """The weights, and what is computed from them alone."""


def tidy(root: Box, graph: Graph) -> None:
    """Rearrange every busy scope of a graph's tree, in place."""
    flow = _trace(graph)
    for scope in list(root.scopes()):
        for group in (_argument_lists, _steps):
            if len(scope.shown()) > _BUSY:
                enclose(scope, group(scope))
        if len(scope.shown()) > _BUSY:
            enclose(scope, _side_work(scope, flow))


def _trace(graph: Graph) -> _Flow:
    flow = _Flow({}, set(), set())
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.category is not Category.SHAPE:
            for value in node.inputs:
                if value is not None:
                    readers[value.producer].append(node)

    def downstream(starts: list[Node]) -> dict[Node, Node]:
        origins = {start: start for start in starts}
        for node in starts:  # The list grows as we go.
            for reader in readers.get(node, ()):
                if reader not in origins:
                    origins[reader] = origins[node]
                    starts.append(reader)
        return origins

    fed = downstream(graph.inputs)
    learned = downstream([node for node in graph.nodes if node.kind is NodeKind.PARAMETER])
    layers = [
        node
        for node in graph.nodes
        if node.category in _LAYERS or (node in fed and node in learned)
    ]
    # Without a single layer, what is done to the inputs is the model.
    flow.main = set(downstream(layers) if layers else fed)
    flow.inputs = {node: origin for node, origin in fed.items() if node not in flow.main}
    flow.weighted = (learned.keys() - flow.main) | {n for n in graph.nodes if n.kind in _WEIGHTS}
    return flow


def _argument_lists(scope: Box) -> list[Box]:
    """Box the inputs, or the outputs, that share a stem: `past.0.key`, `past.0.value`, ..."""
    lists: dict[tuple[NodeKind, str], list[Box]] = defaultdict(list)
    for child in scope.children:
        if child.kind in (NodeKind.INPUT, NodeKind.OUTPUT):
            lists[child.kind, re.split(r"\.|_?\d", child.name, maxsplit=1)[0]].append(child)
    return [
        Box(stem or f"{kind}s", children=members)
        for (kind, stem), members in lists.items()
        if len(members) > _WORTH_A_BOX
    ]


def _steps(scope: Box) -> list[Box]:
    """Box each unbroken run of ops that the reader marked as one step."""
    ordered = [box for box in flow_order(scope.children) if box.kind in (NodeKind.OP, None)]
    runs = [(step, list(run)) for step, run in groupby(ordered, lambda b: b.node and b.node.step)]
    return [
        Box(step, children=run)
        for step, run in runs
        if isinstance(step, str) and _WORTH_A_BOX <= len(run) < len(ordered)
    ]


def _side_work(scope: Box, flow: _Flow) -> list[Box]:
    """Box each piece of side work with, or just before, the first box that needs it."""
    ordered = flow_order(scope.children)
    side: set[Box] = set()
    unavailable = set(ordered)
    for box in ordered:
        if _is_side_work(box, flow):
            if not unavailable.isdisjoint(box.reads):
                continue  # It closes a cycle, which a box would spread to its other members.
            side.add(box)
        unavailable.remove(box)
    if len(weights := [box for box in ordered if box.kind in _WEIGHTS]) <= _FEW_WEIGHTS:
        side.difference_update(weights)
    main = [box for box in ordered if box not in side and box.kind in (NodeKind.OP, None)]
    if len(main) < 2:
        return []
    after_all = len(ordered)
    needed_at: dict[Box, int] = {}
    for position, box in reversed(list(enumerate(ordered))):
        place = needed_at.get(box, after_all) if box in side else position
        for read in box.reads:
            needed_at[read] = min(place, needed_at.get(read, after_all))
    pieces: dict[int, list[Box]] = defaultdict(list)
    for box in ordered:
        if box in side and (box in needed_at or box.kind is NodeKind.OP):
            pieces[needed_at.get(box, after_all)].append(box)
    boxes = (
        _box_for(members, ordered[place] if place < after_all else None, flow)
        for place, members in pieces.items()
    )
    return [box for box in boxes if box]


def _is_side_work(box: Box, flow: _Flow) -> bool:
    if box.node is None or box.node in flow.main or box.node.category is Category.CONTROL:
        return False
    return box.kind not in (NodeKind.INPUT, NodeKind.OUTPUT)


def _box_for(members: list[Box], reader: Box | None, flow: _Flow) -> Box | None:
    nodes = [box.node for box in members if box.node and box.kind is not NodeKind.CONSTANT]
    origins = {flow.inputs[node].name for node in nodes if node in flow.inputs}
    if nodes and not origins and reader and reader.kind is NodeKind.OP:
        return Box(reader.name, children=[*members, reader])
    if len(nodes) < _WORTH_A_BOX:
        return None
    if origins:
        return Box(f"prepare_{'inputs' if len(origins) > 1 else min(origins)}", children=members)
    if any(node in flow.weighted for node in nodes):
        return Box("weights", children=members)
    reads_shapes = any(node.category is Category.SHAPE for node in nodes)
    return Box("shapes" if reads_shapes else "constants", children=members)
