"""`tbexport summary`."""

from __future__ import annotations

import json
from collections.abc import Sequence

import click

import exporter
from exporter.cli import cuts, dimensions, models
from exporter.cli.flags import Command
from exporter.cli.terminal import say, working


@click.command(cls=Command, epilog=models.MODEL_HELP)
@click.argument("model")
@click.option(
    "--depth",
    type=click.IntRange(min=0),
    help="Levels of scopes to list. By default, what fits two pages.",
)
@dimensions.dim_flag
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@models.read_flags
@cuts.cut_flags
def summary(
    model: str,
    depth: int | None,
    dims: Sequence[str],
    as_json: bool,
    flags: models.ReadFlags,
    cut: cuts.CutFlags,
) -> None:
    """Count a model's parameters, multiply-accumulates and memory, scope by scope."""
    sizes = dimensions.parse(dims)
    graph = cut.apply(models.read_argument(model, flags, sizes))
    with working("Counting"):
        result = exporter.summary(graph, depth=depth, dims=sizes, strict=flags.strict)
        text = json.dumps(result.to_dict(), indent=2) if as_json else str(result)
    say(text)
