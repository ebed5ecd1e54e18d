"""Tells the weights from the other constants, which the format stores alike."""

from __future__ import annotations

from exporter.ir import Attr, Graph, Node, NodeKind, Scope, Value
from exporter.ir.tensors import element_count
from exporter.ops import Role, stored_as, stored_roles
from exporter.readers.tflite.ops import TABLE

Stored = dict[Node, tuple[Scope, int]]
"""For each constant, the scope of its signature and its buffer."""


def mark_weights(main: Graph, stored: Stored) -> None:
    """Make a parameter of each weight, in place. Signatures share those that have one buffer."""
    roles, outermost = stored_roles(main, TABLE), set(main.nodes)
    first: dict[tuple[int, Attr], Node] = {}
    shared: dict[Value | None, Value] = {}
    for node, (signature, buffer) in stored.items():
        if _is_weight(node, roles.get(node, set())):
            node.op, node.kind = "Parameter", NodeKind.PARAMETER
            key = buffer, node.attrs.pop("value")
            if node in outermost and stored[first.setdefault(key, node)][0] != signature:
                shared[node.outputs[0]] = first[key].outputs[0]
    if shared:
        main.nodes = [node for node in main.nodes if shared.keys().isdisjoint(node.outputs)]
        for node in main.nodes:
            node.inputs = [shared.get(value, value) for value in node.inputs]


def _is_weight(node: Node, roles: set[Role]) -> bool:
    """Take a single number for a literal, whatever its rank, unless a layer applies it."""
    value, is_real = node.outputs[0], stored_as(node, roles) is NodeKind.PARAMETER
    is_scaled = "quantization_scale" in node.attrs
    if Role.WEIGHT in roles:
        return is_real or is_scaled
    return is_real and (is_scaled or value.dtype != "int16") and element_count(value.shape) != 1
