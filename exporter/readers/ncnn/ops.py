"""What ncnn's layers do. A blob has no batch axis: it is `w`, `h, w`, `c, h, w` or `c, d, h, w`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import pairwise, permutations
from typing import Any

from exporter import ops
from exporter.ir import Category, Dim, Shape, dims
from exporter.ops import END, Op, attr
from exporter.ops.elementwise import broadcast
from exporter.ops.op import Sizes, replaced
from exporter.ops.table import Entry

_AUTO = -233
"""What ncnn writes for a size that is absent or is worked out."""
_AXES = ("", "w", "hw", "chw", "cdhw")
_AXIS, _OUTPUTS = attr("axis", 0), attr("num_output")
_ENDS = {"d": ("front", "behind"), "h": ("top", "bottom"), "w": ("left", "right")}


def _by_axis(op: Op, operand: int = 0) -> dict[str, Dim]:
    shape = op.shape(operand)
    return dict(zip(_AXES[len(shape)], shape, strict=True))


def _space(op: Op) -> str:
    return {"1D": "w", "3D": "dhw"}.get(op.node.op[-2:], "hw")


def _each(name: str, default: int) -> Callable[[Op], list[Any]]:
    """Return a setting for each axis of space. That of the width stands in for the others."""
    return lambda op: [op.get(attr(f"{name}_{x}", attr(f"{name}_w", default))) for x in _space(op)]


def _padding(op: Op) -> str | list[int]:
    left = op.whole(attr("pad_left", 0))
    if op.node.attrs.get("pad_mode") in (2, 3) or (left < 0 and "Deconv" not in op.node.op):
        return "same"
    before = [op.whole(attr(f"pad_{_ENDS[x][0]}", left)) for x in _space(op)]
    after = [
        op.whole(attr(f"pad_{_ENDS[x][1]}", n)) for x, n in zip(_space(op), before, strict=True)
    ]
    return [max(amount, 0) for amount in (*before, *after)]


def _output_padding(op: Op) -> list[Any]:
    right = attr("output_pad_right", 0)
    return [op.get(attr(f"output_pad_{_ENDS[x][1]}", right)) for x in _space(op)]


def _output_space(op: Op) -> Sequence[int]:
    sizes = op.wholes(_each("output", 0))
    return sizes if min(sizes) > 0 and not any(op.wholes(_padding)) else ()


def _int8_or_float(op: Op) -> str:
    return "int8" if 100 < op.whole(attr("int8_scale_term", 0)) < 200 else "float32"


_MOVES = _each("stride", 1), _padding, _each("dilation", 1)
_WINDOW = ops.Window(None, *_MOVES, output_padding=_output_padding)


def _convolution(**settings: Any) -> ops.OpKind:
    return ops.Convolution(_WINDOW, channel_axis=0, dtype=_int8_or_float, **settings)


def _convolved(op: Op) -> Sequence[Shape]:
    """Take a vector as one pixel, and a matrix as one channel."""
    shape, kernel = op.tensor(0).shape, op.shape(1)
    if shape is not None and len(shape) == 1:
        return [kernel[:1]]
    if shape is not None and len(shape) == 2 and len(kernel) == 4:
        return [(kernel[0], *_WINDOW.slide(op, shape, kernel[2:]))]
    return _PLAIN_CONVOLUTION.output_shapes(op)


def _deconvolution(kernel: str) -> Entry:
    kind = _convolution(transposed=True, kernel=kernel, output_space=_output_space)
    return lambda op: None if op.node.attrs.get("dynamic_weight") else kind


_PLAIN_CONVOLUTION = _convolution()


def _pooling(op: Op) -> ops.OpKind:
    if op.node.attrs.get("global_pooling"):
        return ops.AdaptivePooling((), channel_axis=0)
    if op.node.attrs.get("adaptive_pooling"):
        return ops.AdaptivePooling(_adaptive_sizes, channel_axis=0)
    rounding = "floor" if op.node.attrs.get("pad_mode") else "ceil_always"
    return ops.Pooling(ops.Window(_each("kernel", 0), *_MOVES, rounding), channel_axis=0)


def _adaptive_sizes(op: Op) -> list[Dim]:
    sizes = zip(op.wholes(_each("out", 0)), op.shape(0)[1:], strict=True)
    return [old if new == _AUTO else new for new, old in sizes]


def _summed_axis(op: Op) -> int:
    """Return where a dense layer's features begin: a matrix that is wide enough is a batch."""
    shape = op.tensor(0).shape or ()
    is_batch = len(shape) == 2 and (not isinstance(shape[1], int) or shape[1] == op.shape(1)[1])
    return int(is_batch)


