"""What MXNet's ops do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from exporter import ops
from exporter.ir import Category, Dim, NodeKind, Shape, dims
from exporter.ir.attrs import Attr
from exporter.ops import END, Op, Operand, Sizes, attr, choice, join, replaced, reshaped

DTYPES: dict[Attr, str] = {
    **dict(enumerate(["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"])),
    12: "bfloat16",
}

_CONVOLUTIONS = "Convolution Convolution_v1"
_BATCH_NORMS = (
    "BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm _contrib_BatchNormWithReLU"
)
_WEIGHT, _STATISTIC = NodeKind.PARAMETER, NodeKind.BUFFER
STORED_PORTS = {
    op: kinds
    for names, kinds in {
        f"{_CONVOLUTIONS} Deconvolution FullyConnected LayerNorm InstanceNorm GroupNorm": [_WEIGHT]
        * 2,
        "Embedding _contrib_SparseEmbedding LeakyReLU RNN": [_WEIGHT],
        _BATCH_NORMS: [_WEIGHT, _WEIGHT, _STATISTIC, _STATISTIC],
    }.items()
    for op in names.split()
}
"""What a variable is that an op reads after its data."""


def output_count(op: str, settings: Mapping[str, Attr]) -> int:
    """Return how many outputs users see. Any other is added once something reads it."""
    count = settings.get("num_outputs")
    if isinstance(count, int) and 0 < count <= 1 << 12:
        return count
    if op == "RNN" and settings.get("state_outputs"):
        return 3 if settings.get("mode") == "lstm" else 2
    return 2 if op == "topk" and settings.get("ret_typ") == "both" else 1


def _listed(name: str, default: Any) -> Callable[[Op], Any]:
    """Return a setting of which old files spell the default as `()`."""
    return lambda op: op.node.attrs.get(name) or default


def _is_channels_last(op: Op) -> bool:
    return op.text(attr("layout", "")).endswith("C")


def _channel_axis(op: Op) -> int:
    return -1 if _is_channels_last(op) else 1


_AXIS, _DTYPE, _KERNEL = attr("axis"), attr("dtype", "float32"), attr("kernel")
_STRIDE, _PAD = _listed("stride", 1), _listed("pad", 0)
_WINDOW = ops.Window(_KERNEL, _STRIDE, _PAD, _listed("dilate", 1), output_padding=_listed("adj", 0))


def _convolution(kernel: str = "OI", **settings: Any) -> ops.OpKind:
    return ops.Convolution(
        _WINDOW,
        channel_axis=_channel_axis,
        kernel=lambda op: "*".join(kernel) if _is_channels_last(op) else f"{kernel}*",
        groups=attr("num_group", 1),
        filters=attr("num_filter"),
        **settings,
    )


def _target_space(op: Op) -> tuple[int, ...]:
    sizes = op.wholes(attr("target_shape", ()))
    return sizes if any(sizes) else ()


def _pooling(op: Op) -> ops.OpKind:
    if op.node.attrs.get("global_pool"):
        return ops.AdaptivePooling(channel_axis=_channel_axis)
    convention = op.text(attr("pooling_convention", "valid"))
    padding = "same" if convention == "same" else _PAD
    rounding = "ceil_always" if convention == "full" else "floor"
    return ops.Pooling(
        ops.Window(_KERNEL, _STRIDE, padding, rounding=rounding), channel_axis=_channel_axis
    )


def _reshape_target(op: Op) -> list[Dim]:
    """Follow the codes: 0 copies, -1 is the rest, -2 copies all, -3 merges two, -4 splits one."""
    codes, old = list(op.wholes(attr("shape", ()))), list(op.shape(0))
    if not codes:
        return [
            op.shape(0)[0] if at == 0 and op.node.attrs.get("keep_highest") else size or -1
            for at, size in enumerate(op.wholes(attr("target_shape")))
        ]
    step = -1 if op.node.attrs.get("reverse") else 1
    codes, old = codes[::-step], old[::-step]  # Each is now a stack, with its next entry last.
    new: list[Dim] = []
    while codes:
        if len(old) < {0: 1, -3: 2, -4: 1}.get(code := codes.pop(), 0) or (
            code == -4 and not codes[1:]
        ):
            raise ValueError("the codes need more axes than there are")
        match code:
            case 0:
                new.append(old.pop())
            case -2:
                new += reversed(old)
                old = []
            case -3:
                new.append(dims.multiply(old.pop(), old.pop()))
            case -4:
                new += reshaped((old.pop(),), [codes.pop(), codes.pop()])
            case _:
                new.append(code)
                old = old[:-1]
    return new[::step]


def _reshaped_like(op: Op) -> Sizes:
    left, right = (
        slice(
            *(
                op.whole(attr(f"{side}_{end}", default))
                for end, default in (("begin", 0), ("end", END))
            )
        )
        for side in ("lhs", "rhs")
    )
    return (*op.shape(0)[: left.start], *op.shape(1)[right], *op.shape(0)[left.stop :])


def _bounds(name: str, forwards: int, backwards: int) -> Callable[[Op], list[Any]]:
    """Return the bounds of a slice, with a number for each `None`."""

    def bounds(op: Op) -> list[Any]:
        given = op.sizes(attr(name, [None]))
        steps = op.wholes(_steps)
        return [
            (forwards if step > 0 else backwards) if each is None else each
            for each, step in zip(given, steps, strict=True)
        ]

    return bounds


def _steps(op: Op) -> list[Dim]:
    steps = op.sizes(attr("step", ())) or [None] * len(op.listed(attr("begin", 0)))
    return [step or 1 for step in steps]


def _resized(op: Op, axes: Any, sizes: Sizes) -> list[Shape]:
    shape = op.shape(0)
    new = dict(zip(op.axes(axes, len(shape)), sizes, strict=True))
    return [tuple(new.get(axis, size) for axis, size in enumerate(shape))]


def _sliced_axes(op: Op) -> list[int]:
    return op.axes(attr("axes", ()), len(op.shape(0)))


def _like(op: Op, own: Any, other: Any) -> list[Shape]:
    """Give some axes, or else all, the sizes of the second operand's."""
    like = op.shape(1)
    axes = op.wholes(other) or range(len(like))
    return _resized(op, op.get(own) or axes, tuple(like[axis] for axis in axes))


