"""From a `MODEL` argument and its flags to a graph, the same way for every sub-command."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import click

from exporter.api.options import given_options
from exporter.api.read import make_request, read, unsized_graph
from exporter.cli.code import code_reference, loaded
from exporter.cli.flags import BARE, Decorator, gathered, under
from exporter.cli.terminal import working
from exporter.errors import ModelRunError, UsageError
from exporter.faults import guarded
from exporter.ir import Graph
from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.reader import Request
from exporter.reporting import Warn, reporting

MODEL_IS = "a model's file, directory or URL, or Python code as package.module:callable"
MODEL_HELP = f"MODEL is {MODEL_IS}."

_INPUT = re.compile(
    r"((?P<name>.+)=)?(?P<shape>scalar|\d{1,12}([x,]\d{1,12})*)(:(?P<dtype>\w+))?", re.IGNORECASE
)
_DIM = re.compile(r"(?P<name>.+)=(?P<size>[0-9]{1,18})")
_FLAG_VALUES = {"true": True, "false": False}
_RUNNING = {
    "values": "Record each tensor's statistics, and mark where a problem begins.",
    "profile": "Record each node's time and output memory, or take the times from a "
    "torch.profiler trace, a .json or .json.gz file.",
    "gradients": "Add the backward pass, and mark the weights that it misses.",
    "find_nan": "Mark where a NaN or an infinity begins.",
    "partial": "If the model raises, show its graph up to the failure.",
}


@dataclass(frozen=True, slots=True)
class ReadFlags:
    """The flags that say how to read a model."""

    inputs: Sequence[str]
    dims: Mapping[str, int]
    format: str | None
    strict: bool
    options: Sequence[str] = ()
    values: bool = False
    profile: str | None = None
    gradients: bool = False
    find_nan: bool = False
    partial: bool = False

    def parsed_options(self) -> dict[str, Any]:
        """Return the options of reading, from their own flags and from each `--option`."""
        chosen: dict[str, Any] = {name: True for name in _RUNNING if getattr(self, name)}
        if self.profile not in (None, BARE):
            chosen["profile"] = self.profile
        return given_options(read, chosen | dict(map(_parse_option, self.options)))


def _parse_dims(_context: Any, _flag: Any, texts: Sequence[str]) -> dict[str, int]:
    sizes = {}
    for text in texts:
        if not (match := _DIM.fullmatch(text)):
            raise UsageError(f"Cannot read --dim {text!r}. Write a name and a size, as in batch=8.")
        sizes[match["name"]] = int(match["size"])
    return sizes


_reading, _running = under("Reading the model"), under("Running the model")
_FLAGS = [
    _reading(
        "--input",
        "inputs",
        multiple=True,
        metavar="[NAME=]SHAPE[:DTYPE]",
        help="The size of an input, such as 1x3x224x224:float32. Repeat for each.",
    ),
    _reading(
        "--dim",
        "dims",
        multiple=True,
        metavar="NAME=SIZE",
        callback=_parse_dims,
        help="A size that the model leaves open, such as batch=8. Repeat for each.",
    ),
    _reading("--format", help="The reader to use, if the model is not recognised."),
    _reading(
        "--option",
        "options",
        multiple=True,
        metavar="NAME[=VALUE]",
        help="An option of the model's own format, such as signature=serving_default.",
    ),
    _reading("--strict", is_flag=True, help="Treat warnings as errors."),
]


def read_flags(*running: str) -> Decorator:
    """Return what gives a command these flags, with those of running that are named."""
    forms = {x: {"metavar": "[TRACE]"} if x == "profile" else {"is_flag": True} for x in running}
    more = (_running(f"--{x.replace('_', '-')}", help=_RUNNING[x], **forms[x]) for x in running)
    return gathered("flags", ReadFlags, *_FLAGS, *more)


all_flags = read_flags(*_RUNNING)
overlay_flag = click.option(
    "--overlay", metavar="FILE", help="JSON with your own numbers or categories, by node or scope."
)


class LoadedModel(NamedTuple):
    """A model, and what to call it with."""

    model: Any
    inputs: Any
    kwargs: dict[str, Any]

    def request(self, flags: ReadFlags, warn: Warn) -> Request:
        """Return what its reader is handed."""
        return make_request(self.inputs, self.kwargs, flags.parsed_options(), warn, flags.dims)


@guarded
def read_argument(
    argument: str, flags: ReadFlags, wants_saved_bytes: bool = False
) -> tuple[Graph, ModelRunError | None]:
    """Return the graph of one `MODEL` argument, and with `--partial` any failure that ends it.

    The graph's shapes may still lack the `dims`.
    """
    with (
        working(f"Reading {argument}"),
        loaded_argument(argument, flags) as found,
        reporting(flags.strict) as warn,
    ):
        request = replace(found.request(flags, warn), wants_saved_bytes=wants_saved_bytes)
        try:
            return unsized_graph(found.model, request, flags.format), None
        except ModelRunError as error:
            if error.graph is None:
                raise
            return error.graph, error


@contextmanager
def loaded_argument(argument: str, flags: ReadFlags) -> Iterator[LoadedModel]:
    """Yield a path as it is, or else what the code that an argument names has built."""
    inputs, kwargs = _parse_inputs(flags.inputs)
    reference = code_reference(argument)
    with (
        redirect_stdout(sys.stderr),  # What the user's code prints is not our result.
        loaded(reference) if reference else nullcontext(argument) as found,
    ):
        model: Any = found
        if _comes_with_inputs(model):
            model, own_inputs, *own_kwargs = model
            if not flags.inputs:
                inputs, kwargs = own_inputs, own_kwargs[0] if own_kwargs else {}
        yield LoadedModel(model, inputs, kwargs)


def _comes_with_inputs(built: Any) -> bool:
    """Tell `(model, inputs)` and `(model, inputs, kwargs)` from a pair of programs."""
    is_short_tuple = isinstance(built, tuple) and len(built) in (2, 3)
    return is_short_tuple and type(built[0]) is not type(built[1])


def _parse_inputs(texts: Sequence[str]) -> tuple[Any, dict[str, InputSpec]]:
    positional, named = [], {}
    for text in texts:
        match = _INPUT.fullmatch(text)
        if not match:
            raise UsageError(
                f"Cannot read --input {text!r}. Write a shape and a dtype, such as "
                "1x3x224x224:float32, scalar:int64 or input_ids=1x128:int64."
            )
        shape = tuple(map(int, re.findall(r"\d+", match["shape"])))
        spec = InputSpec(shape, (match["dtype"] or "float32").lower())
        if match["name"]:
            named[match["name"]] = spec
        else:
            positional.append(spec)
    return tuple(positional) or None, named


def _parse_option(text: str) -> tuple[str, Any]:
    name, has_value, value = text.partition("=")
    name = name.replace("-", "_")
    if name in ("model", "inputs", "kwargs", "dims", "format", "strict"):
        raise UsageError(f"{name!r} is not an option of any format. See tbexport --help.")
    return name, _FLAG_VALUES.get(value.lower(), value) if has_value else True
