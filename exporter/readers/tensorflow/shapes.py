"""Shapes for graphs that store none, from our table of ops and, if asked, from TensorFlow."""

from __future__ import annotations

import importlib.util
from typing import Any

from exporter.ir import Graph, Node, NodeKind, Shape
from exporter.ir.tensors import is_small, shape_of
from exporter.ir.text import name_some, printable
from exporter.ops import infer_types
from exporter.readers.tensorflow.attrs import read_shape
from exporter.readers.tensorflow.nodes import STORED_SHAPES, source_name
from exporter.readers.tensorflow.ops import TABLE
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.shapes import size_inputs
from exporter.readers.toolkit.unknowns import warn_of_unknown_shapes

_OPTION = "pass infer_shapes=True or --option infer_shapes"
_MOST_ROUNDS = 8


def complete_shapes(graph: Graph, graph_def: Any, request: Request, *, is_whole: bool) -> None:
    """Infer shapes, and warn of what is missing and why.

    A shape that is stored as unknown is one that TensorFlow has already failed to infer.
    """
    size_inputs(graph, request)
    nodes = list(graph.walk())
    unknown = _unknown(nodes)
    has_start = any(value.shape is not None for node in nodes for value in node.outputs)
    if request.inputs is not None or request.kwargs or (unknown and has_start):
        infer_types(graph, TABLE)
        unknown = _unknown(nodes)
    if not request.options.get("infer_shapes"):
        names = set(map(source_name, set(unknown).intersection(graph.nodes)))
        if any(node.name in names and STORED_SHAPES not in node.attr for node in graph_def.node):
            remedy = f"The graph does not store them. With TensorFlow installed, {_OPTION}."
        elif not (is_whole and (remedy := _blame_inputs(graph))):
            return
    elif importlib.util.find_spec("tensorflow") is None:
        remedy = "Inferring shapes needs TensorFlow: pip install tensorflow."
    else:
        try:
            _infer(graph, graph_def)
        except Exception as error:  # TensorFlow rejects graphs with errors of many types.
            cause = printable(str(error).partition("\n")[0][:300])
            remedy = (
                f"TensorFlow could not infer them ({cause}). Save the graph with add_shapes=True."
            )
        else:
            remedy = _blame_inputs(graph) or "TensorFlow cannot infer them from this graph."
        unknown = _unknown(nodes)
    warn_of_unknown_shapes(unknown, request, remedy)


def _unknown(nodes: list[Node]) -> list[Node]:
    """Return the ops that lack the shape of their first result, or of one that is read."""
    read = {value for node in nodes for value in node.inputs if value and value.port}
    lacking = {
        node: None
        for node in nodes
        for value in node.outputs
        if value.shape is None and (not value.port or value in read)
    }
    return [node for node in lacking if node.kind is NodeKind.OP]


def _blame_inputs(graph: Graph) -> str:
    """Name the inputs of unknown rank that leave an op's shape unknown, if there are any."""
    read = {producer for node in _unknown(graph.nodes) for producer in node.producers()}
    names = [n.path for n in graph.inputs if n in read and n.outputs and n.outputs[0].shape is None]
    if not names:
        return ""
    return (
        f"The graph declares no shape for {name_some(names)}, so infer_shapes cannot tell either. "
        f"Give its sizes with inputs=, or with --input {names[0]}=1x224x224x3."
    )


def _infer(graph: Graph, graph_def: Any) -> None:
    """Take turns: TensorFlow infers each graph alone, and our rules cross calls and variables."""
    import tensorflow as tf

    from exporter.readers.tensorflow.compat import function_def_to_graph

    copy = tf.compat.v1.GraphDef.FromString(graph_def.SerializeToString())
    functions = {each.signature.name: each for each in copy.library.function}
    for nodes in (copy.node, *(each.node_def for each in functions.values())):
        _hide_weights(nodes)
    for _ in range(_MOST_ROUNDS):
        before = [value.shape for node in graph.walk() for value in node.outputs]
        with tf.Graph().as_default() as imported:
            _tell_shapes(graph, copy.node)
            tf.graph_util.import_graph_def(copy, name="")
            _copy_shapes(imported, graph)
            for body in graph.graphs()[1:]:
                _tell_shapes(body, functions[body.name].node_def)
                shapes = [_tensor_shape(formal.outputs[0].shape) for formal in body.inputs]
                _copy_shapes(function_def_to_graph(functions[body.name], input_shapes=shapes), body)
        infer_types(graph, TABLE)
        if before == [value.shape for node in graph.walk() for value in node.outputs]:
            break


def _tell_shapes(graph: Graph, protos: Any) -> None:
    ops = {source_name(node): node for node in graph.nodes if node.kind is NodeKind.OP}
    for proto in protos:
        if (node := ops.get(proto.name)) and any(x.shape is not None for x in node.outputs):
            listed = proto.attr[STORED_SHAPES].list.shape
            del listed[:]
            listed.extend(_tensor_shape(value.shape).as_proto() for value in node.outputs)


def _hide_weights(nodes: Any) -> None:
    """Turn constants that lost their values into placeholders, or they would count as zeros."""
    for node in nodes:
        if node.op == "Const":
            tensor = node.attr["value"].tensor
            filled = {field.name for field, _ in tensor.ListFields()} - {"dtype", "tensor_shape"}
            if not filled and not is_small(read_shape(tensor.tensor_shape)):
                node.op = "Placeholder"
                node.attr["shape"].shape.CopyFrom(tensor.tensor_shape)
                del node.attr["value"]


def _tensor_shape(shape: Shape) -> Any:
    import tensorflow as tf

    return tf.TensorShape(shape and [size if isinstance(size, int) else None for size in shape])


def _copy_shapes(source: Any, graph: Graph) -> None:
    ops = {op.name: op for op in source.get_operations()}
    for node in graph.nodes:
        if op := ops.get(source_name(node)):
            for value, tensor in zip(node.outputs, op.outputs, strict=False):
                if value.shape is None and tensor.shape.rank is not None:
                    value.shape = shape_of(tensor.shape.as_list())
