"""Reads TensorFlow's live graphs, functions and modules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf
from google.protobuf.message import EncodeError

from exporter.errors import LimitError
from exporter.ir import DTypeAttr, Graph, Node, NodeKind, Scope, ShapeAttr, Tensor
from exporter.ir.tensors import shape_of
from exporter.readers.tensorflow.captures import mark_resource, name_by_paths
from exporter.readers.tensorflow.graphs import convert
from exporter.readers.tensorflow.messages import parse_binary
from exporter.readers.tensorflow.nodes import source_name
from exporter.readers.tensorflow.recognise import Container
from exporter.readers.tensorflow.simplify import add_output, rename, simplify
from exporter.readers.tensorflow.stored import mark_trainable, read_graph_def
from exporter.readers.tensorflow.tracing import Trace, trace
from exporter.readers.tensorflow.variable_paths import reachable
from exporter.readers.toolkit.reader import Request


def read(model: Any, request: Request) -> Graph:
    """Return a `tf.Graph` as it is, or the model that a function or module computes."""
    if isinstance(model, tf.Graph):
        graph = read_graph_def(_graph_def(model), request)
        mark_trainable(graph, (each.name for each in model.get_collection("trainable_variables")))
        return graph
    return _read_function(trace(model, request), request)


def _read_function(traced: Trace, request: Request) -> Graph:
    function = traced.function
    graph = convert(_graph_def(function.graph), request)
    graph.name = function.graph.name
    nodes = {source_name(node): node for node in graph.nodes}
    _name_inputs(function, nodes)
    _name_captures(traced, nodes)
    names = [
        _joined(keys) for keys, leaf in _leaves(function.structured_outputs) if leaf is not None
    ]
    for index, tensor in enumerate(function.outputs):
        node = nodes[tensor.op.name]
        name = names[index] if len(names) == len(function.outputs) else ""
        output = add_output(graph, name or node.name, node.outputs[tensor.value_index])
        output.original_name = tensor.op.name if name else None
    simplify(graph)
    return graph


def _graph_def(graph: Any) -> Any:
    try:
        data = graph.as_graph_def(add_shapes=True).SerializeToString()
    except (ValueError, EncodeError, tf.errors.OpError) as error:
        raise LimitError(
            f"TensorFlow cannot serialize the graph ({error}). Keep large weights in variables."
        ) from error
    return parse_binary(Container.GRAPH, data)


def _name_inputs(function: Any, nodes: dict[str, Node]) -> None:
    """Add its keys to the name of each tensor in a dict, which TensorFlow only numbers."""
    args, kwargs = function.structured_input_signature or ((), {})
    arguments = [*args, *(kwargs[key] for key in sorted(kwargs))]
    leaves = [pair for each in arguments for pair in _leaves(each)]
    specs = [(keys, leaf) for keys, leaf in leaves if isinstance(leaf, tf.TypeSpec)]
    if len(specs) + len(function.captured_inputs) != len(function.inputs):
        return
    for (keys, _), tensor in zip(specs, function.inputs, strict=False):
        node = nodes[tensor.op.name]
        argument = node.attrs.get("_user_specified_name")
        if argument in function.function_type.parameters and (suffix := _joined(keys)):
            rename(node, f"{argument!s}_{suffix}")


def _name_captures(traced: Trace, nodes: dict[str, Node]) -> None:
    function = traced.function
    variables = {handle: each for each in function.variables for handle in _handles(each)}
    held = reachable(traced.owner)
    paths = {handle: path for path, item, _ in held for handle in _handles(item)}
    found: dict[Node, Scope] = {}
    captures = function.captured_inputs
    for outer, inner in zip(reversed(captures), reversed(function.inputs), strict=False):
        node = nodes[inner.op.name]
        _mark_capture(node, variables.get(id(outer)))
        found[node] = paths.get(id(outer), ())
    name_by_paths(found)


def _handles(item: Any) -> list[int]:
    """Return the ids of the tensors that stand for a variable, on each device, or a resource."""
    if isinstance(item, tf.Variable):
        return [id(getattr(part, "handle", part)) for part in getattr(item, "values", [item])]
    if not isinstance(item, tf.saved_model.experimental.TrackableResource):
        return []
    # To ask for `resource_handle` would make one, if it has none yet.
    return [id(x) for x in vars(item).values() if getattr(x, "dtype", None) is tf.resource]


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
        mark_resource(node)
    else:
        node.op, node.kind = "Const", NodeKind.CONSTANT
        node.attrs = {"value": Tensor(value.dtype, value.shape)}
        if node.name.startswith("unknown"):  # As a loaded function calls all that it captures.
            value.name = "Const"


def _leaves(structure: Any) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield each leaf in TensorFlow's order, with the keys and indices that lead to it."""
    pending: list[tuple[tuple[Any, ...], Any]] = [((), structure)]
    while pending:
        path, item = pending.pop()
        if isinstance(item, Mapping):
            parts = [(key, item[key]) for key in sorted(item)]
        elif isinstance(item, list | tuple):
            parts = list(zip(getattr(item, "_fields", range(len(item))), item, strict=True))
        else:
            yield from ((path, leaf) for leaf in tf.nest.flatten(item, expand_composites=True))
            continue
        pending += [((*path, key), part) for key, part in reversed(parts)]


def _joined(keys: tuple[Any, ...]) -> str:
    """Return a name for a leaf, or nothing where only indices lead to it."""
    return "_".join(map(str, keys)) if any(isinstance(key, str) for key in keys) else ""