def _reduced_axes(op: Op) -> list[int]:
    rank = len(op.shape(0))
    axes = op.axes(attr("axis", ()), rank) or list(range(rank))
    is_inverted = op.node.attrs.get("exclude") and op.node.attrs.get("axis", ()) != ()
    return [at for at in range(rank) if at not in axes] if is_inverted else axes


def _sorted(op: Op) -> Sequence[Shape]:
    """Keep the best `k`, or all. With an axis of `None`, they are those of the whole tensor."""
    count = op.whole(attr("k", 1)) if op.node.op == "topk" else 0
    if op.node.attrs.get("ret_typ") == "mask":
        return [op.shape(0)]
    if op.node.attrs.get("axis", -1) is None:
        op = op.as_if([dims.multiply(*op.shape(0))])
    axis = op.get(attr("axis", -1)) or (-1 if op.rank(0) == 1 else 0)
    return ops.TopK(count if count > 0 else op.shape(0)[op.whole(axis)], axis).output_shapes(op)


def _upsampled(op: Op) -> list[Shape]:
    batch, channels, *space = op.shape(0)
    if (
        op.node.attrs.get("sample_type") == "nearest"
        and op.node.attrs.get("multi_input_mode") != "sum"
    ):
        channels = dims.add(*(op.shape(each)[1] for each in op.given()))
    return [(batch, channels, *(dims.multiply(size, op.whole(attr("scale"))) for size in space))]


def _upsampling_kernel(op: Op) -> dict[Operand, Shape]:
    scale = op.whole(attr("scale"))
    is_learned = op.node.attrs.get("sample_type") == "bilinear"
    return {1: (op.shape(0)[1], 1, *[2 * scale - scale % 2] * 2)} if is_learned else {}


def _bilinear(op: Op) -> ops.OpKind | None:
    attrs = op.node.attrs
    if attrs.get("mode") == "like":
        return ops.Resize(lambda op: op.shape(1)[2:])
    if attrs.get("mode", "size") != "size":
        return None
    if "scale_height" in attrs:
        return ops.Resize(
            scales=lambda op: [
                attrs["scale_height"],
                attrs.get("scale_width", attrs["scale_height"]),
            ],
            single_precision=True,
        )
    return ops.Resize(lambda op: [attrs.get("height", 1), attrs.get("width", 1)])


_HIDDEN, _GATES = (
    attr("state_size"),
    choice(attr("mode"), {"lstm": 4, "gru": 3, "rnn_relu": 1, "rnn_tanh": 1}),
)


