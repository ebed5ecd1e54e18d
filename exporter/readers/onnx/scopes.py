"""Gives nodes their scopes: from metadata, else their names, else their weights' names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from exporter import limits
from exporter.ir import BodyKind, Graph, Node, NodeKind, Scope
from exporter.ir.graph import common_scope
from exporter.ir.work import MULTIPLYING
from exporter.readers.onnx.metadata import Origin
from exporter.readers.onnx.modules import scope_by_modules
from exporter.readers.onnx.weights import place_initializers, split_weight_name
from exporter.readers.toolkit.scopes import (
    place_with_readers,
    scope_by_neighbours,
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
    origins = {node: _out_of_folded_norm(node, origins[node]) for node in ops if node in origins}
    placed = scope_by_modules(ops, origins) or _scope_by_names(ops)
    if any(node.scope for node in ops if node.kind is NodeKind.OP):
        if loose := [node for node in ops if node not in placed]:
            scope_by_neighbours(graph, loose, placed)
        place_initializers(graph, initializers)
    else:
        for node in initializers:
            if node.kind is not NodeKind.CONSTANT:
                node.scope, node.name = split_weight_name(node.name)
        scope_ops_by_weights(graph)
        place_with_readers(graph)


def _is_initializer(node: Node) -> bool:
    return node.kind.is_weight or (node.kind is NodeKind.CONSTANT and node.op == "Const")


def _scope_by_names(ops: list[Node]) -> set[Node]:
    """Read `/block/conv/Conv`, and return the nodes that have such a name."""
    placed = set()
    for node in ops:
        output = node.outputs[0].name if node.outputs else None
        path = _first_of_fused(node.name or output or "")
        if "/" in path:
            path = _FUSION_SUFFIX.sub("", _TENSORFLOW_CALL.sub("", path))
            node.scope, name = split_path(path)
            node.name = node.name and name
            placed.add(node)
    return placed


def _first_of_fused(name: str) -> str:
    """Take `net/a/Relu` from `net/a/Relu;net/a/BiasAdd`, as TensorFlow Lite names fused ops."""
    first = name.partition(";")[0]
    root, slash, _ = first.partition("/")
    return first if root and slash and f";{root}/" in name else name


def _out_of_folded_norm(node: Node, origin: Origin) -> Origin:
    """Give a product back to its own module, if it has the origin of a norm folded into it."""
    if not (origin.modules and origin.is_batch_norm and node.category in MULTIPLYING):
        return origin
    weight = node.inputs[1].producer.name if node.inputs[1:] and node.inputs[1] else ""
    outer, own = origin.modules[:-1], weight.removesuffix(".weight")
    if own != weight and own != origin.modules[-1]:
        outer = (*(each for each in outer if own.startswith(f"{each}.")), own)
    return origin._replace(modules=outer)
