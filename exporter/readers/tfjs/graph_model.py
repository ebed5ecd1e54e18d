"""A graph model: a frozen GraphDef in JSON, whose constants lie in the shards."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import SignatureDef
from tensorboard.compat.proto.op_def_pb2 import OpDef

from exporter.errors import MalformedError, UnknownShapeWarning
from exporter.ir import Graph, NodeKind, Tensor
from exporter.ir.tensors import Scalar, is_small
from exporter.ir.text import name_some
from exporter.readers.tensorflow.attrs import parse_json, read_shape
from exporter.readers.tensorflow.bodies import label_calls
from exporter.readers.tensorflow.costs import add_work
from exporter.readers.tensorflow.definitions import known_ops
from exporter.readers.tensorflow.graphs import convert
from exporter.readers.tensorflow.nodes import source_name
from exporter.readers.tensorflow.ops import TABLE
from exporter.readers.tensorflow.simplify import add_output, rename
from exporter.readers.tfjs.manifest import Group, small_values, weight_groups
from exporter.readers.toolkit import ModelFile, Request, infer_shapes, member, place_with_readers

_OWN_OPS = {"FusedDepthwiseConv2dNative": "_FusedDepthwiseConv2dNative", "Prelu": "Mul"}
"""The ops that only TensorFlow.js has, each with one of TensorFlow's that has the same ports."""


def read_graph_model(file: ModelFile, document: dict[str, Any], request: Request) -> Graph:
    """Return every node, with the shapes that follow from the inputs and the small constants."""
    graph_def = parse_json(document["modelTopology"], GraphDef())
    if not graph_def.node:
        raise MalformedError("it has no nodes")
    graph, groups = convert(graph_def, request, _own_definitions()), weight_groups(document)
    label_calls(graph)
    _fill_constants(graph, file, groups, request)
    _mark_outputs(graph, _signature(document))
    place_with_readers(graph)
    infer_shapes(graph, TABLE, request)
    add_work(graph)
    _show_stored_dtypes(graph, groups)
    return graph


def _own_definitions() -> Iterator[Any]:
    for name, twin in _OWN_OPS.items():
        definition = OpDef.FromString(known_ops()[twin].SerializeToString())
        definition.name = name
        yield definition


def _fill_constants(graph: Graph, file: ModelFile, groups: list[Group], request: Request) -> None:
    """Give each constant its elements from the shards. An empty one does not stand for zeros."""
    values: dict[str, tuple[Scalar, ...]] = {}
    absent: list[str] = []
    for group in groups:
        values |= (found := small_values(file, group)) or {}
        if found is None and any(x.dtype == "int32" and is_small(x.shape) for x in group.weights):
            absent += group.paths
    for node in graph.walk():
        stated = node.attrs.get("value")
        if node.kind is NodeKind.CONSTANT and isinstance(stated, Tensor):
            own = values.get(source_name(node))
            fits = own is not None and len(own) == len(stated.values or ())
            node.attrs["value"] = Tensor(stated.dtype, stated.shape, own if fits else None)
    if absent:
        message = (
            f"The weights in {name_some(absent)} are missing or cut short, and some shapes depend "
            f"on them. Put them beside {file.name}."
        )
        request.warn(UnknownShapeWarning(message))


def _signature(document: dict[str, Any]) -> Any:
    earlier = member(member(document, "userDefinedMetadata", dict, {}), "signature", dict, {})
    return parse_json(member(document, "signature", dict, earlier), SignatureDef())


def _mark_outputs(graph: Graph, signature: Any) -> None:
    """Make the signature's tensors the results. The `Identity` on one becomes that result."""
    nodes = {source_name(node): node for node in graph.nodes}
    values = {f"{name}:{x.port}": x for name, node in nodes.items() for x in node.outputs}
    read = {producer for node in graph.nodes for producer in node.producers()}
    for key, info in sorted(signature.outputs.items()):
        reference = info.name or key
        value = values.get(reference) or values.get(f"{reference}:0")
        if value is None:
            raise MalformedError(f"its signature names {reference!r}, which it does not hold")
        node = value.producer
        source = node.inputs[0] if node.op == "Identity" and len(node.inputs) == 1 else None
        if source and node.kind is NodeKind.OUTPUT:  # An earlier key has named the same tensor.
            add_output(graph, key, value := source)
        elif source and node not in read:
            node.kind, node.outputs, node.input_names, value = NodeKind.OUTPUT, [], (), source
            if key not in values and key not in nodes:
                rename(node, key)
        else:
            is_taken = key in values or key in nodes
            read.add(node)
            add_output(graph, f"{node.name}_output" if is_taken else key, value)
        if value.shape is None and info.HasField("tensor_shape"):
            value.shape = read_shape(info.tensor_shape)


def _show_stored_dtypes(graph: Graph, groups: list[Group]) -> None:
    """Give a quantised weight the dtype that it has in the file, which is what its bytes cost."""
    weights = (each for group in groups for each in group.weights)
    stored = {each.name: each.stored_dtype for each in weights if each.stored_dtype != each.dtype}
    for node in graph.walk():
        if node.work and node.work.stores and source_name(node) in stored:
            node.outputs[0].dtype = stored[source_name(node)]
