"""Finds the weights among the constants, and gives a scope to what the compiler added."""

from __future__ import annotations

from collections import defaultdict

from exporter.ir import Category, Graph, Node, NodeKind, Scope
from exporter.ir.graph import common_scope
from exporter.ir.tensors import element_count, is_small
from exporter.readers.toolkit.scopes import place_with_readers

_LAYERS = (Category.MATMUL, Category.CONVOLUTION, Category.NORMALIZATION, Category.RECURRENT)
_LONGEST_SHAPE = 8
"""A layer's integer operand with more elements than this is a quantised weight, not a shape."""

_CONVERTERS = ("TransData", "Cast", "CastT")
_INSERTED = (*_CONVERTERS, "TransposeD", "Permute", "Reshape", "MemcpyAsync", "Send", "Recv")


def arrange(graph: Graph) -> None:
    """Settle the kinds and scopes of one graph's nodes, in place."""
    _mark_weights(graph)
    _place_inserted(graph)
    place_with_readers(graph)
    _shorten_names(graph)


def drop_common_scope(graph: Graph) -> None:
    """Drop what the names in a subgraph all start with: it opens as a scope anyway."""
    depth = len(common_scope(node.scope for node in graph.nodes if node.scope))
    for node in graph.nodes:
        node.scope = node.scope[depth:]


def _mark_weights(graph: Graph) -> None:
    """Tell weights from other constants, which GE stores alike, by their size and readers."""
    operands = {
        producer
        for node in graph.nodes
        if node.category in _LAYERS or node.op == "BiasAdd"
        for producer in node.producers()
    }
    operands |= {each for node in operands if node.op in _CONVERTERS for each in node.producers()}
    for node in graph.nodes:
        if node.kind is NodeKind.CONSTANT:
            value = node.outputs[0]
            if "float" in (value.dtype or ""):
                is_weight = node in operands or not (value.shape is None or is_small(value.shape))
            else:
                is_weight = node in operands and (element_count(value.shape) or 0) > _LONGEST_SHAPE
            if is_weight:
                node.kind = NodeKind.PARAMETER


def _place_inserted(graph: Graph) -> None:
    """Move each run of conversions and signals into the scope that holds the ops around it.

    At the top level, where their names put them, they would draw a cycle through that scope.
    """
    inserted = {node for node in graph.nodes if node.op in _INSERTED and not node.scope}
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for producer in inserted.intersection(node.producers()):
            readers[producer].append(node)
    pending = set(inserted)
    while pending:
        run = [pending.pop()]
        for node in run:  # The list grows as we go.
            found = pending.intersection([*node.producers(), *readers[node]])
            pending -= found
            run += found
        before = {each for node in run for each in node.producers()} - inserted
        after = {each for node in run for each in readers[node]} - inserted
        scope = _between(
            [each.scope for each in before if each.kind is NodeKind.OP or each.scope],
            [each.scope for each in after if each.kind is NodeKind.OP],
        )
        for node in run:
            node.scope = scope


def _between(sources: list[Scope], readers: list[Scope]) -> Scope:
    """Return the deepest scope that holds the sources and one of the readers."""
    if not sources or not readers:
        return common_scope(sources or readers)
    source = common_scope(sources)
    return max((common_scope([source, reader]) for reader in readers), key=len)


def _shorten_names(graph: Graph) -> None:
    """Name a generated weight after the port that reads it, and a conversion after its op.

    Labels are cut short, and would all read `dynamic_` and `trans_`.
    """
    for node in graph.nodes:
        if node.name.startswith(f"trans_{node.op}_"):
            node.name = node.name.removeprefix("trans_")
        for port, value in zip(node.input_names, node.inputs, strict=False):
            if port and value and value.producer.name.startswith("dynamic_const_"):
                value.producer.name = port
