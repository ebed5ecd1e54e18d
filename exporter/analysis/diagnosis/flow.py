"""A run's nodes in the order of the data."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from exporter.ir import Graph, Mark, Node, NodeKind
from exporter.ir.algorithms import dependency_order, reached_from
from exporter.passes.inline import LOOP_OPS, inline_with_origins


class Finding(NamedTuple):
    """Where one problem begins."""

    node: Node
    mark: Mark
    text: str


class Flow:
    """The nodes of an inlined graph.

    A body with several callers stays closed: its statistics are those of all calls together, so
    a later call's NaN would be blamed on the first.
    """

    def __init__(self, graph: Graph, is_training: bool = False) -> None:
        self.is_training = is_training
        uses = Counter(body.graph for node in graph.walk() for body in node.bodies)
        shared = {x for x in graph.walk() if any(uses[body.graph] > 1 for body in x.bodies)}
        flat, self.origins, *_ = inline_with_origins(graph, shared)
        self.ends = [x for x in flat.nodes if x.kind is NodeKind.OUTPUT or x.mark is Mark.FAILED]
        self.reads = {node: list(filter(None, node.inputs)) for node in flat.nodes}
        """A loop's variable reads only its first value, and an opened caller only its results."""
        self._relays: set[Node] = set()
        for copy, node in self.origins.items():
            is_opened = node.bodies and not copy.bodies
            if is_opened or copy.op in LOOP_OPS:
                read = copy.inputs[len(node.inputs) :] if is_opened else copy.inputs[:1]
                self.reads[copy] = list(filter(None, read))
                self._relays.add(copy)
        self.nodes = dependency_order(self.reads, self._producers)
        self.forward = [node for node in self.nodes if not node.is_backward]
        self.readers: dict[Node, list[Node]] = defaultdict(list)
        for node in self.forward:
            for producer in self._producers(node):
                self.readers[producer].append(node)

    def _producers(self, node: Node) -> list[Node]:
        return [value.producer for value in self.reads[node]]

    def computes(self, node: Node) -> bool:
        """Tell an op from a source, an output, and a node that only leads into or out of a body."""
        return node.kind is NodeKind.OP and node not in self._relays

    def after(self, nodes: Iterable[Node]) -> set[Node]:
        """Return the nodes of the forward pass that depend on any of these."""
        readers = (reader for node in nodes for reader in self.readers[node])
        return set(reached_from(readers, self.readers.__getitem__))

    def name(self, node: Node) -> str:
        """Name a node for a message, with its line of code."""
        kind = "" if node.kind is NodeKind.OP else f"The {node.kind} "
        return f"{kind}{node.path!r}{f' ({node.source})' if node.source else ''}"
