"""What Darknet's layers do, and which weights they have."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from exporter import ops
from exporter.ir import Category, Dim, Shape, dims
from exporter.ir.attrs import Attr
from exporter.ops import Op, Operand, Sizes, attr, concatenated, replaced
from exporter.readers.toolkit.layers import Weight, statistics

HEADS = ("yolo", "gaussian_yolo", "region", "detection", "iseg")
"""The layers whose outputs are results, wherever they are."""

_PARTS = {
    "rnn": ["input", "self", "output"],
    "crnn": ["input", "self", "output"],
    "gru": [f"{side}{gate}" for side in "uw" for gate in "zrh"],
    "lstm": [f"{side}{gate}" for side in "uw" for gate in "figo"],
    "conv_lstm": [f"{side}{gate}" for side in "uw" for gate in "figo"],
}
"""The dense or convolutional layers in a recurrent one. A `u` reads the input, a `w` the state."""


def weights_of(type: str, settings: Mapping[str, Attr]) -> list[Weight]:
    """Return a layer's weights, under Darknet's names."""

    def of_layer(prefix: str = "") -> list[Weight]:
        found = [Weight(f"{prefix}weights"), Weight(f"{prefix}biases")]
        if settings.get("batch_normalize") or settings.get("cbn"):
            found.append(Weight(f"{prefix}scales"))
            found += statistics(f"{prefix}rolling_mean", f"{prefix}rolling_variance")
        return found

    match type:
        case (
            "convolutional" | "conv" | "deconvolutional" | "deconv" | "connected" | "conn" | "local"
        ):
            return of_layer()
        case "batchnorm":
            return [
                Weight("biases"),
                Weight("scales"),
                *statistics("rolling_mean", "rolling_variance"),
            ]
        case "shortcut" if settings.get("weights_type", "none") != "none":
            return [Weight("weights")]
        case "implicit" | "implicit_add" | "implicit_mul":
            return [Weight("weights")]
    parts = _PARTS.get(type, [])
    if type == "conv_lstm":
        parts = parts[: 5 if settings.get("bottleneck") else 8]
        if settings.get("peephole"):
            parts += ["vf", "vi", "vo"]
    return [weight for part in parts for weight in of_layer(f"{part}_")]


_FILTERS, _OUTPUT, _SIZE = attr("filters", 1), attr("output", 1), attr("size", 1)
_STRIDE, _GROUPS = attr("stride", 1), attr("groups", 1)


def _strides(op: Op) -> list[int]:
    """Return 1 for a layer with antialiasing, which leaves the stride to a blur after it."""
    return [1] if op.node.attrs.get("antialiasing") else _blur_strides(op)


def _blur_strides(op: Op) -> list[int]:
    return [op.whole(attr(f"stride_{axis}", _STRIDE)) for axis in "yx"]


def _padding(size: Any) -> Callable[[Op], int]:
    return lambda op: (
        op.whole(size) // 2 if op.node.attrs.get("pad") else op.whole(attr("padding", 0))
    )


def _blurred(kind: ops.OpKind) -> Callable[[Op], Sequence[Shape]]:
    def shapes(op: Op) -> Sequence[Shape]:
        (shape,) = kind.output_shapes(op)
        if shape is None or not (form := op.whole(attr("antialiasing", 0))):
            return [shape]
        blur = ops.Window(2, _blur_strides) if form == 2 else ops.Window(3, _blur_strides, 1)
        return [(*shape[:2], *blur.slide(op, shape[2:]))]

    return shapes


def _with_vectors(op: Op, matrices: Mapping[str, Sizes], axis: int = 0) -> dict[Operand, Shape]:
    """Add, for each matrix, its layer's biases and statistics: one value for each output."""
    shapes: dict[Operand, Shape] = {}
    for name in op.node.input_names:
        prefix = next((each for each in matrices if name.startswith(each)), None)
        if prefix is not None and name != "input":
            matrix = matrices[prefix]
            shapes[name] = matrix if name.endswith("weights") else (matrix[axis],)
    return shapes


def _kernel(op: Op, filters: Dim, channels: Dim, size: Any = _SIZE) -> Sizes:
    groups = 1 if op.node.attrs.get("xnor") else max(op.whole(_GROUPS), 1)
    return (filters, dims.floor_divide(channels, groups), *op.sizes(size) * 2)


def _features(op: Op) -> Dim:
    return dims.multiply(*op.shape(0)[1:])


def _pooling(op: Op) -> ops.OpKind:
    if op.node.attrs.get("maxpool_depth") and "max" in op.node.op.lower():
        return ops.Pooling(
            shapes=lambda op: [replaced(op.shape(0), 1, op.size(attr("out_channels", 1)))]
        )
    size = op.whole(attr("size", _STRIDE))
    padding = op.whole(attr("padding", size - 1))  # For both ends together.
    if "avg" in op.node.op.lower():  # It has no antialiasing.
        return ops.Pooling(ops.Window(size, _blur_strides, [0, 0, padding, padding]))
    window = ops.Window(size, _strides, [0, 0, padding, padding])
    return ops.Pooling(shapes=_blurred(ops.Pooling(window)))


def _route(op: Op) -> list[Shape]:
    shape = concatenated([op.tensor(each).shape for each in op.given()], 1)
    return [replaced(shape, 1, dims.floor_divide(shape[1], op.whole(_GROUPS)))]


def _shortcut_weights(op: Op) -> dict[Operand, Shape]:
    each = op.shape(0)[1] if op.node.attrs.get("weights_type") == "per_channel" else 1
    return {"weights": (dims.multiply(len(op.node.inputs) - 1, each),)}


