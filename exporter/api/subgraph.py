"""From a model to the part of it that matters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from exporter.analysis.sizing import with_dims
from exporter.api.options import ReadOptions, given_options, takes_read_options
from exporter.api.read import make_request, unsized_graph
from exporter.errors import UsageError
from exporter.ir import BodyKind, Graph, Node
from exporter.ir.gc_pause import many_objects
from exporter.passes.cut.lookup import Lookup
from exporter.passes.cut.parts import bounded_part, needed_part, neighbourhood
from exporter.passes.cut.rewrite import rewrite
from exporter.passes.inline import inline_with_origins
from exporter.reporting import reporting

Names = str | Iterable[str]


@takes_read_options
def subgraph(
    model: Any,
    inputs: Any = None,
    *,
    feeds: Names = (),
    fetches: Names = (),
    targets: Names = (),
    device: str | None = None,
    scope: str | None = None,
    around: str | None = None,
    hops: int = 2,
    kwargs: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    format: str | None = None,
    strict: bool = False,
    **options: Unpack[ReadOptions],
) -> Graph:
    """Return part of a model's graph, as a new graph to export, draw, summarise or diff.

    Cut in one of three ways. Names are as the dashboard shows them or as the model has them.

    - `fetches` (tensors, `node:port`) and `targets` (nodes) keep what they need, back to the
      `feeds` (tensors). A scope stands for the tensors that leave it.
    - `scope` keeps one scope.
    - `around` keeps what lies within `hops` edges of a node.

    Tensors enter through `_Recv` nodes and leave through `_Send` nodes, which carry the `device`.
    The other arguments are those of `read`.
    """
    feeds, fetches, targets = _names(feeds), _names(fetches), _names(targets)
    if bool(feeds or fetches or targets) + (scope is not None) + (around is not None) != 1:
        raise UsageError(
            "Cut in exactly one way: by fetches and targets, by scope, or around a node."
        )
    if not all(isinstance(text, str | None) for text in (device, scope, around)):
        raise UsageError("device, scope and around are names. Pass each as text.")
    if not isinstance(hops, int) or hops < 0:
        raise UsageError(f"hops must be a whole number from 0 up, not {hops!r}.")
    given = given_options(subgraph, options)
    with reporting(strict) as warn:
        request = make_request(inputs, kwargs, given, warn, dims)
        request = replace(request, needed_names=[*feeds, *fetches, *targets])
        graph = with_dims(unsized_graph(model, request, format), request.dims)
    with many_objects():
        if scope is None and around is None:
            return _cut_for_execution(graph, feeds, fetches, targets, device, graph is not model)
        inlined = inline_with_origins(graph)
        flat, lookup = inlined.graph, Lookup(inlined, _dashboard_names)
        if scope is not None:
            inside = lookup.scope(scope, f"The scope {scope!r} was not found")
        else:
            centre = lookup.nodes(str(around), f"The node {around!r} was not found")
            inside = neighbourhood(flat, centre, hops)
        return rewrite(flat, bounded_part(flat, inside), _leaf_names(flat, lookup), device)


def _cut_for_execution(
    graph: Graph,
    feeds: list[str],
    fetches: list[str],
    targets: list[str],
    device: str | None,
    is_ours: bool,
) -> Graph:
    inlined = inline_with_origins(graph)
    flat, origins = inlined.graph, inlined.main
    lookup = Lookup(inlined, _dashboard_names)
    fed = [v for n in feeds for v in lookup.values(n, f"We were unable to find the feed {n!r}")]
    fetched = [v for n in fetches for v in lookup.values(n, f"The fetch {n!r} was not found")]
    run = [node for n in targets for node in lookup.nodes(n, f"The target {n!r} was not found")]
    if not fetched and not run:
        raise UsageError("Nothing is fetched, so nothing would be left. Name a fetch or a target.")
    names = _leaf_names(flat, lookup)
    # Bodies stay bodies, unless the cut goes through one or a call may hide unneeded work.
    named = [*run, *(value.producer for value in (*fed, *fetched))]
    if all(node in origins for node in named) and not any(
        body.kind is BodyKind.CALL for node in graph.nodes for body in node.bodies
    ):
        fed, fetched = ([origins[v.producer].outputs[v.port] for v in vs] for vs in (fed, fetched))
        run = [origins[node] for node in run]
        flat, names = graph, {origins[n]: name for n, name in names.items() if n in origins}
    return rewrite(flat, needed_part(flat, fed, fetched, run), names, device, reuse=is_ours)


def _names(names: Names) -> list[str]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise UsageError(
            "Feeds, fetches and targets are names. Pass them as text, such as 'add:0'."
        )
    return listed


def _dashboard_names(graph: Graph) -> dict[Node, str]:
    from exporter.writers.tensorboard.grouping import dashboard_names

    return dashboard_names(graph)


def _leaf_names(graph: Graph, lookup: Lookup) -> dict[Node, str]:
    """Keep the number that an unnamed op has in the whole graph."""
    return {node: lookup.shown[node].rpartition("/")[2] for node in graph.nodes if not node.name}
