"""Folds a graph that is too big for the dashboard to a depth that it can load."""

from __future__ import annotations

from collections import Counter

from exporter.errors import FoldedGraphWarning
from exporter.ir import Graph, Node
from exporter.passes.collapse import collapse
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
    folded, places, _ = collapse(
        graph, {n: boxes[path] for n, path in paths.items() if path in boxes}
    )
    return folded, {places[node]: paths[node] for node in graph.nodes}
