"""Copies, for passes that must leave their argument alone."""

from __future__ import annotations

from dataclasses import fields
from operator import attrgetter

from exporter.ir.graph import Node, Value

# Several times quicker than `dataclasses.replace`.
_NODE_FIELDS = attrgetter(*(field.name for field in fields(Node)))
_VALUE_FACTS = attrgetter(*(field.name for field in fields(Value)[1:]))


def copy_node(node: Node) -> Node:
    """Return a node like this one, with outputs of its own and no edges into it."""
    copy = Node(*_NODE_FIELDS(node))
    copy.inputs, copy.control_inputs, copy.attrs = [], (), node.attrs.copy()
    copy.outputs = [Value(copy, *_VALUE_FACTS(value)) for value in node.outputs]
    return copy
