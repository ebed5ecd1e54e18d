"""Shapes for graphs that store none, from the user's input sizes or TensorFlow's own inference."""

from __future__ import annotations

import importlib.util
from collections import defaultdict
from copy import deepcopy
from typing import Any

from exporter.ir import Body, BodyKind, Graph, Node, NodeKind, Shape, Value
from exporter.ir.tensors import is_small, shape_of
from exporter.ir.text import name_some, printable
from exporter.ops.inference import infer_types
from exporter.readers.tensorflow.attrs import read_shape
from exporter.readers.tensorflow.nodes import STORED_SHAPES, source_name
from exporter.readers.tensorflow.ops import TABLE
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.shapes import size_inputs
from exporter.readers.toolkit.unknowns import warn_of_unknown_shapes

_OPTION = "pass infer_shapes=True or --option infer_shapes"
_RETURNING = (BodyKind.CALL, BodyKind.TRUE, BodyKind.FALSE, BodyKind.CASE)
_MOST_ROUNDS = 8


def complete_shapes(graph: Graph, graph_def: Any, request: Request, *, is_whole: bool) -> None:
    """Infer shapes if the user asked for it, and warn of what is missing and why.

    A shape that is stored as unknown is one that TensorFlow has already failed to infer.
    """
    if request.inputs is not None or request.kwargs:
        size_inputs(graph, request)
        infer_types(graph, TABLE)
    if not request.options.get("infer_shapes"):
        unknown = set(map(source_name, _unknown(graph.nodes)))
        if any(node.name in unknown and STORED_SHAPES not in node.attr for node in graph_def.node):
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
    warn_of_unknown_shapes(_unknown(list(graph.walk())), request, remedy)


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
    """Infer each graph alone, and again while that tells more about the results of calls."""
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
    bodies = graph.graphs()[1:]
    for _ in range(_MOST_ROUNDS):
        variables = {n.outputs[0]: n.outputs[0] for n in graph.walk() if n.op == "VarHandleOp"}
        with tf.Graph().as_default() as imported:
            tf.graph_util.import_graph_def(copy, name="")
            _copy_shapes(imported, graph)
            for each in bodies:
                shapes = [tf.TensorShape(_sizes(s)) for s in _formal_shapes(each, uses[each])]
                _pass_variables(each, uses[each], variables)
                function = _with_own_variables(functions[each.name], each, variables)
                _copy_shapes(function_def_to_graph(function, input_shapes=shapes), each)
        protos = [(each, functions[each.name].node_def) for each in reversed(bodies)]
        if not sum(_return_shapes(*pair) for pair in (*protos, (graph, copy.node))):
            break


def _pass_variables(
    function: Graph, uses: list[tuple[Node, Body]], variables: dict[Value, Value]
) -> None:
    """Note a variable for each argument to which all callers give variables of one type."""
    for index, formal in enumerate(function.inputs):
        operands = ((node, body.bindings[index].operand) for node, body in uses)
        values = (None if operand is None else node.inputs[operand] for node, operand in operands)
        given = [value and variables.get(value) for value in values]
        if given[0] and len({each and (each.dtype, each.shape) for each in given}) == 1:
            variables[formal.outputs[0]] = given[0]


def _with_own_variables(stored: Any, function: Graph, variables: dict[Value, Value]) -> Any:
    """Return a copy that makes the variables which it is given, so that their reads have shapes."""
    import tensorflow as tf

    copy, handles = deepcopy(stored), {}
    for arg, formal in zip(stored.signature.input_arg, function.inputs, strict=True):
        if arg.handle_data:
            dtype, shape = arg.handle_data[0].dtype, arg.handle_data[0].shape
        elif variable := variables.get(formal.outputs[0]):
            dtype = tf.as_dtype(variable.dtype).as_datatype_enum
            shape = tf.TensorShape(_sizes(variable.shape)).as_proto()
        else:
            continue
        if arg.type == tf.resource.as_datatype_enum:
            node = copy.node_def.add(name=f"{arg.name}/inferred_handle", op="VarHandleOp")
            node.attr["dtype"].type = dtype
            node.attr["shape"].shape.CopyFrom(shape)
            handles[arg.name] = f"{node.name}:resource:0"
    for node in copy.node_def:
        node.input[:] = [handles.get(name, name) for name in node.input]
    return copy


def _return_shapes(graph: Graph, protos: Any) -> bool:
    """Give calls and branches the shapes that their bodies agree on. Tell if any was new."""
    import tensorflow as tf

    changed = {}
    for node in graph.nodes:
        if node.bodies and all(body.kind in _RETURNING for body in node.bodies):
            results = (body.graph.outputs for body in node.bodies)
            for value, *ends in zip(node.outputs, *results, strict=False):
                shapes = {each.shape for end in ends for each in end.inputs if each}
                if value.shape is None and len(shapes) == 1 and None not in shapes:
                    value.shape, changed[source_name(node)] = shapes.pop(), node
    for proto in protos:
        if holder := changed.get(proto.name):
            listed = proto.attr[STORED_SHAPES].list.shape
            del listed[:]
            listed.extend(tf.TensorShape(_sizes(v.shape)).as_proto() for v in holder.outputs)
    return bool(changed)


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
