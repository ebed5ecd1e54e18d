"""Which of a run's tensors stand for a layer, and the figures that are shown of each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from exporter.ir import Graph, Node, NodeKind, Scope, Statistics, Value
from exporter.ir.statistics import is_floating, pooled


def has_values(nodes: Iterable[Node], of_gradients: bool = False) -> bool:
    """Tell whether any tensor, or any gradient, was measured."""
    values = (value for node in nodes for value in node.outputs)
    return any(each.gradient if of_gradients else each.statistics for each in values)


def figures_of(found: Statistics) -> dict[str, float | None]:
    """Return a tensor's figures by name. Without a finite element, only the shares have one."""
    of_finite = {
        "min": found.minimum,
        "max": found.maximum,
        "mean": found.mean,
        "std": found.std,
        "norm": found.norm,
    }
    shares = {"zeros": found.zero_share, "non_finite": found.non_finite_share}
    return {name: x if found.finite else None for name, x in of_finite.items()} | shares


def result_of(nodes: Sequence[Node]) -> Value | None:
    """Return what some nodes compute: the last op's tensor, of floating point if there is one."""
    ops = [node for node in nodes if node.kind is NodeKind.OP] or nodes
    measured = [value for node in reversed(ops) for value in node.outputs if value.statistics]
    return max(measured, key=lambda value: is_floating(value.dtype), default=None)


def weights_of(nodes: Iterable[Node]) -> tuple[Statistics | None, Statistics | None]:
    """Return the statistics of the weights among some nodes, and of their gradients."""
    weights = [value for node in nodes if node.kind is NodeKind.PARAMETER for value in node.outputs]
    own = [value.statistics for value in weights if value.statistics]
    gradients = [value.gradient for value in weights if value.gradient]
    return pooled(own) if own else None, pooled(gradients) if gradients else None


def layer_tensors(graph: Graph) -> Iterator[tuple[Scope, Value]]:
    """Yield each weight, each scope's result and the model's outputs, with their paths."""
    inside: dict[Scope, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.kind is NodeKind.OP and not node.is_backward:
            for depth in range(len(node.scope)):
                inside[node.scope[: depth + 1]].append(node)
        elif node.kind in (NodeKind.PARAMETER, NodeKind.OUTPUT):
            for value in filter(None, node.outputs or node.inputs):
                yield (*node.scope, node.name), value
    for scope, nodes in inside.items():
        if result := result_of(nodes):
            yield (*scope, "output"), result