def _gemm_operand(op: Op, name: str) -> tuple[int, int]:
    """Return the position of `A` or `B`, and which of its first and last axes is summed."""
    position = op.position(name) if op.has(name) else int(name == "B" and not op.has("A"))
    return position, -1 if op.flag(attr(f"trans{name}", 0)) == (name == "B") else 0


def _gemm_shapes(op: Op) -> list[Shape]:
    free = []
    for name in "AB":
        position, summed = _gemm_operand(op, name)
        shape = op.tensor(position).shape or (None, None)
        free.append((shape if len(shape) > 1 else (1, *shape))[-1 - summed])
    rows, columns = free[::-1] if op.node.attrs.get("output_transpose") else free
    return [(rows, 1, columns) if op.node.attrs.get("output_N1M") else (rows, columns)]


def _gemm_macs(op: Op) -> str:
    position, summed = _gemm_operand(op, "B")
    return f"out0 * in{position}[{summed}]"


def _multi_head_attention(op: Op) -> ops.OpKind:
    def shapes(op: Op) -> list[Shape]:
        return [((op.tensor(0).shape or (None,))[0], op.shape("out_weight")[0])]

    if op.node.attrs.get("kv_cache"):
        return ops.Uncounted("{op} has a cache", category=Category.ATTENTION, shapes=shapes)
    last = op.position("q_weight") - 1 - op.flag(attr("attn_mask", 0))
    rows = {"q": 0, "k": min(1, last), "v": min(2, last), "out": 0}
    projections = [f"{op.term(at)}[0] * {{{name}_weight}}" for name, at in rows.items()]
    queries = "in0[0] * {q_weight}[0]"
    return ops.Attention(
        rows["k"], 0, projections=projections, queries=queries, mixed=queries, shapes=shapes
    )


def _scaled_attention(op: Op) -> ops.OpKind:
    past = 3 + op.flag(attr("attn_mask", 0)) if op.node.attrs.get("kv_cache") else None

    def shapes(op: Op) -> list[Shape]:
        found: list[Shape] = [(*op.shape(0)[:-1], op.shape(2)[-1])]
        for at in (1, 2) if past else ():
            cached = op.tensor((past or 0) + at - 1).shape or (None, None)
            found.append(replaced(op.shape(at), 1, dims.add(op.shape(at)[1], cached[-2])))
        return found

    return ops.Attention(past=past, shapes=shapes)


def _recurrent_shapes(op: Op) -> list[Shape]:
    sides, size = op.shape("weight_hc")[0], op.size(_OUTPUTS)
    steps = (op.tensor(0).shape or (None,))[-2:-1] or (1 if op.rank(0) else None,)
    cell = op.size(attr("hidden_size", _OUTPUTS))
    return [(*steps, dims.multiply(sides, size)), (sides, size), (sides, cell)]


def _broadcast(op: Op) -> list[Shape]:
    """Align the outermost axes, unlike NumPy. A vector that does not fit there is a row."""
    shapes = [op.shape(each) for each in op.given()]
    longest = max(shapes, key=len)

    def padded(shape: Sizes) -> Sizes:
        is_row = len(shape) == 1 and shape[0] != longest[0]
        return shape if is_row else (*shape, *[1] * (len(longest) - len(shape)))

    return [broadcast(map(padded, shapes))]


_ARITHMETIC: dict[str, Callable[[Dim, Dim], Dim]] = {
    "+": dims.add,
    "-": dims.subtract,
    "*": dims.multiply,
    "/": lambda a, b: dims.floor_divide(a, b) if dims.remainder(a, b) == 0 else None,
    "//": dims.floor_divide,
    "max": dims.maximum,
    "min": dims.minimum,
}


def _evaluated(op: Op, name: str) -> list[Dim]:
    """Work out sizes such as `-1,*(0h,2)`, in which `0h` is the height of operand 0."""
    given = op.get(attr(name))
    stack: list[Dim] = []
    for token in reversed(
        re.findall(r"[^(),]+", given) if isinstance(given, str) else op.wholes(given)
    ):
        if token in _ARITHMETIC:
            stack.append(_ARITHMETIC[token](stack.pop(), stack.pop()))
        elif axis := re.fullmatch(r"([0-9])([whdc])", str(token)):
            stack.append(_by_axis(op, int(axis[1])).get(axis[2], 1))
        elif token not in ("floor", "ceil", "trunc", "round"):
            stack.append(int(token))
    return stack


