"""Joins a file's graphs into one: results become outputs, and subgraphs become bodies."""

from __future__ import annotations

from dataclasses import dataclass

from exporter import limits
from exporter.errors import IncompleteGraphWarning, MalformedError
from exporter.ir import BodyKind, Graph, GraphBuilder, Node, NodeKind, Value
from exporter.ir.text import name_some
from exporter.ops import mark_unlearned
from exporter.readers.ge.arrange import arrange, drop_common_scope
from exporter.readers.ge.ops import CALLS, CASES, IFS, TABLE, WHILES
from exporter.readers.ge.shapes import settle_shapes
from exporter.readers.ge.stored import PARENT_INDEX, StoredGraph, StoredOp
from exporter.readers.ge.wiring import Wiring
from exporter.readers.toolkit.reader import Request

_BRANCHES = {0: BodyKind.TRUE, 1: BodyKind.FALSE}


@dataclass(frozen=True, slots=True)
class _Built:
    """A graph, with its caller's port for each of its inputs and results."""

    graph: Graph
    operands: list[int]
    results: list[int]


def build(graphs: list[StoredGraph], request: Request) -> Graph:
    """Return the first of a file's graphs, with the others inside it."""
    if not graphs or not graphs[0].ops:
        raise MalformedError("it has no ops")
    builder = _Builder(graphs, request)
    main = builder.graph(graphs[0]).graph
    for stored in graphs:
        builder.add_if_unheld(stored, main)
    builder.warn()
    settle_shapes(main, request)
    for graph in main.graphs():
        arrange(graph)
    mark_unlearned(main, TABLE)
    for node in main.walk():
        if node.original_name == node.path and len(graphs) == 1:
            node.original_name = None
    return main


class _Builder:
    def __init__(self, graphs: list[StoredGraph], request: Request) -> None:
        self._request = request
        self._wiring = Wiring(request)
        self._by_name = {graph.name: graph for graph in graphs[1:]}
        self._built: dict[StoredGraph, _Built | None] = {}
        self._unheld: list[str] = []
        self._missing: list[str] = []

    def graph(self, stored: StoredGraph, depth: int = 0) -> _Built:
        """Build a graph and those that it holds, each once."""
        limits.NESTING.check(depth)
        if stored not in self._built:
            self._built[stored] = None
            builder = GraphBuilder(stored.name)
            nodes = self._add_ops(stored, builder, depth)
            inputs = [op for op, node in nodes.items() if node.kind is NodeKind.INPUT]
            operands = [_operand(op, position) for position, op in enumerate(inputs)]
            results = _add_outputs(nodes, builder, is_main=depth == 0)
            self._built[stored] = _Built(builder.graph, operands, results)
        if (built := self._built[stored]) is None:
            raise MalformedError(f"the subgraph {stored.name!r} holds itself")
        return built

    def add_if_unheld(self, stored: StoredGraph, main: Graph) -> None:
        """Show a subgraph that no op claims as a scope of its own, without guessing its edges."""
        if stored in self._built:
            return
        self._built[stored] = None
        self._by_name.pop(stored.name, None)
        self._unheld.append(stored.name)
        builder = GraphBuilder()
        for node in self._add_ops(stored, builder, depth=1).values():
            node.scope = (stored.name or "subgraph", *node.scope)
            if node.kind is NodeKind.INPUT:
                node.kind = NodeKind.OP
        main.nodes += builder.graph.nodes

    def warn(self) -> None:
        """Report the subgraphs that could not be joined to a caller."""
        if self._unheld:
            message = (
                f"The file does not say which ops run the subgraphs {name_some(self._unheld)}, so "
                "they are drawn apart. A ge_proto dump of the same graph does say."
            )
            self._request.warn(IncompleteGraphWarning(message))
        if self._missing:
            message = (
                f"The subgraphs of {name_some(self._missing)} are not in the file's graph, so they "
                "are not drawn. Export the .air file or a ge_proto dump to see them."
            )
            self._request.warn(IncompleteGraphWarning(message))

    def _add_ops(
        self, stored: StoredGraph, builder: GraphBuilder, depth: int
    ) -> dict[StoredOp, Node]:
        nodes = self._wiring.add(stored, builder)
        if depth:
            drop_common_scope(builder.graph)
        for op, node in nodes.items():
            # An optional subgraph that is not set has an empty name, and still has its place.
            bodies: dict[int, _Built] = {}
            for place, each in enumerate(op.subgraphs):
                if found := self._by_name.get(each) if isinstance(each, str) else each:
                    bodies[place] = self.graph(found, depth + 1)
                elif each:
                    self._missing.append(op.name)
            if bodies:
                node.kind = NodeKind.OP
                _attach_bodies(node, bodies)
            if node.kind is NodeKind.OP:
                TABLE.categorise(node)
        return nodes


