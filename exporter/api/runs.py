"""Runs two models on inputs that are given once, in whatever form each of them needs."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any

from exporter.analysis.compare.departure import Departure, departure_of
from exporter.analysis.compare.dumps import run_of_dump
from exporter.analysis.compare.run import Reruns, Run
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
from exporter.ir.text import name_some
from exporter.ir.work import BATCH
from exporter.readers.hub import fetched
from exporter.readers.reading import read_model
from exporter.readers.registry import Reader, available_readers, reader_for
from exporter.readers.toolkit.objects import example_leaves, is_instance
from exporter.readers.toolkit.reader import Request, lazy
from exporter.running import CONVERTED, UNOPTIMISED
from exporter.running.arguments import Arguments, with_batch
from exporter.running.array_files import holds_arrays, load_arrays
from exporter.running.declared_inputs import described_inputs, matched, unread_inputs
from exporter.running.feeds import as_array, is_array, observable
from exporter.running.live_inputs import calls_to_try, named_by_model, parameters_of
from exporter.running.recording import Recording
from exporter.running.reruns import observed_again
from exporter.running.runs import PlainRun, Rerun, Site
from exporter.running.statistics import record

_FUNCTIONS = {"pytorch": "torch", "jax": "jax"}
"""The readers of plain functions, and their frameworks."""
_QUIET = Request(warn=lambda _: None)
_load_program = lazy("exporter.readers.pytorch.program_file:load")


@dataclass(frozen=True, slots=True)
class Model:
    """One side of a comparison."""

    source: Any
    readers: list[Reader]
    """Its own or, for a plain function, those to try. A dump has none."""
    request: Request
    declared: Graph | None = None
    """A file's graph, before any run."""
    examples: Arguments | None = None
    """The inputs that an exported program brings."""


def prepare(
    sides: Sequence[tuple[Any, str | None]], request: Request, format: str | None
) -> list[Model]:
    """Find how to run each model, which is given with its runtime."""
    models = [
        _model(source, replace(request, runtime=runtime), format) for source, runtime in sides
    ]
    if request.options and not any(model.request.options for model in models):
        raise UsageError("Only a TFLite model has signatures to choose from. Leave that out.")
    readers = (model.readers[0] for model in models if model.readers)
    if format is not None and not any(x in available_readers(format) for x in readers):
        raise UsageError(f"Neither model is of the format {format!r}. Leave that out.")
    return models


def run_both(
    models: list[Model], request: Request, files: Sequence[IO[bytes]]
) -> tuple[Run, Run, bool]:
    """Return both runs, and whether one model needed its channels elsewhere than the other."""
    if isinstance(request.inputs, Arguments):  # A file of inputs has both kinds.
        request = replace(request, inputs=request.inputs.inputs, kwargs=request.inputs.kwargs)
    given = _arguments(models, request).made_up()
    runs: dict[int, Run] = {}
    arrays, unread, moved = given.arrays(), set[str](), set[bool]()
    # A live model goes first, since it tells which tensors its arguments hold, and their names.
    order = sorted(enumerate(models), key=lambda x: (not x[1].readers, bool(x[1].declared)))
    for side, model in order:
        if not model.readers:
            runs[side] = run_of_dump(model.source, runs.get(1 - side), files[side])
            continue
        if model.declared:
            used = matched(model.declared, arrays, unread)
            runs[side] = _run(model, model.readers[0], used, files[side])
        else:
            runs[side], used = _first_that_runs(model, given, files[side])
            if not used.moves_channels:
                arrays = named_by_model(model.source, runs[side].inputs, given)
            unread = unread_inputs(runs[side].graph)
        moved.add(used.moves_channels)
    if not any(step.tensor.size for run in runs.values() for _, step in run.outputs):
        raise UsageError(
            "The outputs are empty, so there is nothing to compare. Give other inputs."
        )
    return runs[0], runs[1], len(moved) > 1


def _model(source: Any, request: Request, format: str | None) -> Model:
    if isinstance(source, Graph):
        raise UsageError("A Graph holds no weights, so it cannot be run. Pass the model itself.")
    if request.runtime is not None:
        is_off = str(request.runtime).lower() in (UNOPTIMISED, "unoptimized")
        request = replace(request, runtime=UNOPTIMISED if is_off else str(request.runtime))
    model = _dump(source) or _runnable(source, request, format)
    if request.runtime is not None and not model.declared:
        raise UsageError("Only an ONNX, TFLite or OpenVINO file has a runtime to choose.")
    return model


def _dump(source: Any) -> Model | None:
    if isinstance(source, str | os.PathLike) and holds_arrays(fetched(source)):
        source = load_arrays(fetched(source))
    is_dump = isinstance(source, Mapping) and source and all(map(is_array, source.values()))
    if not is_dump:
        return None
    return Model({name: observable(as_array(x)) for name, x in source.items()}, [], _QUIET)


