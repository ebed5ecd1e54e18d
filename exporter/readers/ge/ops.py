"""What each of GE's ops is. A final `D` marks the variant whose constants became attributes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from exporter import ops
from exporter.ir import Category, NodeKind, Value
from exporter.ops import Op, OpKind, Setting, attr, known, operand
from exporter.readers.ge.codes import PLAIN_FORMATS
from exporter.readers.ge.stored import strings

KINDS = {
    **dict.fromkeys(("Data", "RefData", "AippData"), NodeKind.INPUT),
    **dict.fromkeys(("Const", "Constant", "FileConstant", "QuantizedConst"), NodeKind.CONSTANT),
    **dict.fromkeys(("Variable", "VariableV2"), NodeKind.PARAMETER),
}
IFS = ("If", "_If", "StatelessIf")
CASES = ("Case", "StatelessCase")
WHILES = ("While", "_While", "StatelessWhile")
CALLS = ("PartitionedCall", "StatefulPartitionedCall", "GraphOp", "FunctionOp")


def _format(op: Op, port: int) -> str | None:
    """Return the framework's order of an operand's axes: as its reader says, or its producer."""
    return _read_format(op, port) or _own_format(op.value(port))


def _read_format(op: Op, port: int) -> str | None:
    found = strings(op.node.attrs.get("input_formats"))[port:]
    return found[0] if found and found[0] in PLAIN_FORMATS else None


def _own_format(value: Value) -> str | None:
    origins = strings(value.producer.attrs.get("origin_formats"))[value.port :]
    found = origins[0] if origins else value.layout
    return found if found in PLAIN_FORMATS else None


def _data_format(op: Op) -> str:
    """Return the format of an image. A convolution's descriptor overrules its attribute."""
    return _read_format(op, 0) or op.text(attr("data_format"))


def _channels(op: Op) -> int:
    return -1 if _data_format(op).endswith("C") else 1


def _in_space(name: str) -> Callable[[Op], list[int]]:
    """Return the entries for space of an attribute that has one for each axis."""

    def find(op: Op) -> list[int]:
        axes = zip(_data_format(op), op.wholes(attr(name)), strict=True)
        return [size for letter, size in axes if letter in "DHW"]

    return find


def _padding(op: Op) -> str | Sequence[int]:
    """Return the mode that a framework's parser has left, or else the amounts."""
    mode = op.text(attr("padding", attr("padding_mode", attr("auto_pad", ""))))
    if mode.startswith(("SAME", "VALID")):
        return mode.partition("_")[0]
    amounts = op.wholes(attr("pads"))
    return "same" if -1 in amounts else amounts


def _accumulated(op: Op) -> str | None:
    return "int32" if op.tensor(0).dtype in ("int4", "int8") else None


def _kernel(port: int, letters: str, default: str | None = None) -> Callable[[Op], str]:
    """Return a filter's axes. `letters` has the meaning of its format's `N` and `C`."""
    meanings = str.maketrans("NC", letters)
    return lambda op: re.sub("[DHW]+", "*", known(_format(op, port) or default)).translate(meanings)


_WINDOW = ops.Window(None, _in_space("strides"), _padding, _in_space("dilations"), paired=True)


def _convolution(letters: str = "OI", default: str | None = None) -> OpKind:
    kernel = _kernel(1, letters, default)
    return ops.Convolution(_WINDOW, kernel=kernel, channel_axis=_channels, dtype=_accumulated)


def _transposed(
    data: int,
    weight: int,
    size: Setting[Any] = None,
    letters: str = "IO",
    default: str | None = None,
) -> OpKind:
    """Return a transposed convolution, which is told its output's shape."""

    def shapes(op: Op) -> list[Any]:
        return [tuple(each or None for each in op.sizes(size))]  # A 0 leaves it to the compiler.

    kernel = _kernel(weight, letters, default)
    return ops.Convolution(data=data, weight=weight, kernel=kernel, transposed=True, shapes=shapes)


def _filter_gradient(gradient: int, size: Setting[Any]) -> Callable[[Op], OpKind]:
    """Count the gradient of a filter as the convolution that applies it."""

    def pick(op: Op) -> OpKind:
        axis = known(next(map(_own_format, op.node.outputs), None)).index("N")
        formula = f"in{gradient} * out0 // out0[{axis}]"
        return ops.Product(formula, category=Category.OTHER, shapes=lambda op: [op.sizes(size)])

    return pick


