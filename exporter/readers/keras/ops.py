"""What Keras's layers and operations mean. A layer is listed without its rank: `Conv`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from exporter import ops
from exporter.ir import Category, Node, Shape, dims
from exporter.ir.work import MULTIPLYING, Formula
from exporter.ops import END, Entry, Op, attr, counted_trips, known, per_axis
from exporter.readers.keras import layer_rules as rules
from exporter.readers.keras.layer_rules import channel_axis, kernel
from exporter.readers.keras.variables import packed

CUSTOM = "(custom)"
"""The name in the table of a layer that is not Keras's own, whatever its class is called."""

_RANK = re.compile(r"(?<=[a-zM])[123]D")


def _padding(op: Op) -> str:
    return op.text(attr("padding", "valid")).replace("causal", "same")


def _reaches(op: Op) -> list[int]:
    sizes = op.wholes(attr("kernel_size"))
    dilations = per_axis(op.wholes(attr("dilation_rate", 1)), len(sizes))
    return [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]


def _transposed_padding(op: Op) -> str | list[int]:
    is_exact = "output_padding" in op.node.attrs and _padding(op) == "same"
    return [reach // 2 for reach in _reaches(op)] if is_exact else _padding(op)


def _filled_stride(op: Op) -> list[int]:
    """Return the output padding by which the last window is as wide as a stride, if none is set."""
    strides = per_axis(op.wholes(attr("strides", 1)), len(_reaches(op)))
    return [max(stride - reach, 0) for stride, reach in zip(strides, _reaches(op), strict=True)]


def _channels(op: Op) -> Any:
    return op.shape(0)[channel_axis(op)]


def _kernel_layout(op: Op) -> str:
    is_theano = op.node.input_names[kernel(op)].endswith("W") and channel_axis(op) == 1
    return "OI*" if is_theano else "*IO"


_WINDOW = ops.Window(attr("kernel_size"), attr("strides", 1), _padding, attr("dilation_rate", 1))
_CONVOLUTION = ops.Convolution(
    _WINDOW,
    weight=kernel,
    bias="bias",
    kernel=_kernel_layout,
    groups=attr("groups", 1),
    filters=attr("filters"),
    channel_axis=channel_axis,
)
_POOLING = ops.Pooling(
    ops.Window(attr("pool_size"), attr("strides", attr("pool_size")), _padding),
    channel_axis=channel_axis,
)
_DENSE = ops.Linear(attr("units"), weight=kernel, bias="bias", kernel="IO", packed=packed)
_ATTENTION = ops.Attention(
    value=1, outputs=lambda op: "OS" if op.flag(attr("return_attention_scores", False)) else "O"
)
_WEIGHTED_SUM = ops.Product(
    "out0 * in1[-2]", category=Category.ATTENTION, shapes=_ATTENTION.output_shapes
)
_SAME_AXES = ops.Other(keeps_axes=True)


def _conv_lstm_outputs(op: Op) -> Sequence[Shape]:
    batch, steps, *frame = op.shape(0)
    (state,) = replace(_CONVOLUTION, weight="").output_shapes(op.as_if((batch, *frame)))
    return rules.with_states(op, steps, [known(state)] * 2)


def _conv_lstm_macs(op: Op) -> Formula:
    return rules.each_kernel_once(op) + ("" if op.flag(attr("return_sequences")) else " * in0[1]")


def _time_distributed(op: Op) -> ops.OpKind:
    """Count a layer that does not open. Its formula holds for any number of leading axes."""
    step = rules.inner(op, "layer")
    kind = op.table.kind_of(step.node)
    if kind.category in MULTIPLYING:
        return ops.Product(
            known(kind.macs(step)), category=Category.OTHER, packed=kind.packed and packed
        )
    return kind if isinstance(kind, ops.Uncounted) else replace(_SAME_AXES, packed=kind.packed)


def _attention(op: Op) -> ops.OpKind | None:
    if "use_scale" not in op.node.attrs:  # Many models bring an `Attention` of their own.
        return None
    is_dot = op.text(attr("score_mode", "dot")) == "dot"
    return _ATTENTION if is_dot else _WEIGHTED_SUM


def _old_merge(op: Op) -> ops.OpKind:
    modes = {"concat": ops.Concat(attr("concat_axis")), "dot": rules.dot("dot_axes")}
    modes |= dict.fromkeys(("sum", "mul", "ave", "max"), ops.Elementwise(shapes=rules.merged))
    return ops.choice(attr("mode"), modes)(op)


def _activation(op: Op) -> Sequence[Shape]:
    is_gated = op.node.attrs.get("activation") == "glu"
    return ops.GatedActivation(-1).output_shapes(op) if is_gated else [op.shape(0)]


def _if_indices(op: Op, shape: Shape) -> Sequence[Shape]:
    return [shape] if op.text(attr("output_mode")) == "int" else []


def _batch(op: Op) -> Any:
    return (op.tensor(0).shape or [None])[0]


def _trips(op: Op) -> Formula | None:
    """Return a loop's length, or that of the axis that it slices, or what its counter says."""
    if "length" in op.node.attrs:
        return str(op.whole(attr("length")))
    sliced = [each.operand for body in op.node.bodies for each in body.bindings if each.sliced]
    if sliced:
        return f"in{sliced[0]}[{op.whole(attr('axis'))}]"
    counted = counted_trips(op)
    return counted and str(min(int(counted), op.whole(attr("maximum_iterations", int(counted)))))


_LAYERS: dict[str, Entry] = {
    CUSTOM: ops.Uncounted("what {op} computes is unknown", keeps_axes=True),
    "Lambda": ops.Uncounted(
        "what {op} computes is unknown",
        keeps_axes=True,
        shapes=lambda op: [(_batch(op), *op.sizes(attr("output_shape")))],
    ),
    "Dense TernaryDense TimeDistributedDense": _DENSE,
    "EinsumDense": ops.Contraction(
        rules.einsum_dense_summed,
        category=Category.EINSUM,
        shapes=lambda op: rules.einsum_dense(op)[2:],
        packed=packed,
    ),
    "Conv Convolution AtrousConvolution": _CONVOLUTION,
    "ConvTranspose ConvolutionTranspose": replace(
        _CONVOLUTION,
        window=replace(
            _WINDOW,
            padding=_transposed_padding,
            output_padding=attr("output_padding", _filled_stride),
        ),
        kernel="*OI",
        transposed=True,
    ),
    "DepthwiseConv": replace(
        _CONVOLUTION,
        kernel="*GO",
        groups=_channels,
        filters=lambda op: dims.multiply(_channels(op), op.whole(attr("depth_multiplier"))),
    ),
    "SeparableConv SeparableConvolution": ops.Product(
        rules.each_kernel_once, category=Category.CONVOLUTION, shapes=_CONVOLUTION.output_shapes
    ),
    "LocallyConnected": ops.Product(
        lambda op: f"in0[0] * {op.formula_name(kernel)}", category=Category.CONVOLUTION
    ),
    "Embedding": ops.Embedding(
        attr("input_dim"), attr("output_dim"), weight="embeddings", packed=packed
    ),
    "ReversibleEmbedding": lambda op: (
        ops.Linear(attr("input_dim"), packed=packed)
        if op.flag(attr("reverse", False))
        else ops.Embedding(attr("input_dim"), attr("output_dim"), packed=packed)
    ),
    "SimpleRNN GRU LSTM CuDNNGRU CuDNNLSTM RNN": ops.Recurrent(
        rules.recurrent_matrices, shapes=rules.recurrent_outputs
    ),
    "Bidirectional": ops.Recurrent(rules.recurrent_matrices, shapes=rules.bidirectional_outputs),
    "SimpleRNNCell GRUCell LSTMCell StackedRNNCells": ops.Recurrent(rules.recurrent_matrices),
    "ConvLSTM": ops.Product(
        _conv_lstm_macs, category=Category.RECURRENT, shapes=_conv_lstm_outputs
    ),
    "TimeDistributed": _time_distributed,
    "MultiHeadAttention GroupedQueryAttention": ops.Attention(
        key_axes=attr("attention_axes", lambda op: range(1, len(op.shape(1)) - 1)),
        projections=rules.projections,
        queries=lambda op: f"in0[:-1] * {rules.heads(op).queries * rules.heads(op).key_size}",
        mixed=lambda op: f"in0[:-1] * {rules.heads(op).queries * rules.heads(op).value_size}",
        shapes=rules.multi_head_outputs,
        packed=packed,
    ),
    "Attention": _attention,
    "AdditiveAttention": _WEIGHTED_SUM,
    "Dot": rules.dot("axes"),
    "Merge": _old_merge,
    "MelSpectrogram STFTSpectrogram": ops.Uncounted(keeps_axes=True),
    "Add Subtract Multiply Average Maximum Minimum": ops.Elementwise(shapes=rules.merged),
    "Activation": ops.Activation(shapes=_activation),
    "ReLU LeakyReLU PReLU ThresholdedReLU ELU Softmax": ops.Activation(),
    """BatchNormalization SyncBatchNormalization LayerNormalization GroupNormalization
    RMSNormalization UnitNormalization Normalization""": ops.Normalization(attr("axis", ())),
    """Dropout AlphaDropout GaussianDropout SpatialDropout GaussianNoise Masking Rescaling
    ActivityRegularization AugMix AutoContrast ContrastLimitedAdaptiveHistogramEqualization CutMix
    Equalization MixUp RandAugment RandomBrightness RandomColorDegeneration RandomColorJitter
    RandomContrast RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur
    RandomGrayscale RandomHue RandomInvert RandomPerspective RandomPosterization RandomRotation
    RandomSaturation RandomSharpness RandomShear RandomTranslation RandomZoom
    Solarization""": ops.SameShape(),
    "MaxPooling AveragePooling": _POOLING,
    "GlobalMaxPooling GlobalAveragePooling": ops.AdaptivePooling(
        lambda op: [1] if op.flag(attr("keepdims", False)) else [], channel_axis=channel_axis
    ),
    "AdaptiveMaxPooling AdaptiveAveragePooling": ops.AdaptivePooling(
        attr("output_size"), channel_axis=channel_axis
    ),
    "UpSampling": ops.Resize(scales=attr("size"), channel_axis=channel_axis),
    "Resizing CenterCrop RandomCrop": ops.Resize(
        lambda op: [op.whole(attr("height")), op.whole(attr("width"))],
        axes=lambda op: (-2, -1) if channel_axis(op) == 1 else (-3, -2),
    ),
    "ZeroPadding Cropping": ops.Pad(rules.margins, paired=True),
    "Identity": ops.Identity(),
    "Flatten": ops.Flatten(1),
    "Reshape": ops.Reshape(lambda op: (_batch(op), *op.sizes(attr("target_shape")))),
    "Permute": ops.Transpose(lambda op: (0, *op.wholes(attr("dims")))),
    "RepeatVector": ops.Movement(
        shapes=lambda op: [(_batch(op), op.size(attr("n")), op.shape(0)[1])]
    ),
    "Concatenate": ops.Concat(attr("axis")),
    "CategoryEncoding": replace(_SAME_AXES, shapes=rules.category_encoding),
    "TextVectorization": replace(
        _SAME_AXES,
        shapes=lambda op: _if_indices(
            op, (_batch(op), op.size(attr("output_sequence_length", [None])))
        ),
    ),
    "StringLookup IntegerLookup Hashing Discretization": replace(
        _SAME_AXES, shapes=lambda op: _if_indices(op, op.shape(0))
    ),
    "HashedCrossing MaxNumBoundingBoxes Mosaic RandomHeight RandomWidth": _SAME_AXES,
    "Cond Switch": ops.Branch(),
    "Scan Map VectorizedMap ForiLoop WhileLoop Steps": ops.Loop(_trips),
}


def _index(op: Op) -> ops.OpKind:
    """Read an index, in which a slice is text. A list of positions is stored like a tuple."""
    given = op.node.attrs.get("key", op.node.attrs.get("slice_spec", ()))
    entries = given if isinstance(given, tuple) else (given,)
    is_plain = all(
        x is None or type(x) is int or (isinstance(x, str) and "?" not in x) for x in entries
    )
    if not is_plain or (given == entries and all(isinstance(each, int) for each in entries)):
        return ops.Movement()
    bounds, masks = [], [0] * 5
    for at, entry in enumerate(entries):
        is_slice = isinstance(entry, str) and entry != "..."
        start, end, step = [*str(entry).split(":"), ""][:3] if is_slice else ("", "", "")
        flags = not start, not end, entry == "...", entry is None, isinstance(entry, int)
        masks = [mask | flag << at for mask, flag in zip(masks, flags, strict=True)]
        bounds.append((int(start or 0), int(end or END), int(step or 1)))
    starts, ends, steps = zip(*bounds, strict=True)
    return ops.StridedSlice(starts, ends, steps, masks)


def _tensordot_axes(op: Op, side: int) -> Sequence[int]:
    axes = op.listed(attr("axes", 2))
    if len(axes) == 2:
        return op.wholes(axes[side])
    return range(op.whole(axes)) if side else range(-op.whole(axes), 0)


def _pad_widths(op: Op) -> list[int]:
    given = attr("pad_width", attr("paddings"))
    rows = op.listed(given)
    pairs = per_axis(rows if isinstance(rows[0], tuple) else [rows], len(op.shape(0)))
    return [amount for pair in pairs for amount in per_axis(op.wholes(pair), 2)]


def _sections(op: Op) -> Sequence[int]:
    """Return the lengths of a split's parts, from TensorFlow's lengths or NumPy's positions."""
    given = op.get(attr("indices_or_sections", attr("num_or_size_splits")))
    if not isinstance(given, tuple) or "num_or_size_splits" in op.node.attrs:
        return op.wholes(given) if isinstance(given, tuple) else ()
    return _between(op.wholes(given), op.whole(op.shape(0)[op.whole(attr("axis", 0))]))


def _between(cuts: Sequence[int], length: int) -> list[int]:
    return [len(range(length)[a:b]) for a, b in zip((0, *cuts), (*cuts, length), strict=True)]


def _repeats(op: Op) -> list[int]:
    axis, count = op.axis(attr("axis"), len(op.shape(0))), op.whole(attr("repeats"))
    return [count if at == axis else 1 for at in range(len(op.shape(0)))]


def _moved(op: Op) -> list[int]:
    rank = len(op.shape(0))
    sources, targets = op.axes(attr("source"), rank), op.axes(attr("destination"), rank)
    order = [axis for axis in range(rank) if axis not in sources]
    for target, source in sorted(zip(targets, sources, strict=True)):
        order.insert(target, source)
    return order


def _flag(*names: str) -> Any:
    return lambda op: any(op.flag(attr(name, False)) for name in names)


def _kernel_op(layout: str, **settings: Any) -> ops.OpKind:
    """Count a convolution whose kernel is an operand. Keras or the backend states its shape."""
    return ops.Convolution(
        kernel=layout, shapes=lambda _: (), keeps_axes=True, channel_axis=-1, **settings
    )


_ARITHMETIC = {"add": "add", "subtract": "subtract", "multiply": "multiply"}
_TESTS = {
    "less": "less",
    "lessequal": "less_equal",
    "greater": "greater",
    "greaterequal": "greater_equal",
    "logicaland": "and",
    """equal notequal eq ne logicalor logicalnot logicalxor isclose isfinite isinf isnan isneginf
    isposinf isreal signbit""": None,
}
_OPERATIONS: dict[str, Entry] = {
    "matmul": ops.MatMul(1, _flag("transpose_a", "adjoint_a"), _flag("transpose_b", "adjoint_b")),
    "dot": lambda op: (
        ops.Contraction([-1], [-min(2, len(op.shape(1)))])
        if op.shape(0) and op.shape(1)
        else ops.Elementwise()
    ),
    "inner": ops.Contraction([-1], [-1]),
    "vdot": ops.Product("in0"),
    "tensordot": ops.Contraction(
        lambda op: _tensordot_axes(op, 0), lambda op: _tensordot_axes(op, 1)
    ),
    "einsum": ops.Einsum(attr("subscripts", attr("equation", attr("x1")))),
    "conv conv1d conv2d conv3d convolution": _kernel_op("*IO"),
    "depthwiseconv depthwiseconv2d": _kernel_op("*GO"),
    "convtranspose conv1dtranspose conv2dtranspose conv3dtranspose": _kernel_op(
        "*OI", transposed=True
    ),
    "separableconv separableconv2d": ops.Product(
        "out0 // in2[-1] * (in1 + in2)", category=Category.CONVOLUTION
    ),
    "dotproductattention": ops.Attention(key_axes=-3, value=2),
    """cdist cholesky choleskyinverse corrcoef correlate cov det eig eigh fft fft2 ifft2 inv irfft
    istft logdet lstsq lufactor matrixpower matrixrank pinv qr rfft slogdet solve solvetriangular
    stft svd gaussianblur sobeledges ssim""": ops.Uncounted(keeps_axes=True),
    **{names: ops.Elementwise(function) for names, function in _ARITHMETIC.items()},
    **{names: ops.Comparison(function) for names, function in _TESTS.items()},
    """abs absolute acos addn angle arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin atan
    atan2 bitwiseand bitwiseinvert bitwiseleftshift bitwisenot bitwiseor bitwiserightshift
    bitwisexor cbrt ceil clip clipbyvalue conj conjugate copysign cos cosh deg2rad divide
    dividenonan erf erfc erfinv exp exp2 expm1 fabs floatpower floor floordiv floordivide floormod
    fmax fmin fmod gammainc gcd heaviside hypot i0 lcm ldexp leftshift lgamma log log10 log1p log2
    logaddexp logaddexp2 maximum minimum mod nantonum negative nextafter polar pow power rad2deg
    real realdiv imag reciprocal rightshift round rsqrt sign sin sinc sinh sqrt square
    squareddifference tan truediv truedivide trunc binarycrossentropy""": ops.Elementwise(),
    "where": lambda op: ops.Select() if len(op.given()) == 3 else ops.Other(),
    """relu relu6 leakyrelu elu selu celu gelu silu swish mish sigmoid hardsigmoid hardsilu
    hardswish hardshrink hardtanh tanh tanhshrink softmax logsoftmax logsigmoid softplus softsign
    softshrink sparseplus sparsesigmoid sparsemax squareplus threshold
    exponential""": ops.Activation(),
    "glu": ops.GatedActivation(attr("axis", -1)),
    """batchnorm batchnormalization layernorm layernormalization rmsnorm rmsnormalization normalize
    l2normalize""": ops.Normalization(),
    """biasadd dropout fakequantwithminmaxvars hsvtorgb rgbtohsv affinetransform elastictransform
    perspectivetransform digitize isin""": ops.SameShape(),
    """flip fliplr flipud reverse roll sort argsort argpartition shuffle tril triu sliceupdate
    scatterupdate zeroslike oneslike fulllike emptylike""": ops.SameShape(
        category=Category.MOVEMENT
    ),
    """all any amax amin argmax argmin average countnonzero logsumexp max mean median min nanargmax
    nanargmin nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar norm prod ptp std sum var
    reduceall reduceany reducelogsumexp reducemax reducemean reducemin reduceprod reducestd
    reducesum reducevariance""": ops.Reduction(attr("axis", ()), attr("keepdims", False)),
    "moments": ops.Reduction(attr("axes"), attr("keepdims", False)),
    "tf.argmax tf.argmin": ops.Reduction(attr("axis", 0)),
    "cumsum cumprod nancumsum nancumprod": ops.Other(category=Category.REDUCTION, keeps_axes=True),
    "topk": ops.TopK(attr("k", 1), -1),
    """maxpool maxpool1d maxpool2d averagepool avgpool avgpool1d avgpool2d adaptiveaveragepool
    adaptivemaxpool""": ops.Other(category=Category.POOLING, keeps_axes=True),
    "resize": ops.Resize(
        attr("size"), axes=lambda op: (-2, -1) if channel_axis(op) == 1 else (-3, -2)
    ),
    "identity stopgradient copy converttotensor array linear": lambda op: (
        ops.Identity() if op.given() else ops.Other()
    ),
    "cast saturatecast": ops.Cast(),
    "reshape": ops.Reshape(attr("newshape", attr("shape"))),
    "ravel": ops.Flatten(0),
    "squeeze": ops.Squeeze(attr("axis", ())),
    "expanddims": ops.Unsqueeze(attr("axis")),
    "transpose": ops.Transpose(attr("axes", attr("perm", ()))),
    "swapaxes": ops.Transpose(swaps=lambda op: [op.whole(attr(f"axis{at}")) for at in "12"]),
    "moveaxis": ops.Transpose(_moved),
    "rearrange rot90 depthtospace spacetodepth": ops.Rearrangement(),
    "concat concatenate": ops.Concat(attr("axis", 0)),
    "append": ops.Concat(attr("axis")),
    "stack": ops.Stack(attr("axis", 0)),
    "unstack": ops.Unstack(attr("axis", 0)),
    "split": ops.Split(attr("axis", 0), _sections),
    "getitem": _index,
    "take": ops.Gather(attr("axis")),
    "gather": ops.Gather(attr("axis", attr("batch_dims", 0)), batch_axes=attr("batch_dims", 0)),
    "tile": ops.Tile(attr("repeats", attr("multiples"))),
    "repeat": ops.Tile(_repeats),
    "broadcastto": ops.Expand(attr("shape")),
    "pad": ops.Pad(_pad_widths, paired=True),
    "onehot": ops.OneHot(attr("num_classes", attr("depth")), attr("axis", -1)),
    "shape": ops.ShapeOf(),
    "size ndim rank": ops.Other(category=Category.SHAPE),
    """arraysplit hsplit vsplit dsplit hstack dstack columnstack slice takealongaxis gathernd select
    diag diagflat diagonal trace cross outer kron multihot intopk searchsorted quantile percentile
    nanquantile nanpercentile trapezoid vander view viewascomplex viewasreal categoricalcrossentropy
    sparsecategoricalcrossentropy ctcloss psnr categorical rgbtograyscale cropimages padimages
    extractpatches extractpatches3d extractsequences reconstructpatches fold unfold mapcoordinates
    scaleandtranslate""": _SAME_AXES,
    """allclose arange range bartlett blackman hamming hanning kaiser empty eye fill full ones zeros
    tri linspace logspace geomspace meshgrid normal uniform truncatednormal randint beta binomial
    gamma bincount histogram nonzero unique unravelindex diff scatter segmentmax segmentmin
    segmentprod segmentsum booleanmask ctcdecode vstack""": ops.Other(),
}

TABLE = ops.OpTable(_LAYERS | _OPERATIONS, lambda node: layer_key(node.op))


def layer_key(class_name: str) -> str:
    """Return the name in the table of one of Keras's layers."""
    return _RANK.sub("", class_name) if class_name[:1].isupper() else CUSTOM


def operation_key(name: str) -> str:
    """Return that of an operation, whose class and function differ in their case."""
    return name.replace("_", "").lower()


def tensorflow_key(function: object) -> str:
    """Return that of a function that Keras 2 wraps in a layer, such as `math.reduce_mean`."""
    name = operation_key(str(function).rpartition(".")[2])
    return f"tf.{name}" if f"tf.{name}" in TABLE.entries else name


def opens_in_time(class_name: str) -> bool:
    """Tell whether `TimeDistributed` around one of Keras's layers shows as a loop."""
    entry = TABLE.entries.get(layer_key(class_name))
    whole_sequences = (Category.RECURRENT, Category.ATTENTION, Category.EINSUM, Category.OTHER)
    return (
        not isinstance(entry, ops.OpKind)
        or entry.category in whole_sequences
        or class_name == "Dot"
    )


def _table_of(backend: str) -> ops.OpTable:
    if backend == "tensorflow":
        from exporter.readers.tensorflow.ops import TABLE
    elif backend == "jax":
        from exporter.readers.jax.ops import TABLE
    else:
        from exporter.readers.aten.ops.table import TABLE
    return TABLE


class ModelTable(ops.OpTable):
    """The table for one model, in which layers, operations and a backend's ops share names."""

    def __init__(self) -> None:
        super().__init__({}, lambda node: self.keys.get(node) or TABLE.key(node))
        self.keys: dict[Node, str] = {}
        """The name in the table of each node that is not one of Keras's layers."""
        self.entries.update(TABLE.entries)

    def from_backend(self, node: Node, backend: str, op: str | None = None) -> None:
        """Have a finished node looked up in the table of its backend's own reader."""
        table = _table_of(backend)
        key = op or table.key(node)
        self.keys[node] = f"{backend} {key}"
        if key in table.entries:
            self.entries[self.keys[node]] = table.entries[key]
