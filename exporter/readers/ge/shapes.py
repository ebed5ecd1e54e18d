"""Tells the shapes that GE worked out from those that it has yet to."""

from __future__ import annotations

from exporter.ir import Category, Graph, Node, NodeKind
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.unknowns import warn_of_unknown_shapes

_KEEPS_AXES = (
    Category.CONVOLUTION,
    Category.MATMUL,
    Category.POOLING,
    Category.ACTIVATION,
    Category.ELEMENTWISE,
)


def settle_shapes(graph: Graph, request: Request) -> None:
    """Mark as unknown what only looks like a scalar, and warn of outputs with no descriptor.

    Before shape inference, every op's descriptor is the default one: a float scalar. One op
    that cannot have made a scalar gives such a graph away.
    """
    ops = [node for node in graph.walk() if node.kind is NodeKind.OP]
    if any(map(_is_false_scalar, ops)):
        for node in ops:
            for value in node.outputs:
                if value.shape == ():
                    value.dtype = value.shape = value.layout = None
    warn_of_unknown_shapes(
        [node for node in ops if any(v.shape is None and not v.dtype for v in node.outputs)],
        request,
        "Export a graph from after shape inference, dumped with DUMP_GE_GRAPH=1 or 2.",
    )


def _is_false_scalar(node: Node) -> bool:
    operand = node.inputs[0] if node.inputs else None
    return (
        node.category in _KEEPS_AXES
        and operand is not None
        and len(operand.shape or ()) > 1
        and set(operand.shape or ()) != {1}
        and [value.shape for value in node.outputs] == [()]
    )
