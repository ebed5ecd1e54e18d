"""How PyTorch's functions and ATen's ops are counted. This module needs no PyTorch."""

from __future__ import annotations

import re
from dataclasses import replace

from exporter.ir import Graph, Node, NodeKind, Work
from exporter.ir.work import Formula
from exporter.readers.toolkit.work.einsum import einsum
from exporter.readers.toolkit.work.kinds import (
    FREE,
    attention,
    contraction,
    convolution,
    dense,
    matrices,
    rank,
    recurrent,
)
from exporter.readers.toolkit.work.rules import Rules, table, uncounted
from exporter.readers.toolkit.work.trips import counted_trips, sliced_trips

_CONVOLUTION = convolution("{weight}", 0)
_TRANSPOSED = convolution("{weight}", 0, "{input}")
_BACKWARD = re.compile(r"Backward\d+$")
"""How the names of autograd's own functions end. That of a custom function has no number."""
_WEIGHTS = ("weight", "params_0", "w_ih")
_PACKING = ("quantized", "prepacked", "mkldnn", "sparse::")


def _tensordot(node: Node) -> Formula:
    match node.attrs.get("dims_self"), node.attrs.get("dims", 2):
        case (tuple(axes), _) | (None, (tuple(axes), _)):
            return contraction("in0", axes) if axes else FREE
        case None, int(count):
            return f"out0 * in0[{-count}:]" if count else FREE
    raise ValueError("the axes are not known")


def _grouped(node: Node) -> Formula:
    """Each row, or else each column, is in one group."""
    return "in0[1:] * in1[-1]" if (rank(node, 0), rank(node, 1)) == (3, 2) else "in0 * in1[-1]"


def _multi_head(node: Node) -> Formula:
    """Count the four projections as well. Tensors have the sequence first."""
    given = node.input_names
    keys = "{static_k}[1]" if "static_k" in given else "{key}[0]"
    extra = ("bias_k" in given) + bool(node.attrs.get("add_zero_attn"))
    return "({query} + {key} + {value} + out0) * out0[-1] + " + attention(
        "{query}", f"{keys} + {extra}"
    )


_RULES = table(
    {
        """linear matmul linalg_matmul mm bmm mv dot vdot inner scaled_mm int_mm weight_int8pack_mm
        weight_int4pack_mm weight_int4pack_mm_for_cpu""": dense("{input}"),
        """quantized::linear quantized::linear_relu quantized::linear_dynamic
        quantized::linear_relu_dynamic quantized::linear_dynamic_fp16""": dense(),
        "addmm addmm_activation": dense("{mat1}"),
        "addmv": dense("{mat}"),
        "baddbmm": dense("{batch1}"),
        "addbmm": contraction("{batch1}", (0, -1)),
        "bilinear": "out0 * {weight}[1:]",
        "tensordot": _tensordot,
        "grouped_mm scaled_grouped_mm transformers::grouped_mm_fallback": _grouped,
        "outer": FREE,
        "einsum": lambda node: einsum(node, node.attrs["equation"]),
        "conv1d conv2d conv3d": _CONVOLUTION,
        "conv_transpose1d conv_transpose2d conv_transpose3d": _TRANSPOSED,
        "convolution convolution_mode": lambda node: (
            _TRANSPOSED if node.attrs.get("transposed") else _CONVOLUTION
        ),
        """scaled_dot_product_attention scaled_dot_product_attention_math
        scaled_dot_product_flash_attention scaled_dot_product_flash_attention_for_cpu
        scaled_dot_product_efficient_attention scaled_dot_product_cudnn_attention""": attention(
            "{query}", "{key}[-2]"
        ),
        "flex_attention": attention("in0", "in1[-2]"),
        "multi_head_attention_forward": _multi_head,
        "native_multi_head_attention": "4 * out0 * out0[-1] + " + attention("in0", "in1[-2]"),
        "transformer_encoder_layer_fwd": (
            "in0[:-1] * ({qkv_weight} + {proj_weight} + {ffn_weight_1} + {ffn_weight_2}) + "
            + attention("in0", "in0[-2]")
        ),
        # A packed sequence has one row for each real step, so padding is not counted.
        "lstm gru rnn_tanh rnn_relu": lambda node: recurrent("in0[:-1]", matrices(node)),
        "lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell": recurrent(
            "in0[:-1]", ("{w_ih}", "{w_hh}")
        ),
        "mkldnn_rnn_layer": recurrent("in0[:-1]", ("in1", "in2")),
    }
)


def _is_foreign(node: Node) -> bool:
    """Tell an op that an extension defines, or the backward pass of a custom function."""
    library = node.op.rpartition("::")[0]
    return library not in ("", "prims", "quantized_decomposed") or node.op.endswith("Backward")


_COUNTING = Rules(
    _RULES,
    _is_foreign,
    key=lambda node: _BACKWARD.sub("", node.op).strip("_"),
    trips=lambda node: sliced_trips(node) or counted_trips(node),
)


def add_work(graph: Graph) -> None:
    """Say how each node is counted."""
    _COUNTING.apply(graph)
    nodes = list(graph.walk())
    has_parameters = any(node.kind is NodeKind.PARAMETER for node in nodes)
    for node in nodes:
        if node.op == "grad" and node.kind is NodeKind.OP:
            node.work = uncounted("the backward pass that gives it is not in the graph")
        elif reason := _hidden_weights(node, has_parameters):
            node.work = replace(node.work or Work(), hidden_weights=reason)


def _hidden_weights(node: Node, has_parameters: bool) -> str | None:
    if node.op.startswith(_PACKING) and "ScriptObject" in str(node.attrs):
        return "its weights are packed"
    if not has_parameters and "module" in node.attrs:
        for name, value in zip(node.input_names, node.inputs, strict=False):
            if name in _WEIGHTS and value and value.producer.kind is NodeKind.CONSTANT:
                return "its weights are constants, as in a frozen module"
    return None
