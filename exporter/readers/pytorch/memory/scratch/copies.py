"""The copies and casts of their operands that PyTorch's own kernels make."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.simulation.meta_functions import is_channels_last
from exporter.readers.pytorch.tracing.invocations import tensors_in

Arguments = tuple[Any, ...]
Peak = Callable[[Arguments, list[Tensor]], int]
"""The most that a kernel holds at once, its results included."""


def bytes_of(*tensors: Tensor) -> int:
    """Return the size of dense tensors like these."""
    return sum(int(each.numel() * each.element_size()) for each in tensors)


def dense_copies(*tensors: Tensor) -> int:
    """Return the size of those that are not in their natural order."""
    return bytes_of(*(x for x in tensors if x.layout is torch.strided and not x.is_contiguous()))


def _product(args: Arguments, results: list[Tensor]) -> int:
    """Add the copy of a matrix that is dense along neither axis, such as an expanded one."""
    copied = [x for x in args[-2:] if x.layout is torch.strided and 1 not in x.stride()]
    return bytes_of(*results, *copied)


def _on_dense(args: Arguments, results: list[Tensor]) -> int:
    """Add the copies of operands that the kernel takes only in their natural order."""
    return bytes_of(*results) + dense_copies(*tensors_in(args[:2]))


def _on_images(args: Arguments, results: list[Tensor]) -> int:
    """Do the same for a kernel that takes channels last as well."""
    images = (x for x in tensors_in(args[:2]) if not is_channels_last(x))
    return bytes_of(*results) + dense_copies(*images)


def _promoting(args: Arguments, results: list[Tensor], first: int = 0) -> int:
    """Add the operands that are first cast to the dtype of the result, or of the comparison."""
    operands, dtype = tensors_in(args[first : first + 2]), results[0].dtype
    if dtype is torch.bool:
        dtype = reduce(torch.promote_types, (x.dtype for x in operands if x.dim()), dtype)
    return bytes_of(*results) + int(
        sum(x.numel() for x in operands if x.dtype != dtype) * dtype.itemsize
    )


def _copies(count: float, per_element: int = 0, of: int = 0) -> Peak:
    """Add so many copies of one operand, and so many more bytes for each of its elements."""
    return lambda args, results: (
        bytes_of(*results) + int(args[of].numel() * (count * args[of].element_size() + per_element))
    )


def _widening(peak: Peak) -> Peak:
    """Add the float32 copy of an operand in half precision."""
    return lambda args, results: (
        peak(args, results)
        + (4 * args[0].numel() if args[0].dtype in (torch.float16, torch.bfloat16) else 0)
    )


def _summing(args: Arguments, results: list[Tensor]) -> int:
    """Widen an operand whose summed axes do not lie side by side in memory."""
    data, axes = args[0], (args[1] if args[1:] else None) or ()
    order = sorted((x for x in range(data.dim()) if data.shape[x] > 1), key=data.stride)
    summed = [at for at, axis in enumerate(order) if axis in axes or axis - data.dim() in axes]
    has_gap = summed and summed[-1] - summed[0] >= len(summed)
    return (_widening(_promoting) if has_gap else _promoting)(args, results)


def _antialiased(args: Arguments, results: list[Tensor]) -> int:
    """Add the image whose rows alone are resized."""
    return bytes_of(*results) + int(bytes_of(*results) * args[0].shape[-2] // results[0].shape[-2])


def _loss(count: int) -> Peak:
    """Count a loss that works on all the elements, and may then take their mean."""
    whole = _copies(count - 1)
    return lambda args, results: (whole if results[0].dim() else _widening(_copies(count)))(
        args, results
    )


def _indexing(args: Arguments, results: list[Tensor], writes: bool = False) -> int:
    """Add the indices that a mask is turned into. One number is written without them."""
    indices, selected = args[1], args[2] if writes else results[0]
    if len(indices) != 1 or indices[0].dtype is not torch.bool or not selected.dim():
        return 0
    return bytes_of(*results) + 8 * int(indices[0].dim()) * len(selected)


def _exponential(args: Arguments, results: list[Tensor]) -> int:
    """Count the terms of a Taylor series. One matrix takes 5 to 13, and 10 if its norm is 1."""
    return bytes_of(args[0]) * (10 if args[0].dim() == 2 else 11)


def _normalising_backward(args: Arguments, results: list[Tensor]) -> int:
    """Count the gradient that the kernel for dense tensors makes in place of its first."""
    is_dense = all(each.is_contiguous() or is_channels_last(each) for each in args[:2])
    return bytes_of(*results) + (bytes_of(args[0]) if is_dense else 0)


def _rolling(args: Arguments, results: list[Tensor]) -> int:
    """Count two copies where there are several axes, since it rolls one at a time."""
    return bytes_of(*results) * min(len(args[1]), 2)


def _bilinear(args: Arguments, results: list[Tensor]) -> int:
    """Count a matrix for each example, which the gradient of the first operand takes."""
    is_that = args[1].dim() == 3 and list(args[3]) == [2, 3]
    return bytes_of(*results, args[2]) + (
        len(args[0]) * bytes_of(args[1]) // len(args[1]) if is_that else 0
    )


def _attention(data: Tensor, heads: int, is_masked: bool, fuses: bool) -> int:
    """Count the projections and the scores, which PyTorch's fast path holds all at once."""
    batch, length, width = data.shape
    if fuses and not is_masked and width // heads % 8 == 0:
        return 5 * bytes_of(data)
    scores = batch * heads * length * length * data.element_size()
    return int(3 * bytes_of(data) + max(3 * bytes_of(data), scores * (1 + is_masked)))


