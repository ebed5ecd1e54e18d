"""The variables of the standard layers, by name and in Keras's order, before any packing."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from exporter.ir import Shape, Tensor, dims
from exporter.ir.tensors import element_count
from exporter.ops import Op, Operand, attr, known
from exporter.readers.keras import layer_rules as rules
from exporter.readers.keras.settings import snake_case

LEARNED = ("kernel", "embeddings", "quantized_kernel", "reverse_embeddings")
"""These stay parameters when quantisation replaces them by variables that cannot be trained."""
BUFFERS = re.compile(
    r"(moving|running)_(mean|variance|std)|mean|variance|count|vector_u|zero_point|g_idx|awq_scales"
    r"|(kernel|(reverse_)?embeddings|inputs|outputs_grad)_(scale|zero|amax_history)"
)
"""The names of the standard variables that training does not learn."""

Shapes = dict[str, Shape]


def variables_of(op: Op) -> Shapes:
    """Return the variables of a standard layer. Raises `ValueError` if they are not known."""
    return RULES.get(op.table.key(op.node), _unknown)(op)


def packed(op: Op) -> Mapping[Operand, int]:
    """Return how many values each quantised matrix of a layer holds."""
    names = {
        at: _plain_name(name)
        for at, name in enumerate(op.node.input_names)
        if name.rpartition(".")[2] in LEARNED and "int" in str(op.tensor(at).dtype)
    }
    if not names:
        return {}
    is_timed = op.node.op == "TimeDistributed"
    shapes = variables_of(rules.inner(op, "layer") if is_timed else op)
    counts = {_plain_name(name): element_count(shape) for name, shape in shapes.items()}
    return {at: known(counts.get(name)) for at, name in names.items()}


def _plain_name(name: str) -> str:
    """Drop what a matrix's name has in one kind of file, or one mode, and not in another."""
    return re.sub(r"^attention_(?=output)|_dense(?=\.)|quantized_|reverse_", "", name)


def _by_kind(op: Op, *names: str) -> Shapes:
    """Ask the layer's kind for the shapes of these variables."""
    data, rank = op.tensor(0), len(op.listed(attr("kernel_size", ()))) + 2
    shape = (None,) * rank if data.shape is None and "axis" not in op.node.attrs else data.shape
    node = replace(op.node, inputs=op.node.inputs[:1] * (len(names) + 1), input_names=("", *names))
    probe = Op(node, op.table, lambda _: Tensor(data.dtype, shape))
    found: Shapes = dict.fromkeys(names)
    with suppress(ValueError):
        for operand, each in op.table.kind_of(node).weight_shapes(probe).items():
            if probe.has(operand):
                found[node.input_names[probe.position(operand)]] = each
    return found


def _last(op: Op, operand: int = 0) -> dims.Dim:
    return (op.tensor(operand).shape or [None])[-1]


def _bias(op: Op, *shape: dims.Dim, name: str = "bias") -> Shapes:
    return {name: shape} if op.flag(attr("use_bias", True)) else {}


def _separable(op: Op) -> Shapes:
    window, filters = op.sizes(attr("kernel_size")), op.size(attr("filters"))
    channels = op.shape(0)[rules.channel_axis(op)] if op.rank(0) else None
    multiplier = op.whole(attr("depth_multiplier"))
    return {
        "depthwise_kernel": (*window, channels, multiplier),
        "pointwise_kernel": (*[1] * len(window), dims.multiply(channels, multiplier), filters),
        **_bias(op, filters),
    }


def _recurrent(op: Op) -> Shapes:
    shapes: Shapes = {}
    cells, features = rules.cells(op), _last(op)
    for cell in cells:
        units = cell.whole(attr("units"))
        width = units * rules.gates(cell)
        rows = [2] if cell.flag(attr("reset_after", False)) else []
        own: Shapes = {"kernel": (features, width), "recurrent_kernel": (units, width)}
        own |= _bias(cell, *rows, 2 * width if "CuDNN" in cell.node.op else width)
        owner = f"{cell.text(attr('name'))}." if len(cells) > 1 else ""
        shapes |= {owner + name: shape for name, shape in own.items()}
        features = units
    return shapes


def _conv_lstm(op: Op) -> Shapes:
    window, filters = op.sizes(attr("kernel_size")), op.whole(attr("filters"))
    return {
        "kernel": (*window, op.shape(0)[1:][rules.channel_axis(op)], 4 * filters),
        "recurrent_kernel": (*window, filters, 4 * filters),
        **_bias(op, 4 * filters),
    }


