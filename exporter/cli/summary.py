"""`tbexport summary`."""

from __future__ import annotations

import json
import re
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from exporter.api import summarising
from exporter.cli import models
from exporter.cli.terminal import say, working
from exporter.errors import UsageError

_DIM = re.compile(r"(?P<name>.+)=(?P<size>[0-9]{1,18})")


def summary(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=models.MODEL_HELP)],
    depth: Annotated[
        int | None,
        typer.Option(min=0, help="Levels of scopes to list. By default, what fits two pages."),
    ] = None,
    dims: Annotated[
        list[str] | None,
        typer.Option(
            "--dim",
            metavar="NAME=SIZE",
            help="The size of a symbolic dimension, such as batch=8. Repeat for each.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure as JSON.")] = False,
    inputs: models.Inputs = None,
    format: models.Format = None,
    options: models.Options = None,
    strict: models.Strict = False,
) -> None:
    """Count a model's parameters, multiply-accumulates and memory, scope by scope."""
    sizes = dict(map(_parse_dim, dims or ()))
    with redirect_stdout(sys.stderr):  # What the user's code prints is no part of the summary.
        graph = models.read_argument(model, models.ReadFlags(inputs, format, options, strict))
    with working("Counting"):
        result = summarising.summary(graph, depth=depth, dims=sizes, strict=strict)
        text = json.dumps(result.to_dict(), indent=2) if as_json else str(result)
    say(text)


def _parse_dim(text: str) -> tuple[str, int]:
    match = _DIM.fullmatch(text)
    if not match:
        raise UsageError(f"Cannot read --dim {text!r}. Write a name and a size, such as batch=8.")
    return match["name"], int(match["size"])
