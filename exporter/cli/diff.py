"""`tbexport diff`."""

from __future__ import annotations

import json

import click

import exporter
from exporter.api.diff import diff_of
from exporter.api.draw import picture_type
from exporter.api.export import export_to_tensorboard
from exporter.cli import models
from exporter.cli.flags import Command
from exporter.cli.terminal import say, working


@click.command(
    cls=Command, epilog=f"Each of BEFORE and AFTER is an export's logdir, or {models.MODEL_IS}."
)
@click.argument("before")
@click.argument("after")
@click.option("--weights", is_flag=True, help="Also compare values. Takes safetensors too.")
@click.option("--layers", is_flag=True, help="Report layers: their precision, and LoRA adapters.")
@click.option("--json", "as_json", is_flag=True, help="Print every edit as JSON.")
@click.option("--logdir", help="Export both as one graph. Colour it by XLA cluster.")
@click.option("--output", "-o", metavar="FILE", help="Draw both as one graph.")
@models.read_flags
def diff(
    before: str,
    after: str,
    weights: bool,
    layers: bool,
    as_json: bool,
    logdir: str | None,
    output: str | None,
    flags: models.ReadFlags,
) -> None:
    """Compare two models. Exit with 0 if they are the same, 1 if they differ, 2 on an error."""
    if output is not None:
        picture_type(output)  # Reading can be slow, so refuse a wrong extension first.
    if weights:
        with (
            working("Comparing"),
            models.loaded_argument(before, flags) as old,
            models.loaded_argument(after, flags) as new,
        ):
            calls = old, new
            result = diff_of(
                [call.model for call in calls],
                lambda side: models.read_call(calls[side], flags),
                weights,
                layers,
                flags.format,
            )
    else:
        graphs = [models.read_argument(argument, flags) for argument in (before, after)]
        with working("Comparing"):
            result = exporter.diff(*graphs, layers=layers)
    if output is not None:
        with working(f"Drawing {output}"):
            exporter.draw(result.graph, output)
    if logdir is not None:
        with working(f"Writing to {logdir}"):
            export_to_tensorboard(result.graph, logdir, strict=flags.strict)
    say(json.dumps(result.to_dict(), indent=2) if as_json else str(result))
    click.get_current_context().exit(1 if result else 0)
