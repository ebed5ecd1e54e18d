"""A finished picture, and the styles that it can be drawn in."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial

from exporter.errors import UnsupportedModelError, UsageError
from exporter.ir import Graph
from exporter.writers.graphviz.compact import compact
from exporter.writers.graphviz.layout import Size, measure, run_dot
from exporter.writers.graphviz.picture import Picture
from exporter.writers.graphviz.ports import ports
from exporter.writers.graphviz.source import Look, dot_source
from exporter.writers.graphviz.variables import variables

STYLES: dict[str, Callable[[Graph, int | None, str], Picture]] = {
    "compact": compact,
    "ports": ports,
    "variables": variables,
}
DIRECTIONS = ("TB", "LR", "BT", "RL")
TYPES = ("svg", "png", "pdf", "dot", "gv")


@dataclass(frozen=True, slots=True, repr=False)
class Drawing:
    """A picture of a model. A notebook shows it inline."""

    source: str
    """The picture in Graphviz's language, DOT."""
    _size: Size

    def render(self, type: str) -> bytes:
        """Return the bytes of a file of one of `TYPES`, such as `"png"`."""
        type = one_of(TYPES, type, "The type of a picture")
        if type in ("dot", "gv"):
            return self.source.encode()
        return run_dot(self.source, self._size, type)

    def _repr_svg_(self) -> str:
        return self.render("svg").decode()

    def __repr__(self) -> str:
        return f"<Drawing: {self._size.nodes:,} nodes, {self._size.edges:,} edges>"


def make_drawing(
    graph: Graph,
    style: str,
    depth: int | None,
    look: Look,
    cost: str | None = None,
    dims: Mapping[str, int] | None = None,
) -> Drawing:
    """Draw a graph in one of `STYLES`. Nothing is laid out until an image is asked for."""
    if not graph.nodes:
        raise UnsupportedModelError(
            "The model has no operations, so there is nothing to draw. Check that it is the "
            "model you meant, and that it takes and returns tensors."
        )
    draw = partial(compact, cost=cost, dims=dims) if cost else STYLES[style]
    picture = draw(graph, depth, look.direction)
    return Drawing(dot_source(picture, look), measure(picture))


def one_of(choices: Collection[str], value: object, subject: str) -> str:
    """Return the choice that a value names, in any letter case."""
    for choice in choices:
        if isinstance(value, str) and value.lower() == choice.lower():
            return choice
    raise UsageError(f"{subject} must be one of {', '.join(choices)}, not {repr(value)[:40]}.")
