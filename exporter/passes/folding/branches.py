"""Keeps in sight a branch that computes nothing, which would vanish when bodies are opened."""

from __future__ import annotations

from dataclasses import replace

from exporter.ir import BodyKind, Graph, Node, NodeKind
from exporter.ir.copying import copy_node

_BRANCHES = (BodyKind.TRUE, BodyKind.FALSE, BodyKind.CASE)


def fill_empty_branches(graph: Graph) -> Graph:
    """Return a graph in which the results of each such branch pass through an op `unchanged`."""
    empty = {
        body.graph
        for node in graph.walk()
        for body in node.bodies
        if body.kind in _BRANCHES and all(n.kind is not NodeKind.OP for n in body.graph.nodes)
    }
    if not empty:
        return graph
    nodes = {node: copy_node(node) for node in graph.walk()}
    graphs = {each: replace(each, nodes=[nodes[n] for n in each.nodes]) for each in graph.graphs()}
    for node, copy in nodes.items():
        copy.inputs = [value and nodes[value.producer].outputs[value.port] for value in node.inputs]
        copy.control_inputs = tuple(nodes[each] for each in node.control_inputs)
        copy.bodies = tuple(replace(body, graph=graphs[body.graph]) for body in node.bodies)
    for branch in (graphs[each] for each in empty):
        for result in branch.outputs:
            if value := result.inputs[0]:
                relay = Node("unchanged", "", inputs=[value])
                result.inputs = [relay.add_output(value.dtype, value.shape)]
                branch.nodes.append(relay)
    return graphs[graph]
