"""What ncnn's layers do. A blob has no batch axis: it is `w`, `h, w`, `c, h, w` or `c, d, h, w`."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise, permutations
from typing import Any

from exporter import ops
from exporter.ir import Category, Dim, Node, Shape, dims
from exporter.ir.dtypes import rounded_to
from exporter.ops import END, Entry, Op, Sizes, attr, broadcast, choice, known, replaced
from exporter.readers.ncnn import pnnx
from exporter.readers.ncnn.weights import weight_dtype

_AUTO = -233
"""What ncnn writes for a size that is absent or is worked out."""
_BOUNDS = ("starts", "ends", "axes")
_AXES = ("", "w", "hw", "chw", "cdhw")
_AXIS, _OUTPUTS = attr("axis", 0), attr("num_output")
_ENDS = {"d": ("front", "behind"), "h": ("top", "bottom"), "w": ("left", "right")}


def _by_axis(op: Op, operand: int = 0) -> dict[str, Dim]:
    shape = op.shape(operand)
    return dict(zip("".join(_AXES[len(shape) :][:1]), shape, strict=True))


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


def _precision(op: Op) -> str | None:
    """Tell a layer that quantises its input. Narrower weights are only unpacked into floats."""
    return "int8" if weight_dtype(op.whole(attr("int8_scale_term", 0))) == "int8" else None


_MOVES = _each("stride", 1), _padding, _each("dilation", 1)
_WINDOW = ops.Window(None, *_MOVES, output_padding=_output_padding)
_KERNEL = _each("kernel", 0)


def _convolution(**settings: Any) -> ops.Convolution:
    return ops.Convolution(
        _WINDOW, channel_axis=0, dtype=_int8_or_float, precision=_precision, **settings
    )


def _convolved(op: Op) -> Sequence[Shape]:
    """Take a vector as one pixel, and a matrix as one channel."""
    shape, kernel = op.tensor(0).shape, op.shape(1)
    if shape is not None and len(shape) == 1:
        return [kernel[:1]]
    if shape is not None and len(shape) == 2 and len(kernel) == 4:
        return [(kernel[0], *_WINDOW.slide(op, shape, kernel[2:]))]
    return _PLAIN_CONVOLUTION.output_shapes(op)


def _deconvolution(kernel: str) -> Entry:
    """Allow for a weight that is an input, which is laid out as in PyTorch."""
    stored = _convolution(transposed=True, kernel=kernel, output_space=_output_space)
    fed = replace(stored, kernel="IO*", groups=attr("group", 1))
    return lambda op: fed if op.node.attrs.get("dynamic_weight") else stored


_PLAIN_CONVOLUTION = _convolution()


def _pooling(op: Op) -> ops.OpKind:
    if op.node.attrs.get("global_pooling"):
        return ops.AdaptivePooling((), channel_axis=0)
    if op.node.attrs.get("adaptive_pooling"):
        return ops.AdaptivePooling(_adaptive_sizes, channel_axis=0)
    rounding = "floor" if op.node.attrs.get("pad_mode") else "ceil_always"
    return ops.Pooling(ops.Window(_KERNEL, *_MOVES, rounding), channel_axis=0)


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
    """Allow for a cache. That of another sequence holds all its keys, which are projected once."""
    is_cached, first = op.flag(attr("kv_cache", 0)), op.position("q_weight")
    last = first - 1 - op.flag(attr("attn_mask", 0)) - 2 * is_cached
    rows = {"q": 0, "k": min(1, last), "v": min(2, last), "out": 0}
    past = first - 2 if is_cached else None
    if past and last and op.rank(past):
        del rows["k"], rows["v"]

    def shapes(op: Op) -> list[Shape]:
        output = ((op.tensor(0).shape or (None,))[0], op.shape("out_weight")[0])
        if not (past and op.rank(past)):
            return [output]
        heads, length, width = op.shape(past)
        return [output, *[(heads, length if last else dims.add(length, output[0]), width)] * 2]

    queries = "in0[0] * {q_weight}[0]"
    return ops.Attention(
        min(1, last),
        0,
        past=None if last else past,
        projections=[f"in{at}[0] * {{{name}_weight}}" for name, at in rows.items()],
        queries=queries,
        mixed=queries,
        shapes=shapes,
        precision=_precision,
    )


def _scaled_attention(op: Op) -> ops.OpKind:
    past = 3 + op.flag(attr("attn_mask", 0)) if op.node.attrs.get("kv_cache") else None
    return ops.Attention(value=2, past=past, outputs="OKV" if past else "O", precision=_precision)


def _broadcast(op: Op) -> list[Shape]:
    """Align the outermost axes, unlike NumPy. A vector that does not fit there is a row."""
    shapes = [op.shape(each) for each in op.given()]
    longest = max(shapes, key=len)

    def padded(shape: Sizes) -> Sizes:
        is_row = len(shape) == 1 and shape[0] != longest[0]
        return shape if is_row else (*shape, *[1] * (len(longest) - len(shape)))

    return [broadcast(map(padded, shapes))]


_ON_SIZES: dict[str, Callable[[Dim, Dim], Dim]] = {
    "+": dims.add,
    "-": dims.subtract,
    "*": dims.multiply,
    "/": lambda a, b: dims.floor_divide(a, b) if dims.remainder(a, b) == 0 else None,
    "//": dims.floor_divide,
    "max": dims.maximum,
    "min": dims.minimum,
}
_BINARY: dict[str, Any] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "max": max,
    "min": min, "//": operator.floordiv, "pow": math.pow, "fmod": math.fmod,
    "remainder": operator.mod,
}  # fmt: skip
_UNARY: dict[str, Any] = {
    "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "abs": abs, "neg": operator.neg,
    "round": lambda x: math.copysign(math.floor(abs(x) + 0.5), x), "square": lambda x: x * x,
    "sqrt": math.sqrt,
}  # fmt: skip


def _evaluated(op: Op, name: str) -> list[Dim]:
    """Work out a list such as `-1,*(0h,2)`, in which `0h` is the height of operand 0."""
    given, stack = op.get(attr(name)), list[Any]()
    tokens = re.findall(r"[^(),]+", given) if isinstance(given, str) else op.wholes(given)
    for token in map(str, reversed(tokens)):
        if axis := re.fullmatch(r"([0-9])([whdc])", token):
            stack.append(_by_axis(op, int(axis[1])).get(axis[2], 1))
        elif token in _BINARY or token in _UNARY:
            split = len(stack) - 1 - (token in _BINARY)
            stack[split:] = [_applied(token, known(stack[split:][::-1] if split >= 0 else None))]
        else:
            stack.append(float(token) if "." in token else int(token))
    return [dims.as_whole(each) for each in reversed(stack)]


def _applied(function: str, operands: list[Any]) -> Any:
    """Apply a function as ncnn does: in single precision, once a number is not whole."""
    if all(isinstance(each, int | float) for each in operands):
        with suppress(ArithmeticError):
            result = (_BINARY | _UNARY)[function](*operands)
            return rounded_to("float32", result) if isinstance(result, float) else result
    elif function in _ON_SIZES and not any(isinstance(each, float) for each in operands):
        return _ON_SIZES[function](*operands)
    return operands[0] if function in ("floor", "ceil", "trunc", "round") else None


def _reshape_target(op: Op) -> list[Dim]:
    if op.node.attrs.keys() & {"input_batch_axis", "output_batch_axis"}:
        raise ValueError("the batch is not among the axes")
    if "shape_expr" in op.node.attrs:
        return _evaluated(op, "shape_expr")[::-1]
    sizes = {axis: op.whole(attr(axis, _AUTO)) for axis in "hcd"} | {"w": op.whole(attr("w"))}
    rank = next((at for at, axis in enumerate("hcd", 1) if sizes[axis] == _AUTO), 4)
    return [sizes[axis] or _by_axis(op).get(axis, 1) for axis in _AXES[rank]]


def _order(op: Op) -> Sequence[int]:
    """Return the permutation that has this number in alphabetical order."""
    rank = len(_by_axis(op))
    orders = list(permutations(range(rank)))
    return orders[op.axis(attr("order_type", 0), len(orders)) if rank > 1 else 0]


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
    if op.node.attrs.get("woffset") == _AUTO:
        return [(None,) * len(sizes)]
    if op.has(1):
        return [tuple(_by_axis(op, 1).get(axis, size) for axis, size in sizes.items())]
    for axis, size in sizes.items():
        left = dims.subtract(size, sum(op.whole(attr(f"{axis}offset{x}", 0)) for x in ("", "2")))
        most = op.whole(attr(f"out{axis}", _AUTO))
        sizes[axis] = left if most <= 0 else dims.minimum(most, left)
    return [tuple(sizes.values())]


def _crop(op: Op) -> ops.OpKind:
    if "starts_expr" in op.node.attrs:
        starts, ends, axes = (partial(_evaluated, name=f"{x}_expr") for x in _BOUNDS)
    elif op.node.attrs.get("starts", ()) != ():
        starts, ends, axes = (attr(name, ()) for name in _BOUNDS)  # type: ignore[assignment]
    else:
        return ops.Movement(shapes=_cropped)
    return ops.Slice(
        lambda op: [0 if at == _AUTO else at for at in op.sizes(starts)],
        lambda op: [END if at in (0, _AUTO) else at for at in op.sizes(ends)],
        axes=axes,
    )


def _interpolated(op: Op) -> list[Shape]:
    shape = op.shape(0)
    image = (*shape, 1, 1) if len(shape) == 1 else op.sizes((1, *shape))[-3:]
    if "size_expr" in op.node.attrs:
        width, height, *_ = *_evaluated(op, "size_expr"), image[1]
        space = [height, width]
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
    amounts = [op.whole(attr(end, 0)) for pair in ends for end in pair]
    return [0, 0, *amounts] if op.rank(0) == 4 else amounts


def _tiled(op: Op) -> Sequence[Shape]:
    """Give an image that gains an axis a depth: its channels stay first."""
    shape, repeats = op.shape(0), op.sizes(attr("repeats", ()))
    if len(shape) == 3 and len(repeats) == 4:
        op = op.as_if((shape[0], 1, *shape[1:]))
    along = replaced((1,) * len(shape), op.axis(_AXIS, len(shape)), op.size(attr("tiles", 1)))
    return ops.Tile(repeats or along).output_shapes(op)


def _squeezed(op: Op) -> Sequence[Shape]:
    flagged = [at for at, axis in enumerate(_by_axis(op)) if op.node.attrs.get(f"squeeze_{axis}")]
    axes = op.wholes(attr("axes", ())) or flagged
    return ops.Squeeze(axes, checks=True).output_shapes(op) if axes else [op.shape(0)]


def _reduced_axes(op: Op) -> Sequence[int]:
    axes = () if op.flag(attr("reduce_all", 1)) else op.wholes(attr("axes"))
    if axes and not op.node.attrs.get("fixbug0"):
        raise ValueError("old files count a batch axis")
    return axes


def _priors(op: Op) -> ops.OpKind:
    sizes, larger, ratios = (attr(name, ()) for name in ("min_sizes", "max_sizes", "aspect_ratios"))
    if not op.has(1) and not op.listed(larger) and op.node.attrs.get("image_width") == _AUTO:
        return ops.PriorBoxes([], sizes, (), ratios, scales_all=False, merges_ratios=False)
    return ops.PriorBoxes([2], sizes, larger, ratios, attr("flip", 1), merges_ratios=False)


def _regions(default: int, channels: Any = None) -> ops.OpKind:
    height, width = attr("pooled_height", default), attr("pooled_width", default)
    return ops.RegionPooling(lambda op: [height(op), width(op)], channels, None, channel_axis=0)


def _diagonal(op: Op) -> list[Shape]:
    shape, offset = op.shape(0), op.whole(attr("diagonal", 0))
    if len(shape) == 1 or 1 in shape:
        return [(dims.add(dims.multiply(*shape), abs(offset)),) * 2]
    rows, columns = dims.add(shape[0], min(offset, 0)), dims.subtract(shape[1], max(offset, 0))
    return [(dims.minimum(rows, columns),)]


def _spectrogram(op: Op) -> list[Shape]:
    size = op.whole(attr("n_fft"))
    padding = size // 2 if op.flag(attr("center", 1)) else 0
    frames = ops.Window(size, attr("hoplen", size // 4), padding).slide(op, op.shape(0))
    shape = (size // 2 + 1 if op.flag(attr("onesided", 1)) else size, *frames)
    return [shape if op.flag(attr("power", 0)) else (*shape, 2)]


def _signal(op: Op) -> list[Shape]:
    size = op.whole(attr("n_fft"))
    padding = size // 2 if op.flag(attr("center", 1)) else 0
    length = ops.Window(size, attr("hoplen", size // 4), padding).spread(op, op.shape(0)[1:2])
    return [length if op.flag(attr("returns", 0)) else (*length, 2)]


def _sampled(op: Op) -> list[Shape]:
    grid = op.shape(1)
    return [(op.shape(0)[0], *(grid[1:] if op.node.attrs.get("permute_fusion") else grid[:-1]))]


def _variants(*names: str) -> str:
    return " ".join(f"{name}{rank}" for name in names for rank in ("", "1D", "3D"))


def _key(node: Node) -> str:
    is_pytorchs = node.op not in pnnx.ENTRIES and pnnx.PYTORCH_OP.fullmatch(node.op)
    return "pytorch" if is_pytorchs else node.op


_ENTRIES: dict[str, Entry] = {
    _variants("Convolution", "ConvolutionDepthWise"): _convolution(shapes=_convolved),
    _variants("Deconvolution"): _deconvolution("OI*"),
    _variants("DeconvolutionDepthWise"): _deconvolution("GOI*"),
    "DeformableConv2D": _convolution(weight="weight"),
    "InnerProduct": ops.Linear(_OUTPUTS, _summed_axis, dtype="float32", precision=_precision),
    "Gemm": ops.Product(_gemm_macs, shapes=_gemm_shapes, dtype="float32", precision=_precision),
    "MatMul": ops.MatMul(transposes_right=attr("transB", 0)),
    "Einsum": ops.Einsum(lambda op: bytes(op.wholes(attr("equation"))).decode()),
    "Embed": ops.Embedding(
        shapes=lambda op: [(dims.multiply(*op.shape(0)), op.size(_OUTPUTS))], dtype="float32"
    ),
    "MultiHeadAttention": _multi_head_attention,
    "SDPA": _scaled_attention,
    "RNN GRU LSTM": ops.Recurrent(
        ["weight_xc", "weight_hc", "weight_hr"],
        layout=lambda op: "T -> TW DH DC" if op.rank(0) != 1 else "* -> 1W DH DC",
        hidden=attr("hidden_size", _OUTPUTS),
        projection=_OUTPUTS,
        directions=lambda op: op.shape("weight_hc")[0],
        precision=_precision,
    ),
    _variants("Pooling"): _pooling,
    "ROIPooling ROIAlign": _regions(0),
    "PSROIPooling": _regions(7, attr("output_dim")),
    "StatisticsPooling": ops.Pooling(
        shapes=lambda op: [(dims.multiply(op.shape(0)[0], 1 + op.flag(attr("include_stddev", 0))),)]
    ),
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
        dtype=choice(attr("type_to"), {1: "float32", 2: "float16", 3: "int8", 4: "bfloat16"})
    ),
    "MemoryData Noop DeepCopy Packing": ops.Identity(),
    "ShuffleChannel Flip CopyTo": ops.SameShape(category=Category.MOVEMENT),
    "Concat": ops.Concat(_AXIS),
    "Slice": ops.Split(_AXIS, _slice_sizes),
    "Crop": _crop,
    "Flatten": ops.Flatten(0),
    "Reshape": ops.Reshape(_reshape_target),
    "Permute": ops.Transpose(_order),
    "ExpandDims": ops.Unsqueeze(attr("axes")),
    "Squeeze": ops.View(shapes=_squeezed),
    "Padding": ops.Pad(_pad_amounts, paired=True),
    "Tile": ops.Movement(shapes=_tiled),
    "Interp": ops.Movement(shapes=_interpolated),
    "GridSample": ops.Movement(shapes=_sampled),
    "PixelShuffle": ops.DepthToSpace(attr("upscale_factor", 1), channel_axis=0),
    "Reorg": ops.DepthToSpace(attr("stride", 1), inverse=True, channel_axis=0),
    "Unfold": ops.Unfold(replace(_WINDOW, size=_KERNEL), channel_axis=0),
    "Fold": ops.Fold(_KERNEL, _each("output", 0)),
    "Reduction": ops.Reduction(_reduced_axes, attr("keepdims", 0)),
    "PriorBox": _priors,
    "DetectionOutput YoloDetectionOutput Yolov3DetectionOutput": ops.OpKind(
        shapes=lambda op: [(None, 6)]
    ),
    "Proposal": ops.OpKind(shapes=lambda op: [(None, 1, 4), (None, 1, 1)]),
    "Diag": ops.Movement(shapes=_diagonal),
    "Spectrogram": ops.Uncounted(shapes=_spectrogram, dtype="float32"),
    "InverseSpectrogram": ops.Uncounted(shapes=_signal, dtype="float32"),
    "ArgMax": ops.Other(),
}
TABLE = ops.OpTable(_ENTRIES | pnnx.ENTRIES, _key, implies_weights=True, has_scalars=False)
