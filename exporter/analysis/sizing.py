"""Puts the user's sizes in the place of a graph's open ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from exporter.analysis.costs.counting import count_costs
from exporter.ir import Graph, Shape, Value
from exporter.ir.dims import as_size, bind
from exporter.ir.gc_pause import many_objects
from exporter.passes.duplicate import duplicate
from exporter.passes.inline import inline_with_origins


@many_objects()
def with_dims(graph: Graph, dims: Mapping[str, int]) -> Graph:
    """Return a graph whose shapes have these sizes. A name that it lacks is refused."""
    if dims.items() <= graph.dims.items():
        return graph
    sized, _ = duplicate(graph)
    inlined = inline_with_origins(sized)
    sizes = count_costs(sized, dims, inlined.graph).sizes
    found: defaultdict[Value, set[Shape]] = defaultdict(set)
    if not sizes.assumed:  # Else the batch is open, and stays so.
        for value, copy in inlined.values():
            found[value].add(sizes.shape(copy))
    for value in (value for node in sized.walk() for value in node.outputs):
        if len(found[value]) == 1:  # The calls of one function may differ.
            (value.shape,) = found[value]
        elif value.shape:
            value.shape = tuple(as_size(bind(dim, dims)) for dim in value.shape)
    sized.dims = {**graph.dims, **dims}
    return sized
