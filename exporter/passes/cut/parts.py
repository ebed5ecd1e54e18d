"""Decides what a cut keeps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from exporter.errors import UsageError
from exporter.ir import Category, Graph, Node, NodeKind, Value
from exporter.passes.cut.rewrite import Part


def needed_part(
    graph: Graph, feeds: Sequence[Value], fetches: Sequence[Value], targets: Sequence[Node]
) -> Part:
    """Return what must run for the fetches and targets, as TensorFlow's rewrite for execution."""
    fed = set(feeds)
    if both := next((value for value in fetches if value in fed), None):
        raise UsageError(f"{both.producer.path}:{both.port} is both fed and fetched. Choose one.")
    # To wait for a placeholder is to wait for what is fed in its place.
    placeholders = {v.producer: v for v in feeds if v.producer.kind is NodeKind.INPUT}
    side_effects = _side_effects(graph)
    used: set[Value] = set()
    awaited: dict[Node, Value] = {}
    needed: set[Node] = set()
    pending = [*targets, *(value.producer for value in fetches)]
    while pending:
        node = pending.pop()
        if node in needed:
            continue
        needed.add(node)
        for value in node.inputs:
            if value in fed:
                used.add(value)
            elif value:
                pending.append(value.producer)
        for control in node.control_inputs:
            if control in placeholders:
                awaited[control] = placeholders[control]
            else:
                pending.append(control)
        if node.bodies or node in side_effects:
            pending += (inner for body in node.bodies for inner in body.graph.nodes)
            pending += side_effects.get(node, ())
    used.update(awaited.values())
    used_feeds = [value for value in dict.fromkeys(feeds) if value in used]
    return Part(needed, used_feeds, dict.fromkeys(fetches), awaited)


def _side_effects(graph: Graph) -> dict[Node, list[Node]]:
    """Map each inlined loop or branch to the ops in its bodies that nothing reads."""
    callers = {(*n.scope, n.name): n for n in graph.nodes if n.category is Category.CONTROL}
    found: dict[Node, list[Node]] = defaultdict(list)
    if callers:
        read = {producer for node in graph.nodes for producer in node.producers()}
        for node in graph.nodes:
            if node not in read and node.kind is NodeKind.OP:
                around = (callers.get(node.scope[:n]) for n in range(len(node.scope) - 1, 0, -1))
                if caller := next(filter(None, around), None):
                    found[caller].append(node)
    return found


def bounded_part(graph: Graph, inside: Collection[Node]) -> Part:
    """Return some nodes of a graph without bodies, their weights, and the values that cross."""
    read = [v for node in graph.nodes if node in inside for v in node.inputs if v]
    stored = {v.producer for v in read if v.producer.kind.is_stored and not v.producer.inputs}
    kept = {*inside, *stored}
    feeds = dict.fromkeys(value for value in read if value.producer not in kept)
    return Part(kept, feeds, leaving(graph, inside))


def leaving(graph: Graph, inside: Collection[Node]) -> list[Value]:
    """Return the values that ops inside compute for readers outside."""
    read = (value for node in graph.nodes if node not in inside for value in node.inputs if value)
    crossing = (v for v in read if v.producer in inside and v.producer.kind is NodeKind.OP)
    return list(dict.fromkeys(crossing))


def neighbourhood(graph: Graph, centre: Collection[Node], hops: int) -> set[Node]:
    """Return the nodes within some edges of the centre, but not by way of a shared weight."""
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for producer in node.producers():
            readers[producer].append(node)
    found, edge = set(centre), set(centre)
    for _ in range(min(hops, len(graph.nodes))):
        reached = {other for node in edge for other in (*node.producers(), *readers[node])} - found
        found |= reached
        edge = {node for node in reached if not node.kind.is_stored}
    return found