def _reshape_target(op: Op) -> list[Dim]:
    if op.node.attrs.keys() & {"input_batch_axis", "output_batch_axis"}:
        raise ValueError("the batch is not among the axes")
    if "shape_expr" in op.node.attrs:
        return _evaluated(op, "shape_expr")
    sizes = {axis: op.whole(attr(axis, _AUTO)) for axis in "hcd"} | {"w": op.whole(attr("w"))}
    rank = next((at for at, axis in enumerate("hcd", 1) if sizes[axis] == _AUTO), 4)
    return [sizes[axis] or _by_axis(op).get(axis, 1) for axis in _AXES[rank]]


def _order(op: Op) -> Sequence[int]:
    """Return the permutation that has this number in alphabetical order."""
    rank = len(_by_axis(op))
    return list(permutations(range(rank)))[op.whole(attr("order_type", 0)) if rank > 1 else 0]


def _slice_sizes(op: Op) -> list[Dim]:
    length = op.shape(0)[op.whole(_AXIS)]
    if "indices" in op.node.attrs:
        points = [dims.add(length, at) if at < 0 else at for at in op.wholes(attr("indices"))]
        return [dims.subtract(end, start) for start, end in pairwise([0, *points, length])]
    sizes: list[Dim] = []
    given = op.wholes(attr("slices"))
    for size in given:
        sizes.append(dims.floor_divide(length, len(given) - len(sizes)) if size == _AUTO else size)
        length = dims.subtract(length, sizes[-1])
    return sizes


def _cropped(op: Op) -> list[Shape]:
    sizes = _by_axis(op)
    if "starts_expr" in op.node.attrs or op.node.attrs.get("woffset") == _AUTO:
        return [(None,) * len(sizes)]
    if op.has(1):
        return [tuple(_by_axis(op, 1).get(axis, size) for axis, size in sizes.items())]
    for axis, size in sizes.items():
        left = dims.subtract(size, sum(op.whole(attr(f"{axis}offset{x}", 0)) for x in ("", "2")))
        most = op.whole(attr(f"out{axis}", _AUTO))
        sizes[axis] = left if most <= 0 else dims.minimum(most, left)
    return [tuple(sizes.values())]


_CROP = ops.Movement(shapes=_cropped)
_SLICING_CROP = ops.Slice(
    lambda op: [0 if at == _AUTO else at for at in op.wholes(attr("starts"))],
    lambda op: [END if at in (0, _AUTO) else at for at in op.wholes(attr("ends"))],
    axes=attr("axes", ()),
)


def _interpolated(op: Op) -> list[Shape]:
    shape = op.shape(0)
    image = (*shape, 1, 1) if len(shape) == 1 else (1, *shape)[-3:]
    if "size_expr" in op.node.attrs:
        space = [image[1], *_evaluated(op, "size_expr")][-2:]
    elif op.has(1):
        space = [_by_axis(op, 1).get(axis, 1) for axis in "hw"]
    else:
        space = [op.whole(attr(f"output_{axis}", 0)) for axis in ("height", "width")]
    if 0 in space:
        scales = [op.get(attr(f"{axis}_scale", 1)) for axis in ("height", "width")]
        resize = ops.Resize(single_precision=True)
        space = [resize.scaled(size, scale) for size, scale in zip(image[1:], scales, strict=True)]
    return [(shape[0], space[1]) if len(shape) == 2 else (image[0], *space)]


def _pad_amounts(op: Op) -> list[int]:
    ends = [_ENDS["d"], _ENDS["h"], _ENDS["w"]][-len(op.shape(0)) :]
    return [0, 0] * (op.rank(0) == 4) + [op.whole(attr(end, 0)) for pair in ends for end in pair]


def _repeats(op: Op) -> Sequence[int]:
    ones = (1,) * len(op.shape(0))
    axis = op.axis(_AXIS, len(ones))
    return op.wholes(attr("repeats", ())) or (
        *ones[:axis],
        op.whole(attr("tiles", 1)),
        *ones[axis + 1 :],
    )


