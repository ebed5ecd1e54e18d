"""How CNTK's primitives are counted. A recurrence has the sequence among its tensors' axes."""

from __future__ import annotations

from typing import Any

from exporter.ir import Node
from exporter.ir.work import Formula
from exporter.readers.cntk.ops import OPS
from exporter.readers.toolkit.work.kinds import FREE, dense, recurrent, whole
from exporter.readers.toolkit.work.rules import Rules

_GATES = {"lstm": 4, "gru": 3, "rnnTanh": 1, "rnnReLU": 1}


def _times(node: Node) -> Formula:
    """Sum over the static axes of `right` that the output lacks."""
    right, left = node.inputs
    if left and left.producer.attrs.get("sparse"):
        return FREE  # A lookup in an embedding.
    dynamic = sum(isinstance(dim, str) for dim in (right and right.shape) or ())
    return f"out0 * in0[{dynamic}:{-whole(node.attrs['outputRank']) or ''}]"


def _convolution(node: Node) -> Formula:
    window: Any = node.attrs["kernelShape"]
    return f"{'in1' if node.attrs.get('transpose') else 'out0'} * in0[-{len(window)}:]"


def _rnn_stack(node: Node) -> Formula:
    """All weights are in one operand, with two biases for each gate."""
    attrs: dict[str, Any] = node.attrs
    layers = whole(attrs["numLayers"]) * (2 if attrs["bidirectional"] else 1)
    biases = 2 * _GATES[attrs["recurrentOp"]] * whole(attrs["hiddenSize"]) * layers
    return recurrent("in0[:-1]", [f"in1 - {biases}"])


add_work = Rules(
    {
        "Times": _times,
        "TransposeTimes": dense(),
        "Convolution": _convolution,
        "OptimizedRNNStack": _rnn_stack,
    },
    lambda node: node.op not in OPS or node.op == "CustomProxyOp",
).apply
