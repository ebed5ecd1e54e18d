"""How Keras's layers and operations are counted, with the backend's ops among them."""

from __future__ import annotations

import re
from typing import Any

from exporter.ir import Category, Node, NodeKind
from exporter.ir.work import MULTIPLYING, Formula
from exporter.readers.keras.settings import category_of
from exporter.readers.toolkit.work.einsum import einsum
from exporter.readers.toolkit.work.kinds import (
    FREE,
    attention,
    contraction,
    convolution,
    dense,
    matmul,
    recurrent,
    whole,
)
from exporter.readers.toolkit.work.rules import Rules, is_unfamiliar, table
from exporter.readers.toolkit.work.trips import counted_trips

_KERNEL = re.compile(r"(.*\.)?(\w*kernel|[WU](_[a-z])?)")
_DECORATION = re.compile(r"^attention_(?=output)|_dense(?=\.)")
"""What a projection's name has in one kind of file and not in another."""
_RANK = re.compile(r"(?<=[a-zM])[123]D")
_CELLS = ("SimpleRNN", "GRU", "LSTM", "CuDNNGRU", "CuDNNLSTM")
_WEIGHTED_SUM = "out0 * in1[1]"


def _key(node: Node) -> str:
    """Return a class without its rank. A user's class may be named like a standard one."""
    if node.bodies:
        return ""
    if node.op in ("TFOpLambda", "TensorFlowOpLayer"):
        return str(node.attrs.get("function")).rpartition(".")[2]
    is_users = node.category is Category.OTHER and category_of(node.op) is not Category.OTHER
    return "" if is_users else _RANK.sub("", node.op)


def _is_foreign(node: Node) -> bool:
    has_weights = any(each and each.producer.kind is NodeKind.PARAMETER for each in node.inputs)
    is_layer = node.op[:1].isupper() and node.op != "TFOpLambda"
    return is_layer and (has_weights or is_unfamiliar(node))


def _kernels(node: Node) -> list[str]:
    found = [f"in{index}" for index, name in enumerate(node.input_names) if _KERNEL.fullmatch(name)]
    if not found:
        raise LookupError("the layer's weights are not known")
    return found


def _convolution(node: Node) -> Formula:
    """Each position of the output meets every kernel once, in a separable one too."""
    kernels = _kernels(node)
    stated = node.attrs.get("filters", node.attrs.get("layer.filters"))
    filters = f"{kernels[-1]}[-1]" if stated is None else whole(stated)
    return f"out0 // {filters} * ({' + '.join(kernels)})"


def _recurrent(node: Node) -> Formula:
    inner = str(node.attrs.get("layer.cell") or node.attrs.get("cell") or node.attrs.get("layer"))
    if inner.removesuffix("Cell") not in (*_CELLS, "StackedRNNCells", "None"):
        raise ValueError("a user's cell may do anything")
    return recurrent("in0[:2]", _kernels(node))


def _conv_lstm(node: Node) -> Formula:
    return _convolution(node) + ("" if node.attrs["return_sequences"] else " * in0[1]")


def _time_distributed(node: Node) -> Formula:
    inner = str(node.attrs["layer"])
    if category_of(inner) not in (*MULTIPLYING, Category.OTHER):
        return FREE
    key = _RANK.sub("", inner)
    if key in _CELLS:
        return recurrent("in0[:3]", _kernels(node))
    rule = _PER_POSITION[key]
    return rule if isinstance(rule, str) else rule(node)


def _multi_head(node: Node) -> Formula:
    """Count the four projections, and attention over the axes that the layer is set to."""
    ports = {_DECORATION.sub("", name): f"in{index}" for index, name in enumerate(node.input_names)}
    query, value, key = "in0", "in1", ports.get("key") or ports.get("inputs3") or "in1"
    kernels = {name: ports[f"{name}.kernel"] for name in ("query", "key", "value")}
    mixing = ports["output.kernel"]
    axes = node.attrs.get("attention_axes")
    listed = ["1:-1"] if axes is None else map(whole, axes if isinstance(axes, tuple) else [axes])
    keys = " * ".join(f"{value}[{axis}]" for axis in listed)
    gate = f" + {ports['gate.kernel']}" if "gate.kernel" in ports else ""
    return (
        f"{query}[:-1] * ({kernels['query']} + {mixing}{gate}) + {key}[:-1] * {kernels['key']}"
        f" + {value}[:-1] * {kernels['value']}"
        f" + {query}[:-1] * {keys} * ({kernels['query']}[1:] + {mixing}[:2])"
    )


