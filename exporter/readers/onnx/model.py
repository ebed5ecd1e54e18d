"""From a `ModelProto` to a graph. The model is only read, and its weights are never copied."""

from __future__ import annotations

import copy
from collections.abc import Callable

from onnx import ModelProto

from exporter.errors import DamagedModelError, IncompleteGraphWarning, MalformedError
from exporter.ir import Graph
from exporter.ir.text import name_some
from exporter.readers.onnx import compat, profiling, protos, runtime, values
from exporter.readers.onnx.conversion import UNDEFINED, Conversion
from exporter.readers.onnx.declared import Trust
from exporter.readers.onnx.inputs import Inputs
from exporter.readers.onnx.plain import DefaultSession
from exporter.readers.onnx.scopes import assign_scopes
from exporter.readers.onnx.weights import classify_initializers
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.nesting import limited_nesting
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.shapes import given_inputs
from exporter.readers.toolkit.unknowns import warn_of_unknown_shapes
from exporter.running import UNOPTIMISED


def read_model(model: ModelProto, request: Request) -> Graph:
    """Read a `ModelProto`."""
    try:
        return graph_of(model, request, lambda: copy.deepcopy(model))
    except MalformedError as error:
        raise DamagedModelError(
            f"The ONNX model is invalid: {error}. Export it again from its framework."
        ) from error


def graph_of(
    model: ModelProto,
    request: Request,
    whole: Callable[[], ModelProto] | None = None,
    file: ModelFile | None = None,
) -> Graph:
    """Return a model's graph. Raises `MalformedError`, for the caller to name the model.

    To be run, it needs a `whole` copy with its weights, and the `file` beside its external data.
    """
    if not (model.graph.node or model.graph.output):
        raise MalformedError("it has no graph")
    inputs, trust = Inputs(model), Trust()
    feeds = None
    if whole and (request.options.get("profile") or request.observe):
        feeds = runtime.feeds_for(inputs, request)
    else:
        inputs.give(given_inputs(request, list(inputs.listed)))
    with limited_nesting():
        conversion = Conversion(model, inputs, trust)
        while trust.was_misled():
            conversion = Conversion(model, inputs, trust)
    classify_initializers(conversion.graph)
    assign_scopes(conversion.graph, conversion.origins)
    _warn(conversion, protos.opsets(model).get("", 0), request)
    if whole and feeds is not None and request.observe:
        observed = values.observe_run(conversion.graph, whole(), file, feeds, request)
        if request.observe_plain and request.runtime != UNOPTIMISED:
            session = DefaultSession(model, whole, file, feeds, request.runtime)
            request.observe_plain(conversion.graph, session.run(observed))
    if whole and feeds is not None and request.options.get("profile"):
        profiling.profile(conversion.graph, whole(), inputs, file, feeds)
    return conversion.graph


def _warn(conversion: Conversion, opset: int, request: Request) -> None:
    graph = conversion.graph
    if undefined := [node.path for node in graph.walk() if node.op == UNDEFINED]:
        request.warn(
            IncompleteGraphWarning(
                f"The model reads {name_some(undefined)}, which nothing in it defines. "
                "Export it again from its framework."
            )
        )
    # A standard op in a branch that is never taken need not fit its operands.
    unsolved = [
        node
        for each in graph.graphs()
        for node in each.nodes
        if node in conversion.unsolved and (each is graph or "domain" in node.attrs)
        if any(value.name and value.shape is None for value in node.outputs)
    ]
    remedy = compat.upgrade_advice(opset) or (
        "ONNX does not define such an op, or its operands do not fit it. "
        "Declare its outputs in the model's value_info."
    )
    warn_of_unknown_shapes(unsolved, request, remedy)
