"""Works out the type of every primitive's outputs, which the file does not store.

The table of ops gives the static axes. The dtypes and dynamic axes follow CNTK's own rules.
"""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress

from exporter.ir import DTypeAttr, Node, NodeKind, Tensor, Value
from exporter.ops import Op, attr
from exporter.ops.op import MISFITS
from exporter.readers.cntk.model import Type
from exporter.readers.cntk.ops import TABLE, sums_sequence

BATCH_AXIS = "defaultBatchAxis"

_WITHOUT_DYNAMIC_AXES = {
    "SumAll",
    "SquaredError",
    "CrossEntropyWithSoftmax",
    "ClassificationError",
    "EditDistanceError",
    "ForwardBackward",
    "LatticeSequenceWithSoftmax",
    "Logistic",
    "LambdaRank",
    "NDCG",
    "UnpackBatchAxis",
}
_DYNAMIC_AXES_OF_OPERAND = {
    "PastValue": 0,
    "FutureValue": 0,
    "PackedIndex": 1,
    "GatherPacked": 1,
    "ReconcileDynamicAxis": 1,
    "ToSequenceLike": 1,
    "ScatterPacked": 2,
}


def infer_types(nodes: list[Node], types: dict[Value | None, Type]) -> None:
    """Add the types that can be known to those that the file states, from which cycles start."""
    readers: dict[Node, list[Node]] = defaultdict(list)
    waiting = dict.fromkeys(nodes, 0)
    for node in nodes:
        for value in node.inputs:
            if value and value not in types:
                readers[value.producer].append(node)
                waiting[node] += 1
    ready = [node for node, count in waiting.items() if not count]
    for node in ready:  # The list grows as we go.
        if node.op in TABLE.entries:
            _infer(node, types)
        for reader in readers[node]:
            waiting[reader] -= 1
            if not waiting[reader]:
                ready.append(reader)


def _infer(node: Node, types: dict[Value | None, Type]) -> None:
    operands = {value: types.get(value, Type()) for value in node.inputs}
    op = Op(node, TABLE, lambda value: Tensor(None, operands[value].dims))
    dtype = dynamic = None
    with suppress(*MISFITS):
        dtype = _dtype(node, operands)
    with suppress(*MISFITS):
        dynamic = _dynamic_axes(op, [operands[value].dynamic for value in node.inputs])
    for value, static in zip(node.outputs, TABLE.kind_of(node).infer(op), strict=True):
        types.setdefault(value, Type(dtype, static.shape, dynamic))


def _dtype(node: Node, operands: dict[Value | None, Type]) -> str | None:
    """Take the first operand's dtype. Constants are converted, so they decide only among equals."""
    if isinstance(given := node.attrs.get("newDataType"), DTypeAttr):
        return given.dtype
    others = (each for each in node.inputs if each and each.producer.kind is not NodeKind.CONSTANT)
    return operands[next(others, node.inputs[0])].dtype


def _dynamic_axes(op: Op, operands: list[tuple[str, ...] | None]) -> tuple[str, ...] | None:
    name = op.node.op
    if name in _WITHOUT_DYNAMIC_AXES:
        return ()
    if name == "ToBatch":
        return (BATCH_AXIS,)
    if name in ("Where", "ToSequenceOp"):
        return tuple(map(op.text, op.listed(attr("newDynamicAxes"))))
    if name in _DYNAMIC_AXES_OF_OPERAND:
        return operands[_DYNAMIC_AXES_OF_OPERAND[name]]
    axes = next(filter(None, operands), None if None in operands else ())
    if axes is None:
        return None
    if name == "UnpackSequenceOp" or sums_sequence(op):
        return axes[1:]
    if name == "ReduceElements":
        reduced = op.listed(attr("axisVec", attr("axis")))
        return () if "AllAxes" in reduced else tuple(each for each in axes if each not in reduced)
    return axes
