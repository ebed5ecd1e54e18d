"""From a `MODEL` argument and its flags to a graph, the same way for every sub-command."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from typing import Any, NamedTuple

from exporter.api.options import given_options
from exporter.api.read import as_graph, read
from exporter.cli.code import code_reference, loaded
from exporter.cli.flags import gathered, under
from exporter.cli.terminal import working
from exporter.errors import UsageError
from exporter.faults import guarded
from exporter.ir import Graph
from exporter.readers.toolkit.calls import InputSpec
from exporter.reporting import reporting

MODEL_IS = "a model's file, directory or URL, or Python code as package.module:callable"
MODEL_HELP = f"MODEL is {MODEL_IS}."

_INPUT = re.compile(
    r"((?P<name>.+)=)?(?P<shape>scalar|\d{1,12}([x,]\d{1,12})*)(:(?P<dtype>\w+))?", re.IGNORECASE
)
_FLAG_VALUES = {"true": True, "false": False}


@dataclass(frozen=True, slots=True)
class ReadFlags:
    """The flags that say how to read a model."""

    inputs: Sequence[str]
    format: str | None
    options: Sequence[str]
    values: bool
    strict: bool

    def parsed_options(self) -> dict[str, Any]:
        """Return the value that each `--option` gives its name."""
        return dict(map(_parse_option, [*["values"] * self.values, *self.options]))


_flag = under("Reading the model")
read_flags = gathered(
    "flags",
    ReadFlags,
    _flag(
        "--input",
        "inputs",
        multiple=True,
        metavar="[NAME=]SHAPE[:DTYPE]",
        help="The size of an input, such as 1x3x224x224:float32. Repeat for each.",
    ),
    _flag("--format", help="The reader to use, if the model is not recognised."),
    _flag(
        "--option",
        "options",
        multiple=True,
        metavar="NAME[=VALUE]",
        help="An option of the model's own format, such as signature=serving_default.",
    ),
    _flag("--values", is_flag=True, help="Run the model, and record each tensor's statistics."),
    _flag("--strict", is_flag=True, help="Treat warnings as errors."),
)


class Call(NamedTuple):
    """A model, and what to call it with."""

    model: Any
    inputs: Any
    kwargs: dict[str, Any]


def read_argument(
    argument: str,
    flags: ReadFlags,
    dims: Mapping[str, int] | None = None,
    cost: str | None = None,
    **options: Any,
) -> Graph:
    """Return the graph of one `MODEL` argument."""
    with working(f"Reading {argument}"), loaded_argument(argument, flags) as call:
        return read_call(call, flags, dims, cost, **options)


@guarded
def read_call(
    call: Call,
    flags: ReadFlags,
    dims: Mapping[str, int] | None = None,
    cost: str | None = None,
    **options: Any,
) -> Graph:
    """Return the graph of a model that is loaded."""
    options.update(flags.parsed_options())
    with reporting(flags.strict) as warn:
        return as_graph(*call, flags.format, given_options(read, options), warn, dims, cost=cost)


@contextmanager
def loaded_argument(argument: str, flags: ReadFlags) -> Iterator[Call]:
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
        yield Call(model, inputs, kwargs)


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
    if name in ("model", "inputs", "kwargs", "format", "strict"):
        raise UsageError(f"{name!r} is not an option of any format. See tbexport --help.")
    return name, _FLAG_VALUES.get(value.lower(), value) if has_value else True
