"""What Caffe's layers do, and which weights they have. Well-known forks are included."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from exporter import ops
from exporter.ir import Category, Dim, Formula, Shape, dims
from exporter.ir.attrs import Attr
from exporter.ops import Entry, Op, Operand, attr, replaced
from exporter.readers.toolkit.layers import Weight, statistics


def layer_key(type: str) -> str:
    """Return what the old `INNER_PRODUCT` and the new `InnerProduct` have in common."""
    return type.replace("_", "").lower()


_CONVOLUTIONS = "convolution depthwiseconvolution"
_IMAGE_DATA = "data imagedata windowdata memorydata annotateddata imagesegdata denseimagedata"


def weights_of(type: str, settings: Mapping[str, Attr], bottoms: int, specs: int) -> list[Weight]:
    """Return a layer's weights in Caffe's order. `specs` counts its `param` blocks."""
    key, names = layer_key(type), []
    match key:
        case _ if key in _CONVOLUTIONS.split() or key in _DENSE:
            names = ["weight", "bias"] if settings.get("bias_term", True) else ["weight"]
        case "scale":
            names = ["scale"] if bottoms == 1 else []
            names += ["bias"] if settings.get("bias_term") else []
        case "bias" if bottoms == 1:
            names = ["bias"]
        case "prelu" | "normalize" | "parameter":
            names = [{"prelu": "slope", "normalize": "scale", "parameter": "value"}[key]]
        case "batchnorm":
            affine = [Weight("scale"), Weight("bias")] if settings.get("scale_bias") else []
            return [*statistics("mean", "variance"), *statistics("count", shape=(1,)), *affine]
        case "bn":
            kept = statistics("mean", "variance") if specs > 2 else []
            return [Weight("scale"), Weight("bias"), *kept]
        case "lstm" | "rnn":
            states = 1 + (key == "lstm") if settings.get("expose_hidden") else 0
            names = ["W_x", "b", "W_static", "W_h"] if bottoms - states > 2 else ["W_x", "b", "W_h"]
            names += ["W_o", "b_o"] if key == "rnn" else []
    return [Weight(name) for name in names]


_DENSE = ("deconvolution", "convolutiondepthwise", "innerproduct", "embed")
_AXIS, _OUTPUTS = attr("axis", 1), attr("num_output")


def _both(name: str, default: Any, whole: str = "") -> Callable[[Op], Any]:
    """Return the setting that is given for height and width apart, or else for all axes."""
    return lambda op: (
        [op.node.attrs.get(f"{name}_{axis}", default) for axis in "hw"]
        if f"{name}_h" in op.node.attrs or f"{name}_w" in op.node.attrs
        else op.get(attr(whole or name, default))
    )


def _rounding(op: Op) -> str:
    attrs = op.node.attrs
    if attrs.get("round_mode") == "FLOOR" or not attrs.get("ceil_mode", True):
        return "floor"
    return (
        "floor" if attrs.get("torch_pooling") else "ceil" if any(op.wholes(_PAD)) else "ceil_always"
    )


_KERNEL, _STRIDE, _PAD = _both("kernel", None, "kernel_size"), _both("stride", 1), _both("pad", 0)
_WINDOW = ops.Window(_KERNEL, _STRIDE, _PAD, attr("dilation", attr("hole", 1)))
_POOLING = ops.Pooling(ops.Window(_KERNEL, _STRIDE, _PAD, rounding=_rounding))
_GLOBAL_POOLING = ops.AdaptivePooling()


class _Convolution(ops.Convolution):
    """Applies the same weights to each of its inputs, which have one shape."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Give an output for each."""
        return [*super().output_shapes(op)] * len(op.node.outputs)

    def macs(self, op: Op) -> Formula:
        """Count each."""
        return f"{super().macs(op)} * {len(op.node.outputs)}"


def _convolution(**settings: Any) -> Entry:
    settings = {
        "groups": attr("group", 1),
        "filters": _OUTPUTS,
        "channel_axis": _channel_axis,
    } | settings
    return _Convolution(_WINDOW, weight="weight", bias="bias", **settings)


def _channel_axis(op: Op) -> int:
    return op.axis(_AXIS, op.rank(0) or 4)


def _channels(op: Op) -> Dim:
    return op.shape(0)[1]


def _per_channel(is_shared: bool) -> Callable[[Op], dict[Operand, Shape]]:
    return lambda op: {1: () if op.flag(attr("channel_shared", is_shared)) else (_channels(op),)}


def _span(op: Op, axis: Any, count: int) -> tuple[int, int]:
    """Return where the `num_axes` axes from `axis` on begin and end. -1 takes all the rest."""
    rank, count = len(op.shape(0)), op.whole(attr("num_axes", count))
    start = op.axis(axis, rank + 1)
    return start, rank if count == -1 else start + count


def _scale_shapes(op: Op) -> dict[Operand, Shape]:
    if op.has("input1"):
        return {"bias": op.shape(1)}
    shape = op.shape(0)[slice(*_span(op, op.axis(_AXIS, len(op.shape(0))), 1))]
    return {"scale": shape, "bias": shape}


