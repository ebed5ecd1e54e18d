"""Scopes for formats that record them only in names, or not at all."""

from __future__ import annotations

from collections.abc import Iterable

from exporter.ir import Graph, Node, NodeKind

Scope = tuple[str, ...]

_WEIGHTS = (NodeKind.PARAMETER, NodeKind.BUFFER)


def split_path(path: str, separator: str = "/") -> tuple[Scope, str]:
    """Return the scope and the name in a path. Empty segments are dropped."""
    *scope, name = [part for part in path.split(separator) if part] or [""]
    return tuple(scope), name


def common_scope(scopes: Iterable[Scope]) -> Scope:
    """Return the deepest scope that holds all of these."""
    distinct = set(scopes)
    first, last = min(distinct, default=()), max(distinct, default=())
    differing = (depth for depth, (a, b) in enumerate(zip(first, last, strict=False)) if a != b)
    return first[: next(differing, len(first))]


def scope_ops_by_weights(graph: Graph) -> None:
    """Give a graph without scopes those of its weights, in place.

    An op joins the layer of the weights it reads. An op without weights joins the deepest scope
    that holds its nearest layers both upstream and downstream, so an activation stays in its
    block and no scope is left and then entered again.
    """
    ops = [node for node in graph.nodes if node.kind is NodeKind.OP]
    layers: dict[Node, Scope] = {}
    for node in ops:
        scopes = [each.scope for each in node.producers() if each.kind in _WEIGHTS and each.scope]
        if scopes:
            layers[node] = common_scope(scopes)
    upstream = dict(layers)
    for node in ops:
        if node not in layers and (
            seen := [upstream[p] for p in node.producers() if p in upstream]
        ):
            upstream[node] = common_scope(seen)
    downstream = dict(layers)
    for node in reversed(ops):
        if node in downstream:
            for producer in node.producers():
                if producer not in layers:
                    scope = downstream[node]
                    downstream[producer] = common_scope([scope, downstream.get(producer, scope)])
    for node in ops:
        if node in downstream and not node.scope:
            node.scope = common_scope([downstream[node], upstream.get(node, downstream[node])])


def place_with_readers(graph: Graph) -> None:
    """Move each weight or constant whose scope holds no op beside its first reader, in place."""
    scopes = {node.scope for node in graph.nodes if node.kind is NodeKind.OP}
    occupied = {scope[:depth] for scope in scopes for depth in range(1, len(scope) + 1)}
    stray = {
        node
        for node in graph.nodes
        if node.kind in (*_WEIGHTS, NodeKind.CONSTANT) and node.scope not in occupied
    }
    for node in graph.nodes:
        if node.kind is NodeKind.OP:
            for producer in node.producers():
                if producer in stray:
                    stray.remove(producer)
                    if producer.scope != node.scope:
                        producer.original_name = producer.original_name or producer.path
                        producer.scope = node.scope
