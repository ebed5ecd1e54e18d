"""Folds each scope at some depth into one node that keeps all its ports."""

from __future__ import annotations

from collections import defaultdict

from exporter.ir import Graph, Node, NodeKind, Scope
from exporter.passes.collapse import collapse
from exporter.passes.inline import inline
from exporter.passes.untangle import untangled_scopes


def fold_to_depth(graph: Graph, depth: int) -> Graph:
    """Return a graph in which each scope `depth` levels down is one node. Bodies count as scopes.

    Inputs and outputs are never folded. A graph with nothing to fold is returned as it is.
    """
    flat = inline(graph)
    groups = _groups(flat, depth)
    if not groups:
        return graph
    places: dict[Node, Node] = {}
    for scope, members in groups.items():
        name = scope[-1] if scope else graph.name or "model"
        folded = Node(f"{len(members):,} nodes", name, scope[:-1])
        places.update(dict.fromkeys(members, folded))
    collapsed = collapse(flat, places)
    for value, port in collapsed.ports.items():
        inner = "/".join((*value.producer.scope[depth:], value.producer.name))
        port.name, port.port_name = value.name, inner.rstrip("/") or None
    return collapsed.graph


def _groups(flat: Graph, depth: int) -> dict[Scope, list[Node]]:
    groups: dict[Scope, list[Node]] = defaultdict(list)
    for node, scope in untangled_scopes(flat.nodes).items():
        if len(scope) >= depth and node.kind not in (NodeKind.INPUT, NodeKind.OUTPUT):
            groups[scope[:depth]].append(node)
    return {scope: members for scope, members in groups.items() if len(members) > 1}
