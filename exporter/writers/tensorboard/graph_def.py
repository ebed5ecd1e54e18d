"""One `NodeDef` for each node."""

from __future__ import annotations

import re
from collections.abc import Iterator

from anyascii import anyascii
from tensorboard.compat.proto.attr_value_pb2 import AttrValue
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from exporter.errors import UnsupportedModelError
from exporter.ir import Attr, DTypeAttr, Graph, Node, NodeKind, Shape, ShapeAttr, Value
from exporter.ir.tensors import format_shape
from exporter.ir.vocabulary import RECEIVE, SEND
from exporter.writers.tensorboard.attrs import attr_value, shape_proto
from exporter.writers.tensorboard.names import RESERVED, clean

_OPS = {
    NodeKind.INPUT: "Placeholder",
    NodeKind.OUTPUT: "Output",
    NodeKind.PARAMETER: "Parameter",
    NodeKind.BUFFER: "Buffer",
    NodeKind.CONSTANT: "Const",
}
_SUMMARY_OP = re.compile(r"(?<=[a-zA-Z])Summary$")


def build_graph_def(graph: Graph, names: dict[Node, str]) -> GraphDef:
    """Return the GraphDef of a graph without bodies, under the names from `assign_names`."""
    if not graph.nodes:
        raise UnsupportedModelError(
            "The model has no operations, so there is nothing to draw. Check that it is the "
            "model you meant, and that it takes and returns tensors."
        )
    graph_def = GraphDef()
    encoder = _AttrEncoder()
    only_constants = all(node.kind is NodeKind.CONSTANT for node in graph.nodes)
    for node in graph.nodes:
        name = names[node]
        op = "constant" if only_constants else _op(node, graph.native)
        inputs = [_reference(value, names) for value in node.inputs if value is not None]
        inputs += (f"^{names[producer]}" for producer in node.control_inputs)
        node_def = graph_def.node.add(name=name, op=op, input=inputs)
        if node.device:
            node_def.device = _key(anyascii(node.device))
        node_def.MergeFromString(encoder.encode(node, name, op, graph.native))
    _relay_self_loops(graph, graph_def, names)
    return graph_def


def _reference(value: Value, names: dict[Node, str]) -> str:
    return f"{names[value.producer]}:{value.port}" if value.port else names[value.producer]


def _op(node: Node, native: bool) -> str:
    """Return the op type, changing its case where the dashboard would shrink the node to a dot."""
    if node.kind is NodeKind.CONSTANT:
        return "Const"
    as_it_is = native or node.op in (RECEIVE, SEND)
    op = node.op if as_it_is else _SUMMARY_OP.sub("summary", _OPS.get(node.kind, node.op))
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


class _AttrEncoder:
    """Serializes attributes and remembers them: most nodes repeat others' types and settings."""

    def __init__(self) -> None:
        self._attrs: dict[tuple[str, str], bytes] = {}
        self._shapes: dict[tuple[Shape, ...], bytes] = {}

    def encode(self, node: Node, name: str, op: str, native: bool) -> bytes:
        """Return a `NodeDef` that holds only the node's attributes."""
        values = (
            [each for each in node.inputs if each] if node.kind is NodeKind.OUTPUT else node.outputs
        )
        attrs = dict(_facts(node, values, name, op))
        for key, attr in node.attrs.items():
            key = clean(key) or "unnamed"
            # A setting that is named like one of our facts wins only in a TensorFlow graph.
            while not native and (key in attrs or key == "_output_shapes"):
                key += "_"
            attrs[key] = attr
        pieces = [self._attr(key, attr) for key, attr in attrs.items()]
        if values:
            pieces.append(self._output_shapes(tuple(value.shape for value in values)))
        return b"".join(pieces)

    def _attr(self, key: str, attr: Attr) -> bytes:
        identity = (key, repr(attr))  # Not the value itself, because 1 == 1.0 == True.
        if identity not in self._attrs:
            self._attrs[identity] = NodeDef(attr={key: attr_value(attr)}).SerializeToString()
        return self._attrs[identity]

    def _output_shapes(self, shapes: tuple[Shape, ...]) -> bytes:
        if shapes not in self._shapes:
            value = AttrValue(list=AttrValue.ListValue(shape=map(shape_proto, shapes)))
            self._shapes[shapes] = NodeDef(attr={"_output_shapes": value}).SerializeToString()
        return self._shapes[shapes]


def _facts(node: Node, values: list[Value], name: str, op: str) -> Iterator[tuple[str, Attr]]:
    """Yield what the dashboard's info card should say besides the node's own settings."""
    if values:
        yield "dtype", DTypeAttr(values[0].dtype or "unknown")
        yield "shape", ShapeAttr(values[0].shape)
        if len(values) > 1 or _says_more(values[0], node):
            yield "outputs", tuple(map(_describe, values))
    if (original := node.original_name or (node.name and node.path)) and original != name:
        yield "original_name", original
    if node.op != op:
        yield "original_op", node.op
    if any(node.input_names):
        yield (
            "input_names",
            tuple(n for n, v in zip(node.input_names, node.inputs, strict=True) if v),
        )
    if None in node.inputs:
        yield "omitted_inputs", tuple(index for index, each in enumerate(node.inputs) if not each)
    if node.source:
        yield "source", node.source
    if node.mark:
        yield "status", str(node.mark)
        yield "_XlaCluster", str(node.mark)  # The one colouring that the dashboard leaves to us.


def _says_more(value: Value, node: Node) -> bool:
    has_symbols = any(isinstance(dim, str) for dim in value.shape or ())
    return (
        has_symbols or bool(value.layout or value.port_name) or value.name not in (None, node.name)
    )


def _describe(value: Value) -> str:
    label = " ".join(filter(None, (value.port_name, value.name)))
    facts = " ".join(filter(None, (value.dtype, format_shape(value.shape), value.layout)))
    return f"{label}: {facts}" if label else facts
