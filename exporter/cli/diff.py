"""`tbexport diff`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated

import typer

from exporter.api import comparing, drawing
from exporter.api.exporting import export_to_tensorboard
from exporter.cli import models
from exporter.cli.terminal import say, working
from exporter.ir import Graph


def diff(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=models.MODEL_HELP)],
    after: Annotated[
        str, typer.Argument(metavar="AFTER", help="Likewise. Either may be an export's logdir.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print every edit as JSON.")] = False,
    logdir: Annotated[
        str | None, typer.Option(help="Export both as one graph. Colour it by XLA cluster.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="Draw both as one graph."),
    ] = None,
    inputs: models.Inputs = None,
    format: models.Format = None,
    options: models.Options = None,
    strict: models.Strict = False,
) -> None:
    """Compare two models. Exit with 0 if they are the same, 1 if they differ, 2 on an error."""
    if output is not None:
        drawing.picture_type(output)  # Reading can be slow, so refuse a wrong extension first.
    flags = models.ReadFlags(inputs, format, options, strict)
    graphs = [_read(argument, flags) for argument in (before, after)]
    with working("Comparing"):
        result = comparing.diff(*graphs)
    if output is not None:
        with working(f"Drawing {output}"):
            drawing.draw(result.graph, output)
    if logdir is not None:
        with working(f"Writing to {logdir}"):
            export_to_tensorboard(result.graph, logdir, strict=strict)
    say(json.dumps(result.to_dict(), indent=2) if as_json else str(result))
    raise typer.Exit(1 if result else 0)


def _read(argument: str, flags: models.ReadFlags) -> Graph:
    """Read one side. What its code prints goes to stderr, to leave stdout to the report."""
    reference = models.code_reference(argument)
    module = reference["module"] if reference else ""
    folder = os.path.dirname(os.path.abspath(module)) if module.endswith(".py") else None
    with redirect_stdout(sys.stderr), _forgetting_imports(folder):
        return models.read_argument(argument, flags)


@contextmanager
def _forgetting_imports(folder: str | None) -> Iterator[None]:
    """Keep `old/model.py` and the modules beside it from standing in for those in `new`."""
    known, path = set(sys.modules), list(sys.path)
    yield
    sys.path[:] = path
    if folder:
        beside = {name.removesuffix(".py") for name in os.listdir(folder)}
        for name in sys.modules.keys() - known:
            if name.partition(".")[0] in beside:
                del sys.modules[name]
