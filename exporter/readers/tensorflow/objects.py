"""What the tree of Python objects in a TensorFlow 2 SavedModel says of its graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from exporter.errors import MalformedError
from exporter.ir import Scope
from exporter.readers.tensorflow.nodes import STORED_SHAPES

_CALL = "StatefulPartitionedCall"
_LONGEST_PATH = 32


def captured_objects(meta: Any) -> Iterator[tuple[str, Any, Scope]]:
    """Yield the node's name, the `SavedObject` and the attribute path of all that is captured.

    Names can repeat among variables, so they are matched by their place in a call.
    """
    objects, paths = meta.object_graph_def.nodes, _paths(meta)
    for node in meta.graph_def.node:
        if "f" in node.attr:
            operands = [name for name in node.input if not name.startswith("^")]
            captures = _captures(meta, node.attr["f"].func.name)
            for name, index in zip(reversed(operands), reversed(captures), strict=False):
                yield name, objects[index], paths.get(index, ())


def saved_functions(meta: Any) -> dict[str, str]:
    """Return each `tf.function` of the saved object, with the name of its first trace."""
    if not (objects := meta.object_graph_def.nodes):
        return {}
    found = {}
    for child in objects[0].children:
        if 0 <= child.node_id < len(objects) and not child.local_name.startswith("_default_"):
            saved = objects[child.node_id]
            bare = saved.bare_concrete_function.concrete_function_name
            if trace := next(iter(saved.function.concrete_functions), bare):
                found[child.local_name] = trace
    return found


def add_signature(meta: Any, name: str) -> None:
    """Add a call of one of the `saved_functions` to the graph, and a signature for it."""
    trace = saved_functions(meta)[name]
    library = meta.graph_def.library.function
    function = next((each for each in library if each.signature.name == trace), None)
    captures = [meta.object_graph_def.nodes[index] for index in _captures(meta, trace)]
    if function is None or len(captures) > len(function.signature.input_arg):
        raise MalformedError(f"the function {name!r} is missing or incomplete")
    signature, arguments = meta.signature_def[name], function.signature.input_arg
    call = meta.graph_def.node.add(name=f"{_CALL}_{len(meta.graph_def.node)}", op=_CALL)
    call.attr["f"].func.name = trace
    call.attr["Tout"].list.type.extend(arg.type for arg in function.signature.output_arg)
    call.attr[STORED_SHAPES].list.SetInParent()  # The function stores them.
    given = [None] * (len(arguments) - len(captures))
    for index, (arg, saved) in enumerate(zip(arguments, [*given, *captures], strict=True)):
        if saved is not None and saved.HasField("constant"):
            call.input.append(saved.constant.operation)
            continue
        node = meta.graph_def.node.add(name=f"{name}_{arg.name}", op="Placeholder")
        call.input.append(node.name)
        node.attr["dtype"].type = arg.type
        if saved is None:
            signature.inputs[arg.name].name = node.name
            if STORED_SHAPES in (stored := function.arg_attr[index].attr):
                node.attr[STORED_SHAPES].CopyFrom(stored[STORED_SHAPES])
        elif saved.HasField("variable"):
            node.op, node.attr["dtype"].type = "VarHandleOp", saved.variable.dtype
            node.attr["shape"].shape.CopyFrom(saved.variable.shape)
    for index in range(len(function.signature.output_arg)):
        signature.outputs[f"output_{index}"].name = f"{call.name}:{index}"


def _paths(meta: Any) -> dict[int, Scope]:
    """Return the shortest path of attributes to each object, by its index."""
    objects = meta.object_graph_def.nodes
    paths: dict[int, Scope] = {0: ()}
    found = [0] if objects else []
    for index in found:
        if len(paths[index]) >= _LONGEST_PATH:
            continue
        for child in objects[index].children:
            if 0 <= child.node_id < len(objects) and child.node_id not in paths:
                paths[child.node_id] = (*paths[index], child.local_name)
                found.append(child.node_id)
    return paths


def _captures(meta: Any, trace: str) -> list[int]:
    """Return the indices of the objects that are passed as a function's last arguments."""
    objects, traces = meta.object_graph_def.nodes, meta.object_graph_def.concrete_functions
    indices = traces[trace].bound_inputs if trace in traces else ()
    if not all(0 <= index < len(objects) for index in indices):
        raise MalformedError(f"{trace!r} captures an object that was not saved")
    return list(indices)
