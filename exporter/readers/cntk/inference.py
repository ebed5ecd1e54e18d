"""Works out the type of every primitive's outputs, which the file does not store.

The table of ops gives the static axes. The dtypes and dynamic axes follow CNTK's own rules.
"""

from __future__ import annotations

from contextlib import suppress

from exporter.ir import DTypeAttr, Graph, Node, NodeKind, Value
from exporter.ir.algorithms import dependency_order
from exporter.ops import Op, attr, infer_types
from exporter.readers.cntk.model import Type
from exporter.readers.cntk.ops import LOSSES, TABLE, sums_sequence

BATCH_AXIS = "defaultBatchAxis"

_WITHOUT_DYNAMIC_AXES = frozenset(f"{LOSSES} UnpackBatchAxis".split())
_DYNAMIC_AXES_OF_OPERAND = {
    "PastValue": 0,
    "FutureValue": 0,
    "PackedIndex": 1,
    "GatherPacked": 1,
    "ReconcileDynamicAxis": 1,
    "ToSequenceLike": 1,
    "ScatterPacked": 2,
}


def add_types(graph: Graph, types: dict[Value | None, Type]) -> None:
    """Add the types that can be known to those that the file states, from which cycles start."""

    def reads(node: Node) -> list[Node]:
        return [value.producer for value in node.inputs if value and value not in types]

    for value, stated in types.items():
        if value:
            value.shape = stated.dims
    infer_types(graph, TABLE, reads)
    for node in dependency_order([x for x in graph.nodes if x.op in TABLE.entries], reads):
        operands = {value: types.get(value, Type()) for value in node.inputs}
        dynamic = None
        with suppress(ValueError):
            dynamic = _dynamic_axes(Op(node, TABLE), operands)
        for value in node.outputs:
            types.setdefault(value, Type(_dtype(node, operands), value.shape, dynamic))


def _dtype(node: Node, operands: dict[Value | None, Type]) -> str | None:
    """Take the first operand's dtype. Constants are converted, so they decide only among equals."""
    if isinstance(given := node.attrs.get("newDataType"), DTypeAttr):
        return given.dtype
    others = [each for each in node.inputs if each and each.producer.kind is not NodeKind.CONSTANT]
    return next((operands[each].dtype for each in others or node.inputs), None)


def _dynamic_axes(op: Op, operands: dict[Value | None, Type]) -> tuple[str, ...] | None:
    name = op.node.op
    if name in _WITHOUT_DYNAMIC_AXES:
        return ()
    if name == "ToBatch":
        return (BATCH_AXIS,)
    if name in ("Where", "ToSequenceOp"):
        return tuple(map(op.text, op.listed(attr("newDynamicAxes"))))
    if name in _DYNAMIC_AXES_OF_OPERAND:
        return operands[op.node.inputs[op.position(_DYNAMIC_AXES_OF_OPERAND[name])]].dynamic
    given = [each.dynamic for each in operands.values()]
    axes = next(filter(None, given), None if None in given else ())
    if axes is None:
        return None
    if name == "UnpackSequenceOp" or sums_sequence(op):
        return axes[1:]
    if name == "ReduceElements":
        reduced = op.listed(attr("axisVec", attr("axis")))
        return () if "AllAxes" in reduced else tuple(each for each in axes if each not in reduced)
    return axes
