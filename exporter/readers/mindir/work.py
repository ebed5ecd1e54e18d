"""How MindSpore's primitives are counted."""

from __future__ import annotations

from exporter.ir import Node
from exporter.ir.work import Formula
from exporter.readers.toolkit.work.einsum import einsum
from exporter.readers.toolkit.work.kinds import convolution, dense, matmul, recurrent, whole
from exporter.readers.toolkit.work.rules import Rules, table

_CONVOLUTION = convolution("in1", 0)
_TRANSPOSED = convolution("in1", 0, "in0")


def _lstm(node: Node) -> Formula:
    """All weights are in one operand, with two biases for each of four gates if there are any."""
    attrs = node.attrs
    layers = whole(attrs["num_layers"]) * (2 if attrs["bidirectional"] else 1)
    biases = 2 * 4 * whole(attrs["hidden_size"]) * layers * bool(attrs["has_bias"])
    return recurrent("in0[:2]", [f"in3 - {biases}"])


add_work = Rules(
    table(
        {
            "MatMul BatchMatMul MatMulExt BatchMatMulExt Mm Mv Dot": matmul,
            "Dense": dense(),
            "Addmm Baddbmm": dense("in1"),
            "Einsum": lambda node: einsum(node, node.attrs["equation"]),
            "Conv1DExt Conv2D Conv2DExt Conv2DPadding Conv3D Conv3DExt Conv3DPadding": _CONVOLUTION,
            "Conv2DTranspose Conv3DTranspose Conv2DBackpropInput ConvTranspose2D": _TRANSPOSED,
            "Convolution": lambda node: _TRANSPOSED if node.attrs["transposed"] else _CONVOLUTION,
            "DepthwiseConv2dNative": "out0 * in1[2:]",
            "DynamicRNN": recurrent("in0[:2]", ["in1"]),
            "DynamicGRUV2": recurrent("in0[:2]", ["in1", "in2"]),
            "LSTM": _lstm,
        }
    )
).apply
