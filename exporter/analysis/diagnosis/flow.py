"""A run's nodes in the order of the data, through the bodies that hold them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from exporter.ir import Graph, Mark, Node, NodeKind, Value
from exporter.ir.algorithms import dependency_order, reached_from


class Finding(NamedTuple):
    """Where one problem begins."""

    node: Node
    mark: Mark
    text: str


class Flow:
    """The nodes of a graph and of its bodies. A body with several callers stays closed."""

    def __init__(self, graph: Graph) -> None:
        self.ends = [x for x in graph.nodes if x.kind is NodeKind.OUTPUT or x.mark is Mark.FAILED]
        self.reads: dict[Node, list[Value]] = {}
        """A body's input reads its caller's operand, and a caller reads its bodies' results."""
        self._around: dict[Node, tuple[str, ...]] = {}
        self._relays: set[Node] = set()
        uses = Counter(body.graph for node in graph.walk() for body in node.bodies)
        pending: list[tuple[Graph, tuple[str, ...]]] = [(graph, ())]
        for each, around in pending:  # The list grows as we go.
            for node in each.nodes:
                self._around[node] = around
                self.reads.setdefault(node, list(filter(None, node.inputs)))
                if node.bodies and all(uses[x.graph] == 1 for x in node.bodies):
                    name = node.bodies[0].label
                    inside = (
                        *around,
                        *node.scope,
                        (node.name or node.op) if name is None else name,
                    )
                    pending += [(x.graph, inside) for x in node.bodies if x.graph is not graph]
                    self._open(node)
        self.nodes = dependency_order(self.reads, self._producers)
        self.forward = [node for node in self.nodes if not node.is_backward]
        self.readers: dict[Node, list[Node]] = defaultdict(list)
        for node in self.forward:
            for producer in self._producers(node):
                self.readers[producer].append(node)

    def _open(self, caller: Node) -> None:
        self._relays.add(caller)
        self.reads[caller] = []
        for body in caller.bodies:
            self.reads[caller] += (x for end in body.graph.outputs for x in end.inputs if x)
            for formal, binding in zip(body.graph.inputs, body.bindings, strict=True):
                operand = None if binding.operand is None else caller.inputs[binding.operand]
                self.reads[formal] = [operand] if operand else []
                self._relays.add(formal)

    def _producers(self, node: Node) -> list[Node]:
        return [value.producer for value in self.reads[node]]

    def computes(self, node: Node) -> bool:
        """Tell an op from a source, an output, and a node that only leads into or out of a body."""
        return node.kind is NodeKind.OP and node not in self._relays

    def after(self, nodes: Iterable[Node]) -> set[Node]:
        """Return the nodes of the forward pass that depend on any of these."""
        readers = (reader for node in nodes for reader in self.readers[node])
        return set(reached_from(readers, self.readers.__getitem__))

    def path(self, node: Node) -> str:
        """Return a node's path from the top of the model."""
        return "/".join(filter(None, (*self._around[node], node.path)))

    def name(self, node: Node) -> str:
        """Name a node for a message, with its line of code."""
        kind = "" if node.kind is NodeKind.OP or node in self._relays else f"The {node.kind} "
        return f"{kind}{self.path(node)!r}{f' ({node.source})' if node.source else ''}"
