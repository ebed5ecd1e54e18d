"""What each of CNTK's primitives is.

Shape rules see only the static axes, in Python's order, and settings as `settings.py` turns them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from exporter import ops
from exporter.ir import Category, Dim, Graph, Shape, dims
from exporter.ir.tensors import HIGHEST_RANK
from exporter.ops import (
    Op,
    OpKind,
    Sizes,
    attr,
    broadcast,
    known,
    mark_constant_weights,
    replaced,
    reshaped,
    shape_like,
)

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

LEADING_AXIS = "EndStaticAxis"
"""Stands for a new axis, before all static ones."""

LOSSES = """SumAll SquaredError CrossEntropyWithSoftmax ClassificationError Logistic LambdaRank NDCG
    EditDistanceError ForwardBackward LatticeSequenceWithSoftmax"""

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


def add_work(graph: Graph) -> None:
    """Say how each node is counted. A frozen clone of a model has its weights as constants."""
    TABLE.add_work(graph)
    mark_constant_weights(graph, TABLE)


def sums_sequence(op: Op) -> bool:
    """Tell a product that also sums over the sequence axis."""
    return op.node.attrs.get("inferInputRankToMap") == -2


def _listed(name: str, default: object = ()) -> Callable[[Op], Sequence[Any]]:
    """Return a setting that an op gives for one axis, or for several."""
    return lambda op: op.listed(attr(f"{name}Vec", attr(name, default)))


def _axis(op: Op, name: str, rank: int) -> int:
    """Return an axis, counted from the end. It may lie before the first."""
    axis = -rank - 1 if op.get(attr(name)) == LEADING_AXIS else op.whole(attr(name))
    return axis if -HIGHEST_RANK < axis < 0 else op.axis(axis, rank) - rank


def _static_axes(op: Op) -> Sequence[int]:
    rank, axes = len(op.shape(0)), _listed("axis")(op)
    if "AllStaticAxes" in axes or "AllAxes" in axes:
        return range(rank)
    return [axis for axis in axes if isinstance(axis, int) and axis >= -rank]


def _widened(shape: Sizes, rank: int) -> Sizes:
    return (1,) * (rank - len(shape)) + shape


def _summed(op: Op) -> Sequence[int]:
    """Return the axes of `right` that the output lacks. A sparse `left` makes it a lookup."""
    shape, left = op.shape(0), op.node.inputs[op.position(1)]
    dynamic = sum(isinstance(size, str) for size in shape)
    summed = range(dynamic - sums_sequence(op), len(shape) - op.whole(attr("outputRank")))
    return () if left and left.producer.attrs.get("sparse") else summed


def _times(op: Op) -> list[Shape]:
    right, left = op.shape(0), op.shape(1)
    summed = op.axis(len(right) - op.whole(attr("outputRank")), len(right) + 1)
    return [(*left[: max(len(left) - summed, 0)], *right[summed:])]


def _window(op: Op, size: Sizes, is_dilated: bool = True) -> ops.Window:
    """Return the window. A setting's first entry also holds for the axes before it."""

    def per_axis(name: str, default: int) -> Sequence[int]:
        given = op.wholes(attr(name, ())) or (default,)
        return (given[:1] * len(size) + given)[len(given) :]

    dilations = per_axis("dilation" if is_dilated else "", 1)
    pads = (per_axis(name, 0) for name in ("lowerPad", "upperPad", "autoPadding"))
    padding = [
        amount
        for length, dilation, lower, upper, is_automatic in zip(size, dilations, *pads, strict=True)
        for amount in (
            (0, dims.multiply(dims.add(length, -1), dilation)) if is_automatic else (lower, upper)
        )
    ]
    rounding = "ceil_always" if op.node.attrs.get("ceilOutDim") else "floor"
    return ops.Window(
        lambda _: size, per_axis("strides", 1), lambda _: padding, dilations, rounding, True
    )


def _convolution(op: Op) -> list[Shape]:
    """Slide along the channels too. Usually the window covers them, and leaves one position."""
    (filters, depth, *size), shape = op.shape(0), op.shape(1)
    if not op.flag(attr("transpose")):
        window = _window(op, (dims.multiply(depth, op.whole(attr("groups", 1))), *size))
        positions, *space = window.slide(op, shape)
        return [(dims.multiply(positions, filters), *space)]
    if (stated := op.sizes(attr("outputShape", 0)))[-1] not in (0, *_UNKNOWN_SHAPE):
        return [stated]
    # CNTK sizes a transposed convolution as if it were not dilated.
    return [_window(op, (depth, *size), is_dilated=False).spread(op, (1, *shape[1:]))]


def _pooling(op: Op) -> list[Shape]:
    """Pass through the axes before the window and its strides."""
    shape, size = op.shape(0), op.sizes(attr("poolingWindowShape"))
    if size == _UNKNOWN_SHAPE:
        return [*ops.AdaptivePooling(channel_axis=0).output_shapes(op)]
    size = _widened(size, len(op.wholes(attr("strides"))))
    return [(*shape[: -len(size)], *_window(op, size).slide(op, shape[-len(size) :]))]


def _reshape_target(op: Op) -> Sequence[Dim]:
    """Replace only the axes between two bounds."""
    shape, attrs = op.shape(0), op.node.attrs
    start, end = (
        len(shape) + 1 + _axis(op, name, len(shape)) if name in attrs else default
        for name, default in (("endAxis", 0), ("beginAxis", len(shape)))
    )
    return (*shape[:start], *reshaped(shape[start:end], op.sizes(attr("newShape"))), *shape[end:])


