"""Runs two models on inputs that are given once, in whatever form each of them needs."""

from __future__ import annotations

import inspect
import itertools
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

import numpy as np

from exporter.analysis.compare.distance import channel_moves
from exporter.analysis.compare.outputs import CONVERTED
from exporter.analysis.compare.recording import Recording
from exporter.analysis.compare.run import Run
from exporter.errors import (
    ExportError,
    ExportWarning,
    MissingInputsError,
    ModelRunError,
    UnsupportedModelError,
    UsageError,
)
from exporter.ir import Graph, Node, Shape, Value
from exporter.ir.algorithms import reached_from
from exporter.ir.tensors import format_shape
from exporter.readers.registry import read_model, reader_of
from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.objects import example_leaves, is_instance
from exporter.readers.toolkit.reader import Request
from exporter.reporting import Warn
from exporter.running.feeds import as_array, is_array
from exporter.running.statistics import record

_FUNCTIONS = {"pytorch": "torch", "jax": "jax"}
"""The readers of plain functions, and their frameworks."""


class Call(NamedTuple):
    """Inputs, as `read` takes them."""

    inputs: Any
    kwargs: Mapping[str, Any]
    moves_channels: bool = False


@dataclass(frozen=True, slots=True)
class _Model:
    source: Any
    formats: list[str]
    """Its reader or, for a plain function, those to try."""
    options: Mapping[str, Any]
    inputs: list[Node] | None
    """What a file declares. `None` for a live model."""
    unread: Collection[str] = ()
    """Those of them that no output depends on."""


def run_both(
    sources: tuple[Any, Any],
    call: Call,
    files: tuple[IO[bytes], IO[bytes]],
    signature: str | None,
    warn: Warn,
) -> tuple[Run, Run, bool]:
    """Return both runs, and whether one model needed its channels elsewhere than the other."""
    a, b = models = [_model(source, call, signature) for source in sources]
    if signature is not None and not (a.options or b.options):
        raise UsageError("Only a TFLite model has signatures to choose from. Leave that out.")
    call = _with_arrays(call, models)
    runs: dict[int, Run] = {}
    moved = []
    arrays = dict(_named_arrays(call))
    unread: set[str] = set()
    # A live model goes first, since it tells which tensors its arguments hold, and their names.
    for side in sorted((0, 1), key=lambda side: models[side].inputs is not None):
        model = models[side]
        if model.inputs is None:
            runs[side], used = _first_that_runs(model, call, files[side], warn)
            arrays = _fed(runs[side], model, call) if not used.moves_channels else arrays
            unread = _unread_inputs(runs[side].graph)
        else:
            used = _file_call(model, arrays, unread)
            runs[side] = _run(model, used, files[side], warn)
        moved.append(used.moves_channels)
    return runs[0], runs[1], moved[0] != moved[1]


def _model(source: Any, call: Call, signature: str | None) -> _Model:
    if isinstance(source, Graph):
        raise UsageError("A Graph holds no weights, so it cannot be run. Pass the model itself.")
    quiet = Request(warn=lambda _: None)
    try:
        reader = reader_of(source, quiet)
    except ExportError:
        if not callable(source) or not (formats := _frameworks_for_function(call)):
            raise
        return _Model(source, formats, {}, None)
    if "values" not in reader.options:
        name = source if isinstance(source, str | os.PathLike) else f"this {type(source).__name__}"
        raise UnsupportedModelError(
            f"We cannot run {name}. Compare live PyTorch, Keras or JAX models, or ONNX or TFLite "
            "files. Load any other file with its framework, and pass the model."
        )
    if reader.format not in CONVERTED:
        return _Model(source, [reader.format], {}, None)
    options = {"signature": signature} if signature and reader.format == "tflite" else {}
    declared = read_model(source, replace(quiet, options=options))
    return _Model(source, [reader.format], options, declared.inputs, _unread_inputs(declared))


def _frameworks_for_function(call: Call) -> list[str]:
    """Return the readers to try on a plain function, first that of the inputs' own framework."""
    formats = [format for format, name in _FUNCTIONS.items() if name in sys.modules]
    leaves = example_leaves(Request(warn=lambda _: None, inputs=call.inputs, kwargs=call.kwargs))
    return formats[::-1] if any(is_instance(x, "jax", "Array") for x in leaves) else formats


def _with_arrays(call: Call, models: list[_Model]) -> Call:
    """Make up the inputs that are only described, by the user or else by a file."""
    declared = next((model.inputs for model in models if model.inputs), None)
    if call.inputs is None and not call.kwargs and declared:
        call = Call(None, {x.name: _spec(x) for x in declared if "default" not in x.attrs})
    labels = map(str, itertools.count())
    return _mapped(call, lambda x: as_array(x, next(labels)) if isinstance(x, InputSpec) else x)


