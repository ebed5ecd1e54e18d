"""`tbexport summary`."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from exporter.api import summarising
from exporter.cli import cuts, dimensions, models
from exporter.cli.terminal import say, working


def summary(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=models.MODEL_HELP)],
    depth: Annotated[
        int | None,
        typer.Option(min=0, help="Levels of scopes to list. By default, what fits two pages."),
    ] = None,
    dims: dimensions.Dims = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure as JSON.")] = False,
    inputs: models.Inputs = None,
    format: models.Format = None,
    options: models.Options = None,
    strict: models.Strict = False,
    feeds: cuts.Feeds = None,
    fetches: cuts.Fetches = None,
    targets: cuts.Targets = None,
    scope: cuts.Scope = None,
    around: cuts.Around = None,
    hops: cuts.Hops = 2,
) -> None:
    """Count a model's parameters, multiply-accumulates and memory, scope by scope."""
    sizes = dimensions.parse(dims)
    graph = models.read_argument(model, models.ReadFlags(inputs, format, options, strict))
    graph = cuts.CutFlags(feeds, fetches, targets, scope, around, hops).apply(graph)
    with working("Counting"):
        result = summarising.summary(graph, depth=depth, dims=sizes, strict=strict)
        text = json.dumps(result.to_dict(), indent=2) if as_json else str(result)
    say(text)
