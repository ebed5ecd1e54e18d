"""A whole copy of a graph, for a caller that will change it."""

from __future__ import annotations

from dataclasses import replace

from exporter.ir import Graph, Node
from exporter.ir.copying import copy_node


def duplicate(graph: Graph) -> tuple[Graph, dict[Node, Node]]:
    """Return the copy, with its bodies, and what stands in it for each node."""
    graphs = {each: replace(each) for each in graph.graphs()}
    copies = {node: copy_node(node) for each in graphs for node in each.nodes}
    for each in graphs.values():
        each.nodes = [copies[node] for node in each.nodes]
    for node, copy in copies.items():
        copy.inputs = [x and copies[x.producer].outputs[x.port] for x in node.inputs]
        if node.control_inputs or node.bodies:
            copy.control_inputs = tuple(copies[each] for each in node.control_inputs)
            copy.bodies = tuple(replace(body, graph=graphs[body.graph]) for body in node.bodies)
    return graphs[graph], copies
