"""Rules for the ops that onnxruntime's optimiser and quantiser put in a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from onnx import TensorProto

from exporter.ir import Dim, Shape
from exporter.readers.onnx import dims
from exporter.readers.onnx.facts import UNKNOWN, Fact
from exporter.readers.onnx.inference import library, shapes
from exporter.readers.onnx.inference.op import Op

_DOMAINS = ("", "com.microsoft")
_OPSET = 21
_SAME_AS_INPUT = """Gelu FastGelu BiasGelu QuickGelu BiasSoftmax LayerNormalization
    SimplifiedLayerNormalization RotaryEmbedding QLinearSigmoid QLinearLeakyRelu QLinearSoftmax"""


def infer(op: Op) -> list[Fact] | None:
    """Return facts for an op's first outputs, or `None` if it is not one that we know."""
    rule = _RULES.get(op.type) if op.domain in _DOMAINS else None
    return rule(op) if rule else None


def _like(standard: str, operands: tuple[int, ...], dtype_from: int, op: Op) -> list[Fact] | None:
    """Infer an op that has the shape of a standard one on some of its operands."""
    schema = library.schema_of("", standard, _OPSET)
    if schema is None or op.setting("channels_last"):
        return None
    floats = [Fact(TensorProto.FLOAT, op.operand(index).shape) for index in operands]
    plain = replace(op, domain="", type=standard, version=_OPSET, operands=floats, outputs=[True])
    facts = shapes.infer(plain) or library.infer(plain, schema)
    return facts and [Fact(op.operand(dtype_from).dtype, facts[0].shape)]


def _with_width(fact: Fact, width: Dim) -> Fact:
    return Fact(fact.dtype, fact.shape and (*fact.shape[:-1], dims.size(width)))


def _fused_matmul(op: Op) -> list[Fact] | None:
    def transposed(index: int, side: str) -> Fact:
        shape: Shape = op.operand(index).shape
        if shape and op.setting(f"transBatch{side}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        if shape and op.setting(f"trans{side}"):
            shape = (*shape[:-2], *shape[:-3:-1])
        return Fact(op.operand(index).dtype, shape)

    return _like(
        "MatMul", (0, 1), 0, replace(op, operands=[transposed(0, "A"), transposed(1, "B")])
    )


def _skip_normalization(op: Op) -> list[Fact]:
    result = op.operand(0).type_only()
    return [result, UNKNOWN, UNKNOWN, result]


def _embed_normalization(op: Op) -> list[Fact]:
    ids, table = op.operand(0).shape or (None, None), op.operand(2)
    result = Fact(table.dtype, (*ids, table.shape[-1] if table.shape else None))
    return [result, Fact(TensorProto.INT32, ids[:1]), result]


def _attention(op: Op) -> list[Fact]:
    sizes, weights = op.setting("qkv_hidden_sizes"), op.operand(1).shape or (None,)
    result = _with_width(op.operand(0), sizes[2] if sizes else dims.quotient(weights[-1:], [3]))
    return [result._replace(dtype=op.operand(2).dtype) if op.type == "QAttention" else result]


def _multi_head_attention(op: Op) -> list[Fact]:
    query, values = op.operand(0), op.operand(2).shape or ()
    width = values[2] if len(values) == 3 else None
    return [Fact(query.dtype, (*(query.shape or (None, None))[:2], width))]


def _group_query_attention(op: Op) -> list[Fact]:
    query = op.operand(0)
    if op.has(1) or not query.shape:
        return [query.type_only()]
    heads = op.setting("num_heads")
    packed_heads = heads + 2 * op.setting("kv_num_heads")
    return [_with_width(query, dims.quotient([query.shape[-1], heads], [packed_heads]))]


_RULES: dict[str, Callable[[Op], list[Fact] | None]] = {
    **dict.fromkeys(_SAME_AS_INPUT.split(), lambda op: [op.operand(0).type_only()]),
    "Attention": _attention,
    "DequantizeLinear": partial(_like, "Identity", (0,), 1),
    "DynamicQuantizeMatMul": partial(_like, "MatMul", (0, 1), 0),
    "EmbedLayerNormalization": _embed_normalization,
    "FusedConv": partial(_like, "Conv", (0, 1), 0),
    "FusedGemm": partial(_like, "Gemm", (0, 1), 0),
    "FusedMatMul": _fused_matmul,
    "GroupQueryAttention": _group_query_attention,
    "MatMulIntegerToFloat": partial(_like, "MatMul", (0, 1), 2),
    "MatMulNBits": lambda op: [_with_width(op.operand(0), op.setting("N"))],
    "MultiHeadAttention": _multi_head_attention,
    "QAttention": _attention,
    "QGemm": partial(_like, "Gemm", (0, 3), 8),
    "QLinearAdd": partial(_like, "Add", (0, 3), 0),
    "QLinearAveragePool": partial(_like, "AveragePool", (0,), 0),
    "QLinearGlobalAveragePool": partial(_like, "GlobalAveragePool", (0,), 0),
    "QLinearMul": partial(_like, "Mul", (0, 3), 0),
    "QuantizeLinear": partial(_like, "Identity", (0,), 2),
    "SkipLayerNormalization": _skip_normalization,
    "SkipSimplifiedLayerNormalization": _skip_normalization,
}
