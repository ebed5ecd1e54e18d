"""CNTK's primitives: their names, what they do, and what their operands are."""

from __future__ import annotations

from exporter.ir import Category
from exporter.readers.toolkit.categories import categorise

# An op's id is its position here. Ten to a paragraph.
_NAMES = """
    Negate Sigmoid Tanh ReLU Exp Log Sqrt Floor Abs Reciprocal

    Softmax Hardmax TransposeAxes Where Slice Dropout Reshape Pooling SumAll Plus

    Minus ElementTimes Equal NotEqual Less LessEqual Greater GreaterEqual PackedIndex GatherPacked

    ScatterPacked Times TransposeTimes Convolution SquaredError CrossEntropyWithSoftmax
    ClassificationError PastValue FutureValue ReduceElements

    BatchNormalization Clip Select Splice Combine RandomSample RandomSampleInclusionFrequency
    ROIPooling Logistic OptimizedRNNStack

    ReconcileDynamicAxis LogSoftmax LogPlus CosDistance Sin Cos Pass Block Unpooling LambdaRank

    NDCG EditDistanceError NoOp LabelsToGraph StopGradient ELU ForwardBackward
    CosDistanceWithNegativeSamples OneHotOp Pow

    ToSequenceOp ToSequenceLike UnpackSequenceOp Assign Gather StableSigmoid RandomDistribution
    Sinh Cosh UnpackBatchAxis

    ToBatch Asin Acos Pad Crop Atanh Asinh TopK Squeeze ConstantOp

    LatticeSequenceWithSoftmax Cast EyeLikeOp CustomProxyOp StraightThrough Tan Atan
    ConvolutionSequenceShape
"""
OPS = tuple(_NAMES.split())

_BY_CATEGORY = {
    Category.MATMUL: "Times TransposeTimes",
    Category.RECURRENT: "OptimizedRNNStack",
    Category.ACTIVATION: "StableSigmoid Hardmax StraightThrough",
    Category.POOLING: "ROIPooling Unpooling",
    Category.ELEMENTWISE: """Negate Plus Minus ElementTimes LogPlus Sinh Cosh Asin Acos Atanh Asinh
        Tan Atan""",
    Category.REDUCTION: """SumAll ReduceElements CosDistance SquaredError CrossEntropyWithSoftmax
        ClassificationError Logistic""",
    Category.MOVEMENT: """TransposeAxes Splice Where PackedIndex GatherPacked ScatterPacked
        ReconcileDynamicAxis Pass NoOp StopGradient OneHotOp ToSequenceOp ToSequenceLike
        UnpackSequenceOp UnpackBatchAxis ToBatch Crop""",
    Category.SHAPE: "ConstantOp EyeLikeOp ConvolutionSequenceShape",
    Category.CONTROL: "PastValue FutureValue",
}
_CATEGORIES = {op: category for category, ops in _BY_CATEGORY.items() for op in ops.split()}

OPERAND_NAMES = {
    "BatchNormalization": ("input", "scale", "bias", "mean", "variance", "count"),
    "Clip": ("input", "min", "max"),
    "Convolution": ("kernel", "input"),
    "FutureValue": ("input", "initial_state"),
    "Gather": ("indices", "table"),
    "OptimizedRNNStack": ("input", "weights"),
    "PastValue": ("input", "initial_state"),
    "Times": ("right", "left"),
    "TransposeTimes": ("right", "left"),
}
"""In stored order. `left` and `right` are the arguments of Python's `times`."""


def op_name(op_id: int) -> str:
    """Return the name of a primitive."""
    return OPS[op_id] if 0 <= op_id < len(OPS) else f"unknown({op_id})"


def category(op: str) -> Category:
    """Return what a primitive does."""
    return categorise(op, _CATEGORIES)
