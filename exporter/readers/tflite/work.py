"""How TensorFlow Lite's operators are counted."""

from __future__ import annotations

from exporter.ir import Node
from exporter.ir.work import Formula
from exporter.readers.toolkit.work.kinds import FREE, convolution, matmul, rank, recurrent
from exporter.readers.toolkit.work.rules import Rules, table
from exporter.readers.toolkit.work.trips import counted_trips

_LSTM = (*range(1, 9), 16)
"""The operands that are matrices: four for the input, four for the state, and a projection."""


def _recurrent(node: Node, operands: tuple[int, ...]) -> Formula:
    return recurrent("in0[:-1]", (f"in{index}" for index in operands if rank(node, index) == 2))


_RULES = table(
    {
        "FULLY_CONNECTED": "out0 * in1[-1]",
        "BATCH_MATMUL": matmul,
        "CONV_2D": convolution("in1", 0),
        "CONV_3D DEPTHWISE_CONV_2D": convolution("in1", -1),
        "TRANSPOSE_CONV CONV_3D_TRANSPOSE": convolution("in1", -1, "in2"),
        "RNN UNIDIRECTIONAL_SEQUENCE_RNN": lambda node: _recurrent(node, (1, 2)),
        "BIDIRECTIONAL_SEQUENCE_RNN": lambda node: _recurrent(node, (1, 2, 5, 6, 10, 11)),
        # The basic kernel has five operands, and all its matrices in one.
        "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM": lambda node: _recurrent(
            node, (2,) if len(node.inputs) == 5 else _LSTM
        ),
        "BIDIRECTIONAL_SEQUENCE_LSTM": lambda node: _recurrent(
            node, (*_LSTM, *(index + 17 for index in _LSTM), *range(40, 48))
        ),
        "SVDF": lambda node: _recurrent(node, (1, 2)),
        "TFLite_Detection_PostProcess": FREE,
    }
)


def _is_foreign(node: Node) -> bool:
    """Tell a custom operator, whose name is not in capitals, or one newer than our list."""
    return not node.op.isupper() or node.op.startswith("BUILTIN_")


def _trips(holder: Node) -> Formula | None:
    return "1" if holder.op in ("STABLEHLO_COMPOSITE", "CALL_ONCE") else counted_trips(holder)


add_work = Rules(_RULES, _is_foreign, trips=_trips).apply