def _multi_head(args: Arguments, results: list[Tensor], fuses: bool = False) -> int:
    is_masked, weights = any(each is not None for each in args[9:10]), results[1:]
    peak = _attention(args[0], args[4], is_masked, fuses and not weights)
    return peak + bytes_of(*(each for each in weights if each.dim() == 3))  # Their mean.


def _encoder_layer(args: Arguments, results: list[Tensor], fuses: bool = False) -> int:
    data, norm_is_first, widening = args[0], args[8], args[14]
    attention = _attention(data, args[2], any(each is not None for each in args[18:19]), fuses)
    feed_forward = bytes_of(data) // data.shape[-1] * len(widening) + 2 * bytes_of(data)
    return int(max(attention, feed_forward) + bytes_of(data) * norm_is_first)


ANYWHERE: dict[str, Peak] = {
    "mm": _product,
    "addmm": _product,
    "index": _indexing,
    "index_put": partial(_indexing, writes=True),
    **dict.fromkeys(("native_layer_norm", "native_layer_norm_backward"), _on_dense),
    **dict.fromkeys(("_softmax", "_softmax_backward_data"), _on_dense),
    **dict.fromkeys(("_log_softmax", "_log_softmax_backward_data"), _on_dense),
    **dict.fromkeys(("max_pool2d_with_indices", "max_pool2d_with_indices_backward"), _on_images),
    **dict.fromkeys(("avg_pool2d", "_adaptive_avg_pool2d", "max_pool3d_with_indices"), _on_images),
    **dict.fromkeys(("replication_pad2d", "pixel_shuffle"), _on_images),
    **dict.fromkeys(("logsumexp", "multinomial", "isinf", "linalg_inv_ex"), _copies(1)),
    **dict.fromkeys(("linalg_solve_triangular", "linalg_lu", "linalg_lstsq"), _copies(1)),
    **dict.fromkeys(("linalg_qr", "_linalg_svd"), _copies(1)),
    **dict.fromkeys(("_euclidean_dist", "_fft_c2r"), _copies(2)),
    "_safe_softmax": _copies(0, 1),
    "count_nonzero": _copies(0, 9),
    "linalg_pinv": _copies(2.7),
    "linalg_matrix_exp": _exponential,
    "roll": _rolling,
    "_trilinear": _bilinear,
    "_ctc_loss_backward": _copies(1, of=6),
    "soft_margin_loss_backward": _copies(2, of=1),
    "affine_grid_generator": lambda _, results: bytes_of(*results) * 5 // 2,
    "binary_cross_entropy_with_logits": _loss(2),
    "huber_loss": _loss(1),
    **dict.fromkeys(("mse_loss", "smooth_l1_loss"), _loss(compat.COPIES_IN_A_LOSS)),
}
ON_CPU: dict[str, Peak] = {
    **dict.fromkeys(("add", "sub", "mul", "div", "cumsum", "maximum", "minimum"), _promoting),
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), _promoting),
    "where": partial(_promoting, first=1),
    "sum": _summing,
    **dict.fromkeys(("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"), _antialiased),
    "mean": _widening(_promoting),
    **dict.fromkeys(("scatter", "scatter_add", "scatter_reduce"), _widening(_copies(0))),
    **dict.fromkeys(("median", "im2col"), _copies(1)),
    "native_batch_norm_backward": _normalising_backward,
    "index_select": _on_dense,
    "kthvalue": _copies(1, 8),
    "_unique2": _copies(0, 16),
    "masked_select": lambda args, results: 8 * args[0].numel(),
    "_native_multi_head_attention": _multi_head,
    "_transformer_encoder_layer_fwd": _encoder_layer,
}
ON_CUDA: dict[str, Peak] = {
    **dict.fromkeys(("convolution", "convolution_backward"), _on_images),
    "_native_multi_head_attention": partial(_multi_head, fuses=True),
    "_transformer_encoder_layer_fwd": partial(_encoder_layer, fuses=True),
}
