"""The weights of the standard layers, from their settings and the shapes of their inputs."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from exporter.readers.keras.assembly import Weight
from exporter.readers.keras.files.config import Layer, Sizes, parse_layer, sizes
from exporter.readers.keras.files.geometry import (
    RULE_FAULTS,
    Config,
    einsum_dense,
    per_axis,
    rank_of,
    rule_for,
    split_channels,
)
from exporter.readers.keras.settings import snake_case

BUFFERS = re.compile(
    r"(moving|running)_(mean|variance|std)|mean|variance|count|vector_u|(kernel|embeddings)_scale"
)
"""The names of the standard variables that training does not learn."""

_Shapes = Mapping[str, Sequence[Any] | None]
_Inputs = Sequence[Any]
"""The shapes of the operands. `None`, an unknown rank, makes most rules fail."""

_GATES = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}


def expected_weights(layer: Layer, inputs: Sequence[Sizes | None]) -> list[Weight] | None:
    """Return a layer's weights in Keras's order, or `None` if we cannot tell."""
    try:
        shapes = _shapes(layer, inputs)
    except RULE_FAULTS:
        return None
    return [
        Weight(name, sizes(shape), is_buffer=bool(BUFFERS.fullmatch(name.rpartition(".")[2])))
        for name, shape in shapes.items()
    ]


def has_rule(layer: Layer) -> bool:
    """Tell whether this is a standard layer with weights."""
    return not (layer.is_custom or layer.is_operation) and rule_for(layer.op, _RULES) is not None


def quantisation(layer: Layer) -> str | None:
    """Return the mode, such as `int8`, in which a layer's weights are quantised."""
    match layer.config.get("dtype"):
        case {"config": {"mode": str(mode)}}:
            return mode
        case str(name) if "_from_" in name:
            return name.partition("_from_")[0]
    return None


def _shapes(layer: Layer, inputs: _Inputs) -> _Shapes:
    rule = rule_for(layer.op, _RULES)
    if rule is None or not has_rule(layer):
        raise LookupError(layer.op)
    shapes = rule(layer.op, layer.config, inputs)
    if (layer.op, quantisation(layer)) == ("Dense", "int8"):
        return {**shapes, "kernel_scale": (layer.config["units"],)}
    if quantisation(layer):
        raise LookupError("each mode packs its weights in its own way")
    return shapes


def _last(shape: Sizes | None) -> int | None:
    return shape[-1] if shape else None


def _bias(config: Config, *shape: int | None, name: str = "bias") -> _Shapes:
    return {name: shape} if config.get("use_bias", True) else {}


def _dense(_: str, config: Config, inputs: _Inputs) -> _Shapes:
    return {"kernel": (_last(inputs[0]), config["units"]), **_bias(config, config["units"])}


