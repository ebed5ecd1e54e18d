"""Shapes for graphs that store none, from TensorFlow's own inference."""

from __future__ import annotations

import importlib.util
from collections import defaultdict
from typing import Any

from exporter.ir import Body, Graph, Node, NodeKind, Shape
from exporter.ir.tensors import is_small, shape_of
from exporter.ir.text import printable
from exporter.readers.support.reader import Request
from exporter.readers.support.unknowns import warn_of_unknown_shapes
from exporter.readers.tensorflow.attrs import read_shape
from exporter.readers.tensorflow.nodes import STORED_SHAPES, source_name

_OPTION = "pass infer_shapes=True or --option infer_shapes"


def complete_shapes(graph: Graph, graph_def: Any, request: Request) -> None:
    """Infer shapes if the user asked for it, or else warn if the graph stores none."""
    if not request.options.get("infer_shapes"):
        if any(STORED_SHAPES in node.attr for node in graph_def.node):
            return
        remedy = f"The graph stores no shapes. With TensorFlow installed, {_OPTION}."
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
            return
    ops = (node for node in graph.walk() if node.kind is NodeKind.OP)
    unknown = [node for node in ops if any(value.shape is None for value in node.outputs)]
    warn_of_unknown_shapes(unknown, request, remedy)


def _infer(graph: Graph, graph_def: Any) -> None:
    import tensorflow as tf
    from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

    copy = tf.compat.v1.GraphDef.FromString(graph_def.SerializeToString())
    functions = {each.signature.name: each for each in copy.library.function}
    for nodes in (copy.node, *(each.node_def for each in functions.values())):
        _hide_weights(nodes)
    uses: dict[Graph, list[tuple[Node, Body]]] = defaultdict(list)
    for node in graph.walk():
        for body in node.bodies:
            uses[body.graph].append((node, body))
    with tf.Graph().as_default() as imported:
        tf.graph_util.import_graph_def(copy, name="")
        _copy_shapes(imported, graph)
        for each in graph.graphs()[1:]:
            shapes = [tf.TensorShape(_sizes(shape)) for shape in _formal_shapes(each, uses[each])]
            _copy_shapes(function_def_to_graph(functions[each.name], input_shapes=shapes), each)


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


def _formal_shapes(function: Graph, uses: list[tuple[Node, Body]]) -> list[Shape]:
    """Return each argument's stored shape, or else the one that all callers give it."""
    shapes = []
    for index, formal in enumerate(function.inputs):
        given = set()
        for node, body in uses:
            operand, feedback = body.bindings[index].operand, body.bindings[index].feedback
            value = None if operand is None else node.inputs[operand]
            value = value if feedback is None else node.outputs[feedback]
            given.add(value.shape if value and value.producer.op != "VarHandleOp" else None)
        stored = formal.outputs[0].shape
        shapes.append(given.pop() if stored is None and len(given) == 1 else stored)
    return shapes


def _sizes(shape: Shape) -> list[int | None] | None:
    return None if shape is None else [dim if isinstance(dim, int) else None for dim in shape]


def _copy_shapes(source: Any, graph: Graph) -> None:
    ops = {op.name: op for op in source.get_operations()}
    for node in graph.nodes:
        if op := ops.get(source_name(node)):
            for value, tensor in zip(node.outputs, op.outputs, strict=False):
                if value.shape is None and tensor.shape.rank is not None:
                    value.shape = shape_of(tensor.shape.as_list())