def _squeezed(op: Op) -> list[Shape]:
    flagged = [at for at, axis in enumerate(_by_axis(op)) if op.node.attrs.get(f"squeeze_{axis}")]
    axes = op.wholes(attr("axes", ())) or flagged
    return (
        [each or (1,) for each in ops.Squeeze(axes, checks=True).output_shapes(op)]
        if axes
        else [op.shape(0)]
    )


def _reduced(op: Op) -> list[Shape]:
    axes = () if op.flag(attr("reduce_all", 1)) else op.wholes(attr("axes"))
    if axes and not op.node.attrs.get("fixbug0"):
        raise ValueError("old files count a batch axis")
    return [each or (1,) for each in ops.Reduction(axes, attr("keepdims", 0)).output_shapes(op)]


def _priors(op: Op) -> list[Shape]:
    small, large, ratios = (
        len(op.listed(attr(name, ()))) for name in ("min_sizes", "max_sizes", "aspect_ratios")
    )
    pixels = op.shape(0)[-2:]
    if not op.has(1) and not large and op.node.attrs.get("image_width") == _AUTO:  # From MXNet.
        return [(dims.multiply(4 * (small + ratios - 1), *pixels),)]
    count = small * (1 + ratios * (1 + op.flag(attr("flip", 1)))) + large
    return [(2, dims.multiply(4 * count, *pixels))]


def _regions(op: Op) -> list[Shape]:
    channels = op.size(attr("output_dim", lambda op: op.shape(0)[0]))
    return [(channels, op.size(attr("pooled_height")), op.size(attr("pooled_width")))]


def _unfolded(op: Op) -> list[Shape]:
    channels, *space = op.shape(0)
    kernel = op.sizes(_each("kernel", 0))
    return [
        (dims.multiply(channels, *kernel), dims.multiply(*_WINDOW.slide(op, (*space,), kernel)))
    ]


def _folded(op: Op) -> list[Shape]:
    channels = dims.quotient(op.shape(0)[:1], op.sizes(_each("kernel", 0)))
    return [(channels, *op.sizes(_each("output", 0)))]


def _sampled(op: Op) -> list[Shape]:
    grid = op.shape(1)
    return [(op.shape(0)[0], *(grid[1:] if op.node.attrs.get("permute_fusion") else grid[:-1]))]


def _variants(*names: str) -> str:
    return " ".join(f"{name}{rank}" for name in names for rank in ("", "1D", "3D"))


def _pnnx(names: str, prefix: str = "nn.") -> str:
    """Spell PyTorch's names as pnnx does, with each `*` standing for 1, 2 and 3."""
    spelled = (f"{prefix}{name.replace('*', rank)}" for name in names.split() for rank in "123")
    return " ".join(dict.fromkeys(spelled))


_PNNX: dict[str, Entry] = {
    _pnnx("Conv*d"): ops.Convolution(weight="weight"),
    _pnnx("conv*d", "F."): ops.Convolution(),
    _pnnx("ConvTranspose*d"): ops.Convolution(weight="weight", transposed=True, kernel="IO*"),
    "nn.Linear": ops.Linear(weight="weight"),
    "F.linear": ops.Linear(),
    "torch.matmul torch.bmm torch.mm": ops.MatMul(),
    "F.scaled_dot_product_attention": ops.Attention(value=2),
    "nn.Embedding": ops.Embedding(),
    _pnnx("BatchNorm*d InstanceNorm*d LayerNorm GroupNorm RMSNorm"): ops.Normalization(),
    _pnnx("MaxPool*d AvgPool*d AdaptiveAvgPool*d AdaptiveMaxPool*d"): ops.Pooling(),
    _pnnx("max_pool*d avg_pool*d adaptive_avg_pool*d adaptive_max_pool*d", "F."): ops.Pooling(),
    _pnnx(
        "ReLU ReLU6 LeakyReLU PReLU ELU GELU SiLU Mish Sigmoid Tanh Hardswish Hardsigmoid Softmax"
    ): ops.Activation(),
    _pnnx(
        "relu relu6 leaky_relu elu gelu silu mish sigmoid tanh hardswish hardsigmoid softmax", "F."
    ): ops.Activation(),
    "pnnx.Expression": ops.Other(category=Category.ELEMENTWISE),
    "torch.mean torch.sum torch.max torch.min": ops.Reduction(),
    "pnnx.Attribute nn.Upsample nn.PixelShuffle nn.ZeroPad2d F.interpolate F.upsample F.pad "
    "torch.cat torch.stack torch.split torch.chunk torch.unbind torch.flatten torch.transpose "
    "torch.permute torch.squeeze torch.unsqueeze Tensor.permute Tensor.reshape Tensor.view "
    "Tensor.slice Tensor.select Tensor.expand Tensor.repeat Tensor.contiguous "
    "prim::TupleConstruct": ops.Movement(),
}
"""The ops of pnnx's own files, which state their shapes."""

