"""The static shape of each primitive's output, in stored order: fastest axis first.

A rule takes the settings and then the operands' shapes. It returns `None`, or raises, where the
answer is not certain.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

from exporter.ir.tensors import element_count
from exporter.readers.cntk import windows
from exporter.readers.cntk.model import Axis, Dims

Settings: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[..., Dims | None]

_INFERRED = -1
_END_AXIS = 2**31 - 3
_EVERY_STATIC_AXIS = {"AllStaticAxes", "AllAxes"}


def named_axes(settings: Settings) -> list[Axis]:
    """Return the axes that an op works on, whether it names one or several."""
    return list(settings["axisVec"]) if "axisVec" in settings else [settings["axis"]]


def _position(axis: Axis, rank: int) -> int:
    if axis.position == _END_AXIS:
        return rank
    if not axis.is_static or axis.position < -rank:
        raise ValueError("not a static axis")
    return axis.position + rank if axis.position < 0 else axis.position


def _widened(dims: Dims, rank: int) -> list[int | None]:
    return [*dims, *[1] * (rank - len(dims))]


def _common_size(sizes: Sequence[int | None]) -> int | None:
    fixed = {size for size in sizes if size not in (None, 1)}
    if len(fixed) > 1:
        raise ValueError("sizes that do not broadcast")
    return fixed.pop() if fixed else None if None in sizes else 1


def _broadcast(_: Settings, *operands: Dims) -> Dims:
    return tuple(map(_common_size, zip_longest(*operands, fillvalue=1)))


def _times(settings: Settings, left: Dims, right: Dims) -> Dims | None:
    kept = settings["outputRank"]
    return (*left[:kept], *right[len(left) - kept :]) if 0 <= kept <= len(left) else None


def _transpose_times(settings: Settings, left: Dims, right: Dims) -> Dims | None:
    return _times(settings, tuple(reversed(_widened(left, 2))), right)


def _reshape(settings: Settings, operand: Dims) -> Dims:
    rank = len(operand)
    begin = _position(settings["beginAxis"], rank) if "beginAxis" in settings else 0
    end = _position(settings["endAxis"], rank) if "endAxis" in settings else rank
    new = list(settings["newShape"].dims)
    count = element_count(operand[begin:end])
    if count is not None and [size for size in new if size < 0] == [_INFERRED]:
        others = element_count(tuple(size for size in new if size >= 0))
        new[new.index(_INFERRED)] = count // others if others else _INFERRED
    return (*operand[:begin], *new, *operand[end:])


def _slice(settings: Settings, operand: Dims) -> Dims:
    axes = named_axes(settings)
    if "axisVec" in settings:
        begins, ends = settings["beginIndexVec"], settings["endIndexVec"]
        strides = settings.get("sliceStridesVec", [1] * len(axes))
    else:
        begins, ends = [settings["beginIndex"]], [settings["endIndex"]]
        strides = [settings.get("sliceStrides", 1)]
    dims = list(operand)
    for axis, begin, end, stride in zip(axes, begins, ends, strides, strict=True):
        position = _position(axis, len(operand))
        size = operand[position]
        # An end of 0 or less, like a negative beginning, counts from the far end.
        sizes_spanned = (end <= 0) - (begin < 0)
        if size is not None or 0 <= begin < end:
            dims[position] = -(-(end - begin + sizes_spanned * (size or 0)) // abs(stride))
    return tuple(dims)


def _splice(settings: Settings, *operands: Dims) -> Dims:
    rank = max(map(len, operands))
    axis = _position(settings["axis"], rank)
    columns = zip(*(_widened(each, max(rank, axis + 1)) for each in operands), strict=True)
    return tuple(
        _common_size(sizes) if position != axis else None if None in sizes else sum(sizes)
        for position, sizes in enumerate(columns)
    )


def _transpose(settings: Settings, operand: Dims) -> Dims:
    rank = len(operand)
    if "axisVec" in settings:
        moved = [operand[_position(axis, rank)] for axis in settings["axisVec"]]
        return (*moved, *operand[len(moved) :])
    first, second = _position(settings["axis1"], rank), _position(settings["axis2"], rank)
    dims = _widened(operand, max(first, second) + 1)
    dims[first], dims[second] = dims[second], dims[first]
    return tuple(dims)


def _static_positions(settings: Settings, rank: int) -> set[int]:
    axes = named_axes(settings)
    if any(axis.name in _EVERY_STATIC_AXIS for axis in axes if not axis.is_static):
        return set(range(rank))
    return {_position(axis, rank) for axis in axes if axis.is_static}


def _reduce(settings: Settings, operand: Dims) -> Dims:
    reduced = _static_positions(settings, len(operand))
    if settings.get("reductionKeepDimensions", True):
        return tuple(1 if at in reduced else size for at, size in enumerate(operand))
    return tuple(size for at, size in enumerate(operand) if at not in reduced)


def _squeeze(settings: Settings, operand: Dims) -> Dims:
    rank = len(operand)
    has_axes = "axis" in settings or "axisVec" in settings
    chosen = _static_positions(settings, rank) if has_axes else range(rank)
    return tuple(size for at, size in enumerate(operand) if size != 1 or at not in chosen)


def _pad(settings: Settings, operand: Dims) -> Dims:
    sides = zip(operand, settings["paddingHead"], settings["paddingFoot"], strict=True)
    return tuple(None if size is None else head + size + foot for size, head, foot in sides)


def _one_hot(settings: Settings, operand: Dims) -> Dims:
    position = _position(settings["onehotAxis"], len(operand) + 1)
    return (*operand[:position], settings["numClass"], *operand[position:])


def _top_k(settings: Settings, operand: Dims) -> Dims:
    dims = _widened(operand, 1)
    dims[_position(settings["axis"], len(dims))] = settings["numItems"]
    return tuple(dims)


def _rnn_stack(settings: Settings, *_: Dims) -> Dims:
    return (settings["hiddenSize"] * (2 if settings["bidirectional"] else 1),)


def _random(settings: Settings, like: Dims | None = None) -> Dims:
    return settings["newShape"].dims if like is None else like


_GROUPS: dict[str, Rule] = {
    """Negate Sigmoid Tanh ReLU Exp Log Sqrt Floor Abs Reciprocal Softmax Hardmax Dropout LogSoftmax
    Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Atanh ELU StableSigmoid StraightThrough Pass NoOp
    StopGradient LabelsToGraph Cast BatchNormalization ReconcileDynamicAxis GatherPacked
    ScatterPacked RandomSampleInclusionFrequency ConstantOp EyeLikeOp""": lambda _, x, *rest: x,
    "PackedIndex Unpooling Assign": lambda _, first, second: second,
    """Plus Minus ElementTimes LogPlus Pow Equal NotEqual Less LessEqual Greater GreaterEqual Clip
    Select PastValue FutureValue""": _broadcast,
    """Where SumAll CosDistance SquaredError CrossEntropyWithSoftmax ClassificationError Logistic
    LambdaRank NDCG EditDistanceError ForwardBackward LatticeSequenceWithSoftmax""": lambda *_: (),
    "ToSequenceOp ToSequenceLike ToBatch": lambda _, x, *rest: x[:-1],
    "UnpackSequenceOp UnpackBatchAxis": lambda _, x: (*x, None),
    "Gather": lambda _, indices, table: (*table[:-1], *indices),
    "Crop": lambda _, x, like, *rest: (*like[:2], *x[2:]),
    "ROIPooling": lambda settings, x, rois: (*settings["roiOutputShape"].dims, x[2], rois[1]),
    "RandomSample": lambda settings, weights: (weights[0], settings["numSamples"]),
    "RandomDistribution": _random,
    "Times": _times,
    "TransposeTimes": _transpose_times,
    "Convolution": windows.convolution,
    "Pooling": windows.pooling,
    "OptimizedRNNStack": _rnn_stack,
    "Reshape": _reshape,
    "Slice": _slice,
    "Splice": _splice,
    "TransposeAxes": _transpose,
    "ReduceElements": _reduce,
    "Squeeze": _squeeze,
    "Pad": _pad,
    "OneHotOp": _one_hot,
    "TopK": _top_k,
}
RULES = {op: rule for ops, rule in _GROUPS.items() for op in ops.split()}
