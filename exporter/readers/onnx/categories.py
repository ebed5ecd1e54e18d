"""What the ops of ONNX and onnxruntime do, where their names do not say."""

from exporter.ir import Category

_NAMES = {
    Category.MATMUL: """MatMulInteger QLinearMatMul FusedMatMul FusedGemm QGemm MatMulNBits
        DynamicQuantizeMatMul MatMulIntegerToFloat""",
    Category.CONVOLUTION: "ConvInteger QLinearConv FusedConv DeformConv",
    Category.ATTENTION: "QAttention",
    Category.RECURRENT: "DynamicQuantizeLSTM",
    Category.EMBEDDING: "EmbedLayerNormalization",
    Category.NORMALIZATION: """LpNormalization MeanVarianceNormalization SkipLayerNormalization
        SimplifiedLayerNormalization SkipSimplifiedLayerNormalization""",
    Category.ACTIVATION: "ThresholdedRelu Hardmax Shrink FastGelu BiasGelu QuickGelu",
    Category.POOLING: "LpPool GlobalLpPool MaxRoiPool RoiAlign QLinearGlobalAveragePool",
    Category.ELEMENTWISE: """Sum Mean Max Min LessOrEqual GreaterOrEqual IsNaN IsInf Tan Asin Acos
        Atan Sinh Cosh Asinh Acosh Atanh BitShift BitwiseAnd BitwiseOr BitwiseXor BitwiseNot
        QuantizeLinear DequantizeLinear DynamicQuantizeLinear QLinearAdd QLinearMul""",
    Category.REDUCTION: "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare",
    Category.MOVEMENT: """GatherElements GatherND ScatterElements ScatterND CastLike DepthToSpace
        SpaceToDepth Compress ReverseSequence Trilu SplitToSequence ConcatFromSequence
        SequenceAt""",
    Category.SHAPE: "Shape Size",
    Category.CONTROL: "SequenceMap",
}
CATEGORIES = {name: category for category, names in _NAMES.items() for name in names.split()}