def _reshape_target(op: Op) -> list[Dim]:
    shape, (start, end) = op.shape(0), _span(op, attr("axis", 0), -1)
    new = (size or shape[start + at] for at, size in enumerate(op.wholes(attr("shape"))))
    return [*shape[:start], *new, *shape[end:]]


def _slice_sizes(op: Op) -> list[int]:
    points = op.wholes(attr("slice_point", ()))
    return [*(end - start for start, end in pairwise((0, *points))), -1] if points else []


def _order(op: Op) -> list[int]:
    return list(dict.fromkeys([*op.wholes(attr("order", ())), *range(len(op.shape(0)))]))


def _tiled(op: Op) -> list[int]:
    rank = len(op.shape(0))
    return [op.whole(attr("tiles")) if at == op.axis(_AXIS, rank) else 1 for at in range(rank)]


def _cropped(op: Op) -> list[Shape]:
    axis = op.whole(attr("axis", 2))
    return [op.shape(0)[:axis] + op.shape(1)[axis:]]


def _argmax(op: Op) -> list[Shape]:
    shape, count = op.shape(0), op.whole(attr("top_k", 1))
    if "axis" in op.node.attrs:
        return [replaced(shape, op.axis(_AXIS, len(shape)), count)]
    return [(shape[0], 1 + op.flag(attr("out_max_val", 0)), count, *[1] * (len(shape) - 3))]