def _rnn_weights(op: Op) -> dict[Operand, Shape]:
    """All layers' matrices and biases are one vector."""
    hidden, layers, sides = map(op.whole, (_HIDDEN, _RNN.layers, _RNN.directions))
    projection, rows = op.whole(_RNN.projection), sides * op.whole(_GATES) * hidden
    columns = ((layers - 1) * sides + layers) * (projection or hidden) + 2 * layers
    matrices = dims.multiply(rows, dims.add(op.shape(0)[2], columns))
    _, state, cell = _RNN.output_shapes(op)
    return {1: (dims.add(matrices, layers * sides * hidden * projection),), 2: state, 3: cell}


_RNN = ops.Recurrent(
    layout="TB -> TBW LBH LBC",
    gates=_GATES,
    hidden=_HIDDEN,
    layers=attr("num_layers"),
    directions=lambda op: 1 + op.flag(attr("bidirectional", False)),
    projection=attr("projection_size", 0),
    weights=_rnn_weights,
)


def _class_labels(op: Op) -> dict[Operand, Shape]:
    shape, attrs = op.shape(0), op.node.attrs
    if attrs.get("multi_output"):
        return {1: (shape[0], *shape[2:])}
    return {1: shape[:-1] if attrs.get("preserve_shape") else shape[:1]}


def _arange(op: Op) -> list[Shape]:
    start, step = attr("start", 0), attr("step", 1)
    kind = (
        ops.Range(start, attr("stop"), step)
        if "stop" in op.node.attrs
        else ops.Range(0, start, step)
    )
    return [
        (dims.multiply(*(each or ()), op.whole(attr("repeat", 1))),)
        for each in kind.output_shapes(op)
    ]


def _repeated(op: Op) -> list[Shape]:
    shape, repeats = op.shape(0), op.whole(attr("repeats"))
    if "axis" not in op.node.attrs:
        return [(dims.multiply(*shape, repeats),)]
    axis = op.axis(_AXIS, len(shape))
    return [replaced(shape, axis, dims.multiply(shape[axis], repeats))]


def _scores(op: Op) -> list[Shape]:
    """Return the batch times the heads, the queries and the keys, from interleaved projections."""
    steps, batch, _ = op.shape(0)
    return [(dims.multiply(batch, op.whole(attr("heads"))), steps, op.shape(-1)[0])]


def _mixed(parts: int) -> ops.OpKind:
    """Return the weighted sums of values that are one of some interleaved projections."""
    return ops.Product(
        "out0 * in0[0]",
        shapes=lambda op: [
            (op.shape(1)[1], op.shape(0)[1], dims.floor_divide(op.shape(0)[2], parts))
        ],
    )


def _region_channels(op: Op) -> Dim:
    is_shared = op.flag(attr("position_sensitive", False))
    return dims.quotient(op.shape(0)[1:2], op.sizes(attr("pooled_size"))) if is_shared else None


def _stacked(op: Op) -> list[Shape]:
    """Return a loop's outputs: those of all steps, and then the last states."""
    steps = op.shape(0)[0] if op.node.op == "_foreach" else op.size(attr("max_iterations"))
    (results,) = op.results[-1:]
    count = op.whole(attr("num_out_data"))
    shapes = [each.shape for each in results]
    return [each and (steps, *each) for each in shapes[:count]] + shapes[count:]


_ARITHMETIC = "add sub mul div mod power maximum minimum hypot plus minus"
_TESTS = (
    "equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or logical_xor"
)
_BINARY = [*_ARITHMETIC.split(), *_TESTS.split()]
_NUMPY = "add subtract multiply true_divide mod power maximum minimum".split()  # noqa: SIM905
_SCALAR = [f"_{name}_scalar" for name in [*_BINARY, "rminus", "rdiv", "rmod", "rpower"]]
_SCALAR += [f"_npi_{name}_scalar" for name in [*_NUMPY, "rsubtract", "rtrue_divide", "rpower"]]
_OLD_NAMES = [f"_{name}" for name in "Plus Minus Mul Div Power Maximum Minimum".split()]  # noqa: SIM905
_SCALAR += [f"{name}Scalar" for name in [*_OLD_NAMES, "_RMinus", "_RDiv", "_RPower"]]
_BROADCAST = [f"{prefix}_{name}" for prefix in ("", "broadcast", "elemwise") for name in _BINARY]
_BROADCAST += [*_OLD_NAMES, *(f"_npi_{name}" for name in _NUMPY)]
_REDUCTION = ops.Reduction(_reduced_axes, attr("keepdims", False), empty_keeps_all=True)

