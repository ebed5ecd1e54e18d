"""Scopes from the cells that MindSpore records, with one scope for each call of a cell."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from exporter.ir import Graph, Node, NodeKind, Scope
from exporter.ir.graph import common_scope
from exporter.readers.toolkit.scopes import sink_weights, split_path

_SEARCH_NODES = 500
"""After this many nodes outside a cell, we take what comes back to it for another call."""


def cells(domain: str) -> Scope:
    """Return `("block", "fc")` for `Default/block-Block/fc-Dense/MatMul-op0`."""
    parts, _ = split_path(domain)
    return tuple(part.rpartition("-")[0] or part for part in parts if part != "Default")


@dataclass(slots=True)
class _Call:
    scope: Scope
    start: int
    members: set[Node] = field(default_factory=set)


def separate_calls(graph: Graph) -> None:
    """Start a new scope (`relu_2`) where data that has left a cell comes back to it, in place."""
    ops = [node for node in graph.nodes if node.kind is NodeKind.OP]
    positions = {node: position for position, node in enumerate(ops)}
    taken = {node.scope[: depth + 1] for node in ops for depth in range(len(node.scope))}
    calls: dict[Scope, _Call] = {}
    counts: Counter[Scope] = Counter()
    for position, node in enumerate(ops):
        scope: Scope = ()
        for name in node.scope:
            cell = (*scope, name)
            if cell not in calls:
                calls[cell] = _Call(cell, position)
            elif _comes_back(node, calls[cell], positions):
                counts[cell] += 1
                while (again := (*scope, f"{name}_{counts[cell] + 1}")) in taken:
                    counts[cell] += 1
                calls[cell] = _Call(again, position)
            calls[cell].members.add(node)
            scope = calls[cell].scope
        node.scope = scope
        for producer in node.producers():
            if producer.kind is NodeKind.CONSTANT:
                producer.scope = scope


def _comes_back(node: Node, call: _Call, positions: dict[Node, int]) -> bool:
    def recent(reader: Node) -> Iterable[Node]:
        return (each for each in reader.producers() if positions.get(each, -1) >= call.start)

    outside = [each for each in recent(node) if each not in call.members]
    seen = set(outside)
    for each in outside:  # The list grows as we go.
        for producer in recent(each):
            if producer in call.members or len(seen) > _SEARCH_NODES:
                return True
            if producer not in seen:
                seen.add(producer)
                outside.append(producer)
    return False


def place_weights(main: Graph) -> None:
    """Move each weight, named by its dotted path, into the layer that owns it, in place."""
    sink_weights(main)
    for graph in main.graphs():
        scopes: dict[Node, list[Scope]] = defaultdict(list)
        for node in graph.nodes:
            for producer in node.producers():
                scopes[producer].append(node.scope)
        for node in graph.nodes:
            if node.kind.is_weight:
                _place(node, scopes[node])


def _place(weight: Node, scopes: list[Scope]) -> None:
    path, name = split_path(weight.name, ".")
    own = [scope for scope in scopes if path and scope[-len(path) :] == path]
    own = own or [scope for scope in scopes if path and scope[-1:] == path[-1:]]
    weight.original_name = weight.name
    if own or not scopes:
        weight.scope, weight.name = own[0] if own else path, name
    else:
        weight.scope = common_scope(scopes)
        weight.name = ".".join((*path[len(common_scope([path, weight.scope])) :], name))
