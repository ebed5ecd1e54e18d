"""`tbexport draw`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import click

import exporter
from exporter.cli import cuts, models
from exporter.cli.flags import Command, Decorator, under
from exporter.cli.results import check_picture
from exporter.cli.terminal import say, working
from exporter.errors import UsageError
from exporter.sources import model_names

_appearance = under("Appearance")


def _attr_flag(part: str, subject: str) -> Decorator:
    return _appearance(
        f"--{part}-attr",
        f"{part}_attrs",
        multiple=True,
        metavar="NAME=VALUE",
        help=f"A Graphviz attribute of {subject}. Repeat for each.",
    )


@click.command(cls=Command, epilog=models.MODEL_HELP)
@click.argument("model")
@click.option(
    "--output",
    "-o",
    required=True,
    metavar="FILE",
    help="The .svg, .png, .pdf or .dot to write, an interactive .html, or Mermaid as .mmd.",
)
@click.option(
    "--style",
    default="compact",
    show_default=True,
    help="compact to print, ports to debug, or variables for programs.",
)
@click.option(
    "--depth",
    type=click.IntRange(min=0),
    help="Levels of scopes to show. By default, compact fits a page.",
)
@click.option(
    "--open", "named", multiple=True, metavar="SCOPE", help="A scope to open. Repeat for each."
)
@click.option(
    "--cost",
    help="Show and colour by macs, parameters, weight_bytes, activation_bytes, saved_bytes, "
    "precision, with --profile by time, or with --values by values or gradients.",
)
@_appearance("--direction", default="TB", help="TB (top to bottom, the default), LR, BT or RL.")
@_appearance("--edge-labels/--no-edge-labels", default=True, help="Label the edges, or do not.")
@_attr_flag("graph", "the graph")
@_attr_flag("node", "every node")
@_attr_flag("edge", "every edge")
@_appearance(
    "--source-url", metavar="URL", help="Link an SVG's boxes to the code. It has {path} and {line}."
)
@models.overlay_flag
@models.all_flags
@cuts.cut_flags
def draw(
    model: str,
    output: str,
    style: str,
    depth: int | None,
    named: Sequence[str],
    cost: str | None,
    direction: str,
    edge_labels: bool,
    graph_attrs: Sequence[str],
    node_attrs: Sequence[str],
    edge_attrs: Sequence[str],
    source_url: str | None,
    overlay: str | None,
    flags: models.ReadFlags,
    cut: cuts.CutFlags,
) -> None:
    """Draw a model, as a picture or as an interactive page."""
    check_picture(output)
    graph, failure = models.read_argument(model, flags, str(cost).lower() == "saved_bytes")
    with working(f"Drawing {output}"):
        exporter.draw(
            replace(cut.apply(graph, flags.dims), name=model_names(model)[0]),
            output,
            depth=depth,
            open=named,
            style=style,
            cost=cost,
            overlay=overlay,
            dims=flags.dims,
            direction=direction,
            edge_labels=edge_labels,
            graph_attrs=_parse_attrs(graph_attrs),
            node_attrs=_parse_attrs(node_attrs),
            edge_attrs=_parse_attrs(edge_attrs),
            source_url=source_url,
            strict=flags.strict,
        )
    say(f"Drew {model} in {output}")
    if failure:
        raise failure


def _parse_attrs(texts: Sequence[str]) -> dict[str, str]:
    attrs = {}
    for text in texts:
        name, has_value, attrs[name] = text.partition("=")
        if not (name and has_value):
            raise UsageError(f"Cannot read the attribute {text!r}. Write it like fontname=Times.")
    return attrs