def _dot(node: Node) -> Formula:
    """Count the layer, which has axes, or the operation."""
    axes = node.attrs.get("axes", -1)
    return contraction("in0", [axes[0] if isinstance(axes, tuple) else axes])


def _tensordot(node: Node) -> Formula:
    axes: Any = node.attrs.get("axes", 2)
    if isinstance(axes, int):
        return f"out0 * in0[{-axes}:]" if axes else FREE
    return contraction("in0", axes[0] if isinstance(axes[0], tuple) else axes[:1])


def _traced_product(node: Node) -> Formula:
    """Count a backend's product, whose axes are not recorded, if its shapes fit a matmul."""
    left, right, result = (each and each.shape for each in (*node.inputs, *node.outputs))
    if not (left and right and result and left[-1] == right[-2:][0] and right[-1] == result[-1]):
        raise ValueError("the axes are not known")
    if left[-2:-1] != result[-2:-1] or len(result) != max(len(left), len(right)):
        raise ValueError("the axes are not known")
    return dense()


def _trips(holder: Node) -> Formula | None:
    """Return a loop's length, or that of the axis that it slices, or what its counter says."""
    if "length" in holder.attrs:
        return str(whole(holder.attrs["length"]))
    sliced = [each.operand for body in holder.bodies for each in body.bindings if each.sliced]
    if sliced:
        return f"in{sliced[0]}[{whole(holder.attrs['axis'])}]"
    counted, most = counted_trips(holder), holder.attrs.get("maximum_iterations")
    return str(min(int(counted), whole(most))) if counted and most is not None else counted


_PER_POSITION = table(
    {
        "Dense TimeDistributedDense": dense(),
        "Conv Convolution AtrousConvolution SeparableConv SeparableConvolution": _convolution,
        "DepthwiseConv": lambda node: f"out0 * {_kernels(node)[0]}[:-2]",
        "ConvTranspose ConvolutionTranspose": lambda node: convolution(
            _kernels(node)[0], -1, "in0"
        ),
    }
)


_RULES = _PER_POSITION | table(
    {
        "LocallyConnected": lambda node: f"in0[0] * {_kernels(node)[0]}",
        "EinsumDense": lambda node: einsum(
            node, node.attrs["equation"], [0, int(_kernels(node)[0].removeprefix("in"))]
        ),
        "Einsum einsum": lambda node: einsum(
            node, node.attrs.get("subscripts") or node.attrs["equation"]
        ),
        "ReversibleEmbedding": lambda node: dense() if node.attrs.get("reverse") else FREE,
        f"{' '.join(_CELLS)} RNN Bidirectional": _recurrent,
        "SimpleRNNCell GRUCell LSTMCell": lambda node: recurrent("in0[0]", _kernels(node)),
        "ConvLSTM": _conv_lstm,
        "TimeDistributed": _time_distributed,
        "MultiHeadAttention GroupQueryAttention GroupedQueryAttention": _multi_head,
        "Attention": lambda node: (
            attention("in0", "in1[1]")
            if node.attrs.get("score_mode", "dot") == "dot"
            else _WEIGHTED_SUM
        ),
        "AdditiveAttention": _WEIGHTED_SUM,
        "DotProductAttention": attention("in0", "in1[-3]"),
        "Matmul MatMul BatchMatMulV2 BatchMatMulV3 matmul mm bmm": matmul,
        "dot_general": _traced_product,
        "Dot": _dot,
        "Tensordot": _tensordot,
    }
)

add_work = Rules(_RULES, _is_foreign, key=_key, trips=_trips).apply
