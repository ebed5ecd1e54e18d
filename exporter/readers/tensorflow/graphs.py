"""A GraphDef and the functions that it reaches, node for node."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from exporter.errors import IncompleteGraphWarning, MalformedError
from exporter.ir import Graph, GraphBuilder, Node, NodeKind, Scope, Value
from exporter.ir.text import name_some
from exporter.readers.tensorflow.attrs import read_attr, read_dtype
from exporter.readers.tensorflow.bodies import attach_bodies, called_functions, skip_pass_throughs
from exporter.readers.tensorflow.definitions import KINDS, MOST_PORTS
from exporter.readers.tensorflow.nodes import STORED_SHAPES, NodeReader, stored_shapes
from exporter.readers.toolkit.reader import Request

_VARIABLES = {op for op, kind in KINDS.items() if kind is NodeKind.PARAMETER}


def convert(
    graph_def: Any, request: Request, op_defs: Iterable[Any] = (), wanted: Sequence[str] = ()
) -> Graph:
    """Return a GraphDef's graph. `op_defs` are the definitions that came with it."""
    return _Converter(graph_def, op_defs).run(_needed(graph_def.node, wanted), request)


def _needed(protos: Sequence[Any], wanted: Sequence[str]) -> Sequence[Any]:
    """Return the nodes that some names depend on, or all unless each is a name in the GraphDef."""

    def node_name(reference: str) -> str:
        return reference if reference in named else reference.lstrip("^").partition(":")[0]

    named = {proto.name: proto for proto in protos} if wanted else {}
    pending = list(map(node_name, wanted))
    if len(named) < len(protos) or not all(name in named for name in pending):
        return protos
    needed = set()
    while pending:
        if (name := pending.pop()) not in named:
            name = node_name(name)
        if name not in needed and name in named:
            needed.add(name)
            pending += named[name].input[:]
    # Whether constants are weights depends on whether the graph has variables.
    return [each for name, each in named.items() if name in needed or each.op in _VARIABLES]


