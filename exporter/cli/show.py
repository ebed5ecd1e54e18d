"""`tbexport show`, which is also what a model without a sub-command runs."""

from __future__ import annotations

from dataclasses import replace

import click

import exporter
from exporter.cli import cuts, models
from exporter.cli.flags import Command
from exporter.cli.terminal import working
from exporter.sources import model_names


@click.command(cls=Command, epilog=models.MODEL_HELP)
@click.argument("model")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free one.")
@click.option("--browser/--no-browser", default=True, help="Open it, or only print its address.")
@models.overlay_flag
@models.all_flags
@cuts.cut_flags
def show(
    model: str,
    port: int,
    browser: bool,
    overlay: str | None,
    flags: models.ReadFlags,
    cut: cuts.CutFlags,
) -> None:
    """Show a model in the browser. The word `show` may be left out."""
    from exporter.cli.page_server import serve_page  # The other commands start without a server.

    graph, failure = models.read_argument(model, flags)
    with working("Drawing"):
        part = replace(cut.apply(graph, flags.dims), name=model_names(model)[0])
        drawing = exporter.draw(
            part, style="interactive", overlay=overlay, dims=flags.dims, strict=flags.strict
        )
    serve_page(drawing.render("html"), model, port, browser)
    if failure:
        raise failure
