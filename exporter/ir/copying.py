"""Copies, for passes that must leave their argument alone."""

from __future__ import annotations

from dataclasses import replace

from exporter.ir.graph import Node, Value


def copy_node(node: Node) -> Node:
    """Return a node like this one, with outputs of its own and no edges into it."""
    copy = replace(node, inputs=[], outputs=[], attrs=dict(node.attrs), control_inputs=())
    copy.outputs = [
        Value(copy, each.port, each.dtype, each.shape, each.layout, each.name, each.port_name)
        for each in node.outputs
    ]
    return copy
