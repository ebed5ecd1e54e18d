"""How Paddle's ops are counted, in both kinds of program."""

from __future__ import annotations

from exporter.ir import Node
from exporter.ir.work import Formula
from exporter.readers.paddle.ops import base_type, is_pir
from exporter.readers.toolkit.work.einsum import einsum
from exporter.readers.toolkit.work.kinds import (
    attention,
    convolution,
    dense,
    matmul,
    matrices,
    recurrent,
    whole,
)
from exporter.readers.toolkit.work.rules import Rules, is_unfamiliar, table
from exporter.readers.toolkit.work.trips import constant_values, repeated_test_trips


def _gradient(node: Node, forward: Formula) -> Formula:
    """Each gradient that is asked for costs as much as the op itself."""
    return f"{sum(bool(each.shape) for each in node.outputs)} * {forward}"


_RULES = table(
    {
        "matmul matmul_v2 bmm mv fused_gemm_epilogue": matmul,
        "mul": lambda node: f"out0 * in1[:{whole(node.attrs.get('y_num_col_dims', 1))}]",
        "fc": "in0 * out0[-1]",
        "linear linear_v2 weight_only_linear": dense(),
        "dot": "in0",
        "addmm": lambda node: dense("in1" if is_pir(node) else "{X}"),
        "bilinear": "out0 * in2[1:]",
        "einsum": lambda node: einsum(node, node.attrs["equation"]),
        "conv2d conv3d depthwise_conv2d fused_conv2d_add_act": convolution("in1", 0),
        "conv2d_transpose conv3d_transpose depthwise_conv2d_transpose": convolution(
            "in1", 0, "in0"
        ),
        "flash_attn memory_efficient_attention": attention("in0", "in1[1]"),
        "rnn": lambda node: recurrent("in0[:2]", matrices(node)),
        "matmul_grad matmul_v2_grad": lambda node: _gradient(node, "in2[:-1] * in1[-2:]"),
        "conv2d_grad conv3d_grad depthwise_conv2d_grad": lambda node: _gradient(
            node, convolution("in1", 0, "in2")
        ),
    }
)


def _increment(node: Node) -> int | None:
    """Return the step of `i + 1`, which Paddle writes as a scaling, or of `increment`."""
    op, attrs = base_type(node.op), node.attrs
    if op == "scale":
        factor = constant_values(node.inputs[1]) if node.inputs[1:] else (attrs.get("scale"),)
        step = attrs.get("bias") if factor == (1,) else None
    else:
        step = attrs.get("step", attrs.get("value")) if op == "increment" else None
    return int(step) if isinstance(step, float) and step.is_integer() else None


def _is_foreign(node: Node) -> bool:
    return node.op.startswith("custom_op.") if is_pir(node) else is_unfamiliar(node)


add_work = Rules(
    _RULES,
    _is_foreign,
    key=lambda node: base_type(node.op),
    trips=lambda node: repeated_test_trips(node, _increment),
).apply
