"""Gives nodes their scopes: from metadata, else their names, else their weights' names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from exporter import limits
from exporter.ir import BodyKind, Graph, Node, NodeKind, Scope
from exporter.readers.onnx.metadata import Origin
from exporter.readers.onnx.weights import place_initializers, split_weight_name
from exporter.readers.toolkit.scopes import (
    common_scope,
    place_with_readers,
    scope_ops_by_weights,
    split_path,
)

_TENSORFLOW_CALL = re.compile(r"^((Stateful)?PartitionedCall(_\d+)?/)+")
_FUSION_SUFFIX = re.compile(r"(/\w*(Fusion|Transformer)\w*/?)+$")


def assign_scopes(main: Graph, origins: Mapping[Node, Origin]) -> None:
    """Split the full name of every node into a scope and a name, in place."""
    enclosing: dict[Graph, Scope] = {main: ()}
    for graph in main.graphs():
        names = [node.name for node in graph.nodes]
        _scope_graph(graph, origins)
        scopes: dict[Scope, Scope] = {}
        for node, name in zip(graph.nodes, names, strict=True):
            limits.NESTING.check(len(node.scope))
            for body in node.bodies:
                enclosing.setdefault(body.graph, max(node.scope, enclosing[graph], key=len))
            # The names in a body repeat the scope of the node that holds it.
            scope = node.scope
            if enclosing[graph]:
                scope = scope[len(common_scope([scope, enclosing[graph]])) :]
            node.scope = scopes.setdefault(scope, scope)
            is_same = graph is main and name == node.path
            node.original_name = name if name and not is_same else None
            if node in origins:
                node.source = origins[node].source
            if node.bodies and node.bodies[0].kind is BodyKind.CALL:
                node.bodies = (replace(node.bodies[0], label=_call_label(node)),)


def _call_label(node: Node) -> str:
    return node.name if node.op in node.name else "-".join(filter(None, (node.name, node.op)))


def _scope_graph(graph: Graph, origins: Mapping[Node, Origin]) -> None:
    initializers = {node for node in graph.nodes if _is_initializer(node)}
    ops = [
        node
        for node in graph.nodes
        if node.kind in (NodeKind.OP, NodeKind.CONSTANT) and node not in initializers
    ]
    placed = _scope_by_modules(ops, origins) or _scope_by_names(ops)
    if any(node.scope for node in ops if node.kind is NodeKind.OP):
        if loose := [node for node in ops if node not in placed]:
            _scope_by_neighbours(graph, loose, placed)
        place_initializers(graph, initializers)
    else:
        for node in initializers:
            if node.kind is NodeKind.PARAMETER:
                node.scope, node.name = split_weight_name(node.name)
        scope_ops_by_weights(graph)
        place_with_readers(graph)


def _is_initializer(node: Node) -> bool:
    return node.kind is NodeKind.PARAMETER or (
        node.kind is NodeKind.CONSTANT and node.op == "Const"
    )


def _scope_by_names(ops: list[Node]) -> set[Node]:
    """Read `/block/conv/Conv`, and return the nodes that have such a name."""
    placed = set()
    for node in ops:
        output = node.outputs[0].name if node.outputs else None
        # TensorFlow Lite joins the names of the ops that it fuses with semicolons.
        path = (node.name or output or "").partition(";")[0]
        if "/" in path:
            path = _FUSION_SUFFIX.sub("", _TENSORFLOW_CALL.sub("", path))
            node.scope, name = split_path(path)
            node.name = node.name and name
            placed.add(node)
    return placed


@dataclass(slots=True, eq=False)
class _Call:
    """One call of a module."""

    scope: Scope
    number: int = 0
    left_at: int | None = None
    """The position of the first op outside it that reads one of its results."""


def _scope_by_modules(ops: list[Node], origins: Mapping[Node, Origin]) -> set[Node]:
    """Use the modules that the exporter recorded, and return the nodes that have them.

    Calls of one module are recorded alike. A new one starts where data comes back into it.
    """
    latest: dict[tuple[Scope, str], _Call] = {}
    seen: dict[Node, tuple[int, list[_Call]]] = {}
    for position, node in enumerate(ops):
        modules = origins[node].modules if node in origins else None
        if modules is None:
            continue
        limits.NESTING.check(len(modules))
        sources = [seen[each.producer] for each in node.inputs if each and each.producer in seen]
        node.name = node.name.removeprefix("node_")
        calls: list[_Call] = []
        for parent, module in zip(("", *modules), modules, strict=False):
            *outer, own = module.removeprefix(f"{parent}.").split(".")
            scope = (*node.scope, *outer)
            call = latest.setdefault((scope, own), _Call((*scope, own)))
            if call.left_at is not None and any(
                made_at >= call.left_at and call not in inside for made_at, inside in sources
            ):
                number = call.number + 1
                call = latest[scope, own] = _Call((*scope, f"{own}_call{number + 1}"), number)
            calls.append(call)
            node.scope = call.scope
        for _, inside in sources:
            for call in inside:
                if call.left_at is None and call not in calls:
                    call.left_at = position
        # The optimiser shares shape arithmetic between modules, so that says nothing of calls.
        is_data = any(each.dtype != "int64" for each in node.outputs)
        seen[node] = position, calls if is_data and node.kind is NodeKind.OP else []
    return set(seen)


def _scope_by_neighbours(graph: Graph, loose: list[Node], placed: set[Node]) -> None:
    """Put each op that a tool added into the deepest scope that holds its neighbours."""
    upstream = {node: node.scope for node in placed if node.kind is NodeKind.OP}
    for node in loose:
        if scopes := [upstream[each] for each in node.producers() if each in upstream]:
            upstream[node] = max(scopes, key=len)
    downstream: dict[Node, Scope] = {}
    for node in reversed(graph.nodes):
        scope = node.scope if node in placed else downstream.get(node)
        if scope is not None:
            for producer in node.producers():
                downstream[producer] = common_scope([scope, downstream.get(producer, scope)])
    for node in loose:
        if node in downstream:
            node.scope = common_scope([downstream[node], upstream.get(node, downstream[node])])
