"""`tbexport show`, which is also what a model without a sub-command runs."""

from __future__ import annotations

from collections.abc import Sequence

import click

import exporter
from exporter.cli import cuts, dimensions, models
from exporter.cli.flags import Command
from exporter.cli.terminal import working


@click.command(cls=Command, epilog=models.MODEL_HELP)
@click.argument("model")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free one.")
@click.option("--browser/--no-browser", default=True, help="Open it, or only print its address.")
@dimensions.dim_flag
@models.read_flags
@cuts.cut_flags
def show(
    model: str,
    port: int,
    browser: bool,
    dims: Sequence[str],
    flags: models.ReadFlags,
    cut: cuts.CutFlags,
) -> None:
    """Show a model in the browser. The word `show` may be left out."""
    from exporter.cli.page_server import serve_page  # The other commands start without a server.

    sizes = dimensions.parse(dims)
    graph = models.read_argument(model, flags, sizes)
    dimensions.check_used(sizes, graph)
    graph = cut.apply(graph)
    with working("Drawing"):
        page = exporter.draw(graph, style="interactive", strict=flags.strict).render("html")
    serve_page(page, model, port, browser)
