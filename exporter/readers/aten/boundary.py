"""Names for a model's inputs and outputs. This module needs no PyTorch."""

from __future__ import annotations

from collections.abc import Iterable

from exporter.ir import GraphBuilder, NodeKind, Scope, Value


def add_outputs(builder: GraphBuilder, results: Iterable[tuple[Scope, Value]]) -> None:
    """Finish a graph with its results, each given with its path in what the model returned.

    A structure of inputs or outputs is a scope. One that shares its name with another scope would
    be drawn as the same box, with a false cycle, so it gets a suffix.
    """
    nodes = builder.graph.nodes
    inputs = builder.graph.inputs
    taken = {node.scope[0] for node in nodes if node.scope and node.kind is not NodeKind.INPUT}
    for node in inputs:
        if node.scope:
            node.scope = apart(node.scope, taken, "_in")
    taken |= {(*node.scope, node.name)[0] for node in inputs}
    for path, value in results:
        if not path or path[0].isdigit():
            path = ("_".join(("output", *path[:1])), *path[1:])
        *scope, name = apart(path, taken, "_out")
        builder.output(name, value, tuple(scope))


def apart(path: Scope, taken: set[str], suffix: str = "_") -> Scope:
    """Return a path whose first name is not among those taken."""
    first = path[0]
    while first in taken:
        first += suffix
    return (first, *path[1:])