class _Converter:
    """Reads each function once, in a queue, because calls can nest deeply or recur."""

    def __init__(self, graph_def: Any, op_defs: Iterable[Any]) -> None:
        self._reader = NodeReader(graph_def, op_defs)
        self._library = {each.signature.name: each for each in graph_def.library.function}
        self._functions: dict[str, Graph] = {}
        self._pending: deque[tuple[GraphBuilder, Any, Scope]] = deque()
        self._holders: list[Node] = []
        self._named_ports: dict[Node, dict[str, Value]] = {}
        self._lost: list[str] = []
        self._unordered: dict[str, None] = {}

    def run(self, protos: Sequence[Any], request: Request) -> Graph:
        """Convert everything, and warn of what was missing."""
        main = GraphBuilder()
        main.graph.native = True
        self._add_nodes(main, protos, {}, ())
        while self._pending:
            self._add_function(*self._pending.popleft())
        attach_bodies(self._holders, self._functions)
        skip_pass_throughs(self._holders)
        if self._lost:
            message = (
                f"The graph does not hold what these nodes refer to: {name_some(self._lost)}. "
                "Those edges or bodies are left out. Save the whole graph again."
            )
            request.warn(IncompleteGraphWarning(message))
        if self._unordered:
            message = (
                f"The ops of {name_some([*self._unordered])} are not defined here, so their "
                "outputs have the right names but maybe not the right numbers. Pass a SavedModel, "
                "which defines its ops."
            )
            request.warn(IncompleteGraphWarning(message))
        return main.graph

    def _add_nodes(
        self, builder: GraphBuilder, protos: Any, formals: dict[str, Value], prefix: Scope
    ) -> dict[str, Node]:
        named: dict[str, Node] = {}
        references: list[list[str]] = []
        for proto in protos:
            name = proto.name
            if name in named:
                raise MalformedError(f"the node {name!r} is repeated")
            named[name] = self._reader.add(builder, proto, name, prefix)
            references.append(proto.input[:])
        may_call = bool(self._library) or self._reader.names_functions
        for (name, node), inputs in zip(named.items(), references, strict=True):
            self._connect(node, inputs, named, formals)
            if builder.graph.name and node.kind is NodeKind.INPUT:
                node.kind = NodeKind.OP  # A function's inputs are its arguments alone.
            if may_call:
                self._queue_functions(node, name)
        return named

    def _connect(
        self, node: Node, references: Any, named: dict[str, Node], formals: dict[str, Value]
    ) -> None:
        controls: list[Node] = []
        for reference in references:
            if not reference.startswith("^"):
                value = formals.get(reference) or self._value(reference, named)
                node.inputs.append(value)
                if value:
                    continue
            elif producer := named.get(reference[1:]):
                controls.append(producer)
                continue
            elif formal := formals.get(reference[1:]):
                controls.append(formal.producer)
                continue
            self._lost.append(f"{node.path} <- {reference}")
        node.control_inputs = tuple(controls)
        if len(node.input_names) != len(node.inputs):
            node.input_names = ()
        if node.inputs and node.kind is NodeKind.INPUT:
            node.kind = NodeKind.OP

    def _value(self, reference: str, named: dict[str, Node]) -> Value | None:
        """Resolve `node`, `node:port` or, in a function, `node:argument:index`."""
        if node := named.get(reference):
            return node.outputs[0] if node.outputs else self._numbered_port(node, 0)
        rest, _, index = reference.rpartition(":")
        if not (index.isascii() and index.isdigit() and len(index) < 10):
            rest, index = reference, "0"
        if node := named.get(rest):
            return self._numbered_port(node, int(index))
        name, _, argument = rest.rpartition(":")
        node = named.get(name)
        return self._named_port(node, argument, int(index)) if node else None

    def _numbered_port(self, node: Node, port: int) -> Value | None:
        missing = port + 1 - len(node.outputs)
        if missing > 0:
            if port >= MOST_PORTS or (node.outputs and node.outputs[0].port_name):
                return None
            self._reader.count_ports(missing - (not node.outputs))
            for _ in range(missing):
                node.add_output()
        return node.outputs[port]

    def _named_port(self, node: Node, argument: str, index: int) -> Value | None:
        if len(node.outputs) == 1 and not index and node.outputs[0].port_name == argument:
            return node.outputs[0]
        if node not in self._named_ports:
            self._named_ports[node] = {v.port_name: v for v in node.outputs if v.port_name}
        ports = self._named_ports[node]
        name = f"{argument}:{index}"
        if value := ports.get(name) or (None if index else ports.get(argument)):
            return value
        if self._reader.knows(node.op) and ports:
            return None
        # Without the op's definition, ports are numbered in the order in which they are read.
        value = node.outputs[len(ports)] if len(ports) < len(node.outputs) else node.add_output()
        value.port_name, ports[name] = name, value
        if len(node.outputs) > 1 or index:
            self._unordered[node.path] = None
            value.shape = node.outputs[0].shape = None
        return value

    def _queue_functions(self, node: Node, full_name: str) -> None:
        names = [node.op] if node.op in self._library else called_functions(node)
        if not names or self._reader.is_export:
            return
        if absent := [name for name in names if name not in self._library]:
            self._lost.append(f"{node.path} <- {absent[0]}")
            return
        node.kind = NodeKind.OP
        self._holders.append(node)
        for name in names:
            if name not in self._functions:
                builder = GraphBuilder(name)
                self._functions[name] = builder.graph
                # The nodes of a branch or a loop repeat their holder's name in their own.
                self._pending.append((builder, self._library[name], tuple(full_name.split("/"))))

    def _add_function(self, builder: GraphBuilder, function: Any, prefix: Scope) -> None:
        formals = _add_formals(builder, function)
        named = self._add_nodes(builder, function.node_def, formals, prefix)
        results = []
        for arg in function.signature.output_arg:
            reference = function.ret.get(arg.name, "")
            value = formals.get(reference) or self._value(reference, named)
            if value is None:
                raise MalformedError(f"{function.signature.name!r} does not compute {arg.name!r}")
            results.append(builder.output(arg.name, value))
        if results and function.control_ret:
            read = {producer for node in builder.graph.nodes for producer in node.producers()}
            effects = (named.get(name) for name in sorted(function.control_ret.values()))
            results[0].control_inputs = tuple(n for n in effects if n and n not in read)


def _add_formals(builder: GraphBuilder, function: Any) -> dict[str, Value]:
    formals = {}
    listed = stored_shapes(_attr(function.attr, "_input_shapes"))
    for index, arg in enumerate(function.signature.input_arg):
        own = function.arg_attr[index].attr if index in function.arg_attr else {}
        shapes = stored_shapes(_attr(own, STORED_SHAPES)) or listed[index : index + 1] or [None]
        formals[arg.name] = builder.input(arg.name, read_dtype(arg.type), shapes[0])
    return formals


def _attr(attrs: Any, name: str) -> Any:
    return read_attr(attrs[name]) if name in attrs else None
