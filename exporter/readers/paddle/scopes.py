"""Puts ops and weights in scopes: those that the program records, else its parameters' names."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from exporter import limits
from exporter.ir import Graph, Node, NodeKind, Scope, Value
from exporter.ir.graph import common_scope
from exporter.readers.paddle.nodes import BACKWARD, FORWARD, OPTIMIZER
from exporter.readers.paddle.ops import base_type, is_pir
from exporter.readers.paddle.roles import mark_roles, role
from exporter.readers.toolkit.scopes import scope_ops_by_weights, split_path

_BARE_NAME = re.compile(r"(.+)_(weights?|bias|scale|offset|mean|variance|[wb](?:_\d+)?)")
"""Older models name their weights `conv1_weights`, with no dot."""


def arrange(graph: Graph) -> None:
    """Settle the scope of every node of a wired program, in place."""
    mark_roles(graph)
    weights = [node for node in graph.nodes if node.kind.is_weight]
    for weight in weights:
        weight.scope, weight.name = _layer_and_name(weight.name)
    for each in graph.graphs():
        _scope_forward([node for node in each.nodes if role(node) == FORWARD])
    _scope_backward(graph)
    _scope_optimizer(graph)
    _place_constants(graph)
    place_weights(graph)
    make_bodies_relative(graph)


def place_weights(graph: Graph) -> None:
    """Move each weight beside its first reader, or above all of them if only optimizers read it."""
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in _in_running_order(graph):
        for producer in node.producers():
            if producer.kind.is_weight and node.kind is NodeKind.OP:
                readers[producer].append(node)
    for weight, nodes in readers.items():
        first = next((node for node in nodes if role(node) == FORWARD), None)
        weight.scope = first.scope if first else common_scope(node.scope for node in nodes)
    weights = [node for node in graph.nodes if node.kind.is_weight]
    uses = Counter(weight.path for weight in weights)
    for weight in weights:
        full_name = weight.original_name or weight.outputs[0].name or ""
        if uses[weight.path] > 1:
            weight.name = full_name
        weight.original_name = None if full_name == weight.path else full_name


def make_bodies_relative(graph: Graph) -> None:
    """Drop its caller's scope from each node of a body, because the body opens inside it."""
    for each in reversed(graph.graphs()):
        for caller in each.nodes:
            for node in (node for body in caller.bodies for node in body.graph.nodes):
                node.scope = node.scope[len(common_scope([caller.scope, node.scope])) :]


def _in_running_order(graph: Graph) -> Iterator[Node]:
    """Yield every node, those of a body before its caller."""
    for node in graph.nodes:
        for body in node.bodies:
            yield from _in_running_order(body.graph)
        yield node


def _layer_and_name(variable: str) -> tuple[Scope, str]:
    scope, name = split_path(variable.replace("/", "."), ".")
    limits.NESTING.check(len(scope))
    if not scope and (match := _BARE_NAME.fullmatch(name)):
        return (match[1],), match[2]
    return scope, name


def _scope_forward(nodes: list[Node]) -> None:
    """Add the layers that weights are named after. PIR's own scopes are layers already."""
    recorded = {node: node.scope for node in nodes if node.kind is NodeKind.OP and node.scope}
    if any(map(is_pir, recorded)):
        return
    for node in recorded:
        node.scope = ()
    scope_ops_by_weights(Graph(nodes=nodes))
    for node, scope in recorded.items():
        node.scope = scope + node.scope


def _scope_backward(graph: Graph) -> None:
    """Mirror the forward scopes: a gradient op reads the values of the op it differentiates."""
    users: dict[tuple[str, Value | None], Node] = {}
    for node in graph.nodes:
        op = base_type(node.op)
        if role(node) == FORWARD:
            users.update(((op, value), node) for value in (*node.inputs, *node.outputs) if value)
        elif role(node) == BACKWARD:
            keys = ((op.removesuffix("_grad"), value) for value in node.inputs)
            votes = Counter(users[key] for key in keys if key in users)
            if votes:
                node.scope = votes.most_common(1)[0][0].scope
            elif not node.scope:  # Such as a sum of gradients.
                gradients = (each for each in node.producers() if role(each) == BACKWARD)
                node.scope = common_scope(each.scope[1:] for each in gradients)
            node.scope = (BACKWARD, *node.scope)


def _scope_optimizer(graph: Graph) -> None:
    """Give each update a scope named after the parameter that it changes."""
    for node in graph.nodes:
        if role(node) == OPTIMIZER:
            updated = next((p for p in node.producers() if p.kind is NodeKind.PARAMETER), None)
            node.scope = (OPTIMIZER, *updated.scope, updated.name) if updated else (OPTIMIZER,)


def _place_constants(graph: Graph) -> None:
    """Move each constant that has no recorded scope to the scope that holds its readers."""
    for each in graph.graphs():
        scopes: dict[Node, list[Scope]] = defaultdict(list)
        for node in each.nodes:
            for producer in node.producers():
                if producer.kind is NodeKind.CONSTANT:
                    scopes[producer].append(node.scope)
        for node in each.nodes:
            if node in scopes and (not node.scope or role(node) != FORWARD):
                node.scope = common_scope(scopes[node])
