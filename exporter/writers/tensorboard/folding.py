"""Folds a graph that is too big for the dashboard to a depth that it can load."""

from __future__ import annotations

from collections import Counter

from exporter.errors import FoldedGraphWarning
from exporter.ir import Graph, Measurement, Node, Value
from exporter.ir.copying import copy_node
from exporter.reporting import Warn

MOST_NODES = 150_000
MOST_EDGES = 1_000_000
"""The dashboard parses the whole graph as text before it draws any of it."""


def fold_to_fit(graph: Graph, names: dict[Node, str], warn: Warn) -> tuple[Graph, dict[Node, str]]:
    """Return a flat graph and its names: as they are if they fit, else with deep scopes closed."""
    if _fits(graph):
        return graph, names
    depth = max(1, max(name.count("/") for name in names.values()))
    while True:
        paths = {node: "/".join(name.split("/")[:depth]) for node, name in names.items()}
        if depth == 1 or len(set(paths.values())) <= MOST_NODES:
            folded, folded_names = _fold(graph, paths)
            if depth == 1 or _fits(folded):
                break
        depth -= 1
    warn(
        FoldedGraphWarning(
            f"{len(graph.nodes):,} nodes are more than TensorBoard can draw, so scopes are shown "
            f"to depth {depth} only. To see inside one, export it alone: "
            "subgraph(model, scope=NAME), or --scope NAME."
        )
    )
    return folded, folded_names


def _fits(graph: Graph) -> bool:
    edges = sum(len(node.inputs) + len(node.control_inputs) for node in graph.nodes)
    return len(graph.nodes) <= MOST_NODES and edges <= MOST_EDGES


def _fold(graph: Graph, paths: dict[Node, str]) -> tuple[Graph, dict[Node, str]]:
    """Make one node of all that share a path. Its outputs are the values that leave it."""
    sizes = Counter(paths.values())
    boxes = {path: Node("Scope", "", attrs={"nodes": n}) for path, n in sizes.items() if n > 1}
    stand_ins = {node: boxes.get(path) or copy_node(node) for node, path in paths.items()}
    ports: dict[Value, Value] = {}

    def port(value: Value) -> Value:
        stand_in = stand_ins[value.producer]
        if paths[value.producer] not in boxes:
            return stand_in.outputs[value.port]
        if value not in ports:
            ports[value] = stand_in.add_output(value.dtype, value.shape, layout=value.layout)
        return ports[value]

    for node in graph.nodes:
        stand_in, is_folded = stand_ins[node], paths[node] in boxes
        if is_folded:
            _absorb(stand_in, node)
            outside = (v for v in node.inputs if v and stand_ins[v.producer] is not stand_in)
            stand_in.inputs += map(port, outside)
        else:
            stand_in.inputs = [value and port(value) for value in node.inputs]
        controls = (stand_ins[each] for each in node.control_inputs)
        stand_in.control_inputs += tuple(each for each in controls if each is not stand_in)
    for box in boxes.values():
        box.inputs = list(dict.fromkeys(box.inputs))
        box.control_inputs = tuple(dict.fromkeys(box.control_inputs))
    names = {stand_ins[node]: paths[node] for node in graph.nodes}
    return Graph(graph.name, list(names), graph.format, graph.native), names


def _absorb(box: Node, node: Node) -> None:
    box.mark = box.mark or node.mark
    if node.measurement:
        so_far = box.measurement or Measurement(0, 0)
        box.measurement = Measurement(
            so_far.microseconds + node.measurement.microseconds,
            so_far.output_bytes + node.measurement.output_bytes,
        )
