"""Runs two models on inputs that are given once, in whatever form each of them needs."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any

from exporter.analysis.compare.run import Run
from exporter.analysis.sizing import with_dims
from exporter.errors import (
    ExportError,
    ExportWarning,
    MissingInputsError,
    ModelRunError,
    UnsupportedModelError,
    UsageError,
)
from exporter.ir import Graph, Value
from exporter.ir.work import BATCH
from exporter.readers.reading import read_model
from exporter.readers.registry import Reader, available_readers, reader_for
from exporter.readers.toolkit.objects import example_leaves, is_instance
from exporter.readers.toolkit.reader import Request
from exporter.running import CONVERTED
from exporter.running.arguments import Arguments, with_batch
from exporter.running.declared_inputs import described_inputs, matched, unread_inputs
from exporter.running.feeds import as_array
from exporter.running.live_inputs import calls_to_try, named_by_model
from exporter.running.recording import Recording
from exporter.running.statistics import record

_FUNCTIONS = {"pytorch": "torch", "jax": "jax"}
"""The readers of plain functions, and their frameworks."""
_QUIET = Request(warn=lambda _: None)


@dataclass(frozen=True, slots=True)
class _Model:
    source: Any
    readers: list[Reader]
    """Its own or, for a plain function, those to try."""
    request: Request
    declared: Graph | None = None
    """A file's graph, before any run."""


def run_both(
    sources: tuple[Any, Any], request: Request, format: str | None, files: tuple[IO[bytes], ...]
) -> tuple[Run, Run, bool]:
    """Return both runs, and whether one model needed its channels elsewhere than the other."""
    models = [_model(source, request, format) for source in sources]
    if request.options and not any(model.request.options for model in models):
        raise UsageError("Only a TFLite model has signatures to choose from. Leave that out.")
    if format is not None and not any(x.readers[0] in available_readers(format) for x in models):
        raise UsageError(f"Neither model is of the format {format!r}. Leave that out.")
    given = _arguments(models, request).made_up()
    runs, moved = {}, []
    arrays, unread = given.arrays(), set[str]()
    # A live model goes first, since it tells which tensors its arguments hold, and their names.
    for side, model in sorted(enumerate(models), key=lambda each: bool(each[1].declared)):
        if model.declared:
            used = matched(model.declared, arrays, unread)
            runs[side] = _run(model, model.readers[0], used, files[side])
        else:
            runs[side], used = _first_that_runs(model, given, files[side])
            if not used.moves_channels:
                arrays = named_by_model(model.source, runs[side].inputs, given)
            unread = unread_inputs(runs[side].graph)
        moved.append(used.moves_channels)
    return runs[0], runs[1], moved[0] != moved[1]


def _model(source: Any, request: Request, format: str | None) -> _Model:
    if isinstance(source, Graph):
        raise UsageError("A Graph holds no weights, so it cannot be run. Pass the model itself.")
    reader, *_ = readers = _readers(source, request, format)
    if "values" not in reader.options:
        name = source if isinstance(source, str | os.PathLike) else f"this {type(source).__name__}"
        raise UnsupportedModelError(
            f"We cannot run {name}. Compare live PyTorch, Keras or JAX models, or ONNX or TFLite "
            "files. Load any other file with its framework, and pass the model."
        )
    options = {name: each for name, each in request.options.items() if name in reader.options}
    own = Request(warn=request.warn, options=options)
    if reader.format not in CONVERTED:
        return _Model(source, readers, own)
    declared = read_model(source, replace(_QUIET, options=options), reader.format)
    return _Model(source, readers, own, declared)


def _readers(source: Any, request: Request, format: str | None) -> list[Reader]:
    """Return a model's reader. The `format` may be meant for the other model, so is not forced."""
    for wanted in dict.fromkeys((format, None)):
        with (
            suppress(UnsupportedModelError, MissingInputsError),
            reader_for(source, _QUIET, wanted, may_force=False) as (reader, _),
        ):
            return [reader]
    formats = [each for each, name in _FUNCTIONS.items() if name in sys.modules]
    if callable(source) and formats and format not in _FUNCTIONS:
        if any(is_instance(leaf, "jax", "Array") for leaf in example_leaves(request)):
            formats.reverse()
        return [available_readers(each)[-1] for each in formats]
    with reader_for(source, _QUIET, format) as (reader, _):
        return [reader]


def _arguments(models: list[_Model], request: Request) -> Arguments:
    """Return the inputs, which are described by the user or else by a file, in the sizes wanted."""
    given, dims = Arguments(request.inputs, request.kwargs or {}), request.dims
    declared = next((x.declared for x in models if x.declared and x.declared.inputs), None)
    if declared and not request.has_inputs:
        return Arguments(None, described_inputs(with_dims(declared, dims)))
    if not (dims and request.has_inputs):
        return given
    live = next((model.source for model in models if not model.declared), None)
    if dims.keys() == {BATCH} and (resized := with_batch(live, given, dims[BATCH])):
        return resized
    raise UsageError("Of the inputs that you give, only the batch of arrays can be resized.")


def _first_that_runs(model: _Model, given: Arguments, file: IO[bytes]) -> tuple[Run, Arguments]:
    errors: dict[str, ExportError] = {}
    for reader in model.readers:
        for call in calls_to_try(given):
            as_input = getattr(reader, "as_input", None) or _as_jax_or_numpy
            try:
                return _run(model, reader, call.mapped(partial(as_input, model.source)), file), call
            except (ModelRunError, UsageError) as error:
                errors.setdefault(reader.format, error)
            except MissingInputsError as error:
                raise MissingInputsError(
                    "The models need inputs to run on. Call compare(a, b, inputs), or give the "
                    "command --inputs FILE.npz, or one --input for each, such as --input 1x3x8x8."
                ) from error
    first, *others = errors.values()
    if others:
        listed = "\n".join(f"As a {format} function: {error}" for format, error in errors.items())
        raise ModelRunError(f"The function runs in no framework.\n{listed}") from first
    lines = (line for line in str(first).splitlines() if "partial=True" not in line)  # Not ours.
    raise type(first)("\n".join(lines)) from first.__cause__


def _as_jax_or_numpy(_model: Any, array: Any) -> Any:
    return array if is_instance(array, "jax", "Array") else as_array(array)


def _run(model: _Model, reader: Reader, call: Arguments, file: IO[bytes]) -> Run:
    file.truncate(0)
    recording = Recording(file)

    def observe(value: Value, array: Any) -> None:
        if value.producer.kind.is_stored:
            record(value, array)
        recording.add(value, array)

    warnings: list[ExportWarning] = []
    request = Request(
        warn=warnings.append,
        inputs=call.inputs,
        kwargs=call.kwargs or None,
        options={"values": True, **model.request.options},
        observe=observe,
    )
    run = Run(read_model(model.source, request, reader.format), recording)
    if not run.outputs:
        raise UsageError(f"The {reader.format} model returns no tensor of numbers to compare.")
    for warning in warnings:
        model.request.warn(warning)
    return run