def _bidirectional(op: Op) -> Shapes:
    shapes: Shapes = {}
    for direction, layer in zip(("forward_", "backward_"), rules.directions(op), strict=True):
        owner = direction + layer.text(attr("name", "layer")).removeprefix(direction)
        cell = layer.text(attr("cell.name", f"{snake_case(layer.node.op)}_cell"))
        shapes |= {f"{owner}.{cell}.{name}": x for name, x in variables_of(layer).items()}
    return shapes


def _normalization(op: Op) -> Shapes:
    rms = op.flag(attr("rms_scaling", False))
    names = ["gamma"] if op.flag(attr("scale", True)) or rms else []
    if op.flag(attr("center", True)) and not rms:
        names.append("beta")
    if "Batch" in op.node.op:
        names += ["moving_mean", "moving_variance"]
    return _by_kind(op, *names)


def _prelu(op: Op) -> Shapes:
    shared = op.listed(attr("shared_axes", ()))
    return {"alpha": tuple(1 if at in shared else x for at, x in enumerate(op.shape(0)))[1:]}


def _einsum_dense(op: Op) -> Shapes:
    kernel, bias, _ = rules.einsum_dense(op)
    return {"kernel": kernel, "bias": bias} if bias else {"kernel": kernel}


def _multi_head_attention(op: Op) -> Shapes:
    queries, keys, key_size, value_size = rules.heads(op)
    query, mixed = (_last(op),), (queries, value_size)
    projections = {
        "query": (query, (queries, key_size)),
        "key": ((_last(op, rules.attention_key(op)),), (keys, key_size)),
        **({"gate": (query, mixed)} if op.flag(attr("use_gate", False)) else {}),
        "value": ((_last(op, 1),), (keys, value_size)),
        "attention_output": (mixed, op.sizes(attr("output_shape", query))),
    }
    shapes: Shapes = {}
    for name, (source, target) in projections.items():
        shapes[f"{name}.kernel"] = (*source, *target)
        shapes |= _bias(op, *target, name=f"{name}.bias")
    return shapes


def _attention(op: Op) -> Shapes:
    scale = (_last(op),) if op.node.op == "AdditiveAttention" else ()
    shapes: Shapes = {"scale": scale} if op.flag(attr("use_scale")) else {}
    is_concat = op.text(attr("score_mode", "dot")) == "concat"
    return shapes | {"concat_score_weight": ()} if is_concat else shapes


def _reversible_embedding(op: Op) -> Shapes:
    shape = op.size(attr("input_dim")), op.size(attr("output_dim"))
    is_tied = op.flag(attr("tie_weights", True))
    return {"embeddings": shape} | ({} if is_tied else {"reverse_embeddings": shape[::-1]})


def _unknown(op: Op) -> Shapes:
    raise ValueError(f"the variables of {op.node.op} are not known")


_BY_NAMES: dict[str, Callable[[Op], Shapes]] = {
    """Dense TernaryDense TimeDistributedDense Conv Convolution AtrousConvolution ConvTranspose
    ConvolutionTranspose DepthwiseConv""": lambda op: _by_kind(op, "kernel", *_bias(op)),
    "SeparableConv SeparableConvolution": _separable,
    "Embedding": lambda op: _by_kind(op, "embeddings"),
    "ReversibleEmbedding": _reversible_embedding,
    """SimpleRNN GRU LSTM CuDNNGRU CuDNNLSTM RNN SimpleRNNCell GRUCell LSTMCell
    StackedRNNCells""": _recurrent,
    "ConvLSTM": _conv_lstm,
    "Bidirectional": _bidirectional,
    """BatchNormalization SyncBatchNormalization LayerNormalization
    GroupNormalization""": _normalization,
    "RMSNormalization": lambda op: _by_kind(op, "scale"),
    "Normalization": lambda op: _by_kind(op, "mean", "variance") | {"count": ()},
    "PReLU": _prelu,
    "EinsumDense": _einsum_dense,
    "MultiHeadAttention GroupedQueryAttention": _multi_head_attention,
    "Attention AdditiveAttention": _attention,
    "LocallyConnected STFTSpectrogram": _unknown,
}
RULES = {name: rule for names, rule in _BY_NAMES.items() for name in names.split()}
"""For each standard layer that has variables, by its name in the table of ops."""
