"""From a model to a picture."""

from __future__ import annotations

import html
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from exporter.analysis.sizing import with_dims
from exporter.api.options import ReadOptions, check_depth, given_options, takes_read_options
from exporter.api.overlay import Figures, checked_overlay, with_overlay
from exporter.api.read import make_request, unsized_graph
from exporter.errors import LimitError, MissingDependencyError, UnsupportedModelError, UsageError
from exporter.faults import guarded
from exporter.files import file_type
from exporter.ir import Graph
from exporter.ir.text import first_lines, one_of, printable
from exporter.reporting import reporting
from exporter.sources import model_names

if TYPE_CHECKING:
    from exporter.writers.drawing import Drawing

_MOST_LINES = 200


@takes_read_options
def draw(
    model: Any,
    path: str | os.PathLike[str] | None = None,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    depth: int | None = None,
    open: str | Iterable[str] = (),
    style: str = "compact",
    cost: str | None = None,
    overlay: Figures = None,
    dims: Mapping[str, int] | None = None,
    direction: str = "TB",
    edge_labels: bool = True,
    graph_attrs: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, Any] | None = None,
    edge_attrs: Mapping[str, Any] | None = None,
    source_url: str | None = None,
    format: str | None = None,
    strict: bool = False,
    **options: Unpack[ReadOptions],
) -> Drawing:
    """Draw a model. The result has `save`, `render` and `source`, and shows in a notebook.

    Args:
        model: As for `read`.
        path: A file or URL to write, ending in `.svg`, `.png`, `.pdf`, `.dot` or `.gv` for
            Graphviz, `.mmd` for Mermaid, or `.html` for an interactive page.
        inputs: As for `read`.
        kwargs: As for `read`.
        depth: How many levels of scopes to show: at 1, each top-level scope is one box. Without
            it, `compact` shows what fits a page, `interactive` opens one block, and the other
            styles show everything.
        open: Scopes that `compact` or `interactive` opens in any case, such as `["stages/2/0"]`.
        style: `compact` to print, `ports` to debug, `variables` for programs, or `interactive`
            for a page to explore, which an `.html` path implies.
        cost: A figure to show on each box of `compact` or `interactive`, and to colour by: `macs`,
            `parameters`, `weight_bytes`, `activation_bytes` or, for PyTorch's backward pass,
            `saved_bytes`. `precision` colours by dtype. With the option `profile`, also `time`.
            With the option `values`, also `values`, the default, and `gradients`.
        overlay: Your own numbers or categories to colour by, as in `summary`.
        dims: As for `read`.
        direction: That of the flow: `TB` (top to bottom), `LR`, `BT` or `RL`.
        edge_labels: Whether edges are labelled.
        graph_attrs: Graphviz attributes that override the style's, such as `{"dpi": 300}`.
        node_attrs: Likewise for every node.
        edge_attrs: Likewise for every edge.
        source_url: Makes each box of an SVG a link to its code. A template such as
            `https://github.com/ORG/REPO/blob/main/{path}#L{line}`.
        format: As for `read`: the model's format, not the picture's.
        strict: As for `read`.
        **options: Those below, and those of other packages' readers.

    """
    from exporter.analysis.costs.figures import NODE_MEASURES
    from exporter.analysis.metrics import TIME
    from exporter.analysis.values import has_values
    from exporter.writers.drawing import DIRECTIONS, STYLES, TYPES, Content, Drawing
    from exporter.writers.graphviz.magnitudes import MEASURES
    from exporter.writers.graphviz.precisions import PRECISION
    from exporter.writers.graphviz.source import Look

    type = None if path is None else file_type(path, TYPES)
    style = one_of(STYLES, style, "style")
    style = "interactive" if type == "html" and style == "compact" else style
    if type and (style == "interactive") != (type == "html"):
        raise UsageError("An interactive drawing is an .html file, and takes no other style.")
    if source_url is not None and not (isinstance(source_url, str) and "{path}" in source_url):
        raise UsageError("source_url must be a URL with {path} in it, and perhaps {line}.")
    costs = (*NODE_MEASURES, TIME, PRECISION, *MEASURES)
    cost, figures = None if cost is None else one_of(costs, cost, "cost"), checked_overlay(overlay)
    if figures and (cost or style in ("ports", "variables")):
        raise UsageError("An overlay colours the compact style. Leave out the cost and the style.")
    if cost and style in ("ports", "variables"):
        raise UsageError("This style shows no cost. Leave out the style, or the cost.")
    named = tuple(open) if isinstance(open, Iterable) and not isinstance(open, str) else (open,)
    if not all(isinstance(name, str) for name in named):
        raise UsageError("open takes the names of scopes, such as open=['layers/3'].")
    if named and style in ("ports", "variables"):
        raise UsageError(
            "Only the compact style and a page open scopes by name. Leave out the style, or open."
        )
    check_depth(depth)
    graph_overrides = _attrs(graph_attrs, "graph_attrs")
    look = Look(
        one_of(DIRECTIONS, graph_overrides.pop("rankdir", direction), "direction"),
        edge_labels,
        graph_overrides,
        _attrs(node_attrs, "node_attrs"),
        _attrs(edge_attrs, "edge_attrs"),
        source_url and printable(source_url),
    )
    given = given_options(draw, options)
    with reporting(strict) as warn:
        request = make_request(inputs, kwargs, given, warn, dims)
        request = replace(request, wants_saved_bytes=cost == "saved_bytes")
        graph = with_dims(unsized_graph(model, request, format), request.dims)
        if cost == "saved_bytes" and all(node.saved_bytes is None for node in graph.nodes):
            raise UsageError(
                "What is saved for the backward pass is known only for a PyTorch model that is "
                "run, or that was read with gradients=True. Pass that, or name another cost."
            )
        if cost in MEASURES and not has_values(graph.walk(), of_gradients=cost == "gradients"):
            options_needed = "values=True" if cost == "values" else "values=True and gradients=True"
            raise UsageError(
                f"The model's {cost} were not measured. Read it with {options_needed}."
            )
        if cost == TIME and not any(node.measurement for node in graph.walk()):
            raise UsageError(
                "The model's time was not measured. Read it with profile=True, or with the path "
                "of a trace."
            )
        if isinstance(model, str | os.PathLike):
            graph = replace(graph, name=model_names(model)[0])
        drawing = Drawing(
            with_overlay(graph, figures), Content(style, depth, cost, named), look, warn
        )
    if path is not None:
        drawing.save(path)
    return drawing


@guarded
def _in_notebook(graph: Graph) -> str:
    """Show a graph as its drawing or, where there can be none, as the start of its listing."""
    try:
        return draw(graph).render("svg").decode()
    except (LimitError, MissingDependencyError, UnsupportedModelError):
        lines = str(graph).split("\n")
        listing = "\n".join(first_lines(lines, _MOST_LINES, "  "))
        return f"<pre>{html.escape(listing)}</pre>"


Graph._repr_html_ = _in_notebook  # type: ignore[attr-defined]  # The IR knows no writer.


def _attrs(given: Any, argument: str) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise UsageError(
            f"{argument} must be a mapping such as {{'fontname': 'Times'}}, not {repr(given)[:40]}."
        )
    return {
        printable(str(key)): printable(str(value))
        for key, value in (given or {}).items()
        if value is not None
    }
