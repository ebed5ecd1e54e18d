"""Tells the forward, backward and optimizer ops of a training program apart."""

from __future__ import annotations

from collections import defaultdict

from exporter.ir import Graph, Node, NodeKind
from exporter.readers.paddle.nodes import BACKWARD, FORWARD, OPTIMIZER, ROLE
from exporter.readers.paddle.ops import base_type

_UPDATES = """sgd momentum merged_momentum lars_momentum adam adamw merged_adam fused_adam adamax
    adagrad decayed_adagrad adadelta rmsprop lamb nadam radam rprop asgd ftrl dpsgd"""
_OPTIMIZERS = frozenset(_UPDATES.split())


def mark_roles(graph: Graph) -> None:
    """Give each op of a training program its role. PIR records none, so there it is worked out."""
    ops = [node for node in graph.nodes if node.kind in (NodeKind.OP, NodeKind.CONSTANT)]
    if not any(ROLE in node.attrs for node in ops):
        _infer(ops)
    if any(ROLE in node.attrs for node in ops):
        for node in ops:
            node.attrs.setdefault(ROLE, FORWARD)


def role(node: Node) -> str:
    """Return the role of a node. All of an inference program is forward."""
    return str(node.attrs.get(ROLE, FORWARD))


def _infer(ops: list[Node]) -> None:
    """Whatever follows a gradient is backward, and whatever follows an update is the optimizer."""
    for node in ops:
        upstream = set(map(role, _producers(node)))
        if base_type(node.op) in _OPTIMIZERS or OPTIMIZER in upstream:
            node.attrs[ROLE] = OPTIMIZER
        elif base_type(node.op).endswith("_grad") or BACKWARD in upstream:
            node.attrs[ROLE] = BACKWARD
    served: dict[Node, set[str]] = defaultdict(set)
    for node in reversed(ops):  # Fills, such as the first gradient, go with the ops they serve.
        if base_type(node.op).startswith("full") and served[node] and FORWARD not in served[node]:
            node.attrs[ROLE] = min(served[node])
        for producer in _producers(node):
            served[producer].add(role(node))


def _producers(node: Node) -> list[Node]:
    """Count what a caller's bodies capture as read by it."""
    inner = (each for body in node.bodies for each in body.graph.walk())
    return [producer for each in (node, *inner) for producer in each.producers()]