def _runnable(source: Any, request: Request, format: str | None) -> Model:
    if is_instance(source, "torch", "ExportedProgram"):
        examples = source.example_inputs and Arguments(*source.example_inputs)
        return replace(_runnable(source.module(), request, format), examples=examples)
    reader, *_ = readers = _readers(source, request, format)
    if reader.format == "pt2":
        with reader_for(source, _QUIET, reader.format) as (_, file):
            return _runnable(_load_program(file, request), request, None)
    if "values" not in reader.options:
        name = source if isinstance(source, str | os.PathLike) else f"this {type(source).__name__}"
        raise UnsupportedModelError(
            f"We cannot run {name}. Compare live PyTorch, Keras or JAX models, or .pt2, ONNX, "
            "TFLite or OpenVINO files. Load any other file with its framework and pass the model, "
            "or run it yourself and pass an .npz file of its tensors."
        )
    options = {name: each for name, each in request.options.items() if name in reader.options}
    own = Request(warn=request.warn, options=options, runtime=request.runtime)
    if reader.format not in CONVERTED:
        return Model(source, readers, own)
    declared = read_model(source, replace(_QUIET, options=options), reader.format)
    return Model(source, readers, own, declared)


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


def _arguments(models: list[Model], request: Request) -> Arguments:
    """Return the inputs, which are described by the user or else by a file, in the sizes wanted."""
    given, dims = Arguments(request.inputs, request.kwargs or {}), request.dims
    declared = next((x.declared for x in models if x.declared and x.declared.inputs), None)
    dumps = [model.source for model in models if not model.readers]
    if len(dumps) == 1 and not request.has_inputs:
        return _dumped_inputs(dumps[0], next(model for model in models if model.readers))
    examples = next((model.examples for model in models if model.examples), None)
    if examples and not (request.has_inputs or dims):
        return examples
    if declared and not request.has_inputs:
        return Arguments(None, described_inputs(with_dims(declared, dims)))
    if not (dims and request.has_inputs):
        return given
    live = next((model.source for model in models if not model.declared), None)
    if dims.keys() == {BATCH} and (resized := with_batch(live, given, dims[BATCH])):
        return resized
    raise UsageError("Of the inputs that you give, only the batch of arrays can be resized.")


def _dumped_inputs(dump: Mapping[str, Any], model: Model) -> Arguments:
    """Noise would not do: a dump can be compared only on the inputs that it was made with."""
    names = (
        [x.name for x in model.declared.inputs] if model.declared else parameters_of(model.source)
    )
    if found := {name: dump[name] for name in names if name in dump}:
        return Arguments(None, found)
    raise MissingInputsError(
        "Give the inputs that the dump was made with, or save them in it under their names: "
        f"{name_some(list(names))}."
    )


def _first_that_runs(model: Model, given: Arguments, file: IO[bytes]) -> tuple[Run, Arguments]:
    errors: dict[str, ExportError] = {}
    for reader in model.readers:
        for call in calls_to_try(given):
            try:
                return _run(model, reader, call, file), call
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


def _run(model: Model, reader: Reader, call: Arguments, file: IO[bytes]) -> Run:
    file.truncate(0)
    recording = Recording(file)

    def observe(value: Value, array: Any) -> None:
        if value.producer.kind.is_stored:
            record(value, array)
        recording.add(value, array)

    def observe_plain(graph: Graph, plain: PlainRun) -> None:
        plains.append((plain, departure_of(graph, plain)))

    def request_for(call: Arguments) -> Request:
        call = call.mapped(partial(getattr(reader, "as_input", None) or _as_jax_or_numpy, source))
        options = {"values": True, **model.request.options}
        runtime, kwargs = model.request.runtime, call.kwargs or None
        return replace(_QUIET, inputs=call.inputs, kwargs=kwargs, options=options, runtime=runtime)

    def with_inputs(change: Callable[[Any], Any], wanted: Collection[Site]) -> dict[Site, Any]:
        changed = request_for(call.mapped(lambda tensor: change(as_array(tensor))))
        return observed_again(lambda x: read_model(source, x, reader.format), changed, {}, wanted)

    @contextmanager
    def with_changes(sites: Mapping[Site, Any]) -> Iterator[Rerun]:
        assert reader.rerunning
        with (
            reader_for(source, request, reader.format) as (_, opened),
            reader.rerunning(opened, request, sites) as rerun,
        ):
            yield rerun

    warnings: list[ExportWarning] = []
    plains: list[tuple[PlainRun | None, Departure | None]] = [(None, None)]
    source = model.source
    request = request_for(call)
    watched = replace(request, warn=warnings.append, observe=observe, observe_plain=observe_plain)
    graph = read_model(source, watched, reader.format)
    reruns = Reruns(with_inputs, with_changes if reader.rerunning else None)
    run = Run(graph, recording, *plains[-1], reruns)
    if not run.outputs:
        raise UsageError(f"The {reader.format} model returns no tensor of numbers to compare.")
    for warning in warnings:
        model.request.warn(warning)
    return run
