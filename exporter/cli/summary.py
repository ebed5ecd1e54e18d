"""`tbexport summary`."""

from __future__ import annotations

import click

import exporter
from exporter.cli import cuts, models
from exporter.cli.flags import Command
from exporter.cli.results import say_report
from exporter.cli.terminal import working


@click.command(cls=Command, epilog=models.MODEL_HELP)
@click.argument("model")
@click.option(
    "--depth",
    type=click.IntRange(min=0),
    help="Levels of scopes to list. By default, what fits two pages.",
)
@click.option("--device", metavar="GPU", help="Add the least time on a GPU, such as h100.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@models.overlay_flag
@models.all_flags
@cuts.cut_flags
def summary(
    model: str,
    depth: int | None,
    device: str | None,
    as_json: bool,
    overlay: str | None,
    flags: models.ReadFlags,
    cut: cuts.CutFlags,
) -> None:
    """Count a model's parameters, multiply-accumulates and memory, scope by scope."""
    graph, failure = models.read_argument(model, flags)
    with working("Counting"):
        part = cut.apply(graph, flags.dims)
        result = exporter.summary(
            part, depth=depth, device=device, overlay=overlay, dims=flags.dims, strict=flags.strict
        )
    say_report(result, as_json)
    if failure:
        raise failure