def _pooling(op: Op) -> OpKind:
    if op.flag(attr("global_pooling", False)):
        return ops.AdaptivePooling(channel_axis=_channels)
    window = ops.Window(_in_space("ksize"), _in_space("strides"), _padding, paired=True)
    return ops.Pooling(None if op.flag(attr("ceil_mode", 0)) else window, channel_axis=_channels)


def _matmul(left: str, right: str) -> OpKind:
    return ops.MatMul(1, attr(left), attr(right), dtype=_accumulated)


def _reshape(op: Op) -> OpKind:
    if (op.whole(attr("axis", 0)), op.whole(attr("num_axes", -1))) != (0, -1):
        return ops.View()  # Caffe's form, which reshapes only some axes.
    return ops.Reshape(operand(1, attr("shape")), zero_copies=not op.flag(attr("allowzero", 0)))


def _sequence_axis(op: Op) -> int:
    return op.text(attr("input_layout")).index("S")


def _paddings(op: Op) -> list[int]:
    return [end for ends in op.listed(attr("paddings")) for end in op.wholes(ends)]


_AXES = operand(1, attr("axes", attr("axis")))
_DTYPE = attr("dtype")
_INPUT_SIZE = attr("input_size")

TABLE = ops.OpTable(
    {
        "MatMul MatMulV2 MatMulV3 QuantizedMatMul": _matmul("transpose_x1", "transpose_x2"),
        "BatchMatMul BatchMatMulV2 BatchMatMulV3": _matmul("adj_x1", "adj_x2"),
        "MatMulV2Compress FullyConnectionCompress": ops.Uncounted(category=Category.MATMUL),
        "GEMM": _matmul("transpose_a", "transpose_b"),
        """FullyConnection FullConnection QuantizedFullConnection
        QuantizedFullyConnection""": ops.Linear(
            attr("num_output"), attr("axis", 1), dtype=_accumulated
        ),
        "Einsum": ops.Einsum(attr("equation")),
        "Conv2D Conv3D": _convolution(),
        "DepthwiseConv2D": _convolution("OG"),
        # HiAI's filters have no format, and start with the axis for the outputs.
        """Convolution QuantizedConvolution ConvolutionDepthwise
        QuantizedConvolutionDepthwise""": _convolution(default="NCHW"),
        "ConvTranspose": _transposed(2, 1, default="NCHW"),
        "Deconvolution": _transposed(0, 1, default="NCHW"),
        "Conv2DBackpropInput Conv3DBackpropInput": _transposed(2, 1, operand(0)),
        "Conv2DBackpropInputD Conv3DBackpropInputD": _transposed(1, 0, _INPUT_SIZE),
        "DepthwiseConv2DBackpropInput": _transposed(2, 1, operand(0), "IG"),
        "DepthwiseConv2DBackpropInputD": _transposed(1, 0, _INPUT_SIZE, "IG"),
        "Conv2DTranspose Conv3DTranspose": _transposed(1, 2, operand(0)),
        "Conv2DTransposeD Conv3DTransposeD": _transposed(0, 1, _INPUT_SIZE),
        "Conv2DBackpropFilter Conv3DBackpropFilter": _filter_gradient(2, operand(1)),
        "Conv2DBackpropFilterD Conv3DBackpropFilterD": _filter_gradient(1, attr("filter_size")),
        "Conv2DCompress DeformableConv2D": ops.Uncounted(category=Category.CONVOLUTION),
        "DynamicRNN": ops.Recurrent([1]),
        "DynamicRNNV2 DynamicGRUV2": ops.Recurrent([1, 2]),
        """DynamicGRU DynamicRNNV3 LSTM GRU RNN BasicLSTMCell CommonLSTM
        CommonGRU""": ops.Uncounted(category=Category.RECURRENT),
        "FlashAttentionScore": ops.Attention(
            key_axes=_sequence_axis, mixed="out3", dtype=("float32", "float32", None, None)
        ),
        "PromptFlashAttention": ops.Attention(key_axes=_sequence_axis),
        "IncreFlashAttention": ops.Uncounted(category=Category.ATTENTION),
        "Embedding": ops.Embedding(data=1, weight=0),
        "BatchNorm BatchNorm3D BNInfer": ops.Normalization(statistics=[3, 4]),
        "BNInference BNInferenceD": ops.Normalization(statistics=[1, 2]),
        "BNTrainingUpdate": ops.Normalization(statistics=[5, 6]),
        """BNTrainingUpdateV2 BNTrainingUpdateV3 BatchNormExt2 FusedBatchNorm LayerNorm LayerNormV2
        LayerNormV3 LayerNormV4 GroupNorm InstanceNorm InstanceNormV2 RmsNorm AddRmsNorm
        AddLayerNorm L2Normalize Normalize LRN MVN MVNV2""": ops.Normalization(),
        "BNTrainingReduce": ops.Other(category=Category.NORMALIZATION, keeps_axes=True),
        """Activation Relu Relu6 Relu6D LeakyRelu PRelu PReLU Elu Selu Celu Gelu GeluV2 FastGelu
        FastGeluV2 Swish Mish Sigmoid LogSigmoid HardSigmoid HardSwish HardShrink SoftShrink Tanh
        Softmax SoftmaxV2 LogSoftmax LogSoftmaxV2 Softplus SoftplusV2 Softsign Threshold
        ThresholdedRelu""": ops.Activation(),
        "ReluV2": ops.Activation(shapes=lambda op: [op.shape(0)], dtype=(None, "uint8")),
        "GLU SwiGlu": ops.GatedActivation(attr("dim")),
        "MaxPool MaxPoolV3 AvgPool AvgPoolV2": _pooling,
        """Pooling PoolingD MaxPoolV2 MaxPoolExt2 MaxPool3D AvgPool3D AvgPool3DD AvgPool1D
        AvgPool1DD AvgPoolV2D MaxPoolWithArgmax MaxPoolWithArgmaxV1 MaxPoolWithArgmaxV2
        AdaptiveAvgPool2d AdaptiveMaxPool2d GlobalAveragePool GlobalLpPool ROIPooling
        SPP""": ops.Other(category=Category.POOLING),
        """AscendQuant AscendDequant AscendRequant AscendAntiQuant AscendWeightQuant Quantize
        Dequantize FakeQuantWithMinMaxVars FakeQuantWithMinMaxArgs
        FakeQuantWithMinMaxVarsPerChannel""": ops.Quantization(),
        "Add AddV2": ops.Elementwise("add"),
        "Sub": ops.Elementwise("subtract"),
        "Mul": ops.Elementwise("multiply"),
        """AddN AccumulateNV2 Div RealDiv DivNoNan MulNoNan FloorDiv TruncateDiv Mod FloorMod Pow
        Maximum Minimum SquaredDifference Atan2 Xdivy Xlogy Axpy FusedMulAdd FusedMulAddN Eltwise
        ClipByValue BitwiseAnd BitwiseOr BitwiseXor""": ops.Elementwise(),
        """Abs Neg Exp Expm1 Log Log1p Sqrt Rsqrt Square Reciprocal Inv Erf Erfc Sin Cos Tan Asin
        Acos Atan Sinh Cosh Asinh Acosh Atanh Floor Ceil Round Rint Sign Muls Adds Power BiasAdd
        Bias Scale Dropout DropOutDoMask DropOutDoMaskV3 MaskedFill Tril Triu
        RotaryMul""": ops.SameShape(),
        "Less": ops.Comparison("less"),
        "LessEqual": ops.Comparison("less_equal"),
        "Greater": ops.Comparison("greater"),
        "GreaterEqual": ops.Comparison("greater_equal"),
        "LogicalAnd": ops.Comparison("and"),
        "Equal NotEqual LogicalOr LogicalNot LogicalXor IsFinite IsNan IsInf": ops.Comparison(),
        "Select": ops.SameShape(data=1),
        "SelectV2": ops.Select(),
        """ReduceSum ReduceSumD ReduceMean ReduceMeanD ReduceMax ReduceMaxD ReduceMin ReduceMinD
        ReduceProd ReduceProdD ReduceAll ReduceAllD ReduceAny ReduceAnyD ReduceLogSumExp
        ReduceL2D""": ops.Reduction(
            # What an empty list of axes means depends on the release.
            lambda op: op.listed(_AXES) or None,
            attr("keep_dims"),
        ),
        "ArgMaxV2 ArgMaxD ArgMin ArgMinD": ops.Reduction(
            operand(1, attr("dimension")), dtype=_DTYPE
        ),
        "ArgMaxWithValue ArgMinWithValue": ops.Reduction(
            attr("dimension"), attr("keep_dims"), dtype=("int32", None)
        ),
        """Sum Mean Any All ArgMax ArgMaxExt2 Reduction L2Loss SquareSumV1 SquareSumAll LpNorm
        ReduceStd""": ops.Other(category=Category.REDUCTION, keeps_axes=True),
        "Cumsum CumsumD Cumprod CumprodD": ops.SameShape(category=Category.REDUCTION),
        "TopK TopKD TopKV2": ops.TopK(
            attr("k", operand(1)), attr("dim", -1), dtype=(None, "int32")
        ),
        "Identity StopGradient PreventGradient Snapshot TensorMove ReadVariableOp": ops.Identity(),
        "IdentityN MemcpyAsync MemcpyAddrAsync": ops.Movement(
            shapes=lambda op: [op.tensor(each).shape for each in op.given()],
            dtype=lambda op: [op.tensor(each).dtype for each in op.given()],
        ),
        "Cast CastT": ops.Cast(dtype=attr("dst_type", attr("dst_dtype"))),
        "Reshape": _reshape,
        "Flatten": lambda op: ops.Flatten(1) if op.whole(attr("axis", 1)) == 1 else ops.View(),
        "FlattenV2": ops.Flatten(attr("axis"), attr("end_axis")),
        "Squeeze SqueezeV2 SqueezeV3": ops.Squeeze(_AXES),
        "ExpandDims Unsqueeze UnsqueezeV2 UnsqueezeV3": ops.Unsqueeze(_AXES),
        "Transpose TransposeD Permute": ops.Transpose(operand(1, attr("perm", attr("order")))),
        "ShuffleChannel ConfusionTransposeD": ops.Rearrangement(),
        "DepthToSpace": ops.DepthToSpace(attr("block_size"), channel_axis=_channels),
        "SpaceToDepth": ops.DepthToSpace(attr("block_size"), True, channel_axis=_channels),
        "Concat": ops.Concat(operand(0), slice(1, None)),
        "ConcatV2": ops.Concat(operand(-1), slice(-1)),
        "ConcatD ConcatV2D": ops.Concat(attr("concat_dim")),
        "Pack": ops.Stack(attr("axis")),
        "Unpack": ops.Unstack(attr("axis")),
        "Split": ops.Split(operand(0), data=1),
        "SplitD": ops.Split(attr("split_dim")),
        "SplitV SplitVD": ops.Split(operand(2, attr("split_dim")), operand(1, attr("size_splits"))),
        "Slice SliceD": ops.Slice(operand(1, attr("offsets")), lengths=operand(2, attr("size"))),
        "StridedSlice StridedSliceD": ops.StridedSlice(
            operand(1, attr("begin")), operand(2, attr("end")), operand(3, attr("strides"))
        ),
        "Gather": ops.Gather(attr("axis", attr("batch_dims", 0)), 1, attr("batch_dims", 0)),
        "GatherV2 GatherV2D": ops.Gather(operand(2, attr("axis")), 1, attr("batch_dims", 0)),
        "GatherNd": ops.GatherND(),
        "Tile TileD": ops.Tile(operand(1, attr("multiples"))),
        "BroadcastTo BroadcastToD Expand ExpandD": ops.Expand(operand(1, attr("shape"))),
        "Pad PadV2 MirrorPad": ops.Pad(operand(1), paired=True),
        "PadD PadV2D": ops.Pad(_paddings, paired=True),
        """TransData TransDataRNN ReFormat PadV3 PadV3D StridedSliceV2 StridedSliceV3 Crop
        GatherElements GatherD SpaceToBatch SpaceToBatchD SpaceToBatchND SpaceToBatchNDD
        BatchToSpace BatchToSpaceD BatchToSpaceND BatchToSpaceNDD PixelShuffle TileWithAxis
        ScatterNd ScatterNdD ExtractImagePatches""": ops.Movement(),
        """Resize ResizeD ResizeBilinear ResizeBilinearV2 ResizeBilinearV2D ResizeBicubic
        ResizeNearestNeighbor ResizeNearestNeighborV2 ResizeNearestNeighborV2D Interp
        Upsample""": ops.Other(category=Category.MOVEMENT),
        "Shape": ops.ShapeOf(dtype=_DTYPE),
        "Size": ops.SizeOf(dtype=_DTYPE),
        "ShapeN Rank": ops.Other(category=Category.SHAPE),
        "Fill": ops.Fill(operand(0), operand(1), dtype=ops.dtype_like(1)),
        "FillD": ops.Fill(attr("dims"), operand(0), dtype=ops.dtype_like(0)),
        "Empty RandomUniform RandomStandardNormal TruncatedNormal": ops.Fill(
            operand(0), dtype=_DTYPE
        ),
        "Range": ops.Range(operand(0), operand(1), operand(2)),
        "OneHot": ops.OneHot(operand(1), attr("axis"), dtype=ops.dtype_like(2)),
        "OneHotD": ops.OneHot(attr("depth"), attr("axis"), dtype=ops.dtype_like(1)),
        """ZerosLike OnesLike Fills ReverseV2 ReverseV2D ReverseSequence Roll Assign AssignAdd
        AssignSub ScatterUpdate ScatterAdd ScatterNdUpdate ScatterElements TensorScatterUpdate
        ReluGrad ReluGradV2 Relu6Grad LeakyReluGrad EluGrad GeluGrad FastGeluGrad SigmoidGrad
        TanhGrad SqrtGrad RsqrtGrad SoftmaxGrad LogSoftmaxGrad
        SigmoidCrossEntropyWithLogits""": ops.SameShape(category=Category.OTHER),
        """ApplyAdam ApplyAdamD ApplyAdamW ApplyMomentum ApplyMomentumD ApplyGradientDescent
        ApplyRMSProp ApplyRMSPropD ApplyAdagrad ApplyAdagradD ApplyFtrl ApplyFtrlD
        SGD""": ops.SameShape(category=Category.OTHER, statistics=range(1, 10)),
        """Data RefData NetOutput Aipp AippConfig AippData ImageData Sort BiasAddGrad BatchNormGrad
        BNTrainingUpdateGrad BNTrainingReduceGrad BNInferGrad LayerNormGrad LayerNormXBackprop
        LayerNormBetaGammaBackprop MaxPoolGrad MaxPoolGradWithArgmax AvgPoolGrad AvgPoolGradD
        SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits NLLLoss MseLoss
        SmoothL1Loss BinaryCrossEntropy HcomAllReduce HcomBroadcast
        GridSampler2D""": ops.Other(keeps_axes=True),
        """NoOp AtomicAddrClean MemSet Assert Print GetNext AssignVariableOp AssignAddVariableOp
        VarIsInitializedOp IsVariableInitialized TemporaryVariable DestroyTemporaryVariable RangeD
        RandomUniformInt DropOutGenMask DropOutGenMaskV3 Where NonZero Unique BroadcastGradientArgs
        DynamicStitch StridedSliceGrad StridedSliceGradD UnsortedSegmentSum UnsortedSegmentSumD
        ResizeBilinearV2Grad ResizeNearestNeighborV2Grad CropAndResize ROIAlign NMSWithMask
        NonMaxSuppressionV3 NonMaxSuppressionV6 BatchMultiClassNonMaxSuppression PriorBox PriorBoxD
        Proposal ProposalD Yolo SSDDetectionOutput HcomAllGather HcomReduceScatter HcomSend
        HcomReceive NPUAllocFloatStatus NPUGetFloatStatus NPUClearFloatStatus""": ops.Other(),
        # It wraps one op of the user's framework. With no operands, that has nothing to multiply.
        "FrameworkOp": lambda op: None if op.given() else ops.Other(),
        "Switch RefSwitch Enter RefEnter Exit RefExit LoopCond": ops.SameShape(
            category=Category.CONTROL
        ),
        """Merge RefMerge NextIteration RefNextIteration ControlTrigger StreamSwitch StreamMerge
        StreamActive Send Recv LabelSet LabelGotoEx LabelSwitchByIndex EndGraph""": ops.Control(),
        " ".join((*IFS, *CASES)): ops.Branch(),
        " ".join((*WHILES, "For")): ops.Loop(),
        # A call's body is a plain `BODY` where its results are not the op's outputs.
        " ".join(CALLS): lambda op: ops.Control() if op.node.bodies else ops.Call(),
    }
)
