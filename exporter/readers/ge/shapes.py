"""Tells the shapes that GE worked out from those that it has yet to, and infers the latter."""

from __future__ import annotations

from exporter.ir import Category, Graph, Node, NodeKind
from exporter.ops import infer_types
from exporter.readers.ge.codes import PLAIN_FORMATS
from exporter.readers.ge.ops import TABLE
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.unknowns import warn_of_unknown_shapes

_KEEPS_AXES = (
    Category.CONVOLUTION,
    Category.MATMUL,
    Category.POOLING,
    Category.ACTIVATION,
    Category.ELEMENTWISE,
)
_FRAMEWORK_FORMATS = (None, "ND", "NC", "NCL", *PLAIN_FORMATS)


def settle_shapes(graph: Graph, request: Request) -> None:
    """Mark as unknown what only looks like a scalar, infer it, and warn of what is left.

    Before shape inference, every op's descriptor is the default one: a float scalar. One op
    that cannot have made a scalar gives such a graph away.
    """
    ops = [node for node in graph.walk() if node.kind is NodeKind.OP]
    if any(map(_is_false_scalar, ops)):
        for node in (*ops, *_doubtful_inputs(graph)):
            for value in node.outputs:
                if value.shape == ():
                    value.dtype = value.shape = value.layout = None
    is_open = any(v.shape is None or None in v.shape for node in ops for v in node.outputs)
    undescribed = [n for n in ops if any(v.shape is None and not v.dtype for v in n.outputs)]
    if is_open and not any(map(_is_laid_out_for_device, graph.walk())):
        infer_types(graph, TABLE)
    warn_of_unknown_shapes(
        [node for node in undescribed if any(value.shape is None for value in node.outputs)],
        request,
        "Export a graph from after shape inference, dumped with DUMP_GE_GRAPH=1 or 2.",
    )


def _doubtful_inputs(graph: Graph) -> list[Node]:
    """Return the inputs of subgraphs, and the model's own unless the user has described them."""
    is_described = any(value.shape for node in graph.inputs for value in node.outputs)
    doubtful = [each for each in graph.graphs() if each is not graph or not is_described]
    return [node for each in doubtful for node in each.inputs]


def _is_laid_out_for_device(node: Node) -> bool:
    """Tell a node whose axes are split and padded, so that no op's rule holds for them."""
    return "origin_shapes" in node.attrs or any(
        value.layout not in _FRAMEWORK_FORMATS for value in node.outputs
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