_ENTRIES: dict[str, Entry] = {
    _variants("Convolution", "ConvolutionDepthWise"): _convolution(shapes=_convolved),
    _variants("Deconvolution"): _deconvolution("OI*"),
    _variants("DeconvolutionDepthWise"): _deconvolution("GOI*"),
    "DeformableConv2D": _convolution(weight="weight"),
    "InnerProduct": ops.Linear(_OUTPUTS, _summed_axis, dtype="float32"),
    "Gemm": ops.Product(_gemm_macs, shapes=_gemm_shapes, dtype="float32"),
    "MatMul": ops.MatMul(transposes_right=attr("transB", 0)),
    "Einsum": ops.Einsum(lambda op: bytes(op.wholes(attr("equation"))).decode()),
    "Embed": ops.Embedding(
        shapes=lambda op: [(dims.multiply(*op.shape(0)), op.size(_OUTPUTS))], dtype="float32"
    ),
    "MultiHeadAttention": _multi_head_attention,
    "SDPA": _scaled_attention,
    "RNN GRU LSTM": ops.Recurrent(
        ["weight_xc", "weight_hc", "weight_hr"], shapes=_recurrent_shapes
    ),
    _variants("Pooling"): _pooling,
    "ROIPooling ROIAlign PSROIPooling": ops.Pooling(shapes=_regions),
    "BatchNorm InstanceNorm GroupNorm LayerNorm RMSNorm LRN MVN Normalize": ops.Normalization(),
    "ReLU PReLU ELU CELU SELU GELU Sigmoid TanH Swish Mish HardSigmoid HardSwish Softplus BNLL "
    "Shrink Clip Threshold Softmax": ops.Activation(),
    "GLU": ops.GatedActivation(_AXIS),
    "AbsVal Bias Scale Dropout Eltwise Erf Exp Log Power UnaryOp "
    "CumulativeSum RotaryEmbed": ops.SameShape(),
    "BinaryOp": ops.Elementwise(shapes=_broadcast),
    "Quantize Requantize": ops.Quantization(dtype="int8"),
    "Dequantize": ops.Quantization(dtype="float32"),
    "Cast": ops.Cast(
        dtype=lambda op: {1: "float32", 2: "float16", 3: "int8", 4: "bfloat16"}[
            op.whole(attr("type_to"))
        ]
    ),
    "MemoryData Noop DeepCopy Packing": ops.Identity(),
    "ShuffleChannel Flip CopyTo": ops.SameShape(category=Category.MOVEMENT),
    "Concat": ops.Concat(_AXIS),
    "Slice": ops.Split(_AXIS, _slice_sizes),
    "Crop": lambda op: _SLICING_CROP if op.node.attrs.get("starts", ()) != () else _CROP,
    "Flatten": ops.Flatten(0),
    "Reshape": ops.Reshape(_reshape_target),
    "Permute": ops.Transpose(_order),
    "ExpandDims": ops.Unsqueeze(attr("axes")),
    "Squeeze": ops.View(shapes=_squeezed),
    "Padding": ops.Pad(_pad_amounts, paired=True),
    "Tile": ops.Tile(_repeats),
    "Interp": ops.Movement(shapes=_interpolated),
    "GridSample": ops.Movement(shapes=_sampled),
    "PixelShuffle": ops.DepthToSpace(attr("upscale_factor", 1), channel_axis=0),
    "Reorg": ops.DepthToSpace(attr("stride", 1), inverse=True, channel_axis=0),
    "Unfold": ops.Movement(shapes=_unfolded),
    "Fold": ops.Movement(shapes=_folded),
    "Reduction": ops.Reduction(shapes=_reduced),
    "PriorBox": ops.OpKind(shapes=_priors),
    "DetectionOutput YoloDetectionOutput Yolov3DetectionOutput": ops.OpKind(
        shapes=lambda op: [(None, 6)]
    ),
    "Proposal": ops.OpKind(shapes=lambda op: [(None, 1, 4), (None, 1, 1)]),
    "ArgMax Diag": ops.Other(),
}
TABLE = ops.OpTable(_ENTRIES | _PNNX, implies_weights=True)
