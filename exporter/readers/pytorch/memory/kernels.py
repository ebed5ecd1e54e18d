"""The memory that the CPU's kernels take for themselves, beside their results.

The sizes of scratch memory were read off PyTorch's profiler, on x86 with AVX2 and AVX-512.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.simulation.meta_functions import (
    is_channels_last,
    lstm_gates,
    padded_row,
)

_Arguments = tuple[Any, ...]
_CHANNEL_BLOCK = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
_WIDEST_DEPTHWISE = 3
"""A wider one is taken for groups of one channel. With channels last, each is padded to a block."""
_SMALL_IMAGE = 128
"""Its height plus its width."""


def scratch_bytes(name: str, args: _Arguments, results: list[Tensor]) -> int:
    """Return the memory that a CPU's kernel takes beside its results, where that is known."""
    if name not in _PEAKS or any(each.is_nested for each in results):
        return 0
    return max(0, _PEAKS[name](args, results) - _bytes(*results))


def _bytes(*tensors: Tensor) -> int:
    return sum(int(each.numel() * each.element_size()) for each in tensors)


def _product(args: _Arguments, results: list[Tensor]) -> int:
    """Add the copy of a matrix that is dense along neither axis, such as an expanded one."""
    copied = [x for x in args[-2:] if x.layout is torch.strided and 1 not in x.stride()]
    return _bytes(*results, *copied)


def _dense_copies(*tensors: Tensor) -> int:
    return _bytes(*(each for each in tensors if not each.is_contiguous()))


def _on_dense(args: _Arguments, results: list[Tensor]) -> int:
    """Add the copies of operands that the kernel takes only in their natural order."""
    return _bytes(*results) + _dense_copies(*(x for x in args[:2] if isinstance(x, Tensor)))


def _on_images(args: _Arguments, results: list[Tensor]) -> int:
    """Do the same for a kernel that takes channels last as well."""
    images = (x for x in args[:2] if isinstance(x, Tensor) and not is_channels_last(x))
    return _bytes(*results) + _dense_copies(*images)


def _promoting(args: _Arguments, results: list[Tensor]) -> int:
    """Add the operands that are first cast to the result's dtype."""
    cast = (x for x in args[:2] if isinstance(x, Tensor) and x.dtype != results[0].dtype)
    return _bytes(*results) + int(sum(each.numel() for each in cast) * results[0].element_size())


def _unreduced(copies: int) -> Callable[[_Arguments, list[Tensor]], int]:
    """Count a kernel that works on all the elements before it reduces them."""
    return lambda args, results: _bytes(*results) + copies * _bytes(args[0])


def _indexing(args: _Arguments, results: list[Tensor]) -> int:
    """Add the indices that a mask is turned into."""
    indices = args[1]
    if len(indices) != 1 or indices[0].dtype is not torch.bool:
        return 0
    return _bytes(*results) + 8 * int(indices[0].dim()) * len(results[0])


# oneDNN copies a convolution's tensors to and from a layout with the channels in blocks.


