"""From anything that users call a model to its graph."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from exporter import limits
from exporter.analysis.diagnosis.marking import diagnose
from exporter.analysis.sizing import with_dims
from exporter.api.options import ReadOptions, checked_dims, given_options, takes_read_options
from exporter.errors import ModelRunError, UsageError
from exporter.ir import Graph
from exporter.ir.work import BATCH
from exporter.passes.duplicate import duplicate
from exporter.passes.inline import inline
from exporter.passes.redact import forget
from exporter.readers.reading import read_with
from exporter.readers.registry import Reader, available_readers, reader_for
from exporter.readers.toolkit.reader import ObjectReader, Request
from exporter.reporting import Warn, reporting
from exporter.running import CONVERTED
from exporter.running.runs import PlainRun
from exporter.running.statistics import record, record_gradient

if TYPE_CHECKING:
    from exporter.analysis.compare.departure import Departure


@takes_read_options
def read(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    format: str | None = None,
    strict: bool = False,
    **options: Unpack[ReadOptions],
) -> Graph:
    """Return a model's graph.

    Args:
        model: A live model, the path or URL of a saved one, or a `Graph`.
        inputs: For a model that must be called: a tuple of positional arguments, one argument,
            or a mapping of keyword arguments, such as a tokenizer returns.
        kwargs: More keyword arguments for that call.
        dims: Sizes by name, such as `{"batch": 8}`, for those that a file leaves open. For a live
            model, `batch` resizes the inputs.
        format: The reader to use, where the model is not recognised without it.
        strict: Raise `ExportError` in place of any `ExportWarning`.
        **options: Those below, and those of other packages' readers.

    """
    given = given_options(read, options)
    with reporting(strict) as warn:
        return as_graph(model, inputs, kwargs, format, given, warn, dims)


def as_graph(
    model: Any,
    inputs: Any,
    kwargs: Mapping[str, Any] | None,
    format: str | None,
    options: Mapping[str, Any],
    warn: Warn,
    dims: Mapping[str, int] | None = None,
) -> Graph:
    """Read a model on behalf of a public function."""
    request = make_request(inputs, kwargs, options, warn, dims)
    return with_dims(unsized_graph(model, request, format), request.dims)


def unsized_graph(model: Any, request: Request, format: str | None) -> Graph:
    """Read a model, unless it is a graph already. Its shapes may still lack the `dims`."""
    if isinstance(trace := request.options.get("profile"), str | os.PathLike):
        return _with_trace(model, request, format, trace)
    if not isinstance(model, Graph):
        with reader_for(model, request, format) as (reader, source):
            return graph_from(reader, source, request)
    if format is not None:
        available_readers(format)  # Refuses one that does not exist.
    if request.options:
        raise UsageError(
            f"A Graph has been read already, so {next(iter(request.options))!r} cannot apply to "
            "it. Pass that where the model is first read."
        )
    return _fitted(_within_limits(model), request)


def _with_trace(
    model: Any, request: Request, format: str | None, path: str | os.PathLike[str]
) -> Graph:
    """Read a model without timing it, and give it the times of a trace."""
    from exporter.readers.aten.traces.events import read_trace
    from exporter.readers.aten.traces.joining import join

    trace = read_trace(path)
    options = {name: each for name, each in request.options.items() if name != "profile"}
    graph = unsized_graph(model, replace(request, options=options), format)
    flat = inline(duplicate(with_dims(graph, request.dims))[0])
    join(flat, trace, request.warn)
    return flat


def graph_from(reader: Reader, source: Any, request: Request) -> Graph:
    """Have a reader read a model in the sizes wanted, and diagnose any values that it records."""
    request, applied = _resized(reader, source, request)
    if request.options.get("values"):
        request = replace(request, observe=record, observe_gradient=record_gradient)
    departures: list[Departure | None] = [None]

    def observe_plain(graph: Graph, plain: PlainRun) -> None:
        from exporter.analysis.compare.departure import departure_of

        departures.append(departure_of(graph, plain))

    if request.options.get("values") or request.options.get("find_nan"):
        request = replace(request, observe_plain=observe_plain, wants_only_statistics=True)
    try:
        graph = read_with(reader, source, request)
        _studied(graph, source, request, applied, departures[-1])
    except ModelRunError as error:
        if error.graph is not None:
            _studied(error.graph, source, request, applied)
        raise
    return graph if reader.takes_inputs or request.runs_model else _fitted(graph, request)


def _studied(
    graph: Graph,
    source: Any,
    request: Request,
    dims: dict[str, int],
    departure: Departure | None = None,
) -> Graph:
    diagnose(_within_limits(graph), request.options, request.warn, departure=departure)
    graph.dims |= dims
    if callable(source) and not request.options.get("values"):
        from exporter.running.arguments import listed_numbers

        if data := set(listed_numbers((request.inputs, request.kwargs))):
            forget(graph, data)
    return graph


def _resized(reader: Reader, source: Any, request: Request) -> tuple[Request, dict[str, int]]:
    """Give a model that is called inputs of the sizes in `dims`, and say which those are."""
    dims = dict(request.dims)
    is_called = isinstance(reader, ObjectReader) or reader.measure_memory
    if BATCH in dims and request.has_inputs and is_called and reader.takes_inputs:
        from exporter.running.arguments import Arguments, with_batch

        given = with_batch(source, Arguments(request.inputs, request.kwargs or {}), dims[BATCH])
        if given:
            applied = {BATCH: dims.pop(BATCH)}
            return replace(request, inputs=given.inputs, kwargs=given.kwargs, dims=dims), applied
    if dims and request.runs_model and not request.has_inputs and reader.format in CONVERTED:
        from exporter.running.declared_inputs import described_inputs

        options = {x: each for x, each in request.options.items() if x == "signature"}
        declared = read_with(reader, source, Request(warn=lambda _: None, options=options))
        return replace(request, kwargs=described_inputs(with_dims(declared, dims))), dims
    return request, {}


def _fitted(graph: Graph, request: Request) -> Graph:
    """Size a graph that was read without the example inputs, or refuse them if they do not fit."""
    if not request.has_inputs:
        return graph
    from exporter.running.declared_inputs import dims_from_inputs

    return with_dims(graph, dims_from_inputs(graph, request))


def make_request(
    inputs: Any,
    kwargs: Mapping[str, Any] | None,
    options: Mapping[str, Any],
    warn: Warn,
    dims: Mapping[str, int] | None,
) -> Request:
    """Return what a reader is handed."""
    if not isinstance(kwargs, Mapping | None):
        raise UsageError(
            f"kwargs must map argument names to values, not be a {type(kwargs).__name__}."
        )
    return Request(
        warn=warn, inputs=inputs, kwargs=kwargs, options=options, dims=checked_dims(dims)
    )


def _within_limits(graph: Graph) -> Graph:
    """Refuse deep scopes here too, because a graph may be made without a `GraphBuilder`."""
    limits.NESTING.check(max([len(node.scope) for node in graph.walk()], default=0))
    return graph
