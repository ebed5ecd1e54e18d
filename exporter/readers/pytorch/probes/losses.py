"""Which of a model's outputs training would call `backward` on."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from exporter.ir import Graph, Node, NodeKind

T = TypeVar("T")

_WHOLE = re.compile(
    r"(^|/)loss$|^loss_\d+$|(total|final|overall).?loss|loss(es)?.?total", re.IGNORECASE
)
_ADDED_TO_ANOTHER = re.compile(r"aux|router|balanc|z_loss|commit|vq|kl|reg|penalty", re.IGNORECASE)


def find_losses(graph: Graph, has_gradient: Callable[[Node], bool]) -> list[Node]:
    """Return the outputs of a graph that `choose_losses` picks."""
    from_inputs: set[Node] = set()
    for node in graph.nodes:
        if node.kind is NodeKind.INPUT or not from_inputs.isdisjoint(node.producers()):
            from_inputs.add(node)
    return choose_losses(
        {node: node.path for node in graph.outputs},
        has_gradient,
        lambda node: node in from_inputs and all(x and x.shape == () for x in node.inputs),
    )


def choose_losses(
    paths: Mapping[T, str], has_gradient: Callable[[T], bool], is_score: Callable[[T], bool]
) -> list[T]:
    """Return the whole loss, or else its terms. Nothing, if the caller computes the loss.

    A score is a scalar that comes from the inputs, unlike a learned temperature.
    """
    if whole := [output for output, path in paths.items() if _WHOLE.search(path)]:
        return whole
    terms = [x for x in filter(has_gradient, paths) if "loss" in paths[x].lower() or is_score(x)]
    return [] if all(_ADDED_TO_ANOTHER.search(paths[each]) for each in terms) else terms
