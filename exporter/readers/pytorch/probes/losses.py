"""Which of a model's outputs training would call `backward` on."""

from __future__ import annotations

import re
from collections.abc import Callable

from exporter.ir import Graph, Node, NodeKind

_WHOLE = re.compile(r"(^|/)loss$|(total|final|overall).?loss|loss(es)?.?total", re.IGNORECASE)
_ADDED_TO_ANOTHER = re.compile(r"aux|router|balanc|z_loss|commit|vq|kl|reg|penalty", re.IGNORECASE)


def find_losses(graph: Graph, has_gradient: Callable[[Node], bool]) -> list[Node]:
    """Return the whole loss, or else its terms. Nothing, if the caller computes the loss."""
    if whole := [node for node in graph.outputs if _WHOLE.search(node.path)]:
        return whole
    from_inputs: set[Node] = set()  # A learned temperature is a scalar too, but no loss.
    for node in graph.nodes:
        if node.kind is NodeKind.INPUT or not from_inputs.isdisjoint(node.producers()):
            from_inputs.add(node)
    terms = [
        node
        for node in filter(has_gradient, graph.outputs)
        if "loss" in node.path.lower()
        or (node in from_inputs and all(each and each.shape == () for each in node.inputs))
    ]
    return [] if all(_ADDED_TO_ANOTHER.search(node.path) for node in terms) else terms
