"""What a style makes: shapes, frames and arrows, with their Graphviz attributes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from exporter.sources import Source

Attrs = dict[str, str]


@dataclass(slots=True, eq=False)
class Figure:
    """A node of the picture or, if it has members, a cluster."""

    attrs: Attrs
    members: list[Figure] = field(default_factory=list)
    is_furniture: bool = False
    """Whether it stands for no node, as a legend does, and so keeps its own attributes."""
    lines: tuple[str, ...] = ()
    """Its label as plain text."""
    tooltip: Sequence[str] = ()
    source: Source | None = None


@dataclass(frozen=True, slots=True)
class Arrow:
    """An edge. One that ends on a cluster stops at its frame."""

    source: Figure
    target: Figure
    label: str = ""
    """Plain text."""
    attrs: Attrs = field(default_factory=dict)


@dataclass(slots=True)
class Picture:
    """A whole drawing, with the style's defaults for the graph, its nodes and its edges."""

    graph: Attrs
    node: Attrs
    edge: Attrs
    figures: list[Figure] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    first: list[Figure] = field(default_factory=list)
    """Figures to mention first. `dot` opens loops at those, and keeps edges to them on the left."""
    edge_key: str = ""
    """Plain text that explains the arrows' labels."""

    def walk(self) -> list[Figure]:
        """Return all figures, each before its members."""
        figures = list(self.figures)
        for figure in figures:
            figures += figure.members
        return figures
