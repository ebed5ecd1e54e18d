"""Reads the model that a config describes as a live one."""

from __future__ import annotations

from dataclasses import replace

from exporter.errors import ExportWarning, IncompleteGraphWarning, ModelRunError
from exporter.ir import Graph, NodeKind
from exporter.readers.huggingface.building import Built, build_model
from exporter.readers.huggingface.inputs import Sizes, made_up_inputs, needs_inputs
from exporter.readers.toolkit import ModelFile, Request


def read(file: ModelFile, request: Request) -> Graph:
    """Return the graph of the model that a config describes."""
    built = build_model(file, request)
    from exporter.readers.pytorch.tracing import capture

    if not needs_inputs(built.model, request):
        return _as_stored(capture.read(built.model, request), built, request)
    sizes = Sizes(request.dims)
    inputs, is_whole = made_up_inputs(built.model, sizes, request)
    if not is_whole:
        message = f"{type(built.model).__name__} is shown reading text only."
        request.warn(
            IncompleteGraphWarning(f"{message} Its other weights count, but not their ops.")
        )
    try:
        graph = capture.read(built.model, replace(request, kwargs=inputs))
    except ModelRunError as error:
        error.args = (
            f"{error}\nIt ran without weights, on inputs that we made up. Give others with "
            "--input or inputs=, or load the model and pass that.",
        )
        raise
    graph.dims = sizes.used
    return _as_stored(graph, built, request)


def _as_stored(graph: Graph, built: Built, request: Request) -> Graph:
    """Give quantised weights the size that they have in the checkpoint."""
    from exporter.readers.pytorch.memory.quantization import UNKNOWN_BITS

    if not (method := built.quantization):
        return graph
    if method.bits == UNKNOWN_BITS:
        message = f"We do not know how {method.name} stores weights, so they count as unquantised."
        request.warn(ExportWarning(message))
        return graph
    weights = method.weights(built.model)
    for node in graph.nodes:
        weight = weights.get(".".join((*node.scope, node.name)))
        if node.kind is NodeKind.PARAMETER and weight is not None:
            size = method.stored_bytes(weight)
            node.attrs = {**node.attrs, "quantization": method.name, "stored_bytes": size}
    return graph