def _spec(node: Node) -> InputSpec:
    value = node.outputs[0]
    if value.shape is None or not all(isinstance(size, int) for size in value.shape[1:]):
        raise MissingInputsError(
            f"The input {node.name!r} is {format_shape(value.shape)}, so we cannot make it up. "
            "Pass inputs, or give the command --inputs FILE.npz or --input 1x3x224x224:float32."
        )
    shape = tuple(size if isinstance(size, int) else 1 for size in value.shape)
    return InputSpec(shape, "float32" if "quantization_scale" in node.attrs else value.dtype or "")


def _mapped(call: Call, change: Callable[[Any], Any]) -> Call:
    """Return a call with each array changed, in plain containers and in a tokenizer's mapping."""

    def visit(item: Any) -> Any:
        if is_array(item):
            return change(item)
        if isinstance(item, Mapping):
            changed = {key: visit(each) for key, each in item.items()}
            return item if all(changed[key] is item[key] for key in item) else changed
        if not isinstance(item, list | tuple):
            return item
        parts = list(map(visit, item))
        if all(new is old for new, old in zip(parts, item, strict=True)):
            return item
        return getattr(type(item), "_make", type(item))(parts)

    return call._replace(inputs=visit(call.inputs), kwargs=visit(call.kwargs))


def _named_arrays(call: Call) -> Iterator[tuple[str, Any]]:
    """Yield each array with its key or, if it has none, with its place."""
    pending: list[tuple[str, Any]] = [("", call.kwargs), ("", call.inputs)]
    places = itertools.count()
    while pending:
        name, item = pending.pop()
        if isinstance(item, Mapping):
            pending += [(f"{name}.{k}" if name else str(k), x) for k, x in item.items()][::-1]
        elif isinstance(item, list | tuple):
            pending += [(name and f"{name}.{at}", x) for at, x in enumerate(item)][::-1]
        elif is_array(item) or type(item) in (int, float):
            yield name or f"#{next(places)}", as_array(item)


def _live_calls(model: _Model, call: Call) -> Iterator[Call]:
    """Yield the call as given, then by position, and then both with their channels moved."""
    forms = [call]
    arrays = dict(_named_arrays(call))
    if any(not name.startswith("#") for name in arrays):
        settings = {key: each for key, each in call.kwargs.items() if key not in arrays}
        forms.append(Call(tuple(arrays.values()), settings))
    yield from (_native(model, form) for form in forms)
    if any(map(_has_channels, arrays.values())):
        for form, way in itertools.product(forms, (0, 1)):
            yield _native(model, _moved(form, way))


def _moved(call: Call, way: int) -> Call:
    def move(tensor: Any) -> Any:
        array = as_array(tensor)
        return channel_moves(array)[way] if _has_channels(array) else tensor

    return _mapped(call, move)._replace(moves_channels=True)


def _has_channels(array: Any) -> bool:
    return bool(array.ndim > 2 and (array.dtype.kind == "f" or array.dtype == np.uint8))


def _native(model: _Model, call: Call) -> Call:
    """Turn another framework's tensors into those that a live model takes."""
    if model.formats[0] != "pytorch":
        return _mapped(call, lambda x: x if is_instance(x, "jax", "Array") else as_array(x))
    import torch

    owner = getattr(model.source, "__self__", model.source)
    weights = owner.parameters() if isinstance(owner, torch.nn.Module) else ()
    first = next((each for each in weights if each.is_floating_point()), None)
    dtype = torch.get_default_dtype() if first is None else first.dtype

    def convert(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            is_cast = first is not None and item.dtype != dtype and _is_plain_float(item.dtype)
            tensor = item.to(dtype) if is_cast else item
        else:
            array = as_array(item)
            is_float = array.dtype.kind == "f" or array.dtype.name == "bfloat16"
            tensor = torch.tensor(np.array(array, float if is_float else None, order="C"))
            tensor = tensor.to(dtype) if is_float else tensor
        return tensor.to(first.device) if first is not None and tensor.is_cpu else tensor

    def _is_plain_float(own: Any) -> bool:
        """Leave a model of mixed dtypes the tensors that its user chose."""
        return bool(own.is_floating_point) and all(
            each.dtype == dtype for each in owner.parameters() if each.is_floating_point()
        )

    return _mapped(call, convert)


def _first_that_runs(model: _Model, given: Call, file: IO[bytes], warn: Warn) -> tuple[Run, Call]:
    errors: dict[str, ExportError] = {}
    for format in model.formats:
        tried = replace(model, formats=[format])
        for call in _live_calls(tried, given):
            try:
                return _run(tried, call, file, warn), call
            except (ModelRunError, UsageError) as error:
                errors.setdefault(format, error)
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


def _run(model: _Model, call: Call, file: IO[bytes], warn: Warn) -> Run:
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
        options={"values": True, **model.options},
        observe=observe,
    )
    run = Run(read_model(model.source, request, model.formats[0]), recording)
    if not run.outputs:
        raise UsageError(f"The {model.formats[0]} model returns no tensor of numbers to compare.")
    for warning in warnings:
        warn(warning)
    return run


