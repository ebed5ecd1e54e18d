"""What TensorFlow's ops mean. Operands go by position, and a missing attribute has its default."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from exporter import ops
from exporter.ir import Category, Node, Shape
from exporter.ops import (
    EMPTY_LIST,
    Op,
    attr,
    dtype_like,
    join,
    operand,
)
from exporter.readers.tensorflow.definitions import known_ops

_NOT_REAL = {"string", "resource", "variant", "bool", "int32", "int64", "uint64"}


def _channel_axis(op: Op) -> int:
    first, last = ("NCHW", "NCDHW", "CHANNELS_FIRST"), ("NHWC", "NDHWC", "CHANNELS_LAST")
    axes = dict.fromkeys(first, 1) | dict.fromkeys(last, -1)
    return ops.choice(op.text(attr("data_format", "NHWC")), axes)(op)


def _in_space(setting: Any, width: int = 1) -> Callable[[Op], Sequence[int]]:
    """Return a setting without its entries for the batch and the channels."""

    def spatial(op: Op) -> Sequence[int]:
        every = op.wholes(setting) or (1,)
        return (every[2 * width :] if _channel_axis(op) == 1 else every[width:-width]) or every

    return spatial


def _padding(op: Op) -> str | Sequence[int]:
    name = op.text(attr("padding"))
    return _in_space(attr("explicit_paddings"), 2)(op) if name == "EXPLICIT" else name


def _window(size: Any = None, strides: Any = None) -> ops.Window:
    steps, dilations = _in_space(strides or attr("strides")), _in_space(attr("dilations", ()))
    return ops.Window(size and _in_space(size), steps, _padding, dilations, paired=True)


def _convolution(kernel: str, **settings: Any) -> ops.Convolution:
    return ops.Convolution(_window(), kernel=kernel, channel_axis=_channel_axis, **settings)


def _transposed(kernel: str) -> ops.Convolution:
    return _convolution(kernel, data=2, transposed=True, shapes=_told(0), keeps_axes=True)


def _told(which: int) -> Callable[[Op], Sequence[Shape]]:
    """Return the rule of an op that is given its output's shape."""
    return lambda op: [tuple(None if size == -1 else size for size in op.sizes(operand(which)))]


def _blocks(*, inverse: bool) -> ops.DepthToSpace:
    return ops.DepthToSpace(operand(1), inverse, True, operand(2), channel_axis=-1)


def _either(op: Op) -> Sequence[Shape]:
    return [reduce(join, map(op.tensor, op.given() or [0])).shape, ()]


def _stacked_list(op: Op) -> Sequence[Shape]:
    count, (length, *element) = op.whole(attr("num_elements", -1)), op.shape(0)
    return [(length if count < 0 else count, *element)]


def _is_update(op: Op) -> bool:
    """Tell an assignment that is not a variable's initialiser, or that of a checkpoint."""
    own = op.value(0).producer
    is_restored = op.table.source_of(op.value(1)).producer.op.startswith("Restore")
    return not (is_restored or op.node.scope == (*own.scope, own.name))


def _is_bookkeeping(node: Node) -> bool:
    """Tell an op of TensorFlow's own that touches no real number, and so has no product."""
    values = (*node.inputs, *node.outputs)
    return node.op in known_ops() and all(each and each.dtype in _NOT_REAL for each in values)


def _key(node: Node) -> str:
    return node.op if node.op in TABLE.entries or not _is_bookkeeping(node) else "bookkeeping"


