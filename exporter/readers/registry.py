"""Finds the reader for a model."""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, lru_cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any, TypeVar

from google.protobuf.message import DecodeError

from exporter import readers
from exporter.analysis.diagnosis.marking import diagnose
from exporter.errors import (
    ExportWarning,
    MalformedError,
    ModelRunError,
    UnsupportedModelError,
    UsageError,
)
from exporter.files import protect
from exporter.ir import Graph
from exporter.ir.gc_pause import many_objects
from exporter.ir.memory_timeline import Measure
from exporter.ir.weights import Weights
from exporter.readers.hub import fetched
from exporter.readers.refusals import refuse_file, refuse_object
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.nesting import limited_nesting
from exporter.readers.toolkit.reader import FileReader, ObjectReader, Request, Step
from exporter.readers.toolkit.shapes import UnfitInputsError
from exporter.reporting import Warn
from exporter.running.statistics import record, record_gradient

ENTRY_POINT_GROUP = "exporter.readers"

Reader = FileReader | ObjectReader
T = TypeVar("T")
_Job = Callable[[Reader, Any, Request], T]

_FORGIVING = ("onnx", "keras", "tensorflow")
"""Programs already pass these formats inputs that are meant for another model, as `diff` does."""


def read_model(model: object, request: Request, format: str | None = None) -> Graph:
    """Read a path, URL or live object with the reader that recognises it, or the one named."""
    return _with_reader(model, request, format, _run)


def measure_or_read(
    model: object, request: Request, format: str | None, step: Step
) -> Measure | Graph:
    """Return what measures a step's memory if the model's reader can run one, or else the graph."""

    def job(reader: Reader, source: Any, request: Request) -> Measure | Graph:
        if reader.measure_memory is None:
            return _run(reader, source, request)
        if request.options:
            raise UsageError(
                f"The option {next(iter(request.options))!r} does not apply to the memory of a "
                "model that is run. Leave it out. For the backward pass, ask for training."
            )
        return reader.measure_memory(source, request, step)

    return _with_reader(model, request, format, job)


def _with_reader(model: object, request: Request, format: str | None, job: _Job[T]) -> T:
    available = available_readers(format, request.warn)
    if isinstance(model, str | os.PathLike):
        file_readers = [each for each in available if isinstance(each, FileReader)]
        return _read_file(fetched(model), request, file_readers, job, forced=format is not None)
    object_readers = [each for each in available if isinstance(each, ObjectReader)]
    object_readers.sort(key=lambda each: -each.priority)
    for reader in object_readers:
        if reader.recognises(model, request):
            return job(reader, model, request)
    if format is not None and object_readers and callable(model):
        return job(object_readers[-1], model, request)
    raise refuse_object(model, request, _formats(object_readers))


def reader_of(model: object, request: Request) -> Reader:
    """Return the reader that recognises a model."""
    found: Reader = _with_reader(model, request, None, lambda reader, *_: reader)
    return found


def weights_of(model: object, format: str | None, files: ExitStack) -> tuple[Weights, bool]:
    """Return a model's weights, and whether it has a graph too. `files` closes what is opened."""
    from exporter.readers.weights import live, safetensors

    available = available_readers(format)
    if isinstance(model, str | os.PathLike):
        file = files.enter_context(ModelFile(model))
        if shards := safetensors.shards(file):
            return safetensors.read_shards(shards), False
        file_readers = [each for each in available if isinstance(each, FileReader)]
        reader = _file_reader(file, file_readers, forced=format is not None)
        if reader.weights:
            with _naming_damage(file, reader):
                return reader.weights(file), True
    else:
        request = Request(warn=lambda _: None)
        for each in available:
            if isinstance(each, ObjectReader) and each.weights and each.recognises(model, request):
                return each.weights(model), True
        if weights := live.live_weights(model):
            return weights, not isinstance(model, Mapping)
    name = model if isinstance(model, str | os.PathLike) else f"this {type(model).__name__}"
    raise UnsupportedModelError(
        f"We cannot read the values of weights from {name}. Pass live models, state dicts, "
        "ONNX files, or safetensors files or folders."
    )


def available_readers(format: str | None = None, warn: Warn = lambda _: None) -> list[Reader]:
    """Return our readers and other packages', or only those of a format, which must exist."""
    available = [*_built_in(), *_plugins(warn)]
    return available if format is None else _of_format(available, format)


