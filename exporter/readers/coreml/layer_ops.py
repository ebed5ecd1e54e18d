"""What the layers of a neural network are. The older ones count their axes from the end."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from exporter import ops
from exporter.ir import Category, Dim, Formula, Shape, dims
from exporter.ops import Entry, Op, Operand, attr, choice, shape_like
from exporter.readers.coreml.program_ops import bit_masks

_CHANNELS = -3
_SPACE = ("Depth", "Height", "Width")
_SIDES = ("Front", "Back", "Top", "Bottom", "Left", "Right")
_AXES = {"C": -3, "H": -2, "W": -1}

_Weights = Callable[[Op], Mapping[Operand, Shape]]


def _given(name: str, default: Any) -> Callable[[Op], Any]:
    """Return a setting for which 0, or an empty list, stands for the default."""
    return lambda op: op.node.attrs.get(name) or default


def _numbers(position: int, default: Any = None) -> Callable[[Op], Any]:
    """Return the whole numbers in an input. A network holds them as floats."""

    def numbers(op: Op) -> Any:
        if not op.has(position):
            return op.get(default)
        return list(map(dims.as_whole, op.values(position)))

    return numbers


def _weights(**shapes: Any) -> _Weights:
    """Return the rule for weights whose sizes are these settings."""
    return lambda op: {
        name: tuple(size for key in keys.split() for size in op.sizes(attr(key)))
        for name, keys in shapes.items()
    }


def _window(is_pooling: bool = False) -> ops.Window:
    def padding(op: Op) -> Any:
        return "same" if op.node.attrs.get("padding") == "same" else _given("paddingAmounts", 0)(op)

    def rounding(op: Op) -> str:
        if op.node.attrs.get("padding") != "includeLastPixel":
            return "floor"
        return "ceil" if any(op.wholes(padding)) else "ceil_always"

    size, dilations = _given("kernelSize", (3, 3)), 1 if is_pooling else _given("dilationFactor", 1)
    return ops.Window(size, _given("stride", 1), padding, dilations, rounding, paired=True)


def _each_axis(name: str, default: int = 1) -> Callable[[Op], Any]:
    return lambda op: [op.node.attrs.get(name + axis) or default for axis in _SPACE]


def _padding_3d(op: Op) -> Any:
    kind = op.text(attr("paddingType"))
    return [op.get(attr(f"customPadding{side}")) for side in _SIDES] if kind == "CUSTOM" else kind


_WINDOW_3D = ops.Window(
    _each_axis("kernel"), _each_axis("stride"), _padding_3d, _each_axis("dilation"), paired=True
)


def _convolution(window: ops.Window, channel_axis: int) -> ops.Convolution:
    def kernel(op: Op) -> str:
        return "IO*" if op.flag(attr("isDeconvolution")) else "OI*"

    def weights(op: Op) -> Mapping[Operand, Shape]:
        filters, groups = op.whole(attr("outputChannels")), op.whole(_given("nGroups", 1))
        is_transposed = op.flag(attr("isDeconvolution"))
        inputs = op.whole(attr("kernelChannels", attr("inputChannels")))
        if channel_axis != _CHANNELS and not is_transposed:
            inputs //= groups
        axes = {"O": filters // groups if is_transposed else filters, "I": inputs}
        shape = (*(axes[letter] for letter in kernel(op)[:2]), *op.sizes(window.size))
        return {"weights": shape, "bias": (filters,)}

    return ops.Convolution(
        window,
        channel_axis=channel_axis,
        kernel=kernel,
        filters=attr("outputChannels"),
        transposed=attr("isDeconvolution"),
        output_space=attr("outputShape"),
        weights=weights,
    )


def _features(op: Op, count: str) -> Sequence[Shape]:
    """Put features in the place of the channels of an image, or else of the last axis."""
    shape, size = op.shape(0), op.size(attr(count))
    return [(*shape[:_CHANNELS], size, 1, 1) if len(shape) > 3 else (*shape[:-1], size)]


def _summed_axis(op: Op) -> int:
    shape = op.shape(0)
    return -1 if len(shape) < 3 or shape[-1] == op.whole(attr("inputChannels")) else _CHANNELS


def _recurrent_weights(op: Op) -> Mapping[Operand, Shape]:
    inputs, hidden = op.size(attr("inputVectorSize")), op.size(attr("outputVectorSize"))
    shapes = {"weightmatrix": (hidden, inputs), "recursionmatrix": (hidden, hidden)}
    return {
        name: next((x for end, x in shapes.items() if name.lower().endswith(end)), (hidden,))
        for name in op.node.input_names
        if name != "input"
    }


def _old_reshape(op: Op) -> Sequence[Dim]:
    target, shape = op.sizes(attr("targetShape")), op.shape(0)
    if len(target) == 4 and len(shape) == 5:
        return (target[0], shape[1], *target[1:])
    return (*shape[: -len(target)], *target)


def _old_permutation(op: Op) -> Sequence[int]:
    """Its four axes leave out the batch."""
    order = op.wholes(_given("axis", (0, 1, 2, 3)))
    if op.rank(0) != 5:
        return order
    first, *others = ((0, 2, 3, 4)[axis] for axis in order)
    return (first, 1, *others)


def _crop(op: Op) -> Sequence[Shape]:
    if op.has(1):
        return [(*op.shape(0)[:-2], *op.shape(1)[-2:])]
    amounts = [-each for each in op.wholes(_given("cropAmounts", (0,) * 4))]
    return ops.Pad(amounts, (-2, -1), paired=True).output_shapes(op)


def _constant_pad(op: Op) -> Sequence[Shape]:
    amounts = op.sizes(_numbers(1, attr("padAmounts")))
    if not op.flag(attr("padToGivenOutputSizeMode")):
        return ops.Pad(amounts, paired=True).output_shapes(op)
    axes = zip(op.shape(0), amounts[::2], amounts[1::2], strict=True)
    return [tuple(dims.maximum(*sizes) for sizes in axes)]


def _sliding_windows(op: Op) -> Sequence[Shape]:
    shape, size = op.shape(0), op.whole(attr("windowSize"))
    axis = op.axis(attr("axis"), len(shape))
    count = ops.Window(size, _given("step", 1)).slide(op, shape[axis : axis + 1])
    return [(*shape[:axis], *count, size, *shape[axis + 1 :])]


def _trips(op: Op) -> Formula | None:
    """Return the most trips, if nothing can end the loop sooner."""
    stops = (node.op in ("loopBreak", "loopContinue") for node in op.node.bodies[0].graph.walk())
    if op.text(attr("conditionVar")) or any(stops):
        return None
    is_given = op.has("input")
    return str(op.whole(_numbers(0) if is_given else attr("maxLoopIterations")))


def _with_alpha(function: str) -> Entry:
    """With one input, the other operand is a setting."""
    both, one = ops.Elementwise(function), ops.Elementwise()
    return lambda op: both if op.has(1) else one


def _masks(op: Op) -> list[int]:
    return bit_masks(op, "beginMasks", "endMasks", "squeezeMasks")


_POOLING = ops.Pooling(_window(is_pooling=True), channel_axis=_CHANNELS)
_GLOBAL_POOLING = ops.AdaptivePooling(channel_axis=_CHANNELS)
_STORED_MATMUL = ops.Linear(
    attr("weightMatrixSecondDimension"),
    weights=_weights(
        weights="weightMatrixSecondDimension weightMatrixFirstDimension",
        bias="weightMatrixSecondDimension",
    ),
)
_MATMUL = ops.MatMul(1, attr("transposeA"), attr("transposeB"))
_ARITHMETIC = {
    "addBroadcastable": "add", "subtractBroadcastable": "subtract",
    "multiplyBroadcastable": "multiply", "divideBroadcastable": "divide",
    "floorDivBroadcastable": "floor_divide", "modBroadcastable": "remainder",
    "max maxBroadcastable": "maximum", "min minBroadcastable": "minimum", "floor": "floor",
    "ceil": "ceil",
}  # fmt: skip

LAYERS: dict[str, Entry] = {
    "convolution": _convolution(_window(), _CHANNELS),
    "convolution3d": _convolution(_WINDOW_3D, -4),
    "innerProduct": ops.Linear(
        axis=_summed_axis,
        shapes=lambda op: _features(op, "outputChannels"),
        weights=_weights(weights="outputChannels inputChannels", bias="outputChannels"),
    ),
    "batchedMatmul": lambda op: _STORED_MATMUL if op.has("weights") else _MATMUL,
    "dot": ops.Contraction(
        lambda op: [_CHANNELS if len(op.shape(0)) >= 3 else -1],
        shapes=lambda op: [(*op.shape(0)[:_CHANNELS], 1, 1, 1)],
    ),
    "embedding": ops.Embedding(
        shapes=lambda op: _features(op, "outputChannels"),
        weights=_weights(weights="outputChannels inputDim", bias="outputChannels"),
    ),
    "embeddingND": ops.Embedding(
        shapes=lambda op: [(*op.shape(0)[:-1], op.size(attr("embeddingSize")))],
        weights=_weights(weights="embeddingSize vocabSize", bias="embeddingSize"),
    ),
    "simpleRecurrent gru uniDirectionalLSTM biDirectionalLSTM": ops.Recurrent(
        lambda op: [name for name in op.node.input_names if name.endswith("Matrix")],
        feature_axes=lambda op: min(len(op.shape(0)), 3),
        layout=lambda op: (
            f"TB -> {'T' if op.flag(attr('sequenceOutput')) else 1}BW11{' 1BH11' * 4}"
        ),
        hidden=attr("outputVectorSize"),
        directions=lambda op: 1 + (op.node.op == "biDirectionalLSTM"),
        weights=_recurrent_weights,
        settings=[f"input{at}" for at in range(1, 5)],  # The first states.
    ),
    "pooling": lambda op: _GLOBAL_POOLING if op.flag(attr("globalPooling")) else _POOLING,
    "pooling3d": ops.Pooling(_WINDOW_3D, channel_axis=-4),
    "globalPooling3d": ops.AdaptivePooling(channel_axis=-4),
    "batchnorm": ops.Normalization(statistics=["mean", "variance"]),
    "layerNormalization": ops.Normalization(
        weights=_weights(gamma="normalizedShape", beta="normalizedShape")
    ),
    "scale": ops.Normalization(weights=_weights(scale="shapeScale", bias="shapeBias")),
    "mvn l2normalize lrn": ops.Normalization(),
    "bias": ops.SameShape(weights=_weights(bias="shape")),
    "activation softmax softmaxND gelu tanh clip clampedReLU": ops.Activation(),
    "add": _with_alpha("add"),
    "multiply": _with_alpha("multiply"),
    **{names: ops.Elementwise(function) for names, function in _ARITHMETIC.items()},
    "powBroadcastable": ops.Elementwise(settings=[1]),
    "average unary sign round exp2 sin cos tan asin acos atan sinh cosh asinh acosh atanh erf "
    "equal notEqual lessThan lessEqual greaterThan greaterEqual logicalOr logicalXor logicalNot "
    "logicalAnd": ops.Elementwise(),
    "whereBroadcastable": ops.Select(),
    "cumSum argSort matrixBandPart lowerTriangular upperTriangular fillLike randomNormalLike "
    "randomUniformLike randomBernoulliLike": ops.SameShape(),
    "reduce": ops.Reduction(lambda op: [choice(x, _AXES)(op) for x in op.text(attr("axis"))], True),
    "reduceL1 reduceL2 reduceMax reduceMin reduceSum reduceProd reduceMean reduceLogSum "
    "reduceSumSquare reduceLogSumExp": ops.Reduction(
        lambda op: () if op.flag(attr("reduceAll")) else op.get(attr("axes")), attr("keepDims")
    ),
    "argMin argMax": ops.Reduction(attr("axis"), lambda op: not op.flag(attr("removeDim"))),
    "topK": ops.TopK(_numbers(1, attr("K")), attr("axis")),
    "copy loadConstantND": ops.Identity(),
    "loadConstant": ops.Reshape(lambda op: (1, 1, *op.shape(0))),
    "reshape": ops.Reshape(_old_reshape),
    "flatten": ops.Reshape(lambda op: (*op.shape(0)[:_CHANNELS], -1, 1, 1)),
    "flattenTo2D": ops.Reshape(
        lambda op: (dims.multiply(*op.shape(0)[: op.whole(attr("axis"))]), -1)
    ),
    "reshapeStatic": ops.Reshape(attr("targetShape")),
    "rankPreservingReshape": ops.Reshape(attr("targetShape"), zero_copies=True),
    "reshapeDynamic": ops.Reshape(_numbers(1)),
    "reshapeLike": ops.Reshape(shape_like(1)),
    "squeeze": ops.Squeeze(lambda op: () if op.flag(attr("squeezeAll")) else op.get(attr("axes"))),
    "expandDims": ops.Unsqueeze(attr("axes")),
    "permute": ops.Transpose(_old_permutation),
    "transpose": ops.Transpose(attr("axes")),
    "getShape": ops.ShapeOf(),
    "concat": ops.Concat(lambda op: -5 if op.flag(attr("sequenceConcat")) else _CHANNELS),
    "concatND": ops.Concat(attr("axis")),
    "stack": ops.Stack(attr("axis")),
    "split": ops.Split(_CHANNELS),
    "splitND": ops.Split(attr("axis"), attr("splitSizes")),
    "slice": ops.Slice(
        attr("startIndex"),
        attr("endIndex"),
        _given("stride", 1),
        choice(lambda op: op.text(attr("axis"))[:1], _AXES),
    ),
    "sliceStatic": ops.StridedSlice(attr("beginIds"), attr("endIds"), attr("strides"), _masks),
    "sliceDynamic": lambda op: (
        ops.Movement(settings=range(1, 7))  # Its masks are inputs too.
        if op.has(4)
        else ops.StridedSlice(
            _numbers(1),
            _numbers(2, attr("endIds")),
            _numbers(3, attr("strides")),
            _masks,
            settings=range(1, 4),
        )
    ),
    "sliceBySize": ops.Slice(0, axes=attr("axis"), lengths=attr("size"), settings=[1]),
    "crop": ops.Movement(shapes=_crop),
    "gather": ops.Gather(attr("axis"), settings=[1]),
    "gatherND": ops.GatherND(settings=[1]),
    "gatherAlongAxis": ops.SameShape(data=1, category=Category.MOVEMENT, settings=[1]),
    "scatter scatterND scatterAlongAxis reverse reverseSeq": ops.SameShape(
        category=Category.MOVEMENT, settings=[1]
    ),
    "tile": ops.Tile(_numbers(1, attr("reps")), settings=[1]),
    "sequenceRepeat": ops.Tile(lambda op: (op.whole(_given("nRepetitions", 1)), 1, 1, 1, 1)),
    "broadcastToStatic": ops.Expand(attr("targetShape")),
    "broadcastToDynamic": ops.Expand(_numbers(1), settings=[1]),
    "broadcastToLike": ops.Expand(shape_like(1), settings=[1]),
    "padding": ops.Pad(_given("paddingAmounts", (0,) * 4), (-2, -1), paired=True),
    "constantPad": ops.Movement(shapes=_constant_pad, settings=[1]),
    "slidingWindows": ops.Movement(shapes=_sliding_windows),
    "upsample": ops.Resize(
        scales=lambda op: (
            op.node.attrs.get("fractionalScalingFactor") or _given("scalingFactor", 1)(op)
        ),
        channel_axis=_CHANNELS,
        single_precision=True,
    ),
    "resizeBilinear": ops.Resize(_given("targetSize", 1), channel_axis=_CHANNELS),
    "cropResize": ops.Movement(
        shapes=lambda op: [
            (op.shape(1)[0], None, op.shape(0)[_CHANNELS], *op.sizes(_given("targetSize", (1, 1))))
        ]
    ),
    "reorganizeData": lambda op: ops.DepthToSpace(
        attr("blockSize"), op.get(attr("mode")) == "SPACE_TO_DEPTH", channel_axis=_CHANNELS
    ),
    "oneHot": ops.OneHot(_numbers(1, attr("oneHotVectorSize")), attr("axis"), settings=[1]),
    "rangeStatic": ops.Range(attr("startValue"), attr("endValue"), attr("stepSizeValue")),
    "rangeDynamic": ops.Range(
        _numbers(1, attr("startValue")), _numbers(0), _numbers(2, attr("stepSizeValue"))
    ),
    "fillStatic": ops.Fill(attr("targetShape"), attr("value")),
    "randomNormalStatic randomUniformStatic randomBernoulliStatic": ops.Fill(attr("outputShape")),
    "fillDynamic randomNormalDynamic randomUniformDynamic randomBernoulliDynamic": ops.Fill(
        _numbers(0), settings=[0]
    ),
    "categoricalDistribution": ops.TopK(attr("numSamples"), -1, category=Category.OTHER),
    "whereNonZero": ops.Other(shapes=lambda op: [(None, len(op.shape(0)))]),
    "NonMaximumSuppression": ops.Other(settings=range(2, 5)),
    "branch": ops.Branch(),
    "loop": ops.Loop(_trips),
    "loopBreak loopContinue": ops.Control(),
    "custom": ops.Uncounted("a custom layer is code in the app"),
}
