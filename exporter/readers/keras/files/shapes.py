"""The output shapes of the standard layers, from their settings and their inputs' shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from exporter.readers.keras.files.config import Layer, Sizes, parse_layer, sizes
from exporter.readers.keras.files.geometry import (
    RULE_FAULTS,
    Config,
    broadcast,
    concatenated,
    einsum_dense,
    join_channels,
    per_axis,
    product,
    rank_of,
    reshaped,
    rule_for,
    split_channels,
)
from exporter.readers.keras.files.operations import operation_shape
from exporter.readers.keras.settings import TF_OP_LAYERS

_Shapes = Sequence[Any]
"""The shapes of operands or outputs. `None`, an unknown rank, makes most rules fail."""


def output_shapes(layer: Layer, arguments: Config, inputs: _Shapes) -> list[Sizes | None]:
    """Return the shape of each output of a call, or nothing if we cannot tell."""
    try:
        return [sizes(shape) for shape in _shapes(layer, arguments, inputs)]
    except RULE_FAULTS:
        return []


def is_standard(layer: Layer) -> bool:
    """Tell whether we know the layer's class, and so all of its weights."""
    known = layer.op in TF_OP_LAYERS or rule_for(layer.op, _RULES) is not None
    return layer.is_operation or (known and not layer.is_custom)


def _shapes(layer: Layer, arguments: Config, inputs: _Shapes) -> _Shapes:
    config = {**layer.config, **arguments}
    if layer.is_operation or layer.op in TF_OP_LAYERS:
        return [operation_shape(layer.config.get("function", layer.op), config, inputs)]
    rule = None if layer.is_custom else rule_for(layer.op, _RULES)
    if rule is None:
        raise LookupError(layer.op)
    return rule(layer.op, config, inputs)


