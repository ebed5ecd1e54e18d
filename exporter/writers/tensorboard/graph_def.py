"""One `NodeDef` for each node."""

from __future__ import annotations

import re
from functools import lru_cache

from anyascii import anyascii
from tensorboard.compat.proto.graph_pb2 import GraphDef

from exporter.analysis.costs.counting import Costs
from exporter.errors import UnsupportedModelError
from exporter.ir import Graph, Node, NodeKind, Value
from exporter.ir.vocabulary import RECEIVE, SEND
from exporter.writers.tensorboard.annotations import Annotator, give_shapes
from exporter.writers.tensorboard.names import RESERVED

_OPS = {
    NodeKind.INPUT: "Placeholder",
    NodeKind.OUTPUT: "Output",
    NodeKind.PARAMETER: "Parameter",
    NodeKind.BUFFER: "Buffer",
    NodeKind.CONSTANT: "Const",
}
_SUMMARY_OP = re.compile(r"(?<=[a-zA-Z])Summary$")


def build_graph_def(graph: Graph, names: dict[Node, str], costs: Costs | None) -> GraphDef:
    """Return the GraphDef of a graph without bodies. Without costs, it is only for drawing."""
    if not graph.nodes:
        raise UnsupportedModelError(
            "The model has no operations, so there is nothing to draw. Check that it is the "
            "model you meant, and that it takes and returns tensors."
        )
    graph_def = GraphDef()
    annotate = Annotator(graph.native, costs).annotate if costs else give_shapes
    only_constants = all(node.kind is NodeKind.CONSTANT for node in graph.nodes)
    for node in graph.nodes:
        name = names[node]
        op = "constant" if only_constants else _op(node, graph.native)
        inputs = [_reference(value, names) for value in node.inputs if value is not None]
        inputs += (f"^{names[producer]}" for producer in node.control_inputs)
        node_def = graph_def.node.add(name=name, op=op, input=inputs)
        if node.device:
            node_def.device = _key(anyascii(node.device))
        annotate(node_def, node)
    _relay_self_loops(graph, graph_def, names)
    return graph_def


def _reference(value: Value, names: dict[Node, str]) -> str:
    return f"{names[value.producer]}:{value.port}" if value.port else names[value.producer]


def _op(node: Node, native: bool) -> str:
    """Return the op type, changing its case where the dashboard would hide the node."""
    if node.kind is NodeKind.CONSTANT:
        return "constant" if node.mark or node.reasons else "Const"  # A dot takes no colour.
    if native or node.op in (RECEIVE, SEND):
        return _drawable(node.op)
    op = _OPS.get(node.kind, node.op)
    if op == "NoOp" and node.inputs:  # The dashboard takes it for bookkeeping, and sets it aside.
        return "noOp"
    return _drawable(_SUMMARY_OP.sub("summary", op) if op.endswith("Summary") else op)


@lru_cache(maxsize=4096)
def _drawable(op: str) -> str:
    return _key(anyascii(op).replace("Const", "const") or "unnamed")


def _key(text: str) -> str:
    return f"{text}_" if text in RESERVED else text


def _relay_self_loops(graph: Graph, graph_def: GraphDef, names: dict[Node, str]) -> None:
    """Route each edge from a node to itself through an `Identity`, or the dashboard drops it."""
    loops = [index for index, node in enumerate(graph.nodes) if node in node.producers()]
    taken = set(names.values()) if loops else set()
    for node_def in (graph_def.node[index] for index in loops):
        for index, reference in enumerate(node_def.input):
            name, _, port = reference.removeprefix("^").partition(":")
            if name == node_def.name:
                relay = f"{name}/feedback"
                while relay in taken:
                    relay += "_"
                taken.add(relay)
                relay_def = graph_def.node.add(name=relay, op="Identity", input=[reference])
                if reference.startswith("^"):
                    relay = f"^{relay}"
                else:
                    shape = node_def.attr["_output_shapes"].list.shape[int(port or 0)]
                    relay_def.attr["_output_shapes"].list.shape.append(shape)
                node_def.input[index] = relay
