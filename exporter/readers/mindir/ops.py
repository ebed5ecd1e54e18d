"""What we know of MindSpore's primitives."""

from __future__ import annotations

from exporter import ops
from exporter.ir import Category, Graph, Node
from exporter.ops import Op, OpKind, attr, operand


def _key(node: Node) -> str:
    """Name the variants of `mindspore.mint` as the plain primitives, whose work they do."""
    return node.op.removeprefix("Inplace").removesuffix("View").removesuffix("Ext")


def _lstm(op: Op) -> OpKind:
    if op.node.attrs.get("proj_size"):
        return ops.Uncounted(category=Category.RECURRENT)
    directions = 1 + op.flag(attr("bidirectional"))
    return ops.Recurrent(
        gates=4, hidden=attr("hidden_size"), layers=attr("num_layers"), directions=directions
    )


def _sequence_axis(op: Op) -> int:
    """Find the keys in a layout such as `BNSD`, which a file names or numbers."""
    layout = op.get(attr("input_layout"))
    return op.text(_ATTENTION_LAYOUTS.get(layout, layout)).index("S")


_ATTENTION_LAYOUTS = {0: "BSH", 1: "BNSD", 2: "SBH", 3: "BSND"}
_AXIS = attr("axis", attr("dim"))

TABLE = ops.OpTable(
    {
        "MatMul BatchMatMul Mm Mv Dot": ops.MatMul(transposes_left=attr("transpose_a", False)),
        "Dense": ops.Linear(),
        "Addmm Addmv Baddbmm": ops.MatMul(data=1, right=2),
        "Einsum": ops.Einsum(attr("equation")),
        "Conv1D Conv2D Conv3D Conv1DPadding Conv2DPadding Conv3DPadding": ops.Convolution(),
        """Conv2DTranspose Conv3DTranspose Conv2DBackpropInput
        ConvTranspose2D""": ops.Convolution(kernel="IO*", transposed=True),
        "Convolution": ops.Convolution(
            kernel=lambda op: "IO*" if op.flag(attr("transposed")) else "OI*",
            transposed=attr("transposed"),
        ),
        "DepthwiseConv2dNative": ops.Convolution(kernel="OG*"),
        "Conv3DBackpropInput": ops.Convolution(data=1, weight=0, kernel="IO*", transposed=True),
        # Each element of the incoming gradient meets one filter, as in the forward pass.
        "Conv2DBackpropFilter": ops.Product("in0 * out0[1:]", category=Category.CONVOLUTION),
        "Conv3DBackpropFilter": ops.Product("in1 * out0[1:]", category=Category.CONVOLUTION),
        "LSTM": _lstm,
        "DynamicRNN": ops.Recurrent([1]),
        "DynamicGRUV2": ops.Recurrent([1, 2]),
        "FlashAttentionScore": ops.Attention(key_axes=_sequence_axis, mixed="out3"),
        "PromptFlashAttention": ops.Attention(key_axes=_sequence_axis),
        "IncreFlashAttention": ops.Uncounted(category=Category.ATTENTION),
        "Embedding": ops.Embedding(),
        "EmbeddingLookup": ops.Embedding(data=1, weight=0),
        """BatchNorm SyncBatchNorm LayerNorm LayerNormV3 GroupNorm InstanceNorm RmsNorm AddRmsNorm
        L2Normalize LRN""": ops.Normalization(),
        """ReLU ReLU6 LeakyReLU PReLU Elu SeLU CeLU GeLU Gelu FastGeLU SiLU Mish Sigmoid LogSigmoid
        HSigmoid HSwish HShrink SoftShrink Hardtanh Tanh Softmax LogSoftmax Softplus Softsign
        Threshold""": ops.Activation(),
        "GLU Swiglu": ops.GatedActivation(_AXIS),
        """MaxPool MaxPool3D MaxPoolWithArgmax MaxPoolWithArgmaxV2 MaxPoolWithIndices
        AvgPool AvgPool1D AvgPool2D AvgPool3D AdaptiveAvgPool1D AdaptiveAvgPool2D AdaptiveAvgPool3D
        AdaptiveMaxPool1D AdaptiveMaxPool2D AdaptiveMaxPool3D""": ops.Pooling(),
        """Add AddN AddScalar BiasAdd Sub SubScalar Mul Muls Div Divs RealDiv DivNoNan FloorDiv Mod
        FloorMod Pow PowTensorScalar PowScalarTensor Neg Abs Exp Expm1 Log Log1p Log2 Log10 Sqrt
        Rsqrt Square SquaredDifference Reciprocal Erf Erfc Sin Cos Tan Asin ACos Atan Atan2 Sinh
        Cosh Floor Ceil Round Trunc Sign Maximum Minimum ClampScalar ClampTensor Select MaskedFill
        Lerp Equal NotEqual Less LessEqual Greater GreaterEqual GreaterEqualScalar LogicalAnd
        LogicalOr LogicalNot LogicalXor IsFinite IsNan IsInf NanToNum Dropout Dropout2D
        DropoutDoMask Tril Triu RotaryPositionEmbedding ScalarAdd ScalarSub ScalarMul ScalarDiv
        ScalarFloorDiv ScalarMod ScalarEq ScalarLt ScalarLe ScalarGt ScalarGe ScalarBool
        BoolNot""": ops.Elementwise(),
        """ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceAll ReduceAny ReduceStd Sum
        Mean Prod Max Min MaxDim MinDim Var Std Norm LpNorm LogSumExp Argmax Argmin ArgMax ArgMin
        ArgMaxWithValue ArgMinWithValue CumSum Cumsum CumProd""": ops.Reduction(),
        "TopK Topk": ops.TopK(operand(1), lambda op: -1 if op.node.op == "TopK" else None),
        "Reshape Flatten Squeeze ExpandDims Unsqueeze": ops.View(),
        "Transpose DepthToSpace SpaceToDepth PixelShuffle ChannelShuffle": ops.Rearrangement(),
        "Identity TensorMove Contiguous Clone StopGradient": ops.Identity(),
        "Cast": ops.Cast(),
        "Concat": ops.Concat(_AXIS),
        "Stack": ops.Stack(_AXIS),
        "Unstack": ops.Unstack(_AXIS),
        "Split": ops.Split(_AXIS),
        "SplitTensor SplitWithSize": ops.Split(attr("dim", operand(2)), None),
        "Slice": ops.Slice(operand(1), lengths=operand(2)),
        "StridedSlice": ops.StridedSlice(attr("begin"), attr("end"), attr("strides")),
        "Gather": ops.Gather(_AXIS, batch_axes=attr("batch_dims", 0)),
        "GatherNd": ops.GatherND(),
        "GatherD": ops.SameShape(data=2, category=Category.MOVEMENT),
        "Tile": ops.Tile(operand(1)),
        "BroadcastTo": ops.Expand(attr("shape")),
        """Pad PadV3 MirrorPad ConstantPadND Chunk Narrow Index IndexSelect Repeat MaskedSelect
        ScatterNd TupleToTensor ScalarToTensor TensorToScalar TensorToTuple""": ops.Movement(),
        """ResizeBilinearV2 ResizeBicubic ResizeNearestNeighbor ResizeNearestNeighborV2
        UpsampleNearest2D UpsampleBilinear2D UpsampleBicubic2D""": ops.Resize(),
        "Shape TensorShape DynamicShape Rank Size": ops.Other(category=Category.SHAPE),
        "ZerosLike OnesLike": ops.SameShape(category=Category.SHAPE),
        """OneHot Sort ReverseV2 Roll Scatter TensorScatterUpdate TensorScatterElements Copy Assign
        AssignAdd AssignSub GridSampler2D FakeQuantPerLayer FakeQuantPerChannel NLLLoss MSELoss
        SmoothL1Loss BinaryCrossEntropy BCEWithLogitsLoss SoftmaxCrossEntropyWithLogits
        SparseSoftmaxCrossEntropyWithLogits SigmoidCrossEntropyWithLogits ReluGrad BiasAddGrad
        BatchNormGrad LayerNormGrad MaxPoolGrad AvgPoolGrad GeLUGrad SigmoidGrad TanhGrad
        DropoutGrad""": ops.Other(keeps_axes=True),
        """Fill FillV2 FillScalar Zeros Ones Empty Eye Range Arange StandardNormal UniformReal
        UniformInt DropoutGenMask NonZero Unique NMSWithMask ROIAlign CropAndResize
        UnsortedSegmentSum Print TupleGetItem AllReduce AllGather ReduceScatter""": ops.Other(),
        """Adam AdamWeightDecay SGD ApplyMomentum ApplyAdagrad
        ApplyRMSProp""": ops.Other(statistics=range(1, 10)),
        "Switch": lambda op: ops.Branch() if op.node.bodies else ops.Control(),
        "SwitchLayer": ops.Branch(),
        "While": ops.Loop(),
        "Call": ops.Call(),
        "Merge": ops.Control(),
    },
    _key,
)