def _convolution(op: str, config: Config, inputs: _Inputs) -> _Shapes:
    window = per_axis(config["kernel_size"], rank_of(op))
    channels = split_channels(config, inputs[0])[2] if inputs[0] else None
    if "Depthwise" in op or "Separable" in op:
        multiplier = config["depth_multiplier"]
        widened = channels and channels * multiplier
        if "Depthwise" in op:
            return {"kernel": (*window, channels, multiplier), **_bias(config, widened)}
        return {
            "depthwise_kernel": (*window, channels, multiplier),
            "pointwise_kernel": (*[1] * len(window), widened, config["filters"]),
            **_bias(config, config["filters"]),
        }
    ends = [channels and channels // config.get("groups", 1), config["filters"]]
    kernel = (*window, *(ends[::-1] if op.endswith("Transpose") else ends))
    return {"kernel": kernel, **_bias(config, config["filters"])}


def _recurrent(op: str, config: Config, inputs: _Inputs) -> _Shapes:
    units = config["units"]
    width = units * _GATES[op.removeprefix("CuDNN").removesuffix("Cell")]
    bias = (2, width) if config.get("reset_after") else (2 * width if "CuDNN" in op else width,)
    kernels = {"kernel": (_last(inputs[0]), width), "recurrent_kernel": (units, width)}
    return {**kernels, **_bias(config, *bias)}


def _stacked_cells(_: str, config: Config, inputs: _Inputs) -> _Shapes:
    shapes: dict[str, Sequence[Any] | None] = {}
    for cell in map(parse_layer, config["cells"]):
        shapes |= {f"{cell.name}.{name}": each for name, each in _shapes(cell, inputs).items()}
        inputs = [(cell.config["units"],)]
    return shapes


def _conv_lstm(op: str, config: Config, inputs: _Inputs) -> _Shapes:
    window, filters = per_axis(config["kernel_size"], rank_of(op)), config["filters"]
    channels = split_channels(config, inputs[0][1:])[2]
    return {
        "kernel": (*window, channels, 4 * filters),
        "recurrent_kernel": (*window, filters, 4 * filters),
        **_bias(config, 4 * filters),
    }


def _bidirectional(_: str, config: Config, inputs: _Inputs) -> _Shapes:
    entries = {"forward": config["layer"], "backward": config.get("backward_layer")}
    shapes: dict[str, Sequence[Any] | None] = {}
    for direction, entry in entries.items():
        layer = parse_layer(entry or config["layer"])
        owner = f"{direction}_{layer.name.removeprefix(f'{direction}_')}"
        cell = parse_layer(layer.config["cell"]).name if layer.op == "RNN" else None
        cell = cell or f"{snake_case(layer.op)}_cell"
        shapes |= {f"{owner}.{cell}.{name}": x for name, x in _shapes(layer, inputs).items()}
    return shapes


def _normalisation(op: str, config: Config, inputs: _Inputs) -> _Shapes:
    axes = config["axis"] if isinstance(config["axis"], list) else [config["axis"]]
    shape = inputs[0] and [inputs[0][axis] for axis in axes if axis is not None]
    if op == "Normalization":
        given = config.get("mean") is not None
        return {} if given else {"mean": shape, "variance": shape, "count": ()}
    if op == "RMSNormalization":
        return {"scale": shape}
    rms = config.get("rms_scaling")
    present = {"gamma": config["scale"] or rms, "beta": config["center"] and not rms}
    names = [name for name, is_present in present.items() if is_present]
    return dict.fromkeys(names + ["moving_mean", "moving_variance"] * ("Batch" in op), shape)


def _prelu(_: str, config: Config, inputs: _Inputs) -> _Shapes:
    shared = config.get("shared_axes") or ()
    return {"alpha": [1 if axis in shared else size for axis, size in enumerate(inputs[0])][1:]}


def _einsum_dense(_: str, config: Config, inputs: _Inputs) -> _Shapes:
    kernel, bias, _output = einsum_dense(config, inputs[0])
    return {"kernel": kernel, "bias": bias} if bias else {"kernel": kernel}


def _multi_head_attention(op: str, config: Config, inputs: _Inputs) -> _Shapes:
    query, value, key = (_last(shape) for shape in (*inputs, inputs[1])[:3])
    if op == "MultiHeadAttention":
        queries = keys = (config["num_heads"], config["key_dim"])
        values = mixed = (config["num_heads"], config["value_dim"] or config["key_dim"])
    else:
        queries = mixed = (config["num_query_heads"], config["head_dim"])
        keys = values = (config["num_key_value_heads"], config["head_dim"])
    result = config.get("output_shape") or query
    projections = {
        "query": ((query,), queries),
        "key": ((key,), keys),
        "value": ((value,), values),
        "attention_output": (mixed, result if isinstance(result, list) else [result]),
    }
    shapes: dict[str, Sequence[Any] | None] = {}
    for name, (source, target) in projections.items():
        shapes[f"{name}.kernel"] = (*source, *target)
        shapes |= _bias(config, *target, name=f"{name}.bias")
    return shapes


def _attention(op: str, config: Config, inputs: _Inputs) -> _Shapes:
    scale = (_last(inputs[0]),) if op == "AdditiveAttention" else ()
    shapes = {"scale": scale} if config["use_scale"] else {}
    return {**shapes, "concat_score_weight": ()} if config.get("score_mode") == "concat" else shapes


_RULES: dict[str, Callable[[str, Config, _Inputs], _Shapes]] = {
    r"(TimeDistributed)?Dense": _dense,
    r"(Depthwise|Separable|Atrous)?Conv(olution)?\dD(Transpose)?": _convolution,
    r"Embedding": lambda _, config, __: {"embeddings": (config["input_dim"], config["output_dim"])},
    r"(CuDNN)?(SimpleRNN|GRU|LSTM)(Cell)?": _recurrent,
    r"RNN": lambda _, config, inputs: _shapes(parse_layer(config["cell"]), inputs),
    r"StackedRNNCells": _stacked_cells,
    r"ConvLSTM\dD": _conv_lstm,
    r"Bidirectional": _bidirectional,
    r"(Batch|SyncBatch|Layer|Group|RMS)?Normalization": _normalisation,
    r"PReLU": _prelu,
    r"EinsumDense": _einsum_dense,
    r"MultiHeadAttention|Group(ed)?QueryAttention": _multi_head_attention,
    r"(Additive)?Attention": _attention,
}
