"""A finished picture, the styles that it can be drawn in, and the files that it can become."""

from __future__ import annotations

import os
import warnings
from functools import cached_property
from typing import NamedTuple

from exporter.errors import LimitError, UnsupportedModelError, UsageError
from exporter.faults import guarded
from exporter.files import file_type, write_atomically
from exporter.ir import Graph
from exporter.ir.gc_pause import many_objects
from exporter.ir.text import one_of
from exporter.passes.redact import redact
from exporter.reporting import Warn
from exporter.writers.graphviz.compact import compact
from exporter.writers.graphviz.layout import measure, run_dot
from exporter.writers.graphviz.picture import Picture
from exporter.writers.graphviz.ports import ports
from exporter.writers.graphviz.source import Look, dot_source
from exporter.writers.graphviz.variables import variables
from exporter.writers.mermaid import mermaid_source

STYLES = ("compact", "ports", "variables", "interactive")
DIRECTIONS = ("TB", "LR", "BT", "RL")
TYPES = ("svg", "png", "pdf", "dot", "gv", "html", "mmd")

_SHALLOWER_DEPTHS = (3, 2, 1)


class Content(NamedTuple):
    """What a drawing shows of its graph."""

    style: str
    depth: int | None
    cost: str | None
    open: tuple[str, ...] = ()


class Drawing:
    """A picture of a model. A notebook shows it inline."""

    def __init__(self, graph: Graph, content: Content, look: Look, warn: Warn) -> None:
        if not graph.nodes:
            raise UnsupportedModelError(
                "The model has no operations, so there is nothing to draw. Check that it is the "
                "model you meant, and that it takes and returns tensors."
            )
        self._graph, self._content, self._look = redact(graph), content, look
        self._page = self._html(warn) if content.style == "interactive" else None
        self._picture = None if self._page else self._draw(content.depth)

    @cached_property
    @guarded
    def source(self) -> str:
        """Return the picture in Graphviz's language, DOT."""
        return dot_source(self._still(), self._look)

    @guarded
    def render(self, type: str) -> bytes:
        """Return the bytes of a file: `svg`, `png`, `pdf`, `dot`, `html` or `mmd`."""
        match one_of(TYPES, type, "The type of a picture"):
            case "html":
                return self._page or self._html(warnings.warn)
            case "mmd":
                return self._mermaid().encode()
            case "dot" | "gv":
                return self.source.encode()
            case image:
                return run_dot(self.source, measure(self._still()), image)

    @guarded
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture to a file or a URL, whose extension is one of those types."""
        content = self.render(file_type(path, TYPES))
        write_atomically(os.fsdecode(path), content)

    def _still(self) -> Picture:
        self._picture = self._picture or self._draw(self._content.depth)
        return self._picture

    def _draw(self, depth: int | None) -> Picture:
        style, _, cost, named = self._content
        if style in ("ports", "variables"):
            return (ports if style == "ports" else variables)(
                self._graph, depth, self._look.direction
            )
        return compact(self._graph, depth, cost, named)

    def _html(self, warn: Warn) -> bytes:
        from exporter.writers.html.contents import View, page_contents
        from exporter.writers.html.page import html_page

        content = self._content
        view = View(content.cost, content.depth, content.open, self._look.source_url)
        with many_objects():
            return html_page(page_contents(self._graph, view, warn)[0])

    def _mermaid(self) -> str:
        """Fold further where Mermaid would refuse the picture, unless the depth was asked for."""
        if self._content.style in ("ports", "variables"):
            raise UsageError("Mermaid shows the compact style only. Leave out the style.")
        picture, depths = self._still(), list(_SHALLOWER_DEPTHS)
        while True:
            try:
                return mermaid_source(picture, self._look.direction, self._look.edge_labels)
            except LimitError:
                if self._content.depth is not None or not depths:
                    raise
                picture = self._draw(depths.pop(0))

    @guarded
    def _repr_svg_(self) -> str | None:
        return None if self._page else self.render("svg").decode()

    @guarded
    def _repr_html_(self) -> str | None:
        if self._page is None:
            return None
        from exporter.writers.html.page import inline_frame

        return inline_frame(self._page)

    @guarded
    def __repr__(self) -> str:
        if self._page:
            return "<Drawing: interactive>"
        size = measure(self._still())
        return f"<Drawing: {size.nodes:,} nodes, {size.edges:,} edges>"
