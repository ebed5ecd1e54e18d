"""The flags that cut a graph, the same for every sub-command."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from exporter.api.cutting import subgraph
from exporter.ir import Graph


def _flag(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel="Cutting out a part")


Feeds = Annotated[list[str] | None, _flag("--feed", "TENSOR", "Leave out what computes this.")]
Fetches = Annotated[list[str] | None, _flag("--fetch", "TENSOR", "Keep what this tensor needs.")]
Targets = Annotated[list[str] | None, _flag("--target", "NODE", "Keep what this node needs.")]
Scope = Annotated[str | None, _flag("--scope", "SCOPE", "Keep one scope, with its boundary.")]
Around = Annotated[str | None, _flag("--around", "NODE", "Keep the neighbours of this node.")]
Hops = Annotated[int, _flag("--hops", "N", "How many edges --around reaches.")]


@dataclass(frozen=True, slots=True)
class CutFlags:
    """The flags that say which part of a graph to keep."""

    feeds: list[str] | None
    fetches: list[str] | None
    targets: list[str] | None
    scope: str | None
    around: str | None
    hops: int

    def apply(self, graph: Graph) -> Graph:
        """Return the part, or the graph itself if no cut was asked for."""
        if {self.scope, self.around} == {None} and not (self.feeds or self.fetches or self.targets):
            return graph
        return subgraph(
            graph,
            feeds=self.feeds or (),
            fetches=self.fetches or (),
            targets=self.targets or (),
            scope=self.scope,
            around=self.around,
            hops=self.hops,
        )
