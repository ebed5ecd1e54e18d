"""A whole model: its entry points, and the subgraphs that their operators run."""

from __future__ import annotations

from exporter import limits
from exporter.errors import IncompleteGraphWarning, MalformedError, UsageError
from exporter.ir import BodyKind, Graph, GraphBuilder, Node, NodeKind, Scope, Value
from exporter.ir.graph import common_scope
from exporter.ir.text import name_some
from exporter.readers.tflite.ops import TABLE
from exporter.readers.tflite.parse import Signature, Subgraph, parse
from exporter.readers.tflite.subgraphs import SubgraphReader
from exporter.readers.tflite.values import observe_run
from exporter.readers.tflite.weights import Stored, mark_weights
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.flatbuffer import pick
from exporter.readers.toolkit.reader import Request

_BRANCHES = {"then": BodyKind.TRUE, "else": BodyKind.FALSE}
_HELPERS = {
    "body": None,
    "init": "init",
    "update_computation": "update",
    "comparator": "comparator",
}
"""The subgraphs whose inputs their operator makes, each with the scope that it opens as."""


def read(file: ModelFile, request: Request) -> Graph:
    """Return the graph of every signature, each in a scope if there are several, or of one."""
    subgraphs, signatures = parse(file)
    if (chosen := request.options.get("signature")) is not None:
        if not isinstance(chosen, str) or chosen not in signatures:
            listed = ", ".join(map(repr, signatures)) or "none"
            raise UsageError(
                f"The model has no signature {chosen!r}. Its signatures are: {listed}."
            )
        signatures = {chosen: signatures[chosen]}
    if request.observe and len(signatures) > 1:
        listed = ", ".join(map(repr, signatures))
        raise UsageError(f"Choose the signature to run, with the option signature: {listed}.")
    model = _Model(subgraphs)
    graph = model.graph(signatures or {"main": Signature(0, {}, {})})
    unread = [each.name for index, each in enumerate(subgraphs) if index not in model.shown]
    if unread and chosen is None:
        message = (
            f"No signature or operator that we know runs {name_some(unread)}, so that part of "
            "the model is left out. A custom or a very new operator may run it."
        )
        request.warn(IncompleteGraphWarning(message))
    if request.observe:
        entries = ((name, each.subgraph) for name, each in signatures.items())
        observe_run(graph, file, next(entries, (None, 0)), model.indices, request)
    return graph


class _Model:
    def __init__(self, subgraphs: list[Subgraph]) -> None:
        self.shown: set[int] = set()
        self.indices: dict[Value, int] = {}
        self._subgraphs = subgraphs
        self._bodies: dict[int, Graph] = {}
        self._operators: list[Node] = []
        self._stored: Stored = {}

    def graph(self, signatures: dict[str, Signature]) -> Graph:
        """Read these entry points and all that they reach."""
        main = GraphBuilder()
        for name, signature in signatures.items():
            self._add(main, (name,) if len(signatures) > 1 else (), signature)
        for node in self._operators:  # The list grows as we go.
            if node.op in TABLE.entries:  # A custom operator's options may be named like any.
                self._attach_bodies(node)
        mark_weights(main.graph, self._stored)
        return main.graph

    def _add(self, builder: GraphBuilder, scope: Scope, signature: Signature) -> None:
        subgraph = pick(self._subgraphs, signature.subgraph, "subgraph")
        limits.NODES.check(len(self._operators) + len(subgraph.operators))
        reader = SubgraphReader(builder, scope, subgraph, self._stored)
        self._operators += reader.add(signature)
        self.indices |= reader.indices
        self.shown.add(signature.subgraph)

    def _attach_bodies(self, node: Node) -> None:
        bodies = {
            key.removesuffix("_subgraph_index"): self._body(index)
            for key, index in node.attrs.items()
            if key.endswith("_subgraph_index") and isinstance(index, int)
        }
        places = range(len(node.inputs))
        if node.op in ("WHILE", "STABLEHLO_WHILE"):
            if bodies.keys() != {"cond", "body"}:
                raise MalformedError(f"the loop {node.path!r} has no body")
            GraphBuilder.loop(node, bodies["body"], places, condition=bodies["cond"])
            return
        for key, graph in bodies.items():
            if key in _BRANCHES:
                GraphBuilder.branch(node, _BRANCHES[key], graph, places[1:])
            elif key in _HELPERS:
                made = [None] * len(graph.inputs)
                GraphBuilder.loop(node, graph, made, carried={}, label=_HELPERS[key])
            else:
                GraphBuilder.loop(node, graph, places, carried={}, label=key)

    def _body(self, index: int) -> Graph:
        if index not in self._bodies:
            builder = GraphBuilder(pick(self._subgraphs, index, "subgraph").name)
            self._add(builder, (), Signature(index, {}, {}))
            self._bodies[index] = graph = builder.graph
            # Its tensors repeat the scope of the operator that runs it.
            depth = len(
                common_scope(n.scope for n in graph.nodes if n.kind is NodeKind.OP and n.scope)
            )
            for node in graph.nodes:
                node.original_name = node.original_name or (node.name and node.path) or None
                node.scope = node.scope[depth:]
        return self._bodies[index]
