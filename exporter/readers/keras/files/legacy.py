"""Spells the settings of earlier versions as Keras 3 does."""

from __future__ import annotations

from typing import Any

from exporter.readers.toolkit.parsed import member

CLASSES = {"GroupQueryAttention": "GroupedQueryAttention"}
"""The class behind a public name that was stored in its place."""
_RENAMED = {
    "batch_input_shape": "batch_shape",
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "border_mode": "padding",
    "atrous_rate": "dilation_rate",
    "pool_length": "pool_size",
    "inner_activation": "recurrent_activation",
}
_RENAMED_IN = {
    ("Dense", "TimeDistributedDense", "LSTM", "GRU", "SimpleRNN"): {"output_dim": "units"},
    ("MaxPooling1D", "AveragePooling1D"): {"stride": "strides"},
    ("UpSampling1D",): {"length": "size"},
    ("Dropout",): {"p": "rate"},
}
_KERNEL_AXES = (("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3"))
_DATA_FORMATS = {"tf": "channels_last", "th": "channels_first"}
_CODE = ("function", "mode", "output_shape", "output_mask")


def modernise(op: str, config: dict[str, Any]) -> dict[str, Any]:
    """Return a layer's config with today's keys, and without any stored bytecode."""
    renamed = dict(_RENAMED)
    for ops, keys in _RENAMED_IN.items():
        if op in ops:
            renamed |= keys
    config = {renamed.get(key, key): value for key, value in config.items()}
    if isinstance(config.get("bias"), bool):
        config["use_bias"] = config.pop("bias")
    for axes in _KERNEL_AXES:
        if config.keys() >= set(axes):
            config["kernel_size"] = [config.pop(axis) for axis in axes]
    if "dim_ordering" in config:
        config["data_format"] = _DATA_FORMATS.get(str(config.pop("dim_ordering")), "unknown")
    for key in _CODE:
        if config.get(f"{key}_type") == "lambda":
            config[key] = "__lambda__"
    if op == "TensorFlowOpLayer":
        config["function"] = member(member(config, "node_def", dict), "op", str)
    return config
