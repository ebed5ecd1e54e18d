"""From anything that users call a model to its graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from exporter import limits
from exporter.api.options import ReadOptions, given_options, takes_read_options
from exporter.errors import UsageError
from exporter.faults import guarded
from exporter.ir import Graph
from exporter.readers.registry import available_readers, read_model
from exporter.readers.toolkit.reader import Request
from exporter.reporting import Warn, reporting


@takes_read_options
@guarded
def read(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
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
        format: The reader to use, where the model is not recognised without it.
        strict: Raise `ExportError` in place of any `ExportWarning`.
        **options: Those below, and those of other packages' readers.

    """
    given = given_options(read, options)
    with reporting(strict) as warn:
        return as_graph(model, inputs, kwargs, format, given, warn)


def as_graph(
    model: Any,
    inputs: Any,
    kwargs: Mapping[str, Any] | None,
    format: str | None,
    options: Mapping[str, Any],
    warn: Warn,
    dims: Mapping[str, int] | None = None,
    wanted: Sequence[str] = (),
    cost: str | None = None,
) -> Graph:
    """Read a model on behalf of a public function, unless it is a graph already.

    `cost` is the figure that a drawing will show.
    """
    if isinstance(model, Graph):
        if format is not None:
            available_readers(format)  # Refuses one that does not exist.
        if options:
            raise UsageError(
                f"A Graph has been read already, so {next(iter(options))!r} cannot apply to it. "
                "Pass that where the model is first read."
            )
        return _within_limits(model)
    request = make_request(inputs, kwargs, options, warn, dims)
    request = replace(request, wanted=wanted, wants_saved_bytes=str(cost).lower() == "saved_bytes")
    return _within_limits(read_model(model, request, format))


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
    return Request(warn=warn, inputs=inputs, kwargs=kwargs, options=options, dims=dims or {})


def _within_limits(graph: Graph) -> Graph:
    """Refuse deep scopes here too, because a graph may be made without a `GraphBuilder`."""
    limits.NESTING.check(max([len(node.scope) for node in graph.walk()], default=0))
    return graph
