"""`tbexport draw`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from exporter.api import drawing
from exporter.cli import cuts, dimensions, models
from exporter.cli.terminal import say, working
from exporter.errors import UsageError

_PANEL = "Appearance"


def _attr_option(flag: str, subject: str) -> Any:
    return typer.Option(
        flag,
        metavar="NAME=VALUE",
        help=f"A Graphviz attribute of {subject}. Repeat for each.",
        rich_help_panel=_PANEL,
    )


def draw(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=models.MODEL_HELP)],
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The .svg, .png, .pdf, .dot or .gv to write."
        ),
    ],
    style: Annotated[
        str, typer.Option(help="compact to print, ports to debug, or variables for programs.")
    ] = "compact",
    depth: Annotated[
        int | None,
        typer.Option(min=0, help="Levels of scopes to show. By default, compact fits a page."),
    ] = None,
    cost: Annotated[
        str | None,
        typer.Option(help="Show and colour by macs, parameters, weight_bytes or activation_bytes."),
    ] = None,
    dims: dimensions.Dims = None,
    direction: Annotated[
        str, typer.Option(help="TB (top to bottom), LR, BT or RL.", rich_help_panel=_PANEL)
    ] = "TB",
    edge_labels: Annotated[
        bool, typer.Option(help="Label the edges.", rich_help_panel=_PANEL)
    ] = True,
    graph_attrs: Annotated[list[str] | None, _attr_option("--graph-attr", "the graph")] = None,
    node_attrs: Annotated[list[str] | None, _attr_option("--node-attr", "every node")] = None,
    edge_attrs: Annotated[list[str] | None, _attr_option("--edge-attr", "every edge")] = None,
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
    """Draw a model with Graphviz."""
    drawing.picture_type(output)  # Reading can be slow, so refuse a wrong extension first.
    sizes = dimensions.parse(dims)
    graph = models.read_argument(model, models.ReadFlags(inputs, format, options, strict))
    graph = cuts.CutFlags(feeds, fetches, targets, scope, around, hops).apply(graph)
    with working(f"Drawing {output}"):
        drawing.draw(
            graph,
            output,
            depth=depth,
            style=style,
            cost=cost,
            dims=sizes,
            direction=direction,
            edge_labels=edge_labels,
            graph_attrs=_parse_attrs(graph_attrs),
            node_attrs=_parse_attrs(node_attrs),
            edge_attrs=_parse_attrs(edge_attrs),
        )
    say(f"Drew {model} in {output}")


def _parse_attrs(texts: list[str] | None) -> dict[str, str]:
    attrs = {}
    for text in texts or ():
        name, has_value, attrs[name] = text.partition("=")
        if not (name and has_value):
            raise UsageError(f"Cannot read the attribute {text!r}. Write it like fontname=Times.")
    return attrs
