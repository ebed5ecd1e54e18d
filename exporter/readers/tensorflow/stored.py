"""GraphDefs and MetaGraphs as they are, and SavedModels by signature."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.variable_pb2 import VariableDef

from exporter.errors import MalformedError, UnsupportedModelError
from exporter.ir import Graph, Node, NodeKind, Value
from exporter.readers.tensorflow.attrs import read_dtype, read_shape
from exporter.readers.tensorflow.bodies import label_calls
from exporter.readers.tensorflow.captures import mark_resource, name_by_paths
from exporter.readers.tensorflow.graphs import convert
from exporter.readers.tensorflow.nodes import source_name
from exporter.readers.tensorflow.objects import add_signature, captured_objects, saved_functions
from exporter.readers.tensorflow.shapes import complete_shapes
from exporter.readers.tensorflow.simplify import add_output, choose_signature, rename, simplify
from exporter.readers.toolkit.reader import Request

_INTERNAL_SIGNATURE = "__saved_model_"


def read_graph_def(graph_def: Any, request: Request) -> Graph:
    """Return every node of a GraphDef."""
    if "signature" in request.options:
        choose_signature({}, request)
    return _read_whole(graph_def, (), request)


def read_meta_graph(meta: Any, request: Request) -> Graph:
    """Return every node of a MetaGraph, unless the user names a signature."""
    if "signature" in request.options:
        return _read_signature([meta], request)
    graph = _read_whole(meta.graph_def, meta.meta_info_def.stripped_op_list.op, request)
    _mark_collected(graph, meta)
    return graph


def read_saved_model(saved: Any, request: Request) -> Graph:
    """Return what one signature computes. TensorFlow 1 could save a graph without any."""
    metas = sorted(saved.meta_graphs, key=lambda meta: "serve" not in meta.meta_info_def.tags)
    if not metas:
        raise MalformedError("the SavedModel is empty")
    if any(_signatures(meta) or saved_functions(meta) for meta in metas):
        return _read_signature(metas, request)
    if metas[0].HasField("object_graph_def"):
        raise UnsupportedModelError(
            "The SavedModel holds variables but no signature or traced function, so it has no "
            "graph. Save it again with tf.saved_model.save(model, path, signatures=...)."
        )
    return read_meta_graph(metas[0], request)


def mark_trainable(graph: Graph, tensor_names: Iterable[str]) -> None:
    """Mark the variables that are listed as trainable, and the rest as not, if any is listed."""
    if names := {name.rpartition(":")[0] for name in tensor_names}:
        for node in graph.nodes:
            if node.kind is NodeKind.PARAMETER:
                node.attrs["trainable"] = source_name(node) in names


def _read_whole(graph_def: Any, op_defs: Iterable[Any], request: Request) -> Graph:
    if not graph_def.node:
        raise MalformedError("it has no nodes")
    is_plain = request.inputs is None and not (request.kwargs or request.options)
    graph = convert(graph_def, request, op_defs, request.needed_names if is_plain else ())
    label_calls(graph)
    complete_shapes(graph, graph_def, request, is_whole=True)
    return graph


def _mark_collected(graph: Graph, meta: Any) -> None:
    collection = meta.collection_def["trainable_variables"]
    try:
        variables = [VariableDef.FromString(each) for each in collection.bytes_list.value]
    except DecodeError as error:
        raise MalformedError(f"its list of variables cannot be read ({error})") from error
    mark_trainable(graph, (each.variable_name for each in variables))


def _signatures(meta: Any) -> list[str]:
    return [name for name in meta.signature_def if not name.startswith(_INTERNAL_SIGNATURE)]


def _read_signature(metas: list[Any], request: Request) -> Graph:
    available = {name: meta for meta in reversed(metas) for name in _signatures(meta)}
    if not available or "signature" in request.options:
        available = {name: m for m in metas for name in saved_functions(m)} | available
    name, meta = choose_signature(available, request)
    if name not in meta.signature_def:
        add_signature(meta, name)
    signature = meta.signature_def[name]
    graph = convert(meta.graph_def, request, meta.meta_info_def.stripped_op_list.op)
    graph.name = name
    nodes = {source_name(node): node for node in graph.nodes}
    _mark_collected(graph, meta)
    _name_captures(meta, nodes)
    fed = {
        value: _feed(graph, key, value, info, is_generated=meta.HasField("object_graph_def"))
        for key, value, info in _tensors(signature.inputs, nodes)
    }
    for key, value, _ in _tensors(signature.outputs, nodes):
        output = add_output(graph, key, value)
        output.attrs.update(signature=name, signatures=tuple(sorted(available)))
    _prune(graph, fed)
    simplify(graph)
    complete_shapes(graph, meta.graph_def, request, is_whole=False)
    return graph


def _name_captures(meta: Any, nodes: dict[str, Node]) -> None:
    paths = {}
    for name, saved, path in captured_objects(meta):
        node = nodes.get(name)
        if not node or not node.outputs or node.bodies:
            continue
        if saved.HasField("variable") and node.kind is NodeKind.PARAMETER:
            node.attrs["trainable"] = saved.variable.trainable
            node.outputs[0].name = saved.variable.name or name
        elif node.kind is NodeKind.INPUT:
            mark_resource(node)
        elif not saved.HasField("resource"):
            continue
        paths[node] = path
    name_by_paths(paths)


def _tensors(infos: Mapping[str, Any], nodes: dict[str, Node]) -> Iterator[tuple[str, Value, Any]]:
    """Yield a signature's tensors. A sparse or ragged one is several."""
    pending = sorted(infos.items(), reverse=True)
    while pending:
        key, info = pending.pop()
        if info.HasField("composite_tensor"):
            parts = enumerate(info.composite_tensor.components)
            pending += reversed([(f"{key}_{index}", part) for index, part in parts])
            continue
        sparse = info.coo_sparse.ListFields()
        named = [(f"{key}_{f.name.removesuffix('_tensor_name')}", name) for f, name in sparse]
        for label, reference in named or [(key, info.name)]:
            name, _, port = reference.partition(":")
            node = nodes.get(name)
            values = {str(value.port): value for value in node.outputs} if node else {}
            if value := values.get(port or "0"):
                yield label, value, None if sparse else info
            elif not node or port:  # Without a port, it may name an op that has no outputs.
                raise MalformedError(f"its signature names {reference!r}, which it does not hold")