@cache
def _built_in() -> tuple[Reader, ...]:
    """Collect `READERS` from each sub-package, whose `__init__` must import nothing heavy."""
    packages = pkgutil.iter_modules(readers.__path__, f"{readers.__name__}.")
    modules = (importlib.import_module(each.name) for each in packages if each.ispkg)
    return tuple(reader for module in modules for reader in getattr(module, "READERS", ()))


@lru_cache(maxsize=1)
def _entry_points(_search_path: tuple[str, ...]) -> EntryPoints:
    return entry_points(group=ENTRY_POINT_GROUP)


def _plugins(warn: Warn) -> list[Reader]:
    found: list[Reader] = []
    for entry in _entry_points(tuple(sys.path)):
        try:
            loaded = entry.load()
            found += [loaded] if isinstance(loaded, Reader) else loaded
        except Exception as error:  # Another package's fault must not stop our own readers.
            message = f"The reader {entry.value} failed to load ({error}). Repair or uninstall it."
            warn(ExportWarning(message))
    return found


def _formats(available: Iterable[Reader]) -> str:
    return ", ".join(sorted({reader.format for reader in available}))


def _of_format(available: list[Reader], format: str) -> list[Reader]:
    chosen = [reader for reader in available if reader.format == str(format).lower()]
    if not chosen:
        raise UsageError(f"There is no format {format!r}. Use one of: {_formats(available)}.")
    return chosen


def _read_file(
    location: str | os.PathLike[str],
    request: Request,
    available: list[FileReader],
    job: _Job[T],
    forced: bool,
) -> T:
    runs_model = _runs_model(request)
    with ModelFile(location) as file, nullcontext() if runs_model else many_objects():
        reader = _file_reader(file, available, forced)
        protect(file.location)
        with _naming_damage(file, reader):
            result = job(reader, file, request)
    if (request.inputs is not None or request.kwargs) and not (runs_model or reader.takes_inputs):
        message = f"{file} is read as it is, without running it. Leave out the example inputs."
        request.warn(ExportWarning(message))
    return result


def _runs_model(request: Request) -> bool:
    return bool(request.options.get("profile") or request.options.get("values"))


@contextmanager
def _naming_damage(file: ModelFile, reader: FileReader) -> Iterator[None]:
    try:
        with limited_nesting():
            yield
    except (MalformedError, DecodeError) as error:
        raise file.damaged(reader.description or f"a {reader.format} model", error) from error


def _file_reader(file: ModelFile, available: list[FileReader], forced: bool) -> FileReader:
    if not file.is_dir and not file.data:
        raise UnsupportedModelError(f"{file} is empty. Download or save the model again.")
    name = file.name.lower()
    hinted = [reader for reader in available if name.endswith(reader.extensions)]
    for reader in sorted(available, key=lambda each: (-each.priority, each not in hinted)):
        if reader.recognises(file):
            return reader
    if forced and available:
        return (hinted or available)[0]
    raise refuse_file(file, _formats(available))


def _run(reader: Reader, model: object, request: Request) -> Graph:
    if "profile" in request.options and "profile" not in reader.options:
        raise UsageError(
            f"Profiling is not supported for this {reader.format} model, only for PyTorch modules "
            "and functions and for ONNX. Export it without profiling."
        )
    for option in request.options:
        if option not in reader.options:
            accepted = ", ".join(reader.options) or "none"
            raise UsageError(
                f"The option {option!r} does not apply to this {reader.format} model. "
                f"Leave it out; the options here are: {accepted}."
            )
    if request.options.get("values") and request.observe is None:
        request = replace(request, observe=record, observe_gradient=record_gradient)
    try:
        return _finished(reader.read(model, request), reader, request)  # type: ignore[arg-type]
    except UnfitInputsError as error:
        if reader.format not in _FORGIVING or _runs_model(request):
            raise
        request.warn(ExportWarning(f"{error} The model is read without the example inputs."))
        return _run(reader, model, replace(request, inputs=None, kwargs=None))
    except ModelRunError as error:
        if error.graph is not None:
            _finished(error.graph, reader, request)
        raise


def _finished(graph: Graph, reader: Reader, request: Request) -> Graph:
    graph.format = graph.format or reader.format  # A log keeps the format that it came from.
    if reader.add_work:
        reader.add_work(graph)
    if request.observe in (None, record):
        diagnose(graph, request.options, request.warn)
    return graph
