"""Finishes a graph that the interpreter has made."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import replace

from exporter.ir import Graph, Node, NodeKind, Scope, Work
from exporter.ops import Role, stored_as, stored_roles
from exporter.readers.aten.ops.table import TABLE


def drop_unread(graph: Graph, incidental: Container[Node]) -> None:
    """Remove what was needed only to follow the code, in place. All parameters stay."""
    readers = Counter(each for node in graph.walk() for each in node.producers())

    def sweep(graph: Graph) -> None:
        kept = []
        for node in reversed(graph.nodes):
            for body in node.bodies:
                sweep(body.graph)
            is_empty = node.op == "If" and not any(body.graph.nodes for body in node.bodies)
            is_unlearned = node.kind.is_stored and node.kind is not NodeKind.PARAMETER
            is_optional = is_empty or node in incidental or is_unlearned
            if readers[node] or not is_optional:
                kept.append(node)
                if node.kind is NodeKind.PARAMETER and not readers[node]:
                    node.attrs["unused"] = True
            else:
                readers.subtract(node.producers())
        graph.nodes = kept[::-1]

    graph.nodes.sort(key=lambda node: node.kind is NodeKind.OP or node.kind is NodeKind.OUTPUT)
    sweep(graph)


def mark_weights(graph: Graph, is_frozen: bool) -> None:
    """Find the constants that are weights: in a frozen module, or in a traced function."""
    constants = [each for each in graph.nodes if each.kind is NodeKind.CONSTANT]
    roles = stored_roles(graph, TABLE) if any(each.outputs[0].shape for each in constants) else {}
    is_function = all(each.kind is not NodeKind.PARAMETER for each in graph.nodes)
    for node in constants:
        own = roles.get(node, set())
        counts_as = stored_as(node, own)
        may_be = is_frozen or (is_function and Role.WEIGHT in own)
        if may_be and counts_as is not NodeKind.CONSTANT:
            node.work = replace(node.work or Work(), stores=counts_as)


def nest_in_bodies(graph: Graph) -> None:
    """Move each weight that only one body reads into it, and make its scopes relative, in place."""
    outer: dict[Graph, Scope] = {
        body.graph: node.scope for node in graph.walk() for body in node.bodies
    }
    reading: defaultdict[Node, set[Graph]] = defaultdict(set)
    for each in graph.graphs():
        for node in each.nodes:
            for producer in node.producers():
                reading[producer].add(each)
    moved: defaultdict[Graph, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.kind.is_stored and len(reading[node]) == 1:
            (body,) = reading[node]
            if body in outer and node.scope[: len(outer[body])] == outer[body] != node.scope:
                moved[body].append(node)
    gone = {node for nodes in moved.values() for node in nodes}
    graph.nodes = [node for node in graph.nodes if node not in gone]
    for body, scope in outer.items():
        body.nodes[:0] = moved[body]
        for node in body.nodes:
            if node.scope[: len(scope)] == scope:
                node.scope = node.scope[len(scope) :]
