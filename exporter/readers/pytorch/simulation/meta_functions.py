"""Where the CPU's kernels have other results than their meta functions say."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from exporter.readers.pytorch import compat

_Arguments = tuple[Any, ...]


def run_on_meta(name: str, func: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    """Return the results of an op on meta tensors, as large as a real kernel's would be."""
    if name == "_grouped_mm":  # Its meta function takes only the dtypes of a GPU.
        return _grouped_product(*args[:3])
    # Older versions have no meta functions for these two.
    if name == "_transformer_encoder_layer_fwd":
        return args[0].new_empty(args[0].shape)
    if name == "_native_multi_head_attention":
        return _attended(args[0], args[4], *args[10:12])
    if name.startswith(("_foreach_", "_fused_")) and name.endswith("_"):  # An optimizer's step.
        return None
    result = func(*args, **kwargs)
    if name == "convolution" and is_channels_last(*args[:2]):
        return _with_channels_last(result)
    if name == "convolution_backward" and is_channels_last(*args[1:3]):
        return tuple(map(_with_channels_last, result))
    if name == "mkldnn_rnn_layer" and torch.is_grad_enabled():
        return *result[:3], args[0].new_empty(_lstm_workspace(args), dtype=torch.uint8)
    return result


def _grouped_product(a: Tensor, b: Tensor, offsets: Tensor | None = None) -> Tensor:
    groups = a.shape[:1] if offsets is None else offsets.shape
    return a.new_empty((*(groups if a.dim() == b.dim() else ()), a.shape[-2], b.shape[-1]))


def _attended(
    query: Tensor, heads: int, with_weights: bool = True, averages: bool = True
) -> tuple[Tensor, Tensor | None]:
    batch, length, _ = query.shape
    scores = query.new_empty((batch, *([] if averages else [heads]), length, length))
    return query.new_empty(query.shape), scores if with_weights else None


def _with_channels_last(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or tensor.dim() != 4:
        return tensor
    return torch.empty_like(tensor, memory_format=torch.channels_last)


def is_channels_last(*tensors: Tensor) -> bool:
    """Tell whether a convolution of these tensors has its channels last."""
    return any(compat.memory_format(each) != torch.contiguous_format for each in tensors)


def padded_row(length: int) -> int:
    """Return the length to which oneDNN pads a row of an LSTM."""
    rounded = length + -length % 16
    return rounded if rounded % 256 else rounded + 16


def lstm_gates(args: _Arguments) -> int:
    """Return the bytes of an LSTM layer's gates at all steps."""
    steps, batch, _ = args[0].shape
    return int(steps * batch * padded_row(args[2].shape[0]) * 4)


def _lstm_workspace(args: _Arguments) -> int:
    """Return what a layer keeps for the backward pass: its gates and states at every step."""
    (steps, batch, features), hidden = args[0].shape, args[2].shape[1]
    states = 2 * (steps + 1) * (3 * padded_row(max(features, hidden)) + 2 * hidden)
    return int(lstm_gates(args) + batch * (steps * padded_row(hidden) + states) * 4)
