"""From a model of any kind to the graph. Pipelines hold other models, which may be pipelines."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from exporter.ir import Graph, GraphBuilder, Value
from exporter.ops import classify_stored
from exporter.readers.coreml.container import model_file
from exporter.readers.coreml.networks import add_layer, network_graph
from exporter.readers.coreml.ops import TABLE
from exporter.readers.coreml.parse import features, kind_of, parse
from exporter.readers.coreml.programs import program_graph
from exporter.readers.coreml.variables import add_inputs, look_up
from exporter.readers.toolkit import ModelFile, Request, scope_ops_by_weights
from exporter.readers.toolkit.scopes import move_stored_to_readers
from exporter.readers.toolkit.shapes import size_inputs

_HAS_GRAPH = ("neuralNetwork", "mlProgram", "pipeline")


def read(file: ModelFile, request: Request) -> Graph:
    """Read a model or a package. The weights in a package's other files are not needed."""
    graph = _graph(parse(model_file(file)), request)
    graph.name = file.name
    classify_stored(graph, TABLE)
    for each in graph.graphs():
        if not any(n.scope for n in each.nodes if n.inputs and not n.op.startswith("constexpr")):
            scope_ops_by_weights(each)
        move_stored_to_readers(each)
    return graph


def _graph(model: Any, request: Request) -> Graph:
    kind, content = kind_of(model, "the model")
    if kind == "mlProgram":
        return program_graph(content, model.description, request)
    if kind.startswith("neuralNetwork"):
        return network_graph(content, model.description, request)
    builder = GraphBuilder()
    values = add_inputs(builder, features(model.description.inputs))
    size_inputs(builder.graph, request)
    pipeline = getattr(content, "pipeline", content) if kind.startswith("pipeline") else None
    names = dict(enumerate(pipeline.names)) if pipeline else {0: kind}
    for index, stage in enumerate(pipeline.stages if pipeline else [model]):
        values |= _stage(builder, names.get(index) or f"model{index}", stage, values, request)
    for each in model.description.outputs:
        builder.output(each.name, look_up(values, each.name))
    return builder.graph


def _stage(
    builder: GraphBuilder, name: str, model: Any, values: Mapping[str, Value], request: Request
) -> dict[str, Value]:
    """Add a model as one node. If it has a graph, it is read for the sizes that reach it."""
    kind, content = kind_of(model, f"stage {name!r}")
    inputs, outputs = features(model.description.inputs), features(model.description.outputs)
    operands = [look_up(values, each.name) for each in inputs]
    if not kind.startswith(_HAS_GRAPH):
        node = add_layer(builder, kind, name, content, operands)
        return {
            each.name: node.add_output(each.dtype, each.shape, name=each.name) for each in outputs
        }
    sizes = {
        each.name: value.shape
        for each, value in zip(inputs, operands, strict=True)
        if each.shape and value.shape and None in each.shape and len(value.shape) == len(each.shape)
    }
    body = _graph(model, replace(request, inputs=sizes, kwargs=None, options={}))
    node = builder.node(kind, name, inputs=[look_up(values, each.name) for each in body.inputs])
    builder.call(node, body)
    results = ((each.name, value) for each in body.outputs for value in each.inputs if value)
    return {key: node.add_output(value.dtype, value.shape, name=key) for key, value in results}
