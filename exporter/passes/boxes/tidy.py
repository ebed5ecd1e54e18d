"""Tucks away what buries a scope's main flow: weights, masks, shape arithmetic, argument lists.

No box made here is both left and entered again by the flow, so none draws a false cycle.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from itertools import groupby

from exporter.ir import Category, Graph, NodeKind
from exporter.passes.boxes.tree import Box, enclose, flow_order
from exporter.passes.side_work import LONG_LIST, Flow, list_stem, trace_flow

_BUSY = 10
"""A scope that shows no more children than this is left as its author wrote it."""
_WORTH_A_BOX = 3
_FEW_WEIGHTS = 4
"""So many bury nothing, and are likely the scope's own: they keep their paths."""


def tidy(root: Box, graph: Graph) -> None:
    """Rearrange every busy scope of a graph's tree, in place."""
    flow = trace_flow(graph)
    if not flow.main:  # Without a single layer, what is done to the inputs is the model.
        flow = replace(flow, main=flow.from_inputs)
    for scope in list(root.scopes()):
        for group in (_argument_lists, _steps):
            if len(scope.shown()) > _BUSY:
                enclose(scope, group(scope))
        if len(scope.shown()) > _BUSY:
            enclose(scope, _side_work(scope, flow))


def _argument_lists(scope: Box) -> list[Box]:
    """Box the inputs, or the outputs, that share a stem: `past.0.key`, `past.0.value`, ..."""
    lists: dict[tuple[NodeKind, str], list[Box]] = defaultdict(list)
    for child in scope.children:
        if child.kind in (NodeKind.INPUT, NodeKind.OUTPUT):
            lists[child.kind, list_stem(child.name)].append(child)
    return [
        Box(stem or f"{kind}s", children=members)
        for (kind, stem), members in lists.items()
        if len(members) >= LONG_LIST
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


def _side_work(scope: Box, flow: Flow) -> list[Box]:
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
    if len(weights := [box for box in ordered if box.kind and box.kind.is_weight]) <= _FEW_WEIGHTS:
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


def _is_side_work(box: Box, flow: Flow) -> bool:
    if box.node is None or box.node in flow.main or box.node.category is Category.CONTROL:
        return False
    return box.kind not in (NodeKind.INPUT, NodeKind.OUTPUT)


def _box_for(members: list[Box], reader: Box | None, flow: Flow) -> Box | None:
    nodes = [box.node for box in members if box.node and box.kind is not NodeKind.CONSTANT]
    origins = {flow.from_inputs[node].name for node in nodes if node in flow.from_inputs}
    if nodes and not origins and reader and reader.kind is NodeKind.OP:
        return Box(reader.name, children=[*members, reader])
    if len(nodes) < _WORTH_A_BOX:
        return None
    if origins:
        return Box(f"prepare_{'inputs' if len(origins) > 1 else min(origins)}", children=members)
    if any(node in flow.from_parameters or node.kind.is_weight for node in nodes):
        return Box("weights", children=members)
    reads_shapes = any(node.category is Category.SHAPE for node in nodes)
    return Box("shapes" if reads_shapes else "constants", children=members)
