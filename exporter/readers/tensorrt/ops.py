"""What an engine's layers are. `ParameterType` names the operation, `LayerType` only its kernel."""

from __future__ import annotations

from collections.abc import Sequence

from exporter import ops
from exporter.ir import Category, Node, Shape, dims
from exporter.ops import Op, attr

PART = "part"
"""The port of each further piece of an input that several layers wrote."""

_GENERATED = "the file does not say what a {op} layer computes"
_HIDDEN = "the file does not list the weights of generated kernels and plugins"


def _key(node: Node) -> str:
    if "Deconvolution" in node.op:  # Their `ParameterType` is that of a convolution.
        return "Deconvolution"
    operation = node.attrs.get("ParameterType")
    return operation if isinstance(operation, str) and "ConvActPool" not in node.op else node.op


def _padding(op: Op) -> str | tuple[int, ...]:
    if "SAME" in op.text(attr("PaddingMode", "")):
        return "same"
    return op.wholes(attr("PrePadding")) + op.wholes(attr("PostPadding"))


def _window(size: str) -> ops.Window:
    return ops.Window(
        attr(size),
        attr("Stride"),
        _padding,
        attr("Dilation", 1),
        lambda op: "ceil" if "ROUND_UP" in op.text(attr("PaddingMode", "")) else "floor",
    )


def _kernel(op: Op) -> dict[int | str, Shape]:
    """Take the input channels from the output and the settings, as the input may be in parts."""
    parts = [op.shape(0), *(op.shape(at) for at, x in enumerate(op.node.input_names) if x == PART)]
    channels = sum(op.whole(shape[1]) for shape in parts)
    filters, groups, size = op.whole(attr("OutMaps")), op.whole(attr("Groups")), attr("Kernel")
    outer, inner = (channels, filters) if _key(op.node) == "Deconvolution" else (filters, channels)
    return {"Weights": (outer, dims.floor_divide(inner, groups), *op.wholes(size))}


def _convolution(op: Op) -> ops.OpKind:
    """One whose filter is an input, not stored, has it second."""
    is_transposed = _key(op.node) == "Deconvolution"
    if is_transposed and op.has(PART):
        return ops.Uncounted("its input is in parts", category=Category.CONVOLUTION)
    weight = "Weights" if op.has("Weights") else 1
    if op.rank(weight) == 1:
        return ops.Uncounted("its weights do not fit its settings", category=Category.CONVOLUTION)
    return ops.Convolution(
        _window("Kernel"),
        weight=weight,
        kernel="IO*" if is_transposed else "OI*",
        filters=attr("OutMaps"),
        transposed=is_transposed,
        weights=_kernel,
    )


def _whole_input(op: Op) -> Sequence[Shape]:
    """Give a shape only where the layer reads one whole tensor."""
    (_,) = op.node.inputs
    return ops.Reshape(op.output_shape()).output_shapes(op)


TABLE = ops.OpTable(
    {
        "Convolution Deconvolution": _convolution,
        "FullyConnected": ops.Linear(axis=-3, shapes=lambda op: ()),
        "MatrixMultiply CaskGemmMatrixMultiply": ops.MatMul(1, None, None),
        "Pooling": ops.Pooling(_window("WindowSize")),
        "Activation SoftMax": ops.Activation(),
        "Scale LRN Normalization": ops.Normalization(),
        "PointWise PointWiseV2 ElementWise Unary Select ParametricReLU": ops.Elementwise(),
        "Quantize Dequantize": ops.Quantization(),
        "Reduce TopK": ops.Other(category=Category.REDUCTION, keeps_axes=True),
        "NoOp Reformat Shuffle Identity Cast reshape": ops.Movement(shapes=_whole_input),
        "Constant": ops.Rearrangement(weights=lambda op: {0: op.output_shape()}),
        "Slice Padding Resize Gather Scatter Concatenation GridSample memcpy": ops.Movement(),
        "maxpool avgpool": ops.Other(category=Category.POOLING),
        "Shape shape_call ShapeHostToDevice DeviceToShapeHost": ops.Other(category=Category.SHAPE),
        "Fill NMS NonZero OneHot Assertion": ops.Other(),
        "signal wait TrainStation": ops.Control(),
        "CaskConvActPool ConvActPool": ops.Uncounted(
            "the file lacks the size between a fused convolution and its pooling",
            category=Category.CONVOLUTION,
        ),
        "gemm": ops.Uncounted(_GENERATED, hidden_weights=_HIDDEN, category=Category.MATMUL),
        "correlation deconv": ops.Uncounted(
            _GENERATED, hidden_weights=_HIDDEN, category=Category.CONVOLUTION
        ),
        "kgen fusion Myelin MyelinGraph PluginV2 PluginV3 custom_layer DLA": ops.Uncounted(
            _GENERATED, hidden_weights=_HIDDEN
        ),
    },
    _key,
)
