"""Replaces groups of nodes by one node each, and keeps every edge between groups."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from exporter.ir import Graph, Node, Value
from exporter.ir.copying import copy_node


class Collapsed(NamedTuple):
    """A new graph, and how it stands to the old one."""

    graph: Graph
    places: dict[Node, Node]
    """From each old node to its copy, or to the node for its group."""
    ports: dict[Value, Value]
    """From each value that leaves a group to the output that now carries it."""


def collapse(flat: Graph, groups: Mapping[Node, Node]) -> Collapsed:
    """Collapse a graph without bodies. `groups` maps members to the new node for their group.

    That node gets the values that enter and leave, and the first mark.
    """
    places = {node: groups.get(node) or copy_node(node) for node in flat.nodes}
    ports: dict[Value, Value] = {}

    def port(value: Value) -> Value:
        place = places[value.producer]
        if value.producer not in groups:
            return place.outputs[value.port]
        if value not in ports:
            ports[value] = place.add_output(value.dtype, value.shape, layout=value.layout)
            ports[value].statistics, ports[value].gradient = value.statistics, value.gradient
        return ports[value]

    controls: dict[Node, dict[Node, None]] = {}
    for node, place in places.items():
        if node in groups:
            place.mark = place.mark or node.mark
            place.inputs += (port(v) for v in node.inputs if v and places[v.producer] is not place)
        else:
            place.inputs = [value and port(value) for value in node.inputs]
        for producer in node.control_inputs:
            if node not in groups or places[producer] is not place:
                controls.setdefault(place, {})[places[producer]] = None
    for group in set(groups.values()):
        group.inputs = list(dict.fromkeys(group.inputs))
    for place, producers in controls.items():
        place.control_inputs = tuple(producers)
    nodes = list(dict.fromkeys(places.values()))
    return Collapsed(Graph(flat.name, nodes, flat.format, flat.native), places, ports)
