"""`tbexport diff`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import click

from exporter.api.diff import diff_of
from exporter.cli import models
from exporter.cli.flags import Command
from exporter.cli.results import check_picture, say_report, write_graph
from exporter.cli.terminal import working
from exporter.readers.toolkit.reader import Request
from exporter.reporting import reporting


@click.command(
    cls=Command, epilog=f"Each of BEFORE and AFTER is an export's logdir, or {models.MODEL_IS}."
)
@click.argument("before")
@click.argument("after")
@click.option("--weights", is_flag=True, help="Also compare values. Takes safetensors too.")
@click.option("--layers", is_flag=True, help="Report layers: folds, precision and LoRA adapters.")
@click.option("--json", "as_json", is_flag=True, help="Print every edit as JSON.")
@click.option("--logdir", help="Export both as one graph. Colour it by XLA cluster.")
@click.option("--output", "-o", metavar="FILE", help="Draw both as one graph.")
@models.read_flags("values", "profile", "gradients", "find_nan")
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
    """Find what changed between two models.

    Exit with 0 if they are the same, 1 if they differ, 2 on an error.
    """
    check_picture(output)
    with working("Comparing"), reporting(flags.strict) as warn, ExitStack() as loaded:

        def sides() -> Iterator[tuple[Any, Request]]:
            for argument in (before, after):
                found = loaded.enter_context(models.loaded_argument(argument, flags))
                yield found.model, found.request(flags, warn)

        result = diff_of(sides(), weights, layers, flags.format)
    write_graph(result, (before, after), output, logdir, flags.strict)
    say_report(result, as_json)
    click.get_current_context().exit(1 if result else 0)