def _splice(op: Op) -> list[Shape]:
    """Broadcast the other axes."""
    shapes = [op.shape(each) for each in op.given()]
    axis = _axis(op, "axis", rank := max(map(len, shapes)))
    shapes = [_widened(each, rank := max(rank, -axis)) for each in shapes]
    length = dims.add(*(each[axis] for each in shapes))
    return [broadcast(known(replaced(each, rank + axis, length)) for each in shapes)]


def _transpose(op: Op) -> list[Shape]:
    """Add axes where a swap names some that the operand lacks."""
    shape = op.shape(0)
    if "axisVec" in op.node.attrs:
        moved = op.axes(attr("axisVec"), len(shape))
        return [(*shape[: -len(moved)], *(shape[axis] for axis in moved))]
    first, second = (_axis(op, name, len(shape)) for name in ("axis1", "axis2"))
    sizes = list(_widened(shape, -min(first, second)))
    sizes[first], sizes[second] = sizes[second], sizes[first]
    return [tuple(sizes)]


def _moved(rule: Callable[[Op], Shape]) -> OpKind:
    return ops.Movement(shapes=lambda op: [rule(op)])


_UNKNOWN_SHAPE = (-2,)
_GATES = {"lstm": 4, "gru": 3, "rnnTanh": 1, "rnnReLU": 1}

TABLE = ops.OpTable(
    {
        "Times": ops.Contraction(_summed, shapes=_times),
        "TransposeTimes": ops.Linear(
            lambda op: op.sizes((1, *op.shape(0)))[-2], data=1, weight=0, bias=None
        ),
        "Convolution": ops.Convolution(
            data=1,
            weight=0,
            kernel=lambda op: "IO*" if op.flag(attr("transpose")) else "OI*",
            transposed=attr("transpose"),
            shapes=_convolution,
        ),
        "OptimizedRNNStack": ops.Recurrent(
            gates=lambda op: _GATES[op.text(attr("recurrentOp"))],
            hidden=attr("hiddenSize"),
            layers=attr("numLayers"),
            directions=lambda op: 1 + op.flag(attr("bidirectional")),
        ),
        "BatchNormalization": ops.Normalization(statistics=[3, 4], settings=[5]),
        "Pooling": ops.Pooling(shapes=_pooling),
        "Unpooling": ops.SameShape(data=1, category=Category.POOLING),
        "ROIPooling": ops.Pooling(
            shapes=lambda op: [
                (op.shape(1)[-2], op.shape(0)[-3], *op.sizes(attr("roiOutputShape")))
            ]
        ),
        """Sigmoid StableSigmoid Tanh ReLU ELU Softmax LogSoftmax Hardmax
        StraightThrough""": ops.Activation(),
        """Negate Exp Log Sqrt Floor Abs Reciprocal Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Atanh
        Plus Minus ElementTimes LogPlus Pow Equal NotEqual Less LessEqual Greater GreaterEqual Clip
        Select Dropout""": ops.Elementwise(),
        "PastValue FutureValue": ops.Elementwise(category=Category.CONTROL),
        "ReduceElements": ops.Reduction(
            _static_axes, attr("reductionKeepDimensions", True), empty_keeps_all=True
        ),
        f"{LOSSES} CosDistance": ops.Reduction(()),
        "TopK": ops.TopK(attr("numItems"), attr("axis")),
        "Pass NoOp StopGradient": ops.Identity(),
        "Cast": ops.Cast(),
        "Reshape": ops.Reshape(_reshape_target),
        "Squeeze": ops.Squeeze(_static_axes, checks=True),
        "TransposeAxes": ops.Transpose(shapes=_transpose),
        "Splice": ops.Concat(shapes=_splice),
        "Slice": ops.Slice(
            _listed("beginIndex"),
            lambda op: [end or ops.END for end in _listed("endIndex")(op)],
            lambda op: [abs(step) for step in op.wholes(_listed("sliceStrides", 1))],
            _listed("axis"),
        ),
        "Pad": ops.Pad(lambda op: op.sizes(attr("paddingHead")) + op.sizes(attr("paddingFoot"))),
        "Gather": ops.Gather(0, data=1, indices=0),
        "OneHotOp": ops.OneHot(
            attr("numClass"),
            lambda op: max(_axis(op, "onehotAxis", rank := len(op.shape(0)) + 1), -rank),
        ),
        "Crop": _moved(lambda op: (*op.shape(0)[:-2], *op.shape(1)[-2:])),
        # These change the dynamic axes, or trade one for the first static axis.
        "ReconcileDynamicAxis GatherPacked ScatterPacked": _moved(shape_like(0)),
        "PackedIndex Assign": _moved(shape_like(1)),
        "Where": _moved(lambda _: ()),
        "ToSequenceOp ToSequenceLike ToBatch": _moved(lambda op: op.shape(0)[1:]),
        "UnpackBatchAxis": _moved(lambda op: (None, *op.shape(0))),
        "UnpackSequenceOp": ops.Movement(shapes=lambda op: [(None, *op.shape(0)), (None,)]),
        "ConstantOp EyeLikeOp": ops.SameShape(category=Category.SHAPE),
        "LabelsToGraph RandomSampleInclusionFrequency": ops.SameShape(category=Category.OTHER),
        "RandomSample": ops.Fill(lambda op: (op.size(attr("numSamples")), op.shape(0)[-1])),
        "RandomDistribution": ops.Fill(
            lambda op: op.shape(0) if op.has(0) else op.get(attr("newShape"))
        ),
        "CosDistanceWithNegativeSamples ConvolutionSequenceShape": ops.Other(),
    }
)