def _feed(graph: Graph, key: str, value: Value, info: Any, is_generated: bool) -> Value:
    """Return the input that stands for a fed tensor, which in TensorFlow 1 can be any."""
    node = value.producer
    if node.kind is not NodeKind.INPUT:
        name = f"{node.name}_{value.port}" if len(node.outputs) > 1 else node.name
        node = Node("Placeholder", name, node.scope, NodeKind.INPUT)
        graph.nodes.insert(0, node)
        value = node.add_output(value.dtype, value.shape)
    if is_generated:
        rename(node, key)
    value.name = key
    if info is not None and value.shape is None and info.HasField("tensor_shape"):
        value.dtype, value.shape = (
            value.dtype or read_dtype(info.dtype),
            read_shape(info.tensor_shape),
        )
    return value


def _prune(graph: Graph, fed: Mapping[Value, Value]) -> None:
    """Keep the inputs and what the outputs need: not savers, initialisers or other signatures."""
    pending = [*graph.outputs, *(value.producer for value in fed.values())]
    needed = set(pending)
    while pending:
        node = pending.pop()
        node.inputs = [value and fed.get(value, value) for value in node.inputs]
        for producer in node.producers():
            if producer not in needed:
                needed.add(producer)
                pending.append(producer)
    graph.nodes = [node for node in graph.nodes if node in needed]
