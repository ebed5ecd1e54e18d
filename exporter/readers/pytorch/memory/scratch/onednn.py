"""The CPU's convolutions, upsampling and LSTMs, which copy tensors to and from other layouts."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.memory.scratch.copies import Arguments, Peak, bytes_of, dense_copies
from exporter.readers.pytorch.simulation.meta_functions import (
    is_channels_last,
    lstm_gates,
    padded_row,
)

_CHANNEL_BLOCK = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
_WIDEST_DEPTHWISE = 3
"""A wider one is taken for groups of one channel. With channels last, each is padded to a block."""
_SMALL_IMAGE = 128
"""Its height plus its width."""


def _blocked(tensor: Tensor, unless_under: int = 0, block: int = _CHANNEL_BLOCK) -> int:
    channels = tensor.shape[1]
    if channels < max(unless_under, 1):
        return 0
    return int(bytes_of(tensor) // channels * (channels + -channels % block))


def _channels_first(*tensors: Tensor) -> list[Tensor]:
    """Return those that a kernel for channels last must copy."""
    return [each for each in tensors if each.stride(1) != 1]


def _upsampling(args: Arguments, results: list[Tensor]) -> int:
    """Add the copies with channels last, in which small images are resized."""
    is_small = sum(results[0].shape[2:]) <= _SMALL_IMAGE and results[0].shape[1] > 1
    return bytes_of(*results, *(_channels_first(args[0], *results) if is_small else ()))


def _columns(backend: str, weight: Tensor, output: Tensor) -> int:
    """Return the size of the patches that PyTorch's own convolution unfolds its input into."""
    if backend not in ("Slow2d", "Slow3d") or math.prod(weight.shape[2:]) == 1:
        return 0
    return int(bytes_of(output) // output.shape[1] * math.prod(weight.shape[1:]))


def _convolution(args: Arguments, results: list[Tensor]) -> int:
    data, weight, _, *settings = args
    output, backend = results[0], compat.convolution_backend(data, weight, settings)
    is_last = is_channels_last(data, weight)
    copies = bytes_of(*_channels_first(data)) if is_last else dense_copies(data)
    if backend != "Mkldnn":
        return copies + bytes_of(output) + _columns(backend, weight, output)
    if is_last:
        return copies + bytes_of(output, weight, *_channels_first(weight))
    if settings[3] and max(settings[0]) > 1:
        return copies + _spreading(data, weight, output)
    running = _blocked(data, unless_under=_CHANNEL_BLOCK) + bytes_of(weight)
    return copies + _blocked(output) + max(running, bytes_of(output))


def _spreading(small: Tensor, weight: Tensor, large: Tensor) -> int:
    """Count a strided convolution that runs backwards. It has channels last, and no blocks."""
    return bytes_of(large) + max(bytes_of(small, weight), bytes_of(large, large))


def _convolution_backward(args: Arguments, results: list[Tensor]) -> int:
    gradient, data, weight, _, *settings, (for_data, for_weight, _) = args
    backend = compat.convolution_backend(data, weight, settings)
    is_last, is_transposed, groups = is_channels_last(data, weight), settings[3], settings[5]
    copies = bytes_of(*_channels_first(gradient, data)) if is_last else dense_copies(gradient, data)
    if backend != "Mkldnn":
        columns = _columns(backend, weight, gradient) if for_weight else 0
        return copies + bytes_of(*results) + columns
    is_unfolded = groups == data.shape[1] > 1 and weight.shape[-1] > _WIDEST_DEPTHWISE
    if is_last:
        padded = bytes_of(weight) * _CHANNEL_BLOCK**2 if is_unfolded and for_weight else 0
        return copies + bytes_of(*results, weight, weight, *_channels_first(weight)) + padded
    incoming = _blocked(gradient, unless_under=4 * is_transposed) + bytes_of(weight)
    if max(settings[0]) > 1 and not is_transposed:
        first = _spreading(gradient, weight, data)
    else:
        first = _blocked(data) + max(incoming, bytes_of(data))
    block = 8 if data.shape[1] <= 8 else _CHANNEL_BLOCK  # So few take the kernel for AVX2.
    second = incoming + _blocked(data, unless_under=4, block=block)
    second = max(second * (not is_unfolded), bytes_of(weight, weight))
    return int(copies + max(first * for_data, (bytes_of(data) * for_data + second) * for_weight))


def _lstm(args: Arguments, results: list[Tensor]) -> int:
    return bytes_of(*results, args[1], args[2]) + lstm_gates(args)


def _lstm_forward(args: Arguments, results: list[Tensor]) -> int:
    """Count the states of all steps, which in training are part of the results."""
    if torch.is_grad_enabled():
        return _lstm(args, results)
    (steps, batch, features), hidden = args[0].shape, args[2].shape[1]
    states = 2 * (steps + 1) * (padded_row(max(features, hidden)) + hidden)
    return bytes_of(*results, args[1], args[2]) + int(batch * (states + padded_row(4 * hidden)) * 4)


PEAKS: dict[str, Peak] = {
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "upsample_nearest2d": _upsampling,
    "upsample_bilinear2d": _upsampling,
    "mkldnn_rnn_layer": _lstm_forward,
    "mkldnn_rnn_layer_backward": _lstm,
}
