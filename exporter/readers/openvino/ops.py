"""What the ops of OpenVINO's operation sets are, and the layers of the versions before them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from exporter import ops
from exporter.ir import Category, Dim, Node, NodeKind, Shape, Value, dims
from exporter.ops import Op, attr, dtype_like, operand
from exporter.ops.roles import prepares
from exporter.ops.table import Entry
from exporter.readers.openvino.loops import LOOP

_COMPRESSED = ("int", "uint", "nf4", "float8", "float4")
_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")


def _key(node: Node) -> str:
    """Tell the plain ops that restore a compressed weight: by a zero point, scale or palette."""
    if node.op in ("Subtract", "Multiply") and _is_compressed(node, 0):
        return "dequantize"
    is_lookup = node.op == "Gather" and _is_compressed(node, 1, ("uint",))
    return "palette" if is_lookup and _stored(node.inputs[0]) else node.op


def _is_compressed(node: Node, position: int, dtypes: tuple[str, ...] = _COMPRESSED) -> bool:
    value = node.inputs[position] if len(node.inputs) > 1 else None
    if value and value.producer.op == "Subtract":
        value = next(iter(value.producer.inputs), None)
    if value and value.producer.op == "Gather" and dtypes is _COMPRESSED:
        return _key(value.producer) == "palette"
    stored = _stored(value)
    dtype = (stored.dtype or "") if stored and stored is not value else ""
    return dtype.startswith(dtypes) and not dtype.endswith(("32", "64"))


def _stored(value: Value | None) -> Value | None:
    if value and value.producer.op == "Convert":
        value = next(iter(value.producer.inputs), None)
    return value if value and value.producer.kind not in (NodeKind.OP, NodeKind.INPUT) else None


def _padding(op: Op) -> str | tuple[int, ...]:
    automatic = op.text(attr("auto_pad", "explicit")).lower().partition("_")[0]
    if automatic in ("same", "valid"):
        return automatic
    return op.wholes(attr("pads_begin")) + op.wholes(attr("pads_end"))


def _window(size: Any = None) -> ops.Window:
    roundings = {"floor": "floor", "ceil": "ceil_always", "ceil_torch": "ceil"}
    return ops.Window(
        size,
        attr("strides"),
        _padding,
        attr("dilations", 1),
        lambda op: roundings[op.text(attr("rounding_type", "floor")).lower()],
        output_padding=lambda op: op.node.attrs.get("output_padding") or 0,
    )


def _transposed(kernel: str) -> ops.Convolution:
    return ops.Convolution(
        _window(), kernel=kernel, transposed=True, output_space=operand(2, ()), settings=[2]
    )


def _old_convolution(transposed: bool) -> ops.Convolution:
    def size(op: Op) -> Any:
        return op.node.attrs.get("kernel") or [op.node.attrs[f"kernel-{axis}"] for axis in "yx"]

    return ops.Convolution(
        _window(size),
        kernel="IO*" if transposed else "OI*",
        groups=attr("group", 1),
        filters=attr("output"),
        transposed=transposed,
    )


def _masks(op: Op) -> list[int]:
    listed = (op.wholes(attr(f"{name}_mask", ())) for name in _MASKS)
    return [sum(bool(bit) << at for at, bit in enumerate(bits[:64])) for bits in listed]


def _interpolation(op: Op) -> ops.OpKind:
    """Find the operands, which differ between operation sets 1, 4 and 11."""
    mode, settings = op.node.attrs.get("shape_calculation_mode"), (1, 2, 3)
    if mode is None:
        return ops.Resize(operand(1), axes=attr("axes"), settings=settings)
    scales, axes = (2, 3) if op.node.attrs.get("version") == "opset4" else (1, 2)
    if any(op.listed(attr("pads_begin", 0)) + op.listed(attr("pads_end", 0))):
        return ops.Movement(settings=settings)
    return ops.Resize(
        operand(1) if mode == "sizes" else (),
        operand(scales),
        operand(axes, lambda op: range(len(op.shape(0)))),
        single_precision=True,
        settings=settings,
    )


def _gather(op: Op) -> ops.OpKind:
    table = op.table.behind(op.node.inputs[0], prepares) if op.node.inputs[0] else None
    is_lookup = table and table.producer.op == "Const" and op.rank(0) == 2
    category = Category.EMBEDDING if is_lookup else Category.MOVEMENT
    return ops.Gather(operand(2, attr("axis")), batch_axes=attr("batch_dims", 0), category=category)


def _sequence_shapes(op: Op) -> Sequence[Shape]:
    state = op.shape(1)
    return [(*state[:2], op.shape(0)[1], state[2]), state, state]


def _old_recurrence(gates: int) -> ops.Recurrent:
    return ops.Recurrent(
        gates=gates,
        hidden=attr("hidden_size"),
        directions=lambda op: 1 + (str(op.node.attrs.get("direction")).lower() == "bidirectional"),
        shapes=lambda op: (),
    )


def _recurrence(gates: int, first: int, is_cell: bool) -> Entry:
    """Allow for the first versions, which pack all matrices into one weight."""
    old = _old_recurrence(gates)
    shapes = (lambda op: [op.shape(1)] * 2) if is_cell else _sequence_shapes
    new = ops.Recurrent([first, first + 1], shapes=shapes, settings=range(1, first))
    return lambda op: new if "version" in op.node.attrs else old


def _regions(op: Op) -> Sequence[Shape]:
    size: list[Dim] = [op.size(attr("pooled_h")), op.size(attr("pooled_w"))]
    return [(op.shape(1)[0], op.shape(0)[1], *size)]


def _detections(op: Op) -> Sequence[Shape]:
    """Each detection is a row, and each image has room for those that are kept."""
    kept = op.wholes(attr("keep_top_k"))[0]
    return [(1, 1, dims.multiply(op.shape(0)[0], kept) if kept > 0 else None, 7)]


_CONVOLUTION, _OLD_CONVOLUTION = ops.Convolution(_window()), _old_convolution(False)
_REST = range(1, 8)
_EXPAND = ops.Expand(operand(1))
_ARITHMETIC = {
    "Add": "add", "Subtract": "subtract", "Multiply": "multiply", "Maximum": "maximum",
    "Minimum": "minimum", "FloorMod Mod": "remainder", "Negative": "negate", "Abs": "abs",
    "Floor": "floor", "Ceiling": "ceil",
}  # fmt: skip
_TESTS = {
    "Equal": "equal", "NotEqual": "not_equal", "Less": "less", "LessEqual": "less_equal",
    "Greater": "greater", "GreaterEqual": "greater_equal", "LogicalAnd": "and",
    "LogicalOr": "or", "LogicalNot": "not", "LogicalXor Xor IsFinite IsInf IsNaN": None,
}  # fmt: skip
_REDUCTIONS = {
    "ReduceSum": "add", "ReduceProd": "multiply", "ReduceMax": "maximum", "ReduceMin": "minimum",
    "ReduceMean ReduceL1 ReduceL2 ReduceLogicalAnd ReduceLogicalOr": None,
}  # fmt: skip

TABLE = ops.OpTable(
    {
        "Convolution": lambda op: _OLD_CONVOLUTION if "output" in op.node.attrs else _CONVOLUTION,
        "BinaryConvolution": _CONVOLUTION,
        "GroupConvolution": ops.Convolution(_window(), kernel="GOI*"),
        "ConvolutionBackpropData": _transposed("IO*"),
        "GroupConvolutionBackpropData": _transposed("GIO*"),
        "Deconvolution": _old_convolution(True),
        "DeformableConvolution": ops.Convolution(_window(), weight=2, bias=None),
        "MatMul Gemm GEMM": ops.MatMul(1, attr("transpose_a", False), attr("transpose_b", False)),
        "FullyConnected InnerProduct": ops.Linear(
            attr("out-size"), lambda op: max(len(op.node.outputs[0].shape or ()) - 1, 1)
        ),
        "Einsum": ops.Einsum(attr("equation")),
        "ScaledDotProductAttention": ops.Attention(value=2, settings=[3, 4]),
        "LSTMCell": _recurrence(4, 3, True),
        "GRUCell AUGRUCell": _recurrence(3, 2, True),
        "RNNCell": _recurrence(1, 2, True),
        "LSTMSequence": _recurrence(4, 4, False),
        "GRUSequence AUGRUSequence": _recurrence(3, 3, False),
        "RNNSequence": _recurrence(1, 3, False),
        "EmbeddingBagOffsets EmbeddingBagOffsetsSum EmbeddingBagPacked EmbeddingBagPackedSum "
        "EmbeddingSegmentsSum": ops.Other(category=Category.EMBEDDING),
        "MaxPool AvgPool Pooling": ops.Pooling(_window(attr("kernel"))),
        "AdaptiveAvgPool AdaptiveMaxPool": ops.AdaptivePooling(operand(1)),
        "ROIAlign ROIAlignRotated": ops.Other(category=Category.POOLING, shapes=_regions),
        "ROIPooling PSROIPooling DeformablePSROIPooling": ops.Other(category=Category.POOLING),
        "BatchNormInference": lambda op: ops.Normalization(
            data=2 if op.rank(0) == 1 else 0, statistics=[3, 4]
        ),
        "BatchNormalization": ops.Normalization(statistics=[1, 2]),
        "GroupNormalization ScaleShift Normalize": ops.Normalization(),
        "MVN LRN Norm GRN NormalizeL2": ops.Normalization(settings=_REST),
        "PReLU PRelu": ops.Activation(),
        "ReLU Relu ReLU6 Clamp Elu ELU elu Selu Gelu Sigmoid Logistic Tanh TanH HardSigmoid "
        "HSigmoid HSwish Swish Mish SoftPlus SoftSign SoftMax Softmax LogSoftmax LogSoftMax "
        "Activation": (ops.Activation(settings=_REST)),
        **{names: ops.Elementwise(function) for names, function in _ARITHMETIC.items()},
        **{names: ops.Comparison(function) for names, function in _TESTS.items()},
        "Divide": ops.Elementwise(
            lambda op: "divide" if "float" in (op.tensor(0).dtype or "") else "floor_divide"
        ),
        "Power": ops.Elementwise(settings=[1]),
        "Eltwise SquaredDifference Sqrt Exp Log Erf ErfInv Sign Round Sin Cos Tan Sinh Cosh Asin "
        "Acos Atan Asinh Acosh Atanh BitwiseAnd BitwiseOr BitwiseXor BitwiseNot BitwiseLeftShift "
        "BitwiseRightShift": ops.Elementwise(),
        "Select": ops.Select(),
        "CumSum Bucketize": ops.SameShape(settings=_REST),
        "FakeQuantize FakeConvert Quantize dequantize": ops.Quantization(),
        "palette": ops.Quantization(data=1),
        **{
            names: ops.Reduction(operand(1), attr("keep_dims", False), function, True)
            for names, function in _REDUCTIONS.items()
        },
        "TopK": ops.TopK(operand(1), attr("axis")),
        "ArgMax SegmentMax Histc": ops.Other(category=Category.REDUCTION),
        "Convert ConvertLike": ops.Cast(),
        "ConvertPromoteTypes": ops.Movement(shapes=lambda op: [op.shape(0), op.shape(1)]),
        "Identity Copy": ops.Identity(),
        "Reshape": ops.Reshape(operand(1), attr("special_zero", False)),
        "Flatten": ops.View(),
        "Squeeze": ops.Squeeze(operand(1, ())),
        "Unsqueeze": ops.Unsqueeze(operand(1)),
        "Transpose Permute": ops.Transpose(operand(1, attr("order"))),
        "ShapeOf Shape": ops.ShapeOf(),
        "Concat": ops.Concat(attr("axis")),
        "Split": ops.Split(operand(1, attr("axis"))),
        "VariadicSplit": ops.Split(operand(1), operand(2)),
        "Slice": ops.Slice(operand(1), operand(2), operand(3), operand(4, ())),
        "StridedSlice": ops.StridedSlice(
            operand(1), operand(2), operand(3, lambda op: [1] * len(op.values(1))), _masks
        ),
        "Gather": _gather,
        "GatherND": lambda op: (
            ops.Movement()  # Its first version merges the batch axes.
            if op.node.attrs.get("version") == "opset5" and op.whole(attr("batch_dims", 0)) > 1
            else ops.GatherND(attr("batch_dims", 0))
        ),
        "GatherElements": ops.SameShape(data=1, dtype=dtype_like(0), category=Category.MOVEMENT),
        "ScatterUpdate ScatterElementsUpdate ScatterNDUpdate SliceScatter Roll Reverse "
        "ReverseSequence ShuffleChannels GatherTree": ops.SameShape(category=Category.MOVEMENT),
        "Broadcast": lambda op: (
            ops.Fill(operand(1)) if op.node.attrs.get("mode") == "explicit" else _EXPAND
        ),
        "Tile": ops.Tile(operand(1)),
        "Pad": ops.Pad(lambda op: op.values(1) + op.values(2), settings=_REST),
        "Interpolate": _interpolation,
        "GridSample": ops.Resize(lambda op: op.shape(1)[1:3]),
        "DepthToSpace": ops.DepthToSpace(attr("block_size")),
        "SpaceToDepth ReorgYolo": ops.DepthToSpace(attr("block_size", attr("stride")), True),
        "BatchToSpace SpaceToBatch ExtractImagePatches Col2Im Crop Interp Resample": ops.Movement(),
        "OneHot": ops.OneHot(operand(1), attr("axis"), settings=_REST),
        "Range": ops.Range(operand(0), operand(1), operand(2)),
        "RandomUniform": ops.Fill(operand(0), settings=_REST),
        "If": ops.Branch(),
        "Loop TensorIterator": LOOP,
        "ReadValue Memory": ops.Other(settings=[0]),
        "Assign": ops.SameShape(category=Category.OTHER),
        "DetectionOutput": ops.Other(shapes=_detections, settings=_REST),
        "DFT IDFT RDFT IRDFT STFT ISTFT Inverse": ops.Uncounted(settings=range(8)),
        "PriorBox PriorBoxClustered Proposal SimplerNMS RegionYolo GenerateProposals "
        "NonMaxSuppression NMSRotated MatrixNms MulticlassNms NonZero Unique SearchSorted Eye "
        "Multinomial CTCGreedyDecoder CTCGreedyDecoderSeqLen CTCLoss "
        "NV12toRGB NV12toBGR I420toRGB I420toBGR RGBtoNV12 BGRtoNV12 "
        "StringTensorPack StringTensorUnpack SparseFillEmptyRows "
        "ExperimentalDetectronDetectionOutput "
        "ExperimentalDetectronGenerateProposalsSingleImage ExperimentalDetectronTopKROIs "
        "ExperimentalDetectronPriorGridGenerator ExperimentalDetectronROIFeatureExtractor": (
            ops.Other(settings=range(8))
        ),
    },
    _key,
)
