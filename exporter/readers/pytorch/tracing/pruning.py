"""Removes the ops that PyTorch runs for its own sake."""

from __future__ import annotations

from collections import Counter

from exporter.ir import Graph, Node, NodeKind


def drop_internal_checks(graph: Graph, internal: set[Node], tests: set[Node]) -> None:
    """Remove PyTorch's checks of its arguments, and the scratch tensors that it never reads.

    `internal` holds the nodes that PyTorch's own code made, and `tests` those that end a check.
    A layer whose result goes unused stays: finding one is a reason to look at a graph.
    """
    readers = Counter(producer for node in graph.nodes for producer in node.producers())
    doomed = tests | {node for node in internal if not node.inputs}
    kept = []
    for node in reversed(graph.nodes):
        if node in doomed and not readers[node] and not (node.mark or _reads_weights(node)):
            readers.subtract(node.producers())
            doomed.update(internal.intersection(node.producers()))
        else:
            kept.append(node)
    graph.nodes[:] = reversed(kept)


def _reads_weights(node: Node) -> bool:
    return any(producer.kind is NodeKind.PARAMETER for producer in node.producers())
