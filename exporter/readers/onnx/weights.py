"""Tells weights from constants among a model's initializers, and puts each in its layer."""

from __future__ import annotations

from collections.abc import Collection

from exporter.ir import Graph, Node, NodeKind, Scope
from exporter.ir.tensors import is_small
from exporter.ops import stored_as, stored_roles
from exporter.readers.onnx.ops import TABLE
from exporter.readers.toolkit.scopes import place_with_readers


def classify_initializers(graph: Graph) -> None:
    """Turn initializers that are not learned into constants or, if they are large, buffers."""
    initializers = [node for node in graph.walk() if node.kind is NodeKind.PARAMETER]
    roles = stored_roles(graph, TABLE) if initializers else {}
    for node in initializers:
        kind = stored_as(node, roles.get(node, set()))
        if kind is NodeKind.CONSTANT and is_small(node.outputs[0].shape):
            node.op, node.kind = "Const", kind
            continue
        del node.attrs["value"]
        if kind is not NodeKind.PARAMETER:
            node.op, node.kind = "Buffer", NodeKind.BUFFER


def split_weight_name(name: str) -> tuple[Scope, str]:
    """Return the layer and the own name in `encoder.0.weight` or `dense/kernel:0`."""
    *scope, own = [part for part in name.split("/" if "/" in name else ".") if part] or [""]
    # PyTorch calls a tensor `input.4`, and Paddle one `conv2d_0.w_0.1`: no layers there.
    return ((), name) if own.isdecimal() and len(scope) < 2 else (tuple(scope), own)


def place_initializers(graph: Graph, initializers: Collection[Node]) -> None:
    """Move each initializer beside an op that reads it, or else where its name says, in place."""
    place_with_readers(graph, initializers)
    read = {each for node in graph.nodes if node.kind is NodeKind.OP for each in node.producers()}
    for node in initializers:
        if node in read:
            node.name = _name_within(node.name, node.scope)
        else:
            node.scope, node.name = split_weight_name(node.name)


def _name_within(name: str, scope: Scope) -> str:
    """Return a name without the start that its scope already says."""
    dotted = f".{name.replace('/', '.')}"
    end = 0
    for part in scope:
        if (found := dotted.find(f".{part}.", max(end - len(part) - 1, 0))) >= 0:
            end = max(end, found + len(part) + 1)
    return dotted[end + 1 :] or name