_ARITHMETIC = {
    "Add AddV2 AddN AccumulateNV2": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "RealDiv Div": "divide",
    "FloorDiv": "floor_divide",
    "FloorMod Mod": "remainder",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Neg": "negate",
    "Abs": "abs",
    "Floor": "floor",
    "Ceil": "ceil",
    """Acos Acosh Angle Asin Asinh Atan Atan2 Atanh BesselI0 BesselI0e BesselI1 BesselI1e Betainc
    BitwiseAnd BitwiseOr BitwiseXor Complex ComplexAbs Conj Cos Cosh Digamma DivNoNan Erf Erfc
    Erfinv Exp Expm1 Igamma Igammac Imag Inv Invert LeftShift Lgamma Log Log1p MulNoNan Ndtri
    NextAfter Polygamma Pow Real Reciprocal RightShift Rint Round Rsqrt Sign Sin Sinh Sqrt Square
    SquaredDifference Tan TruncateDiv TruncateMod Xdivy Xlog1py Xlogy Zeta""": None,
}
_TESTS = {
    "Equal": "equal",
    "NotEqual": "not_equal",
    "Less": "less",
    "LessEqual": "less_equal",
    "Greater": "greater",
    "GreaterEqual": "greater_equal",
    "LogicalAnd": "and",
    "LogicalOr": "or",
    "LogicalNot": "not",
    "ApproximateEqual IsFinite IsInf IsNan": None,
}
_REDUCTIONS = {
    "Sum": "add",
    "Prod": "multiply",
    "Max": "maximum",
    "Min": "minimum",
    "Mean All Any EuclideanNorm": None,
}
_OPTIMIZERS = """GradientDescent Momentum KerasMomentum Adam AdamWithAmsgrad AdaMax Adadelta Adagrad
    AdagradV2 AdagradDA Ftrl FtrlV2 RMSProp CenteredRMSProp ProximalAdagrad ProximalGradientDescent
    AddSign PowerSign"""
_UPDATE = ops.Other(statistics=range(1, 10))
"""The variables after the first are the optimizer's own."""