def _slide(config: Config, op: str, space: Sizes, window: Any) -> list[int | None]:
    """Return the spatial sizes after a convolution, a pooling or a transposed convolution."""
    rank, padding = rank_of(op), config["padding"].lower()
    steps = (config.get("strides") or window, config.get("dilation_rate", 1))
    settings = (per_axis(each, rank) for each in (window, *steps, config.get("output_padding")))
    result: list[int | None] = []
    for size, width, stride, dilation, extra in zip(space, *settings, strict=True):
        reach = (int(width) - 1) * int(dilation) + 1
        if size is None:
            result.append(None)
        elif op.endswith("Transpose"):
            result.append(_spread(size, reach, int(stride), padding, extra))
        else:
            trimmed = {"valid": reach - 1, "same": 0, "causal": 0, "full": 1 - reach}[padding]
            result.append(-((trimmed - size) // stride))
    return result


def _spread(size: int, reach: int, stride: int, padding: str, extra: int | None) -> int:
    if extra is None:
        return size * stride + {"valid": max(reach - stride, 0), "same": 0}[padding]
    return (size - 1) * stride + reach - {"valid": 0, "same": reach // 2 * 2}[padding] + extra


def _convolution(op: str, config: Config, inputs: _Shapes) -> _Shapes:
    batch, space, channels = split_channels(config, inputs[0] or (None,) * (rank_of(op) + 2))
    if "Depthwise" in op:
        channels = product([channels, config["depth_multiplier"]])
    elif "Conv" in op:
        channels = config["filters"]
    window = config["kernel_size" if "Conv" in op else "pool_size"]
    return [join_channels(config, batch, _slide(config, op, space, window), channels)]


def _spatial(op: str, config: Config, inputs: _Shapes) -> _Shapes:
    """Shape the layers that change only the spatial sizes."""
    batch, space, channels = split_channels(config, inputs[0])
    if op.startswith("Global"):
        space = (1,) * len(space) * config.get("keepdims", False)
    elif op.startswith("Adaptive"):
        space = tuple(per_axis(config["output_size"], len(space)))
    elif op.startswith("UpSampling"):
        space = tuple(map(product, zip(space, per_axis(config["size"], len(space)), strict=True)))
    elif op.startswith(("ZeroPadding", "Cropping")):
        sign, edges = (1, config["padding"]) if "Zero" in op else (-1, config["cropping"])
        space = tuple(
            None if size is None else size + sign * sum(per_axis(edge, 2))
            for size, edge in zip(
                space, [edges] if len(space) == 1 else per_axis(edges, len(space)), strict=True
            )
        )
    else:
        space = (config["height"], config["width"])
    return [join_channels(config, batch, space, channels)]


def _recurrent(op: str, config: Config, inputs: _Shapes) -> _Shapes:
    batch, steps, *rest = inputs[0] or (None, None)
    cells = [(op, config)]
    if op == "RNN":
        cell = config["cell"]
        entries = cell["config"]["cells"] if cell["class_name"] == "StackedRNNCells" else [cell]
        cells = [(each["class_name"], each["config"]) for each in entries]
    states: list[Sizes] = []
    for name, cell in cells:
        if name.startswith("Conv"):
            states += [*_convolution(name, cell, [(batch, *rest)])] * 2
        else:
            count = _STATES[name.removeprefix("CuDNN").removesuffix("Cell")]
            states += [(batch, cell["units"])] * count
    output = (batch, steps, *states[-1][1:]) if config["return_sequences"] else states[-1]
    return [output, *states] if config.get("return_state") else [output]


def _bidirectional(_: str, config: Config, inputs: _Shapes) -> _Shapes:
    forward, *forward_states = _shapes(parse_layer(config["layer"]), {}, inputs)
    entry = config.get("backward_layer") or config["layer"]
    backward, *backward_states = _shapes(parse_layer(entry), {}, inputs)
    merged = {None: [forward, backward], "concat": [concatenated([forward, backward], -1)]}
    return [*merged.get(config["merge_mode"], [forward]), *forward_states, *backward_states]


def _merge(_: str, __: Config, inputs: _Shapes) -> _Shapes:
    batch = next((shape[0] for shape in inputs if shape[0] != 1), 1)
    return [(batch, *broadcast(shape[1:] for shape in inputs))]


def _dot(_: str, config: Config, inputs: _Shapes) -> _Shapes:
    left, right = map(list, inputs)
    axes = per_axis(config["axes"], 2)
    del left[axes[0]], right[axes[1]]
    shape = left + right[1:]
    return [shape if len(shape) > 1 else [*shape, 1]]


def _old_merge(op: str, config: Config, inputs: _Shapes) -> _Shapes:
    if config["mode"] == "concat":
        return [concatenated(inputs, config["concat_axis"])]
    if config["mode"] == "dot":
        return _dot(op, {"axes": config["dot_axes"]}, inputs)
    return _merge(op, config, inputs) if config["mode"] in ("sum", "mul", "ave", "max") else []


def _multi_head_attention(_: str, config: Config, inputs: _Shapes) -> _Shapes:
    query, value = inputs[:2]
    output = (*query[:-1], *per_axis(config.get("output_shape") or query[-1], 1))
    if not config.get("return_attention_scores"):
        return [output]
    heads = config.get("num_heads") or config["num_query_heads"]
    return [output, (query[0], heads, query[1], value[1]) if len(query) == 3 else None]


def _attention(_: str, config: Config, inputs: _Shapes) -> _Shapes:
    query, value = inputs[:2]
    if "use_scale" not in config:  # Many models bring an `Attention` of their own.
        return []
    scores = [(*query[:-1], value[-2])] if config.get("return_attention_scores") else []
    return [(*query[:-1], value[-1]), *scores]


def _lambda(_: str, config: Config, inputs: _Shapes) -> _Shapes:
    declared = sizes(config["output_shape"])
    return [] if declared is None else [((inputs[0] or [None])[0], *declared)]


def _text_vectorization(_: str, config: Config, inputs: _Shapes) -> _Shapes:
    is_sequence = config["output_mode"] == "int"
    return [(inputs[0][0], config["output_sequence_length"])] if is_sequence else []


def _category_encoding(_: str, config: Config, inputs: _Shapes) -> _Shapes:
    *leading, last = inputs[0]
    is_kept = config["output_mode"] == "one_hot" and (last != 1 or not leading)
    return [(*leading, *[last] * is_kept, config["num_tokens"])]


def _activation(_: str, config: Config, inputs: _Shapes) -> _Shapes:
    return [] if config["activation"] == "glu" else inputs[:1]


_STATES = {"SimpleRNN": 1, "GRU": 1, "LSTM": 2}
_RULES: dict[str, Callable[[str, Config, _Shapes], _Shapes]] = {
    r"(TimeDistributed)?Dense": lambda _, c, x: [(*x[0][:-1], c["units"])],
    r"(Depthwise|Separable|Atrous)?Conv(olution)?\dD(Transpose)?": _convolution,
    r"(Max|Average)Pooling\dD": _convolution,
    r"(Global|Adaptive)(Max|Average)Pooling\dD|(UpSampling|ZeroPadding|Cropping)\dD": _spatial,
    r"Resizing|CenterCrop|RandomCrop": _spatial,
    r"Activation": _activation,
    r"(Leaky|P|Thresholded)?ReLU|ELU|Softmax|Identity|Masking|Rescaling|ActivityRegularization"
    r"|(Alpha|Gaussian|Spatial)?Dropout(\dD)?|GaussianNoise"
    r"|(Batch|SyncBatch|Layer|Group|RMS|Unit)?Normalization"
    r"|Random(Flip|Rotation|Zoom|Translation|Contrast|Brightness|Hue|Saturation|Shear)": (
        lambda _, __, x: x[:1]
    ),
    r"Flatten": lambda _, __, x: [(x[0][0], product(x[0][1:])) if x[0] else (None, None)],
    r"Reshape": lambda _, c, x: [
        (x[0] and x[0][0], *reshaped(x[0] and x[0][1:], c["target_shape"]))
    ],
    r"Permute": lambda _, c, x: [[x[0][axis] for axis in (0, *c["dims"])]],
    r"RepeatVector": lambda _, c, x: [(x[0][0], c["n"], x[0][1])],
    r"Embedding": lambda _, c, x: [(*x[0], c["output_dim"])],
    r"Add|Subtract|Multiply|Average|Maximum|Minimum": _merge,
    r"Concatenate": lambda _, c, x: [concatenated(x, c["axis"])],
    r"Dot": _dot,
    r"Merge": _old_merge,
    r"(CuDNN)?(SimpleRNN|GRU|LSTM)|RNN|ConvLSTM\dD": _recurrent,
    r"Bidirectional": _bidirectional,
    r"EinsumDense": lambda _, c, x: [einsum_dense(c, x[0])[2]],
    r"MultiHeadAttention|Group(ed)?QueryAttention": _multi_head_attention,
    r"(Additive)?Attention": _attention,
    r"Lambda": _lambda,
    r"CategoryEncoding": _category_encoding,
    r"TextVectorization": _text_vectorization,
    r"(String|Integer)Lookup|Hashing|Discretization": (
        lambda _, c, x: x[:1] if c["output_mode"] == "int" else []
    ),
}
