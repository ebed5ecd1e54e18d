"""Scopes for formats that record them only in names, or not at all."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial

from exporter import limits
from exporter.ir import Category, Graph, Node, NodeKind, Scope
from exporter.ir.graph import common_scope
from exporter.ir.work import MULTIPLYING


def split_path(path: str, separator: str = "/") -> tuple[Scope, str]:
    """Return the scope and the name in a path. Empty segments are dropped."""
    *scope, name = [part for part in path.split(separator) if part] or [""]
    return tuple(scope), name


def scope_ops_by_weights(graph: Graph) -> None:
    """Give a graph without scopes those of its weights, in place.

    An op joins the layer of the weights it reads. An op without weights joins the deepest scope
    that holds both the last layer that it depends on and the first that depends on it, so an
    activation or a residual sum stays in its block and no scope is left and then entered again.
    """
    ops = [node for node in graph.nodes if node.kind is NodeKind.OP]
    layers = _layers(ops)
    # Positions in `ops` of the nearest layers. The model's inputs come before any layer.
    upstream: dict[Node, int] = dict.fromkeys(graph.inputs, -1)
    downstream: dict[Node, int] = {}
    for position, node in enumerate(ops):
        if node in layers:
            upstream[node] = downstream[node] = position
        elif seen := [upstream[each] for each in node.producers() if each in upstream]:
            upstream[node] = max(seen)
    for node in reversed(ops):
        if node in downstream:
            for producer in node.producers():
                if producer not in layers:
                    downstream[producer] = min(downstream[node], downstream.get(producer, len(ops)))
    for node in ops:
        if node in downstream and not node.scope and upstream.get(node) != -1:
            nearest = downstream[node], upstream.get(node, downstream[node])
            node.scope = common_scope(layers[ops[position]] for position in nearest)


def _layers(ops: list[Node]) -> dict[Node, Scope]:
    """Return the scope of each op that applies a weight.

    An op that only prepares weights, by transposing or dequantising them, counts as a weight.
    A product with a weight that has no scope joins the layer of the bias that is added to it.
    """
    layers: dict[Node, Scope] = {}
    prepared: dict[Node, list[Scope]] = {}
    unscoped: set[Node] = set()
    for node in ops:
        weights: list[Scope] = []
        data: list[Node] = []
        for producer in node.producers():
            if producer.kind.is_weight or producer in prepared:
                weights += prepared.get(producer, [producer.scope])
            elif producer.kind is not NodeKind.CONSTANT:
                data.append(producer)
        if weights and not data:
            prepared[node] = [common_scope(filter(None, weights))]
        elif any(weights):
            layers[node] = common_scope(filter(None, weights))
            if node.category is Category.ELEMENTWISE:
                layers.update(dict.fromkeys(unscoped.intersection(data), layers[node]))
        elif weights:
            unscoped.add(node)
    return layers


def scope_by_neighbours(graph: Graph, loose: list[Node], placed: set[Node]) -> None:
    """Put each op that a tool added into the deepest scope that holds its neighbours, in place.

    A product that a norm was folded into goes beside what is left of that norm, a bias.
    """
    upstream = {node: node.scope for node in placed if node.kind is NodeKind.OP}
    for node in loose:
        if scopes := [upstream[each] for each in node.producers() if each in upstream]:
            upstream[node] = max(scopes, key=len)
    downstream: dict[Node, Scope] = {}
    for node in reversed(graph.nodes):
        scope = node.scope if node in placed else downstream.get(node)
        if scope is not None:
            for producer in node.producers():
                downstream[producer] = common_scope([scope, downstream.get(producer, scope)])
    for node in loose:
        if node in downstream:
            node.scope = common_scope([downstream[node], upstream.get(node, downstream[node])])
    unplaced = set(loose)
    for node in graph.nodes:
        is_bias = node in placed and node.category is Category.ELEMENTWISE
        if is_bias and "norm" in (node.original_name or node.path).lower():
            for each in unplaced.intersection(node.producers()):
                each.scope = node.scope[:-1] if each.category in MULTIPLYING else each.scope


def place_with_readers(graph: Graph, stored: Iterable[Node] | None = None) -> None:
    """Move each weight or constant whose scope holds no op beside one of its readers, in place.

    That is the reader whose scope its name fits best, or else the first that applies it to
    something. With `stored`, only those nodes can move.
    """
    scopes = {node.scope for node in graph.nodes if node.kind is NodeKind.OP}
    limits.NESTING.check(max(map(len, scopes), default=0))
    occupied = {scope[:depth] for scope in scopes for depth in range(1, len(scope) + 1)}
    if stored is None:
        stored = (node for node in graph.nodes if node.kind.is_stored)
    readers: dict[Node, list[Node]] = {node: [] for node in stored if node.scope not in occupied}
    for node in graph.nodes:
        if node.kind is NodeKind.OP:
            for producer in node.producers():
                if producer in readers:
                    readers[producer].append(node)
    for node, found in readers.items():
        best = max(found, key=partial(_fit, node.path)) if found[1:] else next(iter(found), node)
        if best.scope != node.scope:
            node.original_name = node.original_name or node.path
            node.scope = best.scope


def move_stored_to_readers(graph: Graph) -> None:
    """Move weights, constants and the ops that prepare them to their first reader, in place."""
    stored: set[Node] = set()
    for node in graph.nodes:
        is_prepared = node.kind is NodeKind.OP and node.inputs and not node.bodies
        if node.kind.is_stored or (is_prepared and stored.issuperset(node.producers())):
            stored.add(node)
    scopes: dict[Node, Scope] = {}
    for node in reversed(graph.nodes):
        if node.kind is NodeKind.OP:
            readers_scope = scopes.get(node, node.scope)
            scopes |= dict.fromkeys(stored.intersection(node.producers()), readers_scope)
    for node, scope in scopes.items():
        if scope != node.scope:
            node.original_name, node.scope = node.original_name or node.path, scope


def sink_weights(graph: Graph) -> None:
    """Move each weight that only one body reads into it, or its layer would lie on both sides."""
    readers: dict[Node, set[Graph]] = defaultdict(set)
    for each in graph.graphs():
        for node in each.nodes:
            for producer in node.producers():
                if producer.kind.is_weight:
                    readers[producer].add(each)
    homes: dict[Graph, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        home = readers[node].pop() if len(readers.get(node, ())) == 1 else graph
        if home is not graph:
            node.original_name = node.original_name or node.path
        homes[home].append(node)
    graph.nodes = homes.pop(graph, [])
    for body, weights in homes.items():
        body.nodes[:0] = weights


def _fit(path: str, reader: Node) -> tuple[float, bool]:
    dotted = f".{path.replace('/', '.')}."
    named = sum(f".{part}." in dotted for part in reader.scope)
    return 2 * named - len(reader.scope) if named else -math.inf, len(reader.inputs) > 1


def classes_along(scope: Scope, classes: Mapping[Scope, str]) -> tuple[str, ...]:
    """Return a node's `scope_classes`, given the class of each module that is running."""
    return tuple(classes.get(scope[: level + 1], "") for level in range(len(scope)))
