"""A whole model: its entry points, and the subgraphs that their operators run."""

from __future__ import annotations

import struct
from collections import deque
from typing import Any, NamedTuple

from exporter import limits
from exporter.errors import IncompleteGraphWarning, UsageError
from exporter.ir import Binding, Body, Graph, GraphBuilder, Node, NodeKind, Scope
from exporter.ir.graph import common_scope
from exporter.readers.tflite.compat import tflite
from exporter.readers.tflite.ops import LOOPS, ROLES, op_name
from exporter.readers.tflite.scopes import settle_scopes
from exporter.readers.tflite.subgraphs import SubgraphReader, Weights
from exporter.readers.tflite.tensors import read_tensors
from exporter.readers.tflite.vectors import Vectors, pick
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.unknowns import name_some

_REREADS = 4
"""How often over a file may be read: a subgraph can be several entry points, and a body."""


class _Entry(NamedTuple):
    """A subgraph to run, with the names of its input and output tensors."""

    subgraph: int
    inputs: dict[int, str]
    outputs: dict[int, str]


def read(file: ModelFile, request: Request) -> Graph:
    """Return the graph of every signature, each in a scope if there are several, or of one."""
    try:
        return _Model(file).graph(request)
    except (struct.error, ValueError, TypeError, OverflowError) as error:
        # FlatBuffers raises `TypeError` for an offset that is out of range.
        raise file.damaged("a TFLite model", error) from error


class _Model:
    def __init__(self, file: ModelFile) -> None:
        self._size = len(file.data)
        self._model = model = tflite.Model.GetRootAs(file.data)
        self._vectors = vectors = Vectors(self._size * _REREADS)
        self._subgraphs = vectors.items(model, "Subgraphs")
        self._buffers = vectors.items(model, "Buffers")
        self._ops = [op_name(code, vectors) for code in vectors.items(model, "OperatorCodes")]
        self._bodies: dict[int, Graph] = {}
        self._holders: deque[Node] = deque()
        self._operators = 0

    def graph(self, request: Request) -> Graph:
        """Read the chosen entry points and all that they reach."""
        entries = self._signatures()
        if (chosen := request.options.get("signature")) is not None:
            if not isinstance(chosen, str) or chosen not in entries:
                listed = ", ".join(map(repr, entries)) or "none"
                raise UsageError(
                    f"The model has no signature {chosen!r}. Its signatures are: {listed}."
                )
            entries = {chosen: entries[chosen]}
        entries = entries or {"main": _Entry(0, {}, {})}
        main = GraphBuilder()
        weights: Weights = {}
        for name, entry in entries.items():
            self._add(main, (name,) if len(entries) > 1 else (), entry, weights).share_weights()
        while self._holders:
            self._attach_bodies(self._holders.popleft())
        shown = {*self._bodies, *(entry.subgraph for entry in entries.values())}
        if chosen is None:
            self._warn_of_unreached(shown, request)
        return main.graph

    def _signatures(self) -> dict[str, _Entry]:
        vectors = self._vectors

        def names(signature: Any, field: str) -> dict[int, str]:
            tensors = vectors.items(signature, field)
            return {each.TensorIndex(): vectors.text(each.Name()) for each in tensors}

        return {
            vectors.text(each.SignatureKey()): _Entry(
                each.SubgraphIndex(), names(each, "Inputs"), names(each, "Outputs")
            )
            for each in vectors.items(self._model, "SignatureDefs")
        }

    def _add(
        self, builder: GraphBuilder, scope: Scope, entry: _Entry, weights: Weights
    ) -> SubgraphReader:
        vectors, subgraph = self._vectors, pick(self._subgraphs, entry.subgraph, "subgraph")
        tensors = read_tensors(subgraph, self._buffers, vectors, self._size)
        reader = SubgraphReader(builder, scope, tensors, weights)
        first = len(builder.graph.nodes)
        reader.add_inputs(vectors.items(subgraph, "Inputs"), entry.inputs)
        operators = vectors.items(subgraph, "Operators")
        self._operators += len(operators)
        limits.NODES.check(self._operators)
        for operator in operators:
            op = pick(self._ops, operator.OpcodeIndex(), "operator code")
            node = reader.add_operator(op, operator, vectors)
            if operator.CustomOptionsIsNone() and not ROLES.keys().isdisjoint(node.attrs):
                self._holders.append(node)
        reader.add_outputs(vectors.items(subgraph, "Outputs"), entry.outputs)
        settle_scopes(builder.graph.nodes[first:], scope)
        return reader

    def _attach_bodies(self, node: Node) -> None:
        loops = node.op in LOOPS
        for key, role in ROLES.items():
            if not isinstance(index := node.attrs.get(key), int):
                continue
            graph = self._body(index)
            count, first = len(graph.inputs), 0 if loops else role.first_operand
            if first is not None and first + count != len(node.inputs):
                raise ValueError(f"{node.path!r} does not match the inputs of its {role.kind}")
            bindings = tuple(
                Binding(None if first is None else first + position, position if loops else None)
                for position in range(count)
            )
            node.bodies += (Body(role.kind, graph, bindings, role.label),)
        if loops and (
            len(node.bodies) != 2 or len(node.bodies[1].graph.outputs) != len(node.inputs)
        ):
            raise ValueError(f"the loop {node.path!r} does not return its variables")

    def _body(self, index: int) -> Graph:
        if index not in self._bodies:
            builder = GraphBuilder(self._name(index))
            self._add(builder, (), _Entry(index, {}, {}), {})
            self._bodies[index] = graph = builder.graph
            # Its tensors repeat the scope of the operator that runs it.
            depth = len(
                common_scope(n.scope for n in graph.nodes if n.kind is NodeKind.OP and n.scope)
            )
            for node in graph.nodes:
                node.original_name = node.original_name or (node.name and node.path) or None
                node.scope = node.scope[depth:]
        return self._bodies[index]

    def _name(self, index: int) -> str:
        name = self._vectors.text(pick(self._subgraphs, index, "subgraph").Name())
        return name or f"subgraph {index}"

    def _warn_of_unreached(self, shown: set[int], request: Request) -> None:
        if names := [self._name(i) for i in range(len(self._subgraphs)) if i not in shown]:
            message = (
                f"No signature or operator that we know runs {name_some(names)}, so that part of "
                "the model is left out. A custom or a very new operator may run it."
            )
            request.warn(IncompleteGraphWarning(message))