def _pyramid(op: Op) -> list[Shape]:
    levels = op.axis(attr("pyramid_height"), 32)
    if levels == 1:
        return [(*op.shape(0)[:2], 1, 1)]
    return [(op.shape(0)[0], dims.multiply(_channels(op), (4**levels - 1) // 3))]


def _priors(op: Op) -> ops.OpKind:
    if any(op.node.attrs.get(name) for name in ("density", "fixed_size", "offset_w")):
        return ops.OpKind(shapes=lambda _: [(1, 2, None)])
    sizes, larger, ratios = (attr(name, ()) for name in ("min_size", "max_size", "aspect_ratio"))
    count = len(op.listed(attr("width", ())))
    return ops.PriorBoxes([1, 2], sizes, larger, ratios, attr("flip", True), count=count)


def _as_image(op: Op) -> list[Shape]:
    """Give fewer axes than four the old form, in which each blob had that many."""
    return [(*op.shape(0), 1, 1, 1, 1)[:4]]


def _interpolated(op: Op) -> Sequence[Dim]:
    """Follow DeepLab and PSPNet, whose factors apply to the gaps between pixels."""
    if op.has(1):
        return op.shape(1)[2:]
    if not op.node.attrs.keys() & {"zoom_factor", "shrink_factor"}:
        return [op.whole(attr("height")), op.whole(attr("width"))]
    padding = op.whole(attr("pad_beg", 0)) + op.whole(attr("pad_end", 0))
    shrink, zoom = op.whole(attr("shrink_factor", 1)), op.whole(attr("zoom_factor", 1))
    gaps = (dims.floor_divide(dims.add(size, padding, -1), shrink) for size in op.shape(0)[2:])
    return [dims.add(dims.multiply(each, zoom), 1) for each in gaps]


def _upsampled(op: Op) -> Sequence[Dim]:
    """Follow SegNet. Without a second input or a scale, forks differ."""
    if "upsample_h" in op.node.attrs:
        return op.sizes(_both("upsample", None))
    scales = op.listed(_both("scale", 2 if op.has(1) else None)) * 2
    crops = op.sizes(_both("pad_out", 0)) * 2
    return [
        dims.subtract(dims.multiply(size, int(scale)), crop) if scale in range(1, 1 << 10) else None
        for size, scale, crop in zip(op.shape(0)[2:], scales, crops, strict=False)
    ]


def _recurrent(gates: int) -> Entry:
    def weights(op: Op) -> dict[Operand, Shape]:
        hidden = op.whole(_OUTPUTS)
        rows, static = gates * hidden, op.shape(2)[1:] if op.has("W_static") else ()
        return {
            "W_x": (rows, dims.multiply(*op.shape(0)[2:])),
            "W_static": (rows, dims.multiply(*static)),
            **dict.fromkeys(["W_h", "W_o"], (rows, hidden)),
            **dict.fromkeys(["b", "b_o"], (rows,)),
        }

    return _Recurrent(
        ["W_x", "W_h", "W_o"],
        layout="TB -> TBH 1BH 1BH",
        hidden=_OUTPUTS,
        feature_axes=lambda op: (op.rank(0) or 3) - 2,
        weights=weights,
    )


class _Recurrent(ops.Recurrent):
    def macs(self, op: Op) -> Formula:
        """Add the input that is the same in all steps, which is multiplied once."""
        return super().macs(op) + (" + in0[1] * {W_static}" if op.has("W_static") else "")


def _batch(op: Op) -> list[Shape]:
    """Return the images and the labels, as far as the settings tell."""
    get, key = op.node.attrs.get, layer_key(op.node.op)
    is_gray = get("force_gray") or not get("is_color", True)
    is_color = get("force_color") or key in ("imagedata", "windowdata")
    channels = get("channels") or (1 if is_gray else 3 if is_color else None)
    space = [get("crop_size") or get(each) or get(f"new_{each}") for each in ("height", "width")]
    images = op.sizes([get("batch_size"), channels, *(size or None for size in space)])
    return [images, images[:1] if key in _LABELLED else None]


_LABELLED = ("data", "imagedata", "windowdata", "memorydata")


def _dummies(op: Op) -> Sequence[Shape]:
    count = len(op.node.outputs)
    if "shape" in op.node.attrs:
        return [op.sizes(each) for each in op.listed(attr("shape"))] * count
    axes = (op.sizes(attr(name)) * count for name in ("num", "channels", "height", "width"))
    return list(zip(*axes, strict=False))


_ENTRIES: dict[str, Entry] = {
    _CONVOLUTIONS: _convolution(),
    "convolutiondepthwise": _convolution(groups=_channels, filters=attr("num_output", _channels)),
    "deconvolution": _convolution(transposed=True, kernel="IO*"),
    "innerproduct": ops.Linear(
        _OUTPUTS,
        _AXIS,
        weight="weight",
        bias="bias",
        kernel=lambda op: "IO" if op.node.attrs.get("transpose") else "OI",
    ),
    "embed": ops.Embedding(
        features=_OUTPUTS,
        weights=lambda op: {
            1: (op.size(attr("input_dim")), op.size(_OUTPUTS)),
            2: op.sizes(_OUTPUTS),
        },
    ),
    "lstm": _recurrent(4),
    "rnn": _recurrent(1),
    "pooling": lambda op: _GLOBAL_POOLING if op.node.attrs.get("global_pooling") else _POOLING,
    "spp": ops.Pooling(shapes=_pyramid),
    "roipooling roialign": ops.RegionPooling(_both("pooled", None)),
    "psroipooling": ops.RegionPooling(attr("group_size"), attr("output_dim")),
    "relu relu6 elu sigmoid tanh bnll swish mish clip threshold softmax": ops.Activation(),
    "prelu": ops.Activation(weights=_per_channel(is_shared=False)),
    "batchnorm bn": ops.Normalization(
        weights=lambda op: dict.fromkeys(op.given()[1:], op.shape(0)[1:2] or (1,))
    ),
    "lrn": ops.Normalization(),
    "mvn": ops.Normalization(shapes=_as_image),
    "normalize": ops.Normalization(weights=_per_channel(is_shared=True)),
    "scale bias": ops.SameShape(weights=_scale_shapes),
    "absval power exp log dropout eltwise": ops.SameShape(),
    "axpy": ops.SameShape(data=1),
    "split": ops.Identity(),
    "parameter": ops.Identity(weights=lambda op: {0: op.sizes(op.listed(attr("shape"))[0])}),
    "concat": ops.Concat(attr("concat_dim", _AXIS)),
    "slice": ops.Split(attr("slice_dim", _AXIS), _slice_sizes),
    "flatten": ops.Flatten(_AXIS, attr("end_axis", -1)),
    "reshape": ops.Reshape(_reshape_target),
    "permute": ops.Transpose(_order),
    "shufflechannel": ops.SameShape(category=Category.MOVEMENT),
    "tile": ops.Tile(_tiled),
    "crop": ops.Movement(shapes=_cropped),
    "im2col": ops.Unfold(_WINDOW, joins_space=False, channel_axis=_channel_axis),
    "batchreindex": ops.Gather(0),
    "filter": ops.Movement(shapes=lambda op: [(None, *op.shape(at)[1:]) for at in op.given()]),
    "reorg": lambda op: ops.DepthToSpace(attr("stride"), not op.node.attrs.get("reverse")),
    "interp": ops.Resize(_interpolated),
    "upsample": ops.Resize(_upsampled),
    "reduction": ops.Reduction(shapes=lambda op: [op.shape(0)[: op.whole(attr("axis", 0))]]),
    "argmax": ops.Reduction(shapes=_argmax),
    "priorbox": _priors,
    "detectionoutput": ops.Other(shapes=lambda op: [(1, 1, None, 7)]),
    "detectionevaluate": ops.Other(shapes=lambda op: [(1, 1, None, 5)]),
    "proposal": ops.Other(shapes=lambda op: [(None, 5), (None, 1)]),
    "accuracy": ops.Reduction(shapes=lambda op: [(), (op.shape(0)[op.whole(_AXIS)],)]),
    "softmaxloss euclideanloss hingeloss contrastiveloss infogainloss multiboxloss "
    "multinomiallogisticloss sigmoidcrossentropyloss smoothl1loss": ops.Reduction(
        shapes=lambda op: [()]
    ),
    "softmaxwithloss": ops.Reduction(shapes=lambda op: [(), op.tensor(0).shape]),
    _IMAGE_DATA: ops.Other(shapes=_batch),
    "dummydata": ops.Other(shapes=_dummies),
    "hdf5data videodata hdf5output silence": ops.Other(),
}
TABLE = ops.OpTable(_ENTRIES, key=lambda node: layer_key(node.op), implies_weights=True)
