"""Has a reader make a graph."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from exporter.errors import ModelRunError, UsageError
from exporter.ir import Graph
from exporter.ir.gc_pause import many_objects
from exporter.readers.registry import Reader, reader_for
from exporter.readers.toolkit.reader import FileReader, Request


def read_model(model: object, request: Request, format: str | None = None) -> Graph:
    """Read a path, URL or live object with the reader that recognises it, or the one named."""
    with reader_for(model, request, format) as (reader, source):
        return read_with(reader, source, request)


def read_with(reader: Reader, source: Any, request: Request) -> Graph:
    """Return the graph, with each node's work."""
    check_options(reader, request)
    is_only_parsed = isinstance(reader, FileReader) and not request.runs_model
    with many_objects() if is_only_parsed else nullcontext():
        try:
            return _finished(reader.read(source, request), reader)
        except ModelRunError as error:
            if error.graph is not None:
                _finished(error.graph, reader)
            raise


def check_options(reader: Reader, request: Request) -> None:
    """Refuse an option that a reader does not take."""
    if "profile" in request.options and "profile" not in reader.options:
        raise UsageError(
            f"Profiling is not supported for this {reader.format} model, only for PyTorch modules "
            "and functions, ONNX and OpenVINO. Leave it out, or for a model of PyTorch's pass the "
            "path of a torch.profiler trace."
        )
    for option in request.options:
        if option not in reader.options:
            raise UsageError(
                f"The option {option!r} does not apply to this {reader.format} model. "
                f"Leave it out; the options here are: {', '.join(reader.options) or 'none'}."
            )


def _finished(graph: Graph, reader: Reader) -> Graph:
    graph.format = graph.format or reader.format  # A log keeps the format that it came from.
    if reader.add_work:
        with many_objects():
            reader.add_work(graph)
    return graph
