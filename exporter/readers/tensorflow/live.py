"""Reads TensorFlow's live graphs, functions and modules."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from google.protobuf.message import EncodeError

from exporter.errors import LimitError
from exporter.ir import DTypeAttr, Graph, Node, NodeKind, ShapeAttr, Tensor
from exporter.ir.tensors import shape_of
from exporter.readers.support.reader import Request
from exporter.readers.tensorflow.graphs import convert
from exporter.readers.tensorflow.messages import parse_binary
from exporter.readers.tensorflow.nodes import source_name
from exporter.readers.tensorflow.presenting import add_output, present
from exporter.readers.tensorflow.recognise import Container
from exporter.readers.tensorflow.stored import mark_trainable, read_graph_def
from exporter.readers.tensorflow.tracing import traced


def read(model: Any, request: Request) -> Graph:
    """Return a `tf.Graph` as it is, or the model that a function or module computes."""
    if isinstance(model, tf.Graph):
        graph = read_graph_def(_graph_def(model), request)
        mark_trainable(graph, (each.name for each in model.get_collection("trainable_variables")))
        return graph
    with traced(model, request) as function:
        return _read_function(function, request)


def _read_function(function: Any, request: Request) -> Graph:
    graph = convert(_graph_def(function.graph), request)
    graph.name = function.graph.name
    nodes = {source_name(node): node for node in graph.nodes}
    variables = {
        id(part.handle): variable
        for variable in function.variables
        for part in getattr(variable, "values", [variable])  # One on each device.
    }
    captures = function.captured_inputs
    for outer, inner in zip(reversed(captures), reversed(function.inputs), strict=False):
        _mark_capture(nodes[inner.op.name], variables.get(id(outer)))
    names = _result_names(function.structured_outputs)
    for index, tensor in enumerate(function.outputs):
        node = nodes[tensor.op.name]
        name = names[index] if len(names) == len(function.outputs) else ""
        output = add_output(graph, name or node.name, node.outputs[tensor.value_index])
        output.original_name = tensor.op.name if name else None
    present(graph)
    return graph


def _graph_def(graph: Any) -> Any:
    try:
        data = graph.as_graph_def(add_shapes=True).SerializeToString()
    except (ValueError, EncodeError, tf.errors.OpError) as error:
        raise LimitError(
            f"TensorFlow cannot serialize the graph ({error}). Keep large weights in variables."
        ) from error
    return parse_binary(Container.GRAPH, data)


def _mark_capture(node: Node, variable: Any) -> None:
    """Turn the placeholder of something that a function captured into that thing."""
    value = node.outputs[0]
    if variable is not None:
        value.dtype, value.name = variable.dtype.name, variable.name.removesuffix(":0")
        value.shape = shape_of(None if variable.shape.rank is None else variable.shape.as_list())
        node.op, node.kind = "VarHandleOp", NodeKind.PARAMETER
        node.attrs = {
            "dtype": DTypeAttr(variable.dtype.name),
            "shape": ShapeAttr(value.shape),
            "trainable": bool(variable.trainable),
        }
    elif value.dtype == "resource":  # A lookup table, or an iterator.
        node.kind = NodeKind.BUFFER
    else:
        node.op, node.kind = "Const", NodeKind.CONSTANT
        node.attrs = {"value": Tensor(value.dtype, value.shape)}


def _result_names(structure: Any) -> list[str]:
    """Return the keys that lead to each tensor of a result, or nothing where there are none."""
    names = []
    pending: list[tuple[tuple[Any, ...], Any]] = [((), structure)]
    while pending:
        path, item = pending.pop()
        if isinstance(item, dict):
            parts = [(key, item[key]) for key in sorted(item)]
        elif isinstance(item, list | tuple):
            parts = list(zip(getattr(item, "_fields", range(len(item))), item, strict=True))
        else:
            name = "_".join(map(str, path)) if any(isinstance(key, str) for key in path) else ""
            leaves = tf.nest.flatten(item, expand_composites=True)
            names += [name for leaf in leaves if leaf is not None]
            continue
        pending += [((*path, key), part) for key, part in reversed(parts)]
    return names