def _operand(op: StoredOp, position: int) -> int:
    index = op.attrs.get(PARENT_INDEX, op.attrs.get("index"))
    return index if type(index) is int else position


def _attach_bodies(caller: Node, built: dict[int, _Built]) -> None:
    """Give an op its subgraphs, which are keyed by their place in its list."""

    def operands(body: _Built) -> list[int | None]:
        return [port if 0 <= port < len(caller.inputs) else None for port in body.operands]

    if caller.op in CALLS and _is_plain_call(caller, built):
        GraphBuilder.call(caller, built[0].graph, operands(built[0]))
    elif caller.op in WHILES and 1 in built and built.keys() <= {0, 1}:
        test, body = built.get(0), built[1]
        GraphBuilder.loop(
            caller,
            body.graph,
            operands(body),
            carried=_carried(body, body.results),
            condition=test.graph if test else None,
            condition_operands=operands(test) if test else None,
            condition_carried=_carried(test, body.results) if test else None,
        )
    else:
        for place, each in built.items():
            if caller.op in CASES:
                GraphBuilder.branch(caller, BodyKind.CASE, each.graph, operands(each))
            elif caller.op in IFS and place in _BRANCHES:
                GraphBuilder.branch(caller, _BRANCHES[place], each.graph, operands(each))
            else:
                GraphBuilder.loop(caller, each.graph, operands(each), carried={})


def _carried(reader: _Built, ports: list[int]) -> dict[int, int]:
    """Return, for each input that a loop changes, the result that has the same port."""
    results = {port: result for result, port in enumerate(ports)}
    return {at: results[port] for at, port in enumerate(reader.operands) if port in results}


def _is_plain_call(caller: Node, built: dict[int, _Built]) -> bool:
    ports = list(range(len(caller.outputs)))
    return list(built) == [0] and built[0].results[: len(ports)] == ports


def _add_outputs(nodes: dict[StoredOp, Node], builder: GraphBuilder, is_main: bool) -> list[int]:
    """Make an output of each operand of `NetOutput`, and return the caller's port for each.

    The op gives way to its outputs, unless it has edges that none of them could take over.
    """
    read = {producer for node in nodes.values() for producer in node.producers()}
    ports: list[int] = []
    replaced: set[Node] = set()
    for op, sink in nodes.items():
        if op.type != "NetOutput" or sink.bodies or not any(sink.inputs):
            continue
        results = _results(op, sink)
        stays = sink in read or bool(sink.control_inputs and (len(results) > 1 or not is_main))
        if not stays:
            replaced.add(sink)
        for port, index, value in results:
            if stays:
                value = _passed_through(sink, index, value)
            name = sink.name if len(results) == 1 and not stays else f"{sink.name}_{index}"
            output = builder.output(name, value, sink.scope)
            if not stays:
                output.op, output.original_name = sink.op, sink.original_name
                output.control_inputs = sink.control_inputs
                output.input_names = sink.input_names[index : index + 1]
            ports.append(port)
    builder.graph.nodes = [node for node in builder.graph.nodes if node not in replaced]
    return ports


def _results(op: StoredOp, sink: Node) -> list[tuple[int, int, Value]]:
    """Return the caller's port, the operand's index and the value of each result, by port."""
    declared = {index: each.parent_index for index, each in enumerate(op.input_descriptors)}
    declared_ports = {index: port for index, port in declared.items() if port is not None}
    unmapped = max(declared_ports.values(), default=-1) + 1
    return sorted(
        (declared_ports.get(index, unmapped + index), index, value)
        for index, value in enumerate(sink.inputs)
        if value
    )


def _passed_through(sink: Node, index: int, value: Value) -> Value:
    while len(sink.outputs) <= index:
        sink.add_output()
    output = sink.outputs[index]
    if output.shape is None:
        output.dtype, output.shape, output.layout = value.dtype, value.shape, value.layout
    return output
