"""The kind of each op of ONNX, at every opset, and of onnxruntime's own ops.

For an op whose kind has no shape rule, ONNX's library is asked.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from exporter import ops
from exporter.ir import Category, Graph, Node, dims
from exporter.ops import (
    Entry,
    Op,
    OpKind,
    attr,
    choice,
    dtype_like,
    mark_constant_weights,
    operand,
    shape_like,
)
from exporter.readers.onnx import rules
from exporter.readers.onnx.control import loop_trips, scan_trips


def _given(name: str, position: int, *default: Any) -> Any:
    """Return a setting that old opsets take as an attribute, and newer ones as an operand."""
    return attr(name, operand(position, *default))


def _binary(kind: ops.Elementwise) -> Entry:
    """Allow for the oldest opsets, which could lay the second operand along an `axis`."""
    along_axis = ops.SameShape(dtype="bool" if isinstance(kind, ops.Comparison) else None)
    return lambda op: along_axis if "axis" in op.node.attrs else kind


def _first(op: Op) -> list[Any]:
    return [op.shape(0)]


def _padding(op: Op) -> Any:
    mode = op.text(attr("auto_pad", "NOTSET"))
    return {"SAME_UPPER": "same", "SAME_LOWER": "same", "VALID": "valid"}.get(
        mode, op.get(attr("pads", 0))
    )


def _channel_axis(op: Op) -> int:
    return -1 if op.flag(attr("channels_last", 0)) else 1


_WINDOW = ops.Window(
    strides=attr("strides", 1),
    padding=_padding,
    dilations=attr("dilations", 1),
    rounding=lambda op: "ceil" if op.flag(attr("ceil_mode", 0)) else "floor",
    output_padding=attr("output_padding", 0),
    only_crops=True,
)
_CONV = ops.Convolution(_WINDOW, groups=attr("group", 1), dtype=dtype_like(1))
_QUANTISED_CONV = replace(
    _CONV, weight=3, channel_axis=_channel_axis, dtype=dtype_like(7), settings=(1, 2, 4, 5, 6, 7)
)
_POOL = ops.Pooling(replace(_WINDOW, size=attr("kernel_shape")), dtype=(None, "int64"))
_GEMM = ops.MatMul(transposes_left=attr("transA", 0), transposes_right=attr("transB", 0))
_REDUCE = ops.Reduction(
    _given("axes", 1, ()), attr("keepdims", 1), empty_keeps_all=attr("noop_with_empty_axes", 0)
)
_RECURRENT = ops.Recurrent(
    (1, 2),
    layout=choice(attr("layout", 0), {0: "TB -> TDBH DBH DBC", 1: "BT -> BTDH BDH BDC"}),
    hidden=attr("hidden_size", lambda op: [op.shape(2)[-1]]),
    directions=lambda op: 2 if op.text(attr("direction", "")) == "bidirectional" else 1,
    settings=(4, 5, 6),
)
_SLICE = ops.Slice(
    _given("starts", 1), _given("ends", 2), operand(4, 1), _given("axes", 3, ()), clamps_start=True
)
_QUANTISE = ops.Quantization(
    dtype=lambda op: op.tensor(2).dtype if op.has(2) else op.get(attr("output_dtype", 0)) or "uint8"
)
_DEQUANTISE = ops.Quantization(
    dtype=lambda op: op.get(attr("output_dtype", 0)) or op.tensor(1).dtype
)
_ROTARY = ops.SameShape(settings=(1, 2, 3))
_RESIZE = ops.Resize(axes=rules.resized_axes, single_precision=True, settings=(1, 2))

_STANDARD: dict[str, Entry] = {
    # Products
    "MatMul": ops.MatMul(),
    "Gemm": _GEMM,
    "MatMulInteger": ops.MatMul(dtype="int32", settings=(2, 3)),
    "QLinearMatMul": ops.MatMul(3, dtype=dtype_like(7), settings=(1, 2, 4, 5, 6, 7)),
    "GroupedMatMul": ops.Product("out0 * in0[-1]"),
    "Einsum": ops.Einsum(attr("equation")),
    "Conv": _CONV,
    "DeformConv": replace(_CONV, bias=3),
    "ConvInteger": replace(_CONV, dtype="int32", settings=(2, 3)),
    "QLinearConv": _QUANTISED_CONV,
    "ConvTranspose": replace(
        _CONV, kernel="IO*", transposed=True, output_space=attr("output_shape", ())
    ),
    "CausalConvWithState": ops.Convolution(shapes=_first),
    "Attention": ops.Attention(
        value=2,
        past=4,
        outputs="OKVS",
        heads=attr("q_num_heads"),
        key_heads=attr("kv_num_heads"),
        dtype=rules.cached,
        settings=(3,),
    ),
    "RNN GRU LSTM": _RECURRENT,
    "LinearAttention": ops.Uncounted(category=Category.ATTENTION),
    "AffineGrid DFT Det": ops.Uncounted(),
    "STFT": lambda op: ops.Uncounted(
        shapes=rules.spectrogram if op.rank(0) == 2 else None, dtype=dtype_like(0), settings=(2,)
    ),
    # Element by element
    "Add": _binary(ops.Elementwise("add")),
    "Sub": _binary(ops.Elementwise("subtract")),
    "Mul": _binary(ops.Elementwise("multiply")),
    "Div": _binary(ops.Elementwise("divide")),
    "Pow": _binary(ops.Elementwise()),
    "Equal": _binary(ops.Comparison("equal")),
    "Less": _binary(ops.Comparison("less")),
    "Greater": _binary(ops.Comparison("greater")),
    "And": _binary(ops.Comparison("and")),
    "Or": _binary(ops.Comparison("or")),
    "Xor": _binary(ops.Comparison()),
    "LessOrEqual": ops.Comparison("less_equal"),
    "GreaterOrEqual": ops.Comparison("greater_equal"),
    "Not": ops.Comparison("not"),
    "IsInf IsNaN RegexFullMatch": ops.Comparison(),
    "Where": ops.Select(),
    "Sum": ops.Elementwise("add"),
    "Mod": ops.Elementwise("remainder"),
    "Max": ops.Elementwise("maximum"),
    "Min": ops.Elementwise("minimum"),
    "Neg": ops.Elementwise("negate"),
    "Abs": ops.Elementwise("abs"),
    "Floor": ops.Elementwise("floor"),
    "Ceil": ops.Elementwise("ceil"),
    """Acos Acosh Affine Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    Cos Cosh Erf Exp Expm1 ImageScaler Log Log1p Mean Reciprocal Round Scale Sign Sin Sinh Sqrt
    StringConcat Tan""": ops.Elementwise(),
    """Celu Elu GeGLU Gelu HardSigmoid HardSwish Hardmax LeakyRelu LogSoftmax Mish PRelu
    ParametricSoftplus Relu ScaledTanh Selu Shrink Sigmoid Softmax Softplus Softsign SwiGLU Swish
    Tanh ThresholdedRelu""": ops.Activation(),
    "Clip": ops.SameShape(settings=(1, 2)),
    "Dropout": ops.SameShape(shapes=_first, settings=(1, 2)),
    "RotaryEmbedding": _ROTARY,
    "BitCast": ops.SameShape(dtype=attr("to"), category=Category.MOVEMENT),
    "QuantizeLinear": _QUANTISE,
    "DequantizeLinear": _DEQUANTISE,
    "DynamicQuantizeLinear": ops.Quantization(
        shapes=lambda op: [op.tensor(0).shape, (), ()], dtype=("uint8", "float32", "uint8")
    ),
    "DequantizePacked": ops.Quantization(
        shapes=lambda op: [op.sizes(attr("shape"))],
        dtype=attr("output_dtype", "float32"),
        packed=rules.packed_in_shape,
    ),
    "BatchNormalization": ops.Normalization(statistics=(3, 4)),
    """GroupNormalization InstanceNormalization LRN LpNormalization
    MeanVarianceNormalization""": ops.Normalization(),
    "LayerNormalization SimplifiedLayerNormalization": ops.Normalization(
        dtype=lambda op: (None, *[op.get(attr("stash_type", "float32"))] * 2)
    ),
    "RMSNormalization": ops.Normalization(dtype=dtype_like(1)),
    # Windows and reductions
    "AveragePool LpPool MaxPool": _POOL,
    "MaxUnpool": lambda op: replace(
        _POOL, transposed=True, shapes=(lambda op: [op.sizes(operand(2))]) if op.has(2) else None
    ),
    "GlobalAveragePool GlobalLpPool GlobalMaxPool": ops.AdaptivePooling(),
    "MaxRoiPool": ops.RegionPooling(attr("pooled_shape")),
    "RoiAlign": ops.RegionPooling(
        lambda op: [op.get(attr(f"output_{x}", 1)) for x in ("height", "width")]
    ),
    "Resize": replace(_RESIZE, sizes=rules.resized_sizes, scales=rules.resize_scales),
    "Upsample": replace(_RESIZE, scales=rules.upsample_scales),
    "DepthToSpace": ops.DepthToSpace(attr("blocksize")),
    "SpaceToDepth": ops.DepthToSpace(attr("blocksize"), inverse=True),
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceSumSquare": _REDUCE,
    "ReduceSum": replace(_REDUCE, function="add"),
    "ReduceProd": replace(_REDUCE, function="multiply"),
    "ReduceMax": replace(_REDUCE, function="maximum"),
    "ReduceMin": replace(_REDUCE, function="minimum"),
    "ArgMax ArgMin": ops.Reduction(attr("axis", 0), attr("keepdims", 1), dtype="int64"),
    "TopK": ops.TopK(_given("k", 1), attr("axis", -1), dtype=(None, "int64")),
    "CumProd CumSum LogCumSumExp": ops.SameShape(category=Category.REDUCTION),
    # Shapes and movement
    "Shape": ops.ShapeOf(attr("start", 0), attr("end", ops.END)),
    "Size": ops.SizeOf(),
    "Identity MemcpyFromHost MemcpyToHost": ops.Identity(),
    "Cast": ops.Cast(dtype=attr("to")),
    "CastLike": ops.Cast(dtype=dtype_like(1)),
    "Reshape": ops.Reshape(_given("shape", 1), lambda op: not op.flag(attr("allowzero", 0))),
    "Flatten": ops.View(shapes=rules.as_matrix),
    "Squeeze": ops.Squeeze(_given("axes", 1, ())),
    "Unsqueeze": ops.Unsqueeze(_given("axes", 1)),
    "Transpose": ops.Transpose(attr("perm", ())),
    "Concat": ops.Concat(attr("axis", 1)),
    "Split": ops.Split(attr("axis", 0), _given("split", 1, ())),
    "Slice DynamicSlice": _SLICE,
    "Gather": ops.Gather(attr("axis", 0)),
    "GatherND": ops.GatherND(attr("batch_dims", 0)),
    "GatherElements": ops.Movement(shapes=lambda op: [op.shape(1)]),
    "Tile": lambda op: ops.Movement() if op.has(2) else ops.Tile(operand(1)),
    "Expand": ops.Expand(operand(1)),
    "Pad": ops.Pad(attr("paddings", _given("pads", 1)), operand(3, ()), settings=(2,)),
    "OneHot": ops.OneHot(
        lambda op: [*map(dims.as_whole, op.values(1))],
        attr("axis", -1),
        dtype=dtype_like(2),
        settings=(1, 2),
    ),
    "ReverseSequence Scatter ScatterElements ScatterND TensorScatter Trilu": ops.SameShape(
        category=Category.MOVEMENT
    ),
    """CenterCropPad Col2Im Compress ConcatFromSequence Crop Pack SequenceAt SplitToSequence
    Unpack""": ops.Movement(),
    # New tensors
    "ConstantOfShape": ops.Fill(operand(0), attr("value", 0), dtype=rules.filled_dtype),
    "RandomNormal RandomUniform": ops.Fill(attr("shape"), dtype=attr("dtype", "float32")),
    "Bernoulli EyeLike RandomNormalLike RandomUniformLike": ops.Fill(
        shape_like(0), dtype=attr("dtype", dtype_like(0))
    ),
    "Range": ops.Range(operand(0), operand(1), operand(2)),
    "NonMaxSuppression": ops.Other(settings=(2, 3, 4)),
    """BlackmanWindow Constant GridSample HammingWindow HannWindow ImageDecoder MelWeightMatrix
    Multinomial NegativeLogLikelihoodLoss NonZero Optional OptionalGetElement OptionalHasElement
    SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
    SoftmaxCrossEntropyLoss StringNormalizer StringSplit TfIdfVectorizer Unique""": ops.Other(),
    # Bodies
    "If": ops.Branch(),
    "Loop": ops.Loop(loop_trips),
    "Scan": ops.Loop(scan_trips),
    "SequenceMap": ops.Loop(lambda _: None),
}

_CLASSICAL: dict[str, Entry] = {
    "LinearClassifier LinearRegressor": ops.Product(
        lambda op: f"in0[:-1] * {len(op.listed(attr('coefficients')))}"
    ),
    "SVMClassifier SVMRegressor": ops.Uncounted(),
    "Binarizer Imputer": ops.SameShape(),
    "Normalizer Scaler": ops.Normalization(dtype="float32"),
    """ArrayFeatureExtractor CastMap CategoryMapper DictVectorizer FeatureVectorizer LabelEncoder
    OneHotEncoder TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap""": ops.Other(),
}


def _fused_matmul(op: Op) -> OpKind:
    if not (op.flag(attr("transBatchA", 0)) or op.flag(attr("transBatchB", 0))):
        return _GEMM
    summed = (0 if op.flag(attr("transBatchA", 0)) else -2) if op.flag(attr("transA", 0)) else -1
    return ops.Product(f"out0 * in0[{summed}]", shapes=rules.product_with_moved_batch)


_PROJECTING = ops.Attention(
    key=0,
    key_axes=1,
    past=4,
    projections=["in0[:-1] * in1"],
    queries=rules.projected_queries,
    shapes=rules.projecting_attention,
)
_MULTI_HEAD = ops.Attention(
    key=lambda op: 1 if op.has(1) else 0,
    key_axes=lambda op: 2 if op.rank(1) == 4 else 1,
    queries=lambda op: "in0" if op.has(1) else "out0",
)
_BLOCKED = ops.Linear(attr("N"), packed=rules.packed_matrix)
_QUANTISED_OP = (1, 2, 3, 4)
"""The scale and zero point of the one operand, and of the result."""

_RUNTIME: dict[str, Entry] = {
    "FusedGemm GemmFastGelu TransposeMatMul": _GEMM,
    "FusedMatMul FusedMatMulActivation": _fused_matmul,
    "GemmFloat8": replace(_GEMM, dtype=attr("dtype", "float32"), settings=(3, 4, 5)),
    "QGemm": replace(
        _GEMM,
        right=3,
        dtype=lambda op: op.tensor(8).dtype if op.has(8) else "float32",
        settings=(1, 2, 4, 5, 7, 8),
    ),
    "MatMulInteger16": ops.MatMul(dtype="int32"),
    "DynamicQuantizeMatMul": ops.MatMul(settings=(2, 3), precision="int8"),
    "MatMulIntegerToFloat": ops.MatMul(dtype=dtype_like(2), settings=(2, 3, 4, 5)),
    "MatMulNBits": replace(
        _BLOCKED,
        settings=(2, 3, 4),
        precision=lambda op: "int8" if op.node.attrs.get("accuracy_level") == 4 else None,
    ),
    "MatMulBnb4": replace(
        _BLOCKED,
        features=lambda op: op.get(attr("N" if op.flag(attr("transB", 1)) else "K")),
        settings=(2,),
    ),
    "GatherBlockQuantized": ops.Gather(
        attr("gather_axis", 0),
        shapes=rules.gathered_blocks,
        dtype=dtype_like(2),
        settings=(2, 3),
        packed=rules.packed_table,
    ),
    "CDist": ops.MatMul(transposes_right=True),
    "MoE": ops.Product(rules.experts((2, 4, 6)), shapes=_first),
    "QMoE": ops.Product(
        rules.experts((2, 5, 8)),
        shapes=_first,
        settings=(3, 6, 9, 11, 12, 13),
        packed=rules.packed_experts,
    ),
    "FusedConv": _CONV,
    "NhwcConv NhwcFusedConv": replace(_CONV, channel_axis=-1, kernel="O*I"),
    "QLinearConv": _QUANTISED_CONV,
    "CausalConvWithState": ops.Convolution(shapes=_first),
    "Attention": replace(_PROJECTING, settings=(5,)),
    "QAttention": replace(_PROJECTING, past=8, dtype=dtype_like(2), settings=(3, 4, 6, 7)),
    "MultiHeadAttention": replace(_MULTI_HEAD, past=6, shapes=rules.multi_head_attention),
    "GroupQueryAttention": replace(
        _MULTI_HEAD, past=3, shapes=rules.group_query_attention, settings=(7, 8, 12, 13)
    ),
    "DynamicQuantizeLSTM": replace(_RECURRENT, settings=(4, 5, 6, 8, 9, 10, 11), precision="int8"),
    "EmbedLayerNormalization": ops.Embedding(
        weight=2, shapes=rules.embedded, dtype=(None, "int32", None)
    ),
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": ops.Normalization(
        shapes=lambda op: [op.shape(0), None, None, op.shape(0)],
        dtype=(None, "float32", "float32", None),
    ),
    "GroupNorm SkipGroupNorm": ops.SameShape(category=Category.NORMALIZATION),
    "BiasGelu BiasSoftmax FastGelu Gelu QuickGelu": ops.Activation(),
    "BiasSplitGelu": ops.GatedActivation(-1),
    "BiasAdd": ops.SameShape(),
    "RotaryEmbedding": _ROTARY,
    "QuantizeLinear": _QUANTISE,
    "DequantizeLinear": _DEQUANTISE,
    "QLinearLeakyRelu QLinearSigmoid QLinearSoftmax": ops.Activation(settings=_QUANTISED_OP),
    "QLinearAdd QLinearMul": ops.Elementwise(
        shapes=rules.broadcast_of(0, 3), settings=(1, 2, 4, 5, 6, 7)
    ),
    "QLinearWhere": ops.Select(None, shapes=rules.broadcast_of(0, 1, 4)),
    "QLinearConcat": ops.Concat(attr("axis"), slice(2, None, 3)),
    "QLinearAveragePool": replace(_POOL, channel_axis=_channel_axis, settings=_QUANTISED_OP),
    "QLinearGlobalAveragePool": ops.AdaptivePooling(
        channel_axis=_channel_axis, settings=_QUANTISED_OP
    ),
    "QLinearReduceMean": ops.Reduction(attr("axes"), attr("keepdims"), settings=_QUANTISED_OP),
    "NhwcMaxPool": replace(_POOL, channel_axis=-1),
    "ExpandDims": ops.Unsqueeze(operand(1)),
    "GatherND": ops.GatherND(),
    "Trilu": ops.SameShape(category=Category.MOVEMENT),
}

_BLOCKED_CHANNELS: dict[str, Entry] = {
    "Conv": _CONV,
    "AveragePool MaxPool": _POOL,
    "GlobalAveragePool GlobalMaxPool": ops.AdaptivePooling(),
    "Upsample": replace(_RESIZE, scales=attr("scales")),
    "ReorderInput ReorderOutput": ops.Movement(shapes=rules.reordered),
}

_DOMAINS = {
    "": _STANDARD,
    "ai.onnx.ml": _CLASSICAL,
    "com.microsoft": _RUNTIME,
    "com.microsoft.nchwc": _BLOCKED_CHANNELS,
}


def _key(node: Node) -> str:
    """Keep a vendor's op from passing for the standard one of its name."""
    return f"{node.attrs.get('domain', '')!s}:{node.op}"


TABLE = ops.OpTable(
    {
        f"{domain}:{name}": entry
        for domain, entries in _DOMAINS.items()
        for names, entry in entries.items()
        for name in names.split()
    },
    _key,
)


def add_work(graph: Graph) -> None:
    """Say how each node is counted."""
    TABLE.add_work(graph)
    mark_constant_weights(graph, TABLE)
