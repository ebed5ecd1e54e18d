"""Turns the ops of one stored graph into nodes and edges."""

from __future__ import annotations

import re
from collections import Counter

from exporter import limits
from exporter.errors import IncompleteGraphWarning, MalformedError
from exporter.ir import GraphBuilder, Node, NodeKind, Scope, Tensor, Value
from exporter.ir.text import name_some
from exporter.readers.ge.attributes import fused_names, port_names, settings
from exporter.readers.ge.ops import KINDS
from exporter.readers.ge.stored import StoredGraph, StoredOp
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.scopes import split_path

_REFERENCE = re.compile(r"(?P<op>.*):(?P<port>-1|\d{1,9})", re.DOTALL)
_MOST_FUSED = 32


class Wiring:
    """Adds the ops of a file's graphs, one graph at a time."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._undescribed_ports = 0

    def add(self, graph: StoredGraph, builder: GraphBuilder) -> dict[StoredOp, Node]:
        """Add a node for each op, and connect them. GE's ops come in any order."""
        nodes = {op: _add_node(op, builder) for op in graph.ops}
        by_name = {op.name: node for op, node in nodes.items()}
        for op, node in nodes.items():
            self._connect(op, node, by_name)
        if len(by_name) < len(nodes):
            self._warn_of_namesakes(graph, nodes)
        return nodes

    def _connect(self, op: StoredOp, node: Node, by_name: dict[str, Node]) -> None:
        controls = []
        for reference in op.inputs:
            match = _REFERENCE.fullmatch(reference)
            if not reference:
                node.inputs.append(None)
            elif not match or match["op"] not in by_name:
                raise MalformedError(f"{op.name!r} reads {reference!r}, which is not in its graph")
            elif match["port"] == "-1":
                controls.append(by_name[match["op"]])
            else:
                node.inputs.append(self._output(by_name[match["op"]], int(match["port"])))
        node.control_inputs = tuple(controls)
        if node.kind is not NodeKind.OP and not any(node.inputs):
            node.inputs.clear()  # Data and variables have a port that is never connected.
        elif node.kind is NodeKind.INPUT:
            node.kind = NodeKind.OP
        if names := port_names(op, "input"):
            node.input_names = tuple(names.get(port, "") for port in range(len(node.inputs)))

    def _output(self, node: Node, port: int) -> Value:
        """Return a port, adding it if need be: the briefest dumps describe no tensors."""
        if port >= len(node.outputs):
            self._undescribed_ports += port + 1 - len(node.outputs)
            if self._undescribed_ports > limits.NODES.most:
                raise MalformedError(f"{node.original_name!r} has no output {port}")
            while port >= len(node.outputs):
                node.add_output()
        return node.outputs[port]

    def _warn_of_namesakes(self, graph: StoredGraph, nodes: dict[StoredOp, Node]) -> None:
        counts = Counter(op.name for op in graph.ops)
        read = {producer for node in nodes.values() for producer in node.producers()}
        if names := [op.name for op, node in nodes.items() if node in read and counts[op.name] > 1]:
            self._request.warn(
                IncompleteGraphWarning(
                    f"Several ops are named {name_some(names)}, and edges name their source, so "
                    "these are drawn from the last op of that name. Give the ops distinct names."
                )
            )


def _add_node(op: StoredOp, builder: GraphBuilder) -> Node:
    if not op.type:
        raise MalformedError(f"the op {op.name!r} has no type")
    scope, name = _place(op)
    kind = KINDS.get(op.type, NodeKind.OP)
    node = builder.node(op.type, name, scope, kind=kind, attrs=settings(op))
    node.original_name = op.name
    names = port_names(op, "output")
    for port, each in enumerate(op.output_descriptors):
        node.add_output(each.dtype, each.shape, layout=each.layout, port_name=names.get(port))
    if kind is not NodeKind.OP and not node.outputs:
        node.add_output()
    value = node.attrs.get("value")
    if kind is NodeKind.CONSTANT and isinstance(value, Tensor) and not node.outputs[0].shape:
        node.outputs[0].dtype, node.outputs[0].shape = value.dtype, value.shape
    return node


def _place(op: StoredOp) -> tuple[Scope, str]:
    """Return the scope and name. A fused op's name is those of some of its parts, run together."""
    originals = [name for name in fused_names(op)[:_MOST_FUSED] if name]
    paths, rest = [], op.name
    while part := max(filter(rest.startswith, originals), key=len, default=""):
        originals.remove(part)
        paths.append(split_path(part))
        rest = rest.removeprefix(part)
    if rest or not paths:
        return split_path(op.name)
    return paths[0][0], "_".join(name for _, name in paths)