_ENTRIES: dict[str, ops.Entry] = {
    _CONVOLUTIONS: _convolution(),
    "Deconvolution": _convolution("IO", transposed=True, output_space=_target_space),
    "_contrib_DeformableConvolution": _convolution(weight=2, bias=3),
    "_contrib_ModulatedDeformableConvolution": _convolution(weight=3, bias=4),
    "FullyConnected": ops.Linear(
        attr("num_hidden"), lambda op: 1 if op.flag(attr("flatten", True)) else -1
    ),
    "Embedding _contrib_SparseEmbedding": ops.Embedding(attr("input_dim"), attr("output_dim")),
    "RNN": _RNN,
    "batch_dot _linalg_gemm2 _linalg_gemm _npi_matmul": ops.MatMul(
        1, attr("transpose_a", False), attr("transpose_b", False)
    ),
    "dot": ops.Contraction(
        lambda op: 0 if op.node.attrs.get("transpose_a") else -1,
        lambda op: -1 if op.node.attrs.get("transpose_b") else 0,
    ),
    "_contrib_interleaved_matmul_selfatt_qk": ops.Product("in0 // 3 * in0[0]", shapes=_scores),
    "_contrib_interleaved_matmul_encdec_qk": ops.Product("in0 * in1[0]", shapes=_scores),
    "_contrib_interleaved_matmul_selfatt_valatt": _mixed(3),
    "_contrib_interleaved_matmul_encdec_valatt": _mixed(2),
    "Pooling Pooling_v1": _pooling,
    "_contrib_AdaptiveAvgPooling2D": ops.AdaptivePooling(_listed("output_size", 1)),
    "ROIPooling _contrib_ROIAlign": ops.RegionPooling(attr("pooled_size"), _region_channels),
    "_contrib_PSROIPooling _contrib_DeformablePSROIPooling": ops.RegionPooling(
        attr("pooled_size"), attr("output_dim")
    ),
    _BATCH_NORMS: ops.Normalization(attr("axis", 1)),
    "LayerNorm": ops.Normalization(attr("axis", -1)),
    "InstanceNorm LRN L2Normalization": ops.Normalization(1),
    "GroupNorm": ops.Normalization(
        weights=lambda op: dict.fromkeys([1, 2], op.sizes(attr("num_groups", 1)))
    ),
    "Activation relu sigmoid tanh softsign hard_sigmoid softmax log_softmax softmin clip "
    "SoftmaxActivation masked_softmax": ops.Activation(),
    "LeakyReLU": ops.Activation(weights=lambda op: {1: op.shape(0)[1:2]}),
    "SoftmaxOutput Softmax SVMOutput": ops.Activation(weights=_class_labels),
    "LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput": ops.SameShape(
        weights=lambda op: {1: op.shape(0)}
    ),
    " ".join(_BROADCAST) + " add_n ElementWiseSum _grad_add": ops.Elementwise(),
    " ".join(_SCALAR) + " abs sign round rint ceil floor trunc fix square sqrt rsqrt cbrt exp "
    "expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh arcsinh arccosh "
    "arctanh erf erfinv gamma gammaln negative reciprocal logical_not smooth_l1 zeros_like "
    "ones_like Dropout SequenceMask _contrib_div_sqrt_dim _contrib_box_decode": ops.SameShape(),
    "where": ops.SameShape(data=1),
    "SequenceReverse reverse flip _contrib_box_nms": ops.SameShape(category=Category.MOVEMENT),
    "_copy identity BlockGrad stop_gradient MakeLoss make_loss": ops.Identity(),
    "Cast cast amp_cast": ops.Cast(dtype=_DTYPE),
    "amp_multicast": ops.Movement(shapes=lambda op: [op.tensor(at).shape for at in op.given()]),
    "Flatten flatten": ops.Flatten(1),
    "Reshape reshape": ops.Reshape(_reshape_target),
    "_np_reshape": ops.Reshape(attr("newshape")),
    "reshape_like": ops.Reshape(_reshaped_like),
    "expand_dims": ops.Unsqueeze(_AXIS),
    "squeeze": ops.Squeeze(attr("axis", ())),
    "transpose _np_transpose _npi_transpose": ops.Transpose(attr("axes", ())),
    "SwapAxis swapaxes": ops.Transpose(
        swaps=lambda op: [op.get(attr(x, 0)) for x in ("dim1", "dim2")]
    ),
    "Concat concat _rnn_param_concat": ops.Concat(attr("dim", 1)),
    "_npi_concatenate": ops.Concat(attr("dim", attr("axis", 0))),
    "stack": ops.Stack(attr("axis", 0)),
    "SliceChannel split": lambda op: (
        ops.Unstack if op.node.attrs.get("squeeze_axis") else ops.Split
    )(attr("axis", 1)),
    "slice crop": ops.Slice(_bounds("begin", 0, END), _bounds("end", END, -END), _steps),
    "slice_axis": ops.Slice(attr("begin", 0), attr("end", END), axes=_AXIS),
    "slice_like": ops.Movement(shapes=lambda op: _like(op, _sliced_axes, _sliced_axes)),
    "Crop": ops.Resize(lambda op: op.shape(1)[2:] if op.has(1) else op.sizes(attr("h_w"))),
    "broadcast_like": ops.Movement(
        shapes=lambda op: _like(op, attr("lhs_axes", ()), attr("rhs_axes", ()))
    ),
    "broadcast_axis broadcast_axes": ops.Movement(
        shapes=lambda op: _resized(op, _AXIS, op.sizes(attr("size")))
    ),
    "broadcast_to": ops.Expand(lambda op: [size or -1 for size in op.wholes(attr("shape"))]),
    "tile": ops.Tile(attr("reps")),
    "repeat": ops.Movement(shapes=_repeated),
    "Pad pad": ops.Pad(attr("pad_width"), paired=True),
    "take": ops.Gather(attr("axis", 0)),
    "gather_nd": ops.Movement(
        shapes=lambda op: [op.shape(1)[1:] + op.shape(0)[op.whole(op.shape(1)[0]) :]]
    ),
    "one_hot": ops.OneHot(attr("depth"), dtype=_DTYPE),
    "SequenceLast": ops.Unstack(attr("axis", 0)),
    "pick": ops.Reduction(attr("axis", -1), attr("keepdims", False)),
    "topk sort argsort": ops.Reduction(shapes=_sorted),
    "sum sum_axis mean prod max min max_axis min_axis nansum nanprod norm": _REDUCTION,
    "argmax argmin": replace(_REDUCTION, dtype="float32"),
    "UpSampling": ops.Movement(shapes=_upsampled, weights=_upsampling_kernel),
    "_contrib_BilinearResize2D": _bilinear,
    "SpatialTransformer": ops.Resize(attr("target_shape")),
    "im2col": ops.Unfold(_WINDOW),
    "col2im": ops.Fold(_KERNEL, attr("output_size")),
    "argmax_channel batch_take": ops.Reduction(1),
    "size_array": ops.SizeOf(),
    "_contrib_box_iou": ops.OpKind(shapes=lambda op: [op.shape(0)[:-1] + op.shape(1)[:-1]]),
    "BilinearSampler": ops.Resize(lambda op: op.shape(1)[2:]),
    "depth_to_space": ops.DepthToSpace(attr("block_size")),
    "space_to_depth": ops.DepthToSpace(attr("block_size"), inverse=True),
    "_zeros _ones _full _random_uniform _random_normal": ops.Fill(
        lambda op: [size or None for size in op.wholes(attr("shape"))], dtype=_DTYPE
    ),
    "_arange": ops.Other(shapes=_arange, dtype=_DTYPE),
    "_contrib_arange_like": ops.OpKind(
        shapes=lambda op: [
            (op.shape(0)[op.whole(_AXIS)],) if "axis" in op.node.attrs else op.shape(0)
        ]
    ),
    "shape_array": ops.ShapeOf(),
    "_contrib_MultiBoxPrior": ops.PriorBoxes(
        [1],
        attr("sizes", 1),
        (),
        attr("ratios", 1),
        scales_all=False,
        merges_ratios=False,
        is_flat=False,
    ),
    "_contrib_MultiBoxDetection": ops.OpKind(
        shapes=lambda op: [(op.shape(0)[0], op.shape(2)[1], 6)]
    ),
    "_foreach": ops.Loop(unstacks=True, shapes=_stacked, dtype=ops.dtype_like(0)),
    "_while_loop": ops.Loop(lambda op: None, shapes=_stacked),
    "_cond": ops.Branch(
        shapes=lambda op: [join(*each).shape for each in zip(*op.results[1:], strict=True)]
    ),
}
TABLE = ops.OpTable(_ENTRIES, has_scalars=False)
NUMPY_TABLE = ops.OpTable(_ENTRIES)
"""For a symbol that follows NumPy, which has scalars."""
