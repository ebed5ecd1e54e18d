"""Removes the ops that are no part of the model's work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

from exporter.ir import Graph, Node, NodeKind


def drop_unread(graph: Graph, ends: Iterable[Node], may_go: Callable[[Node], bool]) -> None:
    """Remove those of some nodes that nothing reads, and in turn what only they read."""
    if not (doomed := set(ends)):
        return
    readers = Counter(producer for node in graph.nodes for producer in node.producers())
    kept = []
    for node in reversed(graph.nodes):
        if node in doomed and not readers[node] and may_go(node):
            readers.subtract(node.producers())
            doomed.update(node.producers())
        else:
            kept.append(node)
    graph.nodes[:] = reversed(kept)


def drop_internal_checks(graph: Graph, internal: set[Node], tests: set[Node]) -> None:
    """Remove PyTorch's checks of its arguments, and the scratch tensors that it never reads.

    `internal` holds the nodes that PyTorch's own code made, and `tests` those that end a check.
    A layer whose result goes unused stays: finding one is a reason to look at a graph.
    """

    def may_go(node: Node) -> bool:
        reads_weights = any(each.kind is NodeKind.PARAMETER for each in node.producers())
        return (node in internal or node in tests) and not (node.mark or reads_weights)

    drop_unread(graph, tests | {node for node in internal if not node.inputs}, may_go)
