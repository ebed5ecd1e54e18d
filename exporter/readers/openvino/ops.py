"""What the ops of OpenVINO's operation sets are, and the layers of the versions before them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from exporter import ops
from exporter.ir import Category, Dim, Node, NodeKind, Shape, Value, dims
from exporter.ir.dtypes import is_quantised
from exporter.ops import (
    Entry,
    Op,
    attr,
    choice,
    dtype_like,
    known,
    only_rearranges,
    operand,
    weight_behind,
)
from exporter.readers.openvino.loops import LOOP

_LONGEST_CHAIN = 8
_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")


def _key(node: Node) -> str:
    """Tell the plain ops that restore a compressed weight: by a zero point, scale or palette."""
    if node.op in ("Subtract", "Multiply") and len(node.inputs) == 2:
        value = node.inputs[0]
        if value and value.producer.op == "Subtract":
            value = next(iter(value.producer.inputs), None)
        is_compressed = _is_widened(value) or (value and _is_palette(value.producer))
        return "dequantize" if is_compressed else node.op
    return "palette" if _is_palette(node) else node.op


def _is_palette(node: Node) -> bool:
    if node.op != "Gather" or len(node.inputs) < 2 or not _stored(node.inputs[0]):
        return False
    indices = _stored(node.inputs[1])
    return _is_widened(node.inputs[1]) and str(indices and indices.dtype).startswith("uint")


def _is_widened(value: Value | None) -> bool:
    stored = _stored(value)
    return stored is not None and stored is not value and is_quantised(stored.dtype)


def _stored(value: Value | None) -> Value | None:
    if value and value.producer.op == "Convert":
        value = next(iter(value.producer.inputs), None)
    return value if value and value.producer.kind not in (NodeKind.OP, NodeKind.INPUT) else None


def _precision(op: Op) -> str | None:
    """Tell a product that runs in 8 bits: its data is quantised, and so is its other factor."""
    data, other = op.value(0), op.value(1)
    stored = weight_behind(other, TABLE)
    is_narrow = stored.producer.kind.is_stored and is_quantised(stored.dtype)
    return "int8" if _is_rounded(data) and (is_narrow or _is_rounded(other)) else None


def _is_rounded(value: Value | None) -> bool:
    """Tell what comes from a `FakeQuantize`, through ops that the runtime keeps in 8 bits."""
    for _ in range(_LONGEST_CHAIN):
        if value is None or not (node := value.producer).inputs:
            break
        if node.op == "FakeQuantize":
            return node.attrs.get("levels") in (255, 256)
        if node.category not in (Category.MOVEMENT, Category.POOLING) and node.op != "ReduceMean":
            break
        value = node.inputs[0]
    return False


def _padding(op: Op) -> str | tuple[int, ...]:
    automatic = op.text(attr("auto_pad", "explicit")).lower().partition("_")[0]
    if automatic == "same" and op.node.op.endswith("BackpropData"):
        return "valid"  # It pads only to reach a shape that it is told.
    if automatic in ("same", "valid"):
        return automatic
    return op.wholes(attr("pads_begin")) + op.wholes(attr("pads_end"))


def _window(size: Any = None) -> ops.Window:
    roundings = {"floor": "floor", "ceil": "ceil_always", "ceil_torch": "ceil"}
    return ops.Window(
        size,
        attr("strides"),
        _padding,
        attr("dilations", attr("rates", 1)),
        choice(lambda op: op.text(attr("rounding_type", "floor")).lower(), roundings),
        output_padding=lambda op: op.node.attrs.get("output_padding") or 0,
    )


def _old_convolution(transposed: bool) -> ops.Convolution:
    def size(op: Op) -> Any:
        return op.node.attrs.get("kernel") or [op.get(attr(f"kernel-{axis}")) for axis in "yx"]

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
    resize = ops.Resize(
        operand(1) if mode == "sizes" else (),
        operand(scales),
        operand(axes, lambda op: range(len(op.shape(0)))),
        single_precision=True,
    )

    def shapes(op: Op) -> Sequence[Shape]:
        pads = (op.sizes(attr(name, 0)) + (0,) * 8 for name in ("pads_begin", "pads_end"))
        return resize.output_shapes(op.as_if(list(map(dims.add, op.shape(0), *pads))))

    return ops.Movement(shapes=shapes, settings=settings)


def _gather(op: Op) -> ops.OpKind:
    table = op.table.source_of(op.value(0), only_rearranges)
    is_lookup = table.producer.op == "Const" and op.rank(0) == 2
    category = Category.EMBEDDING if is_lookup else Category.MOVEMENT
    return ops.Gather(operand(2, attr("axis")), batch_axes=attr("batch_dims", 0), category=category)


def _gathered_rows(op: Op) -> Sequence[Shape]:
    """Allow for the first version, which merges the batch axes."""
    count = op.whole(attr("batch_dims", 0))
    shape = known(ops.GatherND(count).output_shapes(op)[0])
    is_merged = count > 1 and op.node.attrs.get("version") == "opset5"
    return [(dims.multiply(*shape[:count]), *shape[count:]) if is_merged else shape]


def _recurrence(gates: int, first: int, is_cell: bool) -> Entry:
    """Allow for the first versions, which pack all matrices into one weight."""
    new = ops.Recurrent(
        [first, first + 1],
        layout="B -> BH BC" if is_cell else "BT -> BDTH BDH BDC",
        hidden=attr("hidden_size"),
        directions=lambda op: 1 + (str(op.node.attrs.get("direction")).lower() == "bidirectional"),
        settings=range(1, first),
    )
    old = replace(new, gates=gates, shapes=lambda op: (), settings=())
    return lambda op: new if "version" in op.node.attrs else old


def _pooled_size(op: Op) -> Sequence[Dim]:
    return op.sizes(attr("output_size", lambda op: [op.get(attr(f"pooled_{x}")) for x in "hw"]))


def _priors(op: Op) -> ops.OpKind | None:
    if "version" not in op.node.attrs or any(
        op.node.attrs.get(x) for x in ("density", "fixed_size")
    ):
        return ops.Other(settings=_ALL)
    sizes, larger, ratios = (
        op.node.attrs.get(x) or () for x in ("min_size", "max_size", "aspect_ratio")
    )
    return ops.PriorBoxes(
        [2],
        op.listed(sizes),
        op.listed(larger),
        op.listed(ratios),
        attr("flip", False),
        scales_all=attr("scale_all_sizes", True),
        count=len(op.listed(attr("width", ()))),
        pixels=operand(0),
        settings=_ALL,
    )


def _detections(op: Op) -> Sequence[Shape]:
    """Each detection is a row, and each image has room for those that are kept."""
    count, best = op.sizes(attr("keep_top_k"))[0], op.whole(attr("top_k", -1))
    if not dims.is_at_least(count, 1):
        boxes = dims.floor_divide(op.shape(2)[-1], 4 if op.flag(attr("normalized", 0)) else 5)
        count = dims.quotient([op.shape(1)[1], best if best > 0 else boxes], [boxes])
    return [(1, 1, dims.multiply(op.shape(0)[0], count), 7)]


def _batch_blocks(op: Op) -> Sequence[Shape]:
    """Take all axes but the batch as space, before channels that are not there."""
    margins = [
        each
        for pair in zip(op.sizes(operand(2)), op.sizes(operand(3)), strict=True)
        for each in pair
    ]
    kind = ops.DepthToSpace(
        op.values(1)[1:], op.node.op == "SpaceToBatch", True, margins[2:], channel_axis=-1
    )
    return [known(each)[:-1] for each in kind.output_shapes(op.as_if((*op.shape(0), 1)))]


_CONVOLUTION = ops.Convolution(_window(), precision=_precision)
_OLD_CONVOLUTION = _old_convolution(False)
_TRANSPOSED = replace(_CONVOLUTION, transposed=True, output_space=operand(2, ()), settings=[2])
_ALL = range(8)
_REST = range(1, 8)
_FOURIER = ops.Fourier(axes=operand(1), sizes=operand(2, ()), paired=True, settings=_ALL)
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

TABLE: ops.OpTable = ops.OpTable(
    {
        "Convolution": lambda op: _OLD_CONVOLUTION if "output" in op.node.attrs else _CONVOLUTION,
        "BinaryConvolution": _CONVOLUTION,
        "GroupConvolution": replace(_CONVOLUTION, kernel="GOI*"),
        "ConvolutionBackpropData": replace(_TRANSPOSED, kernel="IO*"),
        "GroupConvolutionBackpropData": replace(_TRANSPOSED, kernel="GIO*"),
        "Deconvolution": _old_convolution(True),
        "DeformableConvolution": ops.Convolution(_window(), weight=2, bias=None),
        "MatMul Gemm GEMM": ops.MatMul(
            1, attr("transpose_a", False), attr("transpose_b", False), precision=_precision
        ),
        "FullyConnected InnerProduct": ops.Linear(
            attr("out-size"),
            lambda op: max(1, *(len(x.shape or ()) - 1 for x in op.node.outputs), 1),
        ),
        "Einsum": ops.Einsum(attr("equation")),
        "ScaledDotProductAttention": ops.Attention(value=2, settings=[3, 4]),
        "LSTMCell": _recurrence(4, 3, True),
        "GRUCell AUGRUCell": _recurrence(3, 2, True),
        "RNNCell": _recurrence(1, 2, True),
        "LSTMSequence": _recurrence(4, 4, False),
        "GRUSequence AUGRUSequence": _recurrence(3, 3, False),
        "RNNSequence": _recurrence(1, 3, False),
        "EmbeddingBagOffsets EmbeddingBagOffsetsSum EmbeddingBagPacked EmbeddingBagPackedSum": (
            ops.OpKind(
                category=Category.EMBEDDING,
                shapes=lambda op: [(op.shape(1 + ("Offsets" in op.node.op))[0], *op.shape(0)[1:])],
            )
        ),
        "EmbeddingSegmentsSum": ops.Other(category=Category.EMBEDDING),
        "MaxPool AvgPool Pooling": ops.Pooling(_window(attr("kernel"))),
        "AdaptiveAvgPool AdaptiveMaxPool": ops.AdaptivePooling(operand(1)),
        "ROIAlign ROIAlignRotated ROIPooling": ops.RegionPooling(_pooled_size),
        "PSROIPooling DeformablePSROIPooling": ops.RegionPooling(
            attr("group_size", 1), attr("output_dim")
        ),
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
        "Squeeze": ops.Squeeze(operand(1, ()), checks=True),
        "Unsqueeze": ops.Unsqueeze(operand(1)),
        "Transpose Permute": ops.Transpose(operand(1, attr("order"))),
        "ShapeOf Shape": ops.ShapeOf(),
        "Concat": ops.Concat(attr("axis")),
        "Split": ops.Split(operand(1, attr("axis"))),
        "VariadicSplit": ops.Split(operand(1), operand(2)),
        "Slice": ops.Slice(operand(1), operand(2), operand(3), operand(4, ()), clamps_start=True),
        "StridedSlice": ops.StridedSlice(
            operand(1), operand(2), operand(3, lambda op: [1] * len(op.values(1))), _masks
        ),
        "Gather": _gather,
        "GatherND": ops.Movement(shapes=_gathered_rows),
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
        "BatchToSpace SpaceToBatch": ops.Movement(shapes=_batch_blocks),
        "ExtractImagePatches": ops.Unfold(_window(attr("sizes")), joins_space=False),
        "Col2Im": ops.Fold(operand(2), operand(1)),
        "Crop Interp Resample": ops.Movement(),
        "OneHot": ops.OneHot(operand(1), attr("axis"), settings=_REST),
        "Range": ops.Range(operand(0), operand(1), operand(2)),
        "RandomUniform": ops.Fill(operand(0), settings=_REST),
        "If": ops.Branch(),
        "Loop TensorIterator": LOOP,
        "ReadValue Memory": ops.Other(settings=[0]),
        "Assign": ops.SameShape(category=Category.OTHER),
        "DetectionOutput": ops.Other(shapes=_detections, settings=_REST),
        "DFT IDFT": _FOURIER,
        "RDFT": replace(_FOURIER, from_real=True),
        "IRDFT": replace(_FOURIER, to_real=True),
        "STFT ISTFT Inverse": ops.Uncounted(settings=_ALL),
        "PriorBox PriorBoxClustered": _priors,
        "RegionYolo": lambda op: (
            ops.OpKind(shapes=ops.Flatten(attr("axis"), attr("end_axis")).output_shapes)
            if op.flag(attr("do_softmax", True))
            else ops.SameShape(category=Category.OTHER)
        ),
        "Proposal SimplerNMS GenerateProposals "
        "NonMaxSuppression NMSRotated MatrixNms MulticlassNms NonZero Unique SearchSorted Eye "
        "Multinomial CTCGreedyDecoder CTCGreedyDecoderSeqLen CTCLoss "
        "NV12toRGB NV12toBGR I420toRGB I420toBGR RGBtoNV12 BGRtoNV12 "
        "StringTensorPack StringTensorUnpack SparseFillEmptyRows "
        "ExperimentalDetectronDetectionOutput "
        "ExperimentalDetectronGenerateProposalsSingleImage ExperimentalDetectronTopKROIs "
        "ExperimentalDetectronPriorGridGenerator ExperimentalDetectronROIFeatureExtractor": (
            ops.Other(settings=_ALL)
        ),
    },
    _key,
)