# Most primitives take their settings as operands, which the file does not name. `_` is a tensor.
_SIGNATURES = {
    "MatMul BatchMatMul": "_ _ transpose_a transpose_b",
    "BiasAdd": "_ _ data_format",
    "BatchNorm": "_ _ _ _ _ is_training epsilon momentum data_format",
    "BatchNormExt": "_ _ _ _ _ training momentum epsilon",
    "LayerNorm": "_ _ _ begin_norm_axis begin_params_axis epsilon",
    "LayerNormExt": "_ normalized_shape _ _ eps",
    "GroupNorm": "_ num_groups _ _ eps",
    "RmsNorm": "_ _ epsilon",
    "Conv2DExt Conv2DPadding": "_ _ _ stride padding dilation groups",
    "Convolution": "_ _ _ stride padding dilation transposed output_padding groups",
    "ConvTranspose2D": "_ _ _ stride padding output_padding groups dilation",
    "FlashAttentionScore": """_ _ _ _ _ _ _ _ _ _ head_num keep_prob scale_value pre_tokens
        next_tokens inner_precise input_layout sparse_mode""",
    "AvgPool": "_ kernel_size strides pad_mode data_format",
    "Embedding": "_ _ padding_idx max_norm norm_type scale_grad_by_freq",
    "Dropout": "_ keep_prob seed0 seed1",
    "Softmax LogSoftmax Concat ExpandDims Squeeze": "_ axis",
    "Split": "_ axis output_num",
    "SplitTensor": "_ split_size dim",
    "Reshape BroadcastTo": "_ shape",
    "Transpose": "_ dims",
    "TransposeExtView": "_ dim0 dim1",
    "FlattenExt": "_ start_dim end_dim",
    "StackExt": "_ dim",
    "Cast": "_ type_id",
    "Gather": "_ _ axis batch_dims",
    "StridedSlice": """_ begin end strides begin_mask end_mask ellipsis_mask new_axis_mask
        shrink_axis_mask""",
    "ReduceMean ReduceMax ReduceMin ReduceProd": "_ axis keep_dims",
    "ReduceSum": "_ axis keep_dims skip_mode",
    "SumExt MeanExt": "_ dim keepdim type_id",
    "ArgMaxExt": "_ dim keepdim",
}
_SETTINGS = {op: names.split() for ops, names in _SIGNATURES.items() for op in ops.split()}

INTERNAL_SETTINGS = frozenset({"input_names", "output_names", "side_effect_propagate"})


def setting_names(op: str, operands: int) -> list[str | None]:
    """Return, for each operand, the setting that it is. Another release's signature gives none."""
    names = _SETTINGS.get(op, [])
    if len(names) != operands:
        return [None] * operands
    return [None if name == "_" else name for name in names]


STATISTICS = ("moving_mean", "moving_variance", "running_mean", "running_var")


def add_work(graph: Graph) -> None:
    """Say how each node is counted. The file keeps statistics and state as parameters."""
    TABLE.add_work(graph)
    ops.mark_state(graph, TABLE)