def _fed(run: Run, model: _Model, call: Call) -> dict[str, Any]:
    """Return a live model's input tensors by name, in the order of its parameters.

    Its numeric settings follow them, because tracing can make inputs of those too.
    """
    try:
        parameters = inspect.signature(getattr(model.source, "forward", model.source)).parameters
    except ValueError:  # It is compiled.
        parameters = inspect.Signature().parameters
    order = {name: place for place, name in enumerate(parameters)}
    names = sorted(run.inputs, key=lambda name: order.get(name.partition(".")[0], len(order)))
    given = dict(_named_arrays(call))
    arrays = {name: given.get(name, run.inputs[name]) for name in names}
    if len(given) == len(names) and all(name.startswith("#") for name in given):
        arrays = dict(zip(names, given.values(), strict=True))  # Before any cast to half precision.
    numbers = {name: x for name, x in given.items() if not x.ndim and len(given) > len(names)}
    for name, parameter in parameters.items():
        if isinstance(setting := call.kwargs.get(name, parameter.default), int | float):
            numbers[name] = np.asarray(setting)
    return arrays | {name: each for name, each in numbers.items() if name not in arrays}


def _unread_inputs(graph: Graph) -> set[str]:
    read = reached_from(graph.outputs, Node.producers)
    return {node.name for node in set(graph.inputs).difference(read)}


def _file_call(model: _Model, arrays: Mapping[str, Any], unread: set[str]) -> Call:
    """Give each input of a file the array of its name, or else the next that fits it.

    An exporter may drop the inputs that the live model leaves `unread`. So those come last, unless
    the file has kept such inputs.
    """
    assert model.inputs is not None
    names = sorted(arrays, key=lambda name: name in unread and not model.unread)
    left = {_plain(name): arrays[name] for name in names}
    named = {x: left.pop(_plain(x.name)) for x in model.inputs if _plain(x.name) in left}
    feeds, moves_channels = {}, False
    for node in model.inputs:
        value = node.outputs[0]
        if node in named:
            array = named[node]
        elif "default" in node.attrs:
            continue
        elif (name := next((x for x in left if _suits(left[x], node)), None)) is not None:
            array = left.pop(name)
        else:
            listed = (f"{x.dtype} {format_shape(x.shape)}" for x in arrays.values())
            raise UsageError(
                f"The {model.formats[0]} model's input {node.name!r} is {value.dtype} "
                f"{format_shape(value.shape)}, and none of those given is left to fit it: "
                f"{', '.join(listed) or 'there are none'}. Give one for each, in order or by name."
            )
        feeds[node.name] = next(_layouts(array, value.shape), array)
        moves_channels |= feeds[node.name] is not array
    return Call(None, feeds, moves_channels)


def _plain(name: str) -> str:
    """Spell a name as any exporter would: `batch.image` and `batch_image:0` are the same."""
    return re.sub(r"[./]", "_", name.removeprefix("serving_default_").removesuffix(":0"))


def _suits(array: Any, node: Node) -> bool:
    value = node.outputs[0]
    takes_floats = "float" in (value.dtype or "float") or "quantization_scale" in node.attrs
    is_same_kind = takes_floats or array.dtype.kind != "f"
    if not array.ndim:
        is_same_kind &= (array.dtype == bool) == (value.dtype == "bool")
    return is_same_kind and next(_layouts(array, value.shape), None) is not None


def _layouts(array: Any, shape: Shape) -> Iterator[Any]:
    """Yield an array as it is and with its channels moved, as far as those fit a shape."""
    for each in (array, *(channel_moves(array) if _has_channels(array) else ())):
        sizes = zip(shape or (), each.shape, strict=False)
        is_same = all(a == b or not isinstance(a, int) for a, b in sizes)
        if shape is None or (len(shape) == each.ndim and is_same):
            yield each
