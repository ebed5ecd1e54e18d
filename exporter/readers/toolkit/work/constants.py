"""Finds the weights of a model that was frozen: one that stores them all as constants."""

from __future__ import annotations

from exporter.ir import Category, Graph, Node, NodeKind, Work
from exporter.ir.work import MULTIPLYING
from exporter.readers.toolkit.work.trips import behind_identities

_PARAMETER, _BUFFER = Work(stores=NodeKind.PARAMETER), Work(stores=NodeKind.BUFFER)
_QUANTISED = ("int4", "int8", "uint8", "int16", "qint8", "quint8")
_STATISTICS = ("mean", "variance", "var", "input_mean", "input_var")


def mark_constant_weights(graph: Graph) -> None:
    """Count each constant array of real numbers as a weight, unless the graph has parameters."""
    nodes = list(graph.walk())
    if any(node.kind is NodeKind.PARAMETER for node in nodes):
        return
    for node in nodes:
        if _is_array(node):
            dtype = node.outputs[0].dtype or ""
            node.work = _PARAMETER if "float" in dtype or dtype in _QUANTISED else None
    for node in nodes:
        if node.category is Category.NORMALIZATION:
            for name, value in zip(node.input_names, node.inputs, strict=False):
                source = behind_identities(value) if name in _STATISTICS else None
                if source and _is_array(source.producer):
                    source.producer.work = _BUFFER
        elif node.category in MULTIPLYING:
            for bias in node.inputs[2:]:  # A quantised one has the dtype of a shape.
                if bias and _is_array(bias.producer):
                    bias.producer.work = _PARAMETER


def _is_array(node: Node) -> bool:
    return node.kind is NodeKind.CONSTANT and bool(node.outputs and node.outputs[0].shape)