def _blocked(tensor: Tensor, unless_under: int = 0, block: int = _CHANNEL_BLOCK) -> int:
    channels = tensor.shape[1]
    if channels < max(unless_under, 1):
        return 0
    return int(_bytes(tensor) // channels * (channels + -channels % block))


def _channels_first(*tensors: Tensor) -> list[Tensor]:
    """Return those that a kernel for channels last must copy."""
    return [each for each in tensors if each.stride(1) != 1]


def _upsampling(args: _Arguments, results: list[Tensor]) -> int:
    """Add the copies with channels last, in which small images are resized."""
    is_small = sum(results[0].shape[2:]) <= _SMALL_IMAGE and results[0].shape[1] > 1
    return _bytes(*results, *(_channels_first(args[0], *results) if is_small else ()))


def _columns(backend: str, weight: Tensor, output: Tensor) -> int:
    """Return the size of the patches that PyTorch's own convolution unfolds its input into."""
    if backend not in ("Slow2d", "Slow3d") or math.prod(weight.shape[2:]) == 1:
        return 0
    return int(_bytes(output) // output.shape[1] * math.prod(weight.shape[1:]))


def _convolution(args: _Arguments, results: list[Tensor]) -> int:
    data, weight, _, *settings = args
    output, backend = results[0], compat.convolution_backend(data, weight, settings)
    is_last = is_channels_last(data, weight)
    copies = _bytes(*_channels_first(data)) if is_last else _dense_copies(data)
    if backend != "Mkldnn":
        return copies + _bytes(output) + _columns(backend, weight, output)
    if is_last:
        return copies + _bytes(output, weight, *_channels_first(weight))
    if settings[3] and max(settings[0]) > 1:
        return copies + _spreading(data, weight, output)
    running = _blocked(data, unless_under=_CHANNEL_BLOCK) + _bytes(weight)
    return copies + _blocked(output) + max(running, _bytes(output))


def _spreading(small: Tensor, weight: Tensor, large: Tensor) -> int:
    """Count a strided convolution that runs backwards. It has channels last, and no blocks."""
    return _bytes(large) + max(_bytes(small, weight), _bytes(large, large))


def _convolution_backward(args: _Arguments, results: list[Tensor]) -> int:
    gradient, data, weight, _, *settings, (for_data, for_weight, _) = args
    backend = compat.convolution_backend(data, weight, settings)
    is_last, is_transposed, groups = is_channels_last(data, weight), settings[3], settings[5]
    copies = _bytes(*_channels_first(gradient, data)) if is_last else _dense_copies(gradient, data)
    if backend != "Mkldnn":
        columns = _columns(backend, weight, gradient) if for_weight else 0
        return copies + _bytes(*results) + columns
    is_unfolded = groups == data.shape[1] > 1 and weight.shape[-1] > _WIDEST_DEPTHWISE
    if is_last:
        padded = _bytes(weight) * _CHANNEL_BLOCK**2 if is_unfolded and for_weight else 0
        return copies + _bytes(*results, weight, weight, *_channels_first(weight)) + padded
    incoming = _blocked(gradient, unless_under=4 * is_transposed) + _bytes(weight)
    if max(settings[0]) > 1 and not is_transposed:
        first = _spreading(gradient, weight, data)
    else:
        first = _blocked(data) + max(incoming, _bytes(data))
    block = 8 if data.shape[1] <= 8 else _CHANNEL_BLOCK  # So few take the kernel for AVX2.
    second = incoming + _blocked(data, unless_under=4, block=block)
    second = max(second * (not is_unfolded), _bytes(weight, weight))
    return int(copies + max(first * for_data, (_bytes(data) * for_data + second) * for_weight))


def _lstm(args: _Arguments, results: list[Tensor]) -> int:
    return _bytes(*results, args[1], args[2]) + lstm_gates(args)


def _lstm_forward(args: _Arguments, results: list[Tensor]) -> int:
    """Count the states of all steps, which in training are part of the results."""
    if torch.is_grad_enabled():
        return _lstm(args, results)
    (steps, batch, features), hidden = args[0].shape, args[2].shape[1]
    states = 2 * (steps + 1) * (padded_row(max(features, hidden)) + hidden)
    return _bytes(*results, args[1], args[2]) + int(batch * (states + padded_row(4 * hidden)) * 4)


def _attention(data: Tensor, heads: int, is_masked: bool) -> int:
    """Count the projections and all the scores, which PyTorch's fast path holds at once."""
    batch, length, _ = data.shape
    scores = batch * heads * length * length * data.element_size()
    return int(3 * _bytes(data) + max(3 * _bytes(data), scores * (1 + is_masked)))


def _multi_head(args: _Arguments, results: list[Tensor]) -> int:
    return _attention(args[0], args[4], any(each is not None for each in args[9:10]))


def _encoder_layer(args: _Arguments, results: list[Tensor]) -> int:
    data, norm_is_first, widening = args[0], args[8], args[14]
    attention = _attention(data, args[2], any(each is not None for each in args[18:19]))
    feed_forward = _bytes(data) // data.shape[-1] * len(widening) + 2 * _bytes(data)
    return int(max(attention, feed_forward) + _bytes(data) * norm_is_first)


_PEAKS: dict[str, Callable[[_Arguments, list[Tensor]], int]] = {
    "mm": _product,
    "addmm": _product,
    "index": _indexing,
    **dict.fromkeys(("add", "sub", "mul", "div", "sum", "mean", "cumsum"), _promoting),
    **dict.fromkeys(("native_layer_norm", "native_layer_norm_backward"), _on_dense),
    **dict.fromkeys(("_softmax", "_safe_softmax", "_softmax_backward_data"), _on_dense),
    **dict.fromkeys(("_log_softmax", "_log_softmax_backward_data"), _on_dense),
    **dict.fromkeys(("max_pool2d_with_indices", "max_pool2d_with_indices_backward"), _on_images),
    **dict.fromkeys(("avg_pool2d", "_adaptive_avg_pool2d"), _on_images),
    **dict.fromkeys(("mse_loss", "binary_cross_entropy_with_logits"), _unreduced(2)),
    "logsumexp": _unreduced(1),
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "upsample_nearest2d": _upsampling,
    "upsample_bilinear2d": _upsampling,
    "mkldnn_rnn_layer": _lstm_forward,
    "mkldnn_rnn_layer_backward": _lstm,
    "_native_multi_head_attention": _multi_head,
    "_transformer_encoder_layer_fwd": _encoder_layer,
}
"""The most that each kernel holds at once, its results included."""
