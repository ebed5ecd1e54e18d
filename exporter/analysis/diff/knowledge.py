"""Keeps what we could work out about one model, and not about the other, out of their diff."""

from __future__ import annotations

from exporter.ir import Graph, Node, NodeKind
from exporter.passes.duplicate import duplicate

_GUESSING = ("tensorflow", "paddle", "ge")
"""In these formats we decide which variables are state. Logs from before 0.2.0 have none."""


def informed(flat: Graph, other: Graph) -> Graph:
    """Return a graph whose nodes have the shapes and kinds that only their namesakes had."""
    namesakes = {(node.scope, node.name, node.op): node for node in other.nodes if node.name}
    is_guessed = flat.format == other.format and flat.format in _GUESSING
    pairs = [(n, twin) for n in flat.nodes if (twin := namesakes.get((n.scope, n.name, n.op)))]
    unshaped = [pair for pair in pairs if _lacks_shapes(*pair)]
    state = [node for node, twin in pairs if is_guessed and _is_state(node, twin)]
    if not (unshaped or state):
        return flat
    flat, copies = duplicate(flat)
    for node, twin in unshaped:
        for value, known in zip(copies[node].outputs, twin.outputs, strict=False):
            value.shape = known.shape if value.shape is None else value.shape
    for node in state:
        copies[node].kind = NodeKind.BUFFER
        copies[node].attrs.pop("trainable", None)
    return flat


def _lacks_shapes(node: Node, twin: Node) -> bool:
    pairs = zip(node.outputs, twin.outputs, strict=False)
    return bool(node.inputs) and any(a.shape is None and b.shape is not None for a, b in pairs)


def _is_state(node: Node, twin: Node) -> bool:
    is_in_doubt = node.kind is NodeKind.PARAMETER and not node.attrs.get("trainable")
    return is_in_doubt and twin.kind is NodeKind.BUFFER