TABLE: ops.OpTable = ops.OpTable(
    {
        # Products
        "MatMul _FusedMatMul SparseMatMul QuantizedMatMul QuantizedMatMulWithBias": ops.MatMul(
            1, attr("transpose_a", False), attr("transpose_b", False)
        ),
        "BatchMatMul BatchMatMulV2 BatchMatMulV3": ops.MatMul(
            1, attr("adj_x", False), attr("adj_y", False)
        ),
        "SparseTensorDenseMatMul": ops.Product("in1 * out0[-1]", data=3),
        "Einsum XlaEinsum": ops.Einsum(attr("equation")),
        "Conv Conv2D Conv3D _FusedConv2D _FusedConv3D QuantizedConv2D": _convolution("*IO"),
        """DepthwiseConv2dNative _FusedDepthwiseConv2dNative FusedDepthwiseConv2dNative
        QuantizedDepthwiseConv2D""": _convolution("*GO"),
        "FusedPadConv2D": ops.Convolution(weight=2, kernel="*IO", channel_axis=-1),
        "FusedResizeAndPadConv2D": ops.Convolution(weight=3, kernel="*IO", channel_axis=-1),
        "Conv2DBackpropInput Conv3DBackpropInputV2": _transposed("*OI"),
        "DepthwiseConv2dNativeBackpropInput": _transposed("*GI"),
        "Conv2DBackpropFilter Conv3DBackpropFilterV2": ops.Product(
            "in2 * out0[:-1]", category=Category.CONVOLUTION, shapes=_told(1)
        ),
        "DepthwiseConv2dNativeBackpropFilter": ops.Product(
            "in2 * out0[:2]", category=Category.CONVOLUTION, shapes=_told(1)
        ),
        "BlockLSTM BlockLSTMV2": ops.Recurrent([4], data=1),
        "LSTMBlockCell": ops.Recurrent([3]),
        "GRUBlockCell": ops.Recurrent([2, 3]),
        "CudnnRNN CudnnRNNV2 CudnnRNNV3": ops.Uncounted(
            category=Category.RECURRENT, keeps_axes=True
        ),
        """FFT FFT2D FFT3D IFFT IFFT2D IFFT3D Cholesky MatrixInverse MatrixExponential
        MatrixSquareRoot""": ops.Uncounted(shapes=lambda op: [op.shape(0)], keeps_axes=True),
        """RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D AudioSpectrogram Mfcc Eig SelfAdjointEigV2 Lu Qr
        Svd MatrixDeterminant LogMatrixDeterminant MatrixSolve MatrixSolveLs MatrixTriangularSolve
        XlaDot XlaDotV2 XlaConv XlaConvV2""": ops.Uncounted(keeps_axes=True),
        "SparseMatrixSparseMatMul SparseMatrixSparseCholesky": ops.Uncounted(),
        """PyFunc PyFuncStateless EagerPyFunc XlaCallModule XlaCustomCall XlaCustomCallV2
        TRTEngineOp""": ops.Uncounted("what {op} computes is unknown", keeps_axes=True),
        # Elementwise
        **{names: ops.Elementwise(function) for names, function in _ARITHMETIC.items()},
        **{names: ops.Comparison(function) for names, function in _TESTS.items()},
        "SelectV2": ops.Select(),
        "Select": ops.SameShape(data=1),
        "ClipByValue": ops.SameShape(settings=(1, 2)),
        """BiasAdd BiasAddV1 QuantizedBiasAdd AdjustContrastv2 AdjustHue AdjustSaturation HSVToRGB
        RGBToHSV Bucketize AsString Cross EluGrad LeakyReluGrad ReciprocalGrad Relu6Grad ReluGrad
        RsqrtGrad SeluGrad SigmoidGrad SoftplusGrad SoftsignGrad SqrtGrad TanhGrad""": (
            ops.SameShape()
        ),
        """Relu Relu6 LeakyRelu Prelu Elu Selu Sigmoid Tanh Softmax LogSoftmax Softplus
        Softsign""": ops.Activation(),
        """FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3
        _FusedBatchNormEx""": ops.Normalization(statistics=(3, 4)),
        "BatchNormWithGlobalNormalization": ops.Normalization(statistics=(1, 2)),
        "LRN": ops.Normalization(),
        """Dequantize QuantizeV2 Requantize FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars
        FakeQuantWithMinMaxVarsPerChannel QuantizeAndDequantize QuantizeAndDequantizeV2
        QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 UniformQuantize UniformDequantize
        UniformRequantize""": ops.Quantization(),
        """ZerosLike OnesLike MatrixBandPart MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3
        RandomShuffle ReverseSequence ReverseV2 Roll TensorScatterAdd TensorScatterMax
        TensorScatterMin TensorScatterSub TensorScatterUpdate TensorStridedSliceUpdate InplaceAdd
        InplaceSub InplaceUpdate XlaDynamicUpdateSlice""": ops.SameShape(
            category=Category.MOVEMENT
        ),
        # Reductions and windows
        **{
            names: ops.Reduction(operand(1), attr("keep_dims", False), function, True)
            for names, function in _REDUCTIONS.items()
        },
        "ArgMax ArgMin": ops.Reduction(operand(1)),
        "L2Loss": ops.Reduction(()),
        "Cumsum Cumprod CumulativeLogsumexp": ops.SameShape(category=Category.REDUCTION),
        "TopK TopKV2": ops.TopK(operand(1, attr("k")), -1),
        """MaxPool MaxPool3D MaxPoolWithArgmax AvgPool
        AvgPool3D""": ops.Pooling(_window(attr("ksize")), channel_axis=_channel_axis),
        "MaxPoolV2": ops.Pooling(_window(operand(1), operand(2)), channel_axis=_channel_axis),
        """Dilation2D FractionalAvgPool FractionalMaxPool QuantizedAvgPool
        QuantizedMaxPool""": ops.Pooling(channel_axis=-1),
        """ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor
        ScaleAndTranslate""": ops.Resize(operand(1), channel_axis=-1),
        "ImageProjectiveTransformV2 ImageProjectiveTransformV3": ops.Resize(
            operand(2), channel_axis=-1
        ),
        "DepthToSpace": ops.DepthToSpace(attr("block_size"), channel_axis=_channel_axis),
        "SpaceToDepth": ops.DepthToSpace(attr("block_size"), True, channel_axis=_channel_axis),
        "BatchToSpaceND": _blocks(inverse=False),
        "SpaceToBatchND": _blocks(inverse=True),
        # Movement
        """Identity RefIdentity ReadVariableOp StopGradient PreventGradient Snapshot DeepCopy
        GuaranteeConst CheckNumerics CheckNumericsV2 EnsureShape Print XlaSharding
        TensorListFromTensor""": ops.Identity(),
        "PlaceholderWithDefault": ops.Other(keeps_axes=True),
        "IdentityN": ops.Movement(
            shapes=lambda op: [op.tensor(each).shape for each in range(len(op.node.inputs))],
            dtype=lambda op: [op.tensor(each).dtype for each in range(len(op.node.inputs))],
        ),
        "Cast": ops.Cast(),
        "Reshape QuantizedReshape": ops.Reshape(operand(1)),
        "Squeeze": ops.Squeeze(attr("squeeze_dims", ())),
        "ExpandDims": ops.Unsqueeze(operand(1)),
        "Transpose ConjugateTranspose": ops.Transpose(operand(1)),
        "Concat": ops.Concat(operand(0), slice(1, None)),
        "ConcatV2": ops.Concat(operand(-1), slice(-1)),
        "Pack": ops.Stack(attr("axis", 0)),
        "Unpack": ops.Unstack(attr("axis", 0)),
        "Split": ops.Split(operand(0), data=1),
        "SplitV": ops.Split(operand(2), operand(1)),
        "Slice": ops.Slice(operand(1), lengths=operand(2)),
        "StridedSlice": ops.StridedSlice(operand(1), operand(2), operand(3)),
        "Gather GatherV2": ops.Gather(operand(2, 0), batch_axes=attr("batch_dims", 0)),
        "ResourceGather": ops.Gather(
            attr("batch_dims", 0),
            batch_axes=attr("batch_dims", 0),
            category=Category.EMBEDDING,
            keeps_axes=True,
        ),
        "GatherNd ResourceGatherNd": ops.GatherND(),
        "ScatterNd": ops.Movement(data=1, shapes=_told(2)),
        "Tile": ops.Tile(operand(1)),
        "BroadcastTo": ops.Expand(operand(1)),
        "Pad PadV2 MirrorPad": ops.Pad(operand(1), paired=True),
        "OneHot": ops.OneHot(operand(1), attr("axis", -1)),
        # Shapes, and tensors that are made from them
        "Shape VariableShape": ops.ShapeOf(),
        "Size": ops.SizeOf(),
        "Rank": ops.Fill((), lambda op: len(op.shape(0)), dtype="int32", category=Category.SHAPE),
        "ShapeN": ops.Other(category=Category.SHAPE),
        "Fill": ops.Fill(operand(0), operand(1), dtype=dtype_like(1)),
        """Empty RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal
        ParameterizedTruncatedNormal StatelessRandomNormal StatelessRandomNormalV2
        StatelessRandomUniform StatelessRandomUniformV2 StatelessRandomUniformInt
        StatelessRandomUniformIntV2 StatelessTruncatedNormal StatelessTruncatedNormalV2
        StridedSliceGrad""": ops.Fill(operand(0)),
        "Range": ops.Range(operand(0), operand(1), operand(2)),
        "Where": ops.Other(shapes=lambda op: [(None, len(op.shape(0)))]),
        # A list stands for its elements, stacked.
        "TensorListReserve EmptyTensorList": ops.Other(dtype=EMPTY_LIST.dtype),
        "TensorListGetItem": ops.Movement(shapes=lambda op: [op.shape(0)[1:]]),
        "TensorListSetItem": ops.Movement(data=2, shapes=lambda op: [(None, *op.shape(2))]),
        "TensorListPushBack": ops.Movement(data=1, shapes=lambda op: [(None, *op.shape(1))]),
        "TensorListStack": ops.Movement(shapes=_stacked_list),
        # Control
        "PartitionedCall StatefulPartitionedCall BatchFunction": ops.Call(),
        "If StatelessIf _If Case StatelessCase": ops.Branch(),
        "While StatelessWhile _While": ops.Loop(),
        """Switch RefSwitch _SwitchN Enter RefEnter Exit RefExit NextIteration RefNextIteration
        LoopCond""": ops.Control(shapes=lambda op: [op.shape(0)] * len(op.node.outputs)),
        "Merge RefMerge": ops.Control(shapes=_either),
        "NoOp ControlTrigger Assert": ops.Control(),
        # These multiply nothing, and leave the length of an unknown axis alone.
        """SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits
        CTCLoss CTCLossV2 InTopK InTopKV2 NthElement LowerBound UpperBound Bitcast Multinomial
        StatelessMultinomial ExtractImagePatches ExtractVolumePatches ExtractGlimpse
        ExtractGlimpseV2 DrawBoundingBoxes DrawBoundingBoxesV2 CombinedNonMaxSuppression MatrixDiag
        MatrixDiagV2 MatrixDiagV3 MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3 QuantizedAdd
        QuantizedMul QuantizedRelu QuantizedRelu6 QuantizeDownAndShrinkRange RequantizationRange
        AvgPoolGrad AvgPool3DGrad MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad BiasAddGrad LRNGrad
        FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3 ResizeBilinearGrad
        ResizeBicubicGrad ResizeNearestNeighborGrad MirrorPadGrad FakeQuantWithMinMaxArgsGradient
        FakeQuantWithMinMaxVarsGradient CollectiveReduce CollectiveReduceV2 CrossReplicaSum
        NcclAllReduce ParseExample ParseExampleV2 DecodeRaw DecodeCSV StringToNumber LookupTableFind
        LookupTableFindV2 StringToHashBucket StringToHashBucketFast StringToHashBucketStrong
        StringJoin StringLength StringLower StringUpper StringStrip StaticRegexReplace
        RegexReplace""": ops.Other(keeps_axes=True),
        "Assign AssignVariableOp": ops.Assignment(_is_update),
        """AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp CountUpTo ScatterAdd
        ScatterSub ScatterUpdate ScatterNdAdd ScatterNdSub ScatterNdUpdate StridedSliceAssign
        ResourceScatterAdd ResourceScatterSub ResourceScatterUpdate ResourceScatterNdAdd
        ResourceScatterNdSub ResourceScatterNdUpdate
        ResourceStridedSliceAssign""": ops.Assignment(),
        """Save SaveV2 SaveSlices VarIsInitializedOp IsVariableInitialized DisableCopyOnRead
        DestroyResourceOp""": ops.Assignment(updates=False),
        # These multiply nothing either.
        """bookkeeping TemporaryVariable DestroyTemporaryVariable _ReadVariablesOp Restore RestoreV2
        RestoreSlice ScalarSummary HistogramSummary ImageSummary AudioSummary AudioSummaryV2
        TensorSummary TensorSummaryV2 WriteSummary WriteScalarSummary WriteHistogramSummary
        WriteImageSummary StringFormat SerializeTensor ParseTensor ParseSingleExample
        ParseSequenceExample ParseSequenceExampleV2 ParseSingleSequenceExample DecodeBmp DecodeGif
        DecodeImage DecodeJpeg DecodePng DecodeWav DecodeAndCropJpeg EncodeJpeg EncodePng EncodeWav
        IteratorGetNext IteratorGetNextSync TensorDataset TensorSliceDataset OptionalFromValue
        OptionalGetValue FakeParam QueueEnqueue QueueEnqueueV2 QueueEnqueueMany QueueEnqueueManyV2
        QueueDequeue QueueDequeueV2 QueueDequeueMany QueueDequeueManyV2 QueueDequeueUpTo
        QueueDequeueUpToV2 StackPushV2 StackPopV2 TensorArrayV3 TensorArrayReadV3 TensorArrayWriteV3
        TensorArrayGatherV3 TensorArrayScatterV3 TensorArrayConcatV3 TensorArraySplitV3
        TensorArraySizeV3 TensorArrayGradV3 TensorListPopBack TensorListConcat TensorListConcatV2
        TensorListGather TensorListScatter TensorListScatterV2 TensorListScatterIntoExistingList
        TensorListSplit LookupTableImportV2 LookupTableInsertV2 LookupTableExportV2
        InitializeTableV2 Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2 ListDiff Bincount
        DenseBincount HistogramFixedWidth DynamicPartition DynamicStitch ParallelDynamicStitch
        SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum SegmentSumV2 UnsortedSegmentMax
        UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum SparseSegmentMean SparseSegmentSum
        SparseSegmentSqrtN SparseToDense SparseFillEmptyRows SparseReorder SparseConcat SparseSlice
        SparseAdd SparseReduceSum SparseSoftmax SparseDenseCwiseAdd SparseDenseCwiseMul
        SparseTensorDenseAdd SparseTensor RaggedTensor RaggedGather RaggedRange RaggedTensorToSparse
        RaggedTensorToTensor RaggedTensorToVariant RaggedTensorFromVariant NonMaxSuppression
        NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5
        CropAndResize CropAndResizeGradImage CropAndResizeGradBoxes SampleDistortedBoundingBox
        SampleDistortedBoundingBoxV2 CTCGreedyDecoder CTCBeamSearchDecoder EditDistance Diag
        DiagPart LinSpace Reverse BatchToSpace SpaceToBatch XlaDynamicSlice RandomGamma
        RandomPoissonV2 StatelessRandomGammaV3 StatelessRandomBinomial StatelessShuffle
        LogUniformCandidateSampler UniformCandidateSampler ComputeAccidentalHits Placeholder
        PlaceholderV2 _Arg _Retval _Recv _Send _HostRecv _HostSend""": ops.Other(),
        **{
            f"Apply{x} SparseApply{x} ResourceApply{x} ResourceSparseApply{x}": _UPDATE
            for x in _OPTIMIZERS.split()
        },
    },
    _key,
)
