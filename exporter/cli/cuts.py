"""The flags that cut a graph, the same for every sub-command."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from exporter.api.subgraph import subgraph
from exporter.cli.flags import gathered, under
from exporter.ir import Graph


@dataclass(frozen=True, slots=True)
class CutFlags:
    """The flags that say which part of a graph to keep."""

    feeds: Sequence[str]
    fetches: Sequence[str]
    targets: Sequence[str]
    scope: str | None
    around: str | None
    hops: int

    def apply(self, graph: Graph, dims: Mapping[str, int]) -> Graph:
        """Return the part, or the graph itself if no cut was asked for."""
        if {self.scope, self.around} == {None} and not (self.feeds or self.fetches or self.targets):
            return graph
        return subgraph(
            graph,
            feeds=self.feeds,
            fetches=self.fetches,
            targets=self.targets,
            scope=self.scope,
            around=self.around,
            hops=self.hops,
            dims=dims,
        )


_flag = under("Cutting out a part")
cut_flags = gathered(
    "cut",
    CutFlags,
    _flag("--feed", "feeds", multiple=True, metavar="TENSOR", help="Leave out what computes this."),
    _flag("--fetch", "fetches", multiple=True, metavar="TENSOR", help="Keep what this needs."),
    _flag("--target", "targets", multiple=True, metavar="NODE", help="Keep what this node needs."),
    _flag("--scope", metavar="SCOPE", help="Keep one scope, with its boundary."),
    _flag("--around", metavar="NODE", help="Keep the neighbours of this node."),
    _flag("--hops", default=2, show_default=True, help="How many edges --around reaches."),
)
