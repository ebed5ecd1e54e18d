"""How the ops of ONNX and onnxruntime are counted."""

from __future__ import annotations

from functools import partial

from exporter.ir import Graph, Node
from exporter.ir.work import Formula
from exporter.readers.toolkit.work.constants import mark_constant_weights
from exporter.readers.toolkit.work.einsum import einsum
from exporter.readers.toolkit.work.kinds import (
    FREE,
    attention,
    convolution,
    dense,
    matmul,
    rank,
    recurrent,
    whole,
)
from exporter.readers.toolkit.work.rules import Rules, table
from exporter.readers.toolkit.work.trips import behind_identities, constant_values

_RUNTIME = "com.microsoft"
_OWN_DOMAINS = (None, _RUNTIME, "ai.onnx.ml")
_SIMPLE_ML = """ArrayFeatureExtractor Binarizer CastMap CategoryMapper DictVectorizer
    FeatureVectorizer Imputer LabelEncoder Normalizer OneHotEncoder Scaler TreeEnsemble
    TreeEnsembleClassifier TreeEnsembleRegressor ZipMap"""
_SIMPLE_RUNTIME = """RotaryEmbedding QLinearSigmoid QLinearLeakyRelu QLinearConcat QLinearSoftmax
    QLinearAveragePool QLinearWhere BiasSplitGelu BiasSoftmax GatherBlockQuantized"""


def add_work(graph: Graph) -> None:
    """Say how each node is counted."""
    Rules(_RULES, _is_foreign, key=_key, trips=_trips).apply(graph)
    mark_constant_weights(graph)


def _past(node: Node, operand: int) -> str:
    """Return the term for the keys in a cache, if one is given."""
    return f" + in{operand}[-2]" if node.inputs[operand:] and node.inputs[operand] else ""


def _attention(node: Node) -> Formula:
    if node.attrs.get("domain") == _RUNTIME:
        return _projecting_attention(node, past=4)
    return attention("in0", f"in1[-2]{_past(node, 4)}")


def _projecting_attention(node: Node, past: int) -> Formula:
    sizes = node.attrs.get("qkv_hidden_sizes")
    query = f"in0[:-1] * {whole(sizes[0])}" if isinstance(sizes, tuple) else "out0"
    return f"in0[:-1] * in1 + {attention(query, f'in0[1]{_past(node, past)}')}"


def _multi_head_attention(node: Node) -> Formula:
    if rank(node, 0) == 5:  # Queries, keys and values in one.
        return attention("out0", "in0[1]")
    return attention("in0", ("in1[1]" if rank(node, 1) == 5 else "in1[-2]") + _past(node, 6))


_RULES = table(
    {
        """MatMul Gemm MatMulInteger FusedMatMul FusedGemm DynamicQuantizeMatMul
        MatMulIntegerToFloat MatMulInteger16""": matmul,
        "QLinearMatMul QGemm": partial(matmul, right=3),
        "MatMulNBits MatMulBnb4": dense(),
        "Einsum": lambda node: einsum(node, node.attrs["equation"]),
        "Conv ConvInteger FusedConv DeformConv NhwcConv": convolution("in1", 0),
        "QLinearConv": convolution("in3", 0),
        "ConvTranspose": convolution("in1", 0, "in0"),
        "Attention": _attention,
        "QAttention": partial(_projecting_attention, past=8),
        "MultiHeadAttention": _multi_head_attention,
        "GroupQueryAttention": lambda node: attention("out0", f"in0[1]{_past(node, 3)}"),
        "RNN GRU LSTM DynamicQuantizeLSTM": recurrent("in0[:2]", ("in1", "in2")),
        f"{_SIMPLE_ML} {_SIMPLE_RUNTIME}": FREE,
    }
)


def _key(node: Node) -> str:
    """Keep a function, or a vendor's op, from passing for the standard one of its name."""
    return node.op if node.attrs.get("domain") in _OWN_DOMAINS and not node.bodies else ""


def _is_foreign(node: Node) -> bool:
    return "domain" in node.attrs or node.op == "ATen"


def _trips(holder: Node) -> Formula | None:
    body = holder.bodies[0]
    if holder.op == "Scan":
        first = min(each.operand or 0 for each in body.bindings if each.sliced)
        axes = holder.attrs.get("scan_input_axes")
        is_batched = body.bindings[0].operand == 1
        return (
            f"in{first}[{':2' if is_batched else whole(axes[0]) if isinstance(axes, tuple) else 0}]"
        )
    if holder.op != "Loop":
        return None
    stacked = max(len(holder.inputs) - 2, 0)
    if any(each.shape and each.shape[0] is not None for each in holder.outputs[stacked:][:1]):
        return f"out{stacked}[0]"
    # Without a condition among the operands, the body's is ignored.
    if start := next(iter(holder.inputs[1:]), None):
        again = behind_identities(body.graph.outputs[0].inputs[0])
        goes_on = again is body.graph.inputs[1].outputs[0] or constant_values(again) == (True,)
        if not (goes_on and constant_values(start) == (True,)):
            return None
    count = constant_values(holder.inputs[0])
    return str(max(count[0], 0)) if count and type(count[0]) is int else None
