"""Folds each scope at some depth into one node that keeps all its ports."""

from __future__ import annotations

from collections import defaultdict

from exporter.ir import Graph, Node, NodeKind, Scope, Value
from exporter.ir.copying import copy_node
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
        folded.mark = next((member.mark for member in members if member.mark), None)
        places.update(dict.fromkeys(members, folded))
    kept = {node: copy_node(node) for node in flat.nodes if node not in places}
    places.update(kept)
    _connect(flat, places, kept, depth)
    nodes = list(dict.fromkeys(places[node] for node in flat.nodes))
    return Graph(graph.name, nodes, graph.format, graph.native)


def _groups(flat: Graph, depth: int) -> dict[Scope, list[Node]]:
    groups: dict[Scope, list[Node]] = defaultdict(list)
    for node, scope in untangled_scopes(flat.nodes).items():
        if len(scope) >= depth and node.kind not in (NodeKind.INPUT, NodeKind.OUTPUT):
            groups[scope[:depth]].append(node)
    return {scope: members for scope, members in groups.items() if len(members) > 1}


def _connect(flat: Graph, places: dict[Node, Node], kept: dict[Node, Node], depth: int) -> None:
    ports = {value: copy.outputs[value.port] for n, copy in kept.items() for value in n.outputs}

    def port(value: Value) -> Value:
        if value not in ports:
            inner = "/".join((*value.producer.scope[depth:], value.producer.name))
            ports[value] = places[value.producer].add_output(
                value.dtype,
                value.shape,
                layout=value.layout,
                name=value.name,
                port_name=inner.rstrip("/") or None,
            )
        return ports[value]

    taken: set[tuple[Node, Value]] = set()
    controls: dict[Node, dict[Node, None]] = defaultdict(dict)
    for node in flat.nodes:
        place = places[node]
        for value in node.inputs:
            if node in kept:
                place.inputs.append(value and port(value))
            elif value and places[value.producer] is not place and (place, value) not in taken:
                taken.add((place, value))
                place.inputs.append(port(value))
        for producer in node.control_inputs:
            if node in kept or places[producer] is not place:
                controls[place][places[producer]] = None
    for place, producers in controls.items():
        place.control_inputs = tuple(producers)