def _local_space(op: Op) -> Sizes:
    return ops.Window(_SIZE, _STRIDE, "same" if op.node.attrs.get("pad") else 0).slide(
        op, op.shape(0)[2:]
    )


def _local_weights(op: Op) -> dict[Operand, Shape]:
    space, filters = _local_space(op), op.size(_FILTERS)
    return {"weights": (*space, *_kernel(op, filters, op.shape(0)[1])), "biases": (filters, *space)}


def _upsampled(op: Op) -> list[Dim]:
    stride = op.whole(attr("stride", 2))
    scale = dims.multiply if stride > 0 else dims.floor_divide
    return [scale(size, abs(stride)) for size in op.shape(0)[2:]]


def _part_sizes(op: Op, inputs: Dim) -> dict[str, tuple[Dim, Dim]]:
    """Return the outputs and inputs of each layer in a recurrent one."""
    output = op.size(_OUTPUT)
    if op.has("self_weights"):
        hidden = op.size(attr("hidden", attr("hidden_filters", 1)))
        output = op.size(attr("output_filters", _OUTPUT))
        if op.node.op.lower() == "rnn" and "hidden" not in op.node.attrs:
            hidden = output  # Redmon's later versions have no other.
        return {"input_": (hidden, inputs), "self_": (hidden, hidden), "output_": (output, hidden)}
    state = dims.multiply(output, 2) if op.node.attrs.get("bottleneck") else output
    return {"u": (output, inputs), "w": (output, state), "v": (output, output)}


def _matrices(op: Op) -> list[str]:
    return [name for name in op.node.input_names if name.endswith("weights")]


def _recurrent_kernels(op: Op) -> dict[Operand, Shape]:
    parts = _part_sizes(op, op.shape(0)[1]).items()
    return _with_vectors(op, {name: _kernel(op, *sizes, _CELL_SIZE) for name, sizes in parts})


def _recurrent_image(op: Op) -> list[Shape]:
    space = ops.Window(_CELL_SIZE, _STRIDE, _padding(_CELL_SIZE)).slide(op, op.shape(0)[2:])
    if op.whole(_STRIDE) != 1 or space != op.shape(0)[2:]:
        space = (None, None)
    return [(op.shape(0)[0], op.size(attr("output_filters", _OUTPUT)), *space)]


_CELL_SIZE = attr("size", 3)
_WINDOW = ops.Window(_SIZE, _strides, _padding(_SIZE))
"""A dilation brings its own padding, and so never changes a size."""

TABLE = ops.OpTable(
    {
        "convolutional conv": ops.Convolution(
            shapes=_blurred(ops.Convolution(_WINDOW, filters=_FILTERS)),
            weights=lambda op: _with_vectors(
                op, {"": _kernel(op, op.size(_FILTERS), op.shape(0)[1])}
            ),
        ),
        "deconvolutional deconv": ops.Convolution(
            _WINDOW,
            transposed=True,
            kernel="IO*",
            filters=_FILTERS,
            weights=lambda op: _with_vectors(
                op, {"": _kernel(op, op.shape(0)[1], op.size(_FILTERS))}, 1
            ),
        ),
        "local": ops.Product(
            "out0[0] * {weights}",
            category=Category.CONVOLUTION,
            shapes=lambda op: [(op.shape(0)[0], op.size(_FILTERS), *_local_space(op))],
            weights=_local_weights,
        ),
        "connected conn": ops.Linear(
            _OUTPUT,
            1,
            weights=lambda op: _with_vectors(op, {"": (op.size(_OUTPUT), _features(op))}),
        ),
        "rnn gru lstm": ops.Recurrent(
            _matrices,
            feature_axes=lambda op: (op.rank(0) or 2) - 1,
            shapes=lambda op: [(op.shape(0)[0], op.size(_OUTPUT))],
            weights=lambda op: _with_vectors(op, _part_sizes(op, _features(op))),
        ),
        "crnn conv_lstm": ops.Product(
            lambda op: f"out0[0] * out0[2:] * ({' + '.join(map(op.formula_name, _matrices(op)))})",
            category=Category.RECURRENT,
            shapes=_recurrent_image,
            weights=_recurrent_kernels,
        ),
        "maxpool max local_avgpool local_avg": _pooling,
        "avgpool avg": ops.AdaptivePooling(),
        "route": ops.Movement(shapes=_route),
        "shortcut": ops.SameShape(weights=_shortcut_weights),
        "scale_channels sam": ops.SameShape(data=1),
        "upsample": ops.Resize(_upsampled),
        "reorg reorg3d": lambda op: ops.DepthToSpace(_STRIDE, not op.node.attrs.get("reverse")),
        "crop": ops.Resize(lambda op: [op.get(attr(f"crop_{x}", 1)) for x in ("height", "width")]),
        "implicit implicit_add implicit_mul": ops.Movement(
            shapes=lambda op: [(1, *op.shape(0))],
            weights=lambda op: {0: (op.size(attr("filters", 128)), op.size(attr("atoms", 1)), 1)},
        ),
        "history": ops.Tile(lambda op: [op.get(attr("history_size", 4)), 1, 1]),
        "batchnorm normalization lrn l2norm": ops.Normalization(1),
        "activation logistic softmax soft": ops.Activation(),
        "dropout empty silence shift_channels control_channels": ops.SameShape(),
        " ".join([*HEADS, "cost", "contrastive"]): ops.SameShape(category=Category.OTHER),
    },
    key=lambda node: node.op.lower(),
    implies_weights=True,
)
