"""`tbexport diff`."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from exporter.api import comparing, drawing
from exporter.api.exporting import export_to_tensorboard
from exporter.cli import models
from exporter.cli.terminal import say, working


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
    graphs = [models.read_argument(argument, flags) for argument in (before, after)]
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
