"""The kernels that only CUDA has, by what each makes, saves and takes for itself.

The CPU's own function runs unseen in each one's place, to give the results.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.backends import cuda

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.memory.tracker import Tracker
from exporter.readers.pytorch.simulation.fake_tensors import is_dense
from exporter.readers.pytorch.tracing.invocations import tensors_in

_HALF = (torch.float16, torch.bfloat16)
_RNN_RESERVE = "What cuDNN keeps for a recurrent layer is estimated: its gates and states."


class _Kernel(NamedTuple):
    name: str
    saved: int
    """The bytes that it keeps for the backward pass, beside its operands."""
    scratch: int = 0
    backward_scratch: int = 0
    saves_result: bool = True


class FusedKernels:
    """Each method takes PyTorch's function and its arguments."""

    def __init__(self, tracker: Tracker, capability: float) -> None:
        self._tracker, self._capability = tracker, capability

    def by_name(self) -> dict[str, Callable[..., Any]]:
        """Return them by the names of those functions."""
        return {
            "scaled_dot_product_attention": self._attention,
            "dropout": self._dropout,
            "softmax": self._softmax,
            "log_softmax": self._softmax,
            **({"rms_norm": self._rms_norm} if compat.CUDA_FUSES_RMS_NORM else {}),
            **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), self._recurrent),
        }

    def _fused(self, kernel: _Kernel, run: Callable[[], Any], operands: Sequence[Any]) -> Any:
        operands = tensors_in(list(operands))
        if not all(is_dense(each) and compat.physical(each) is each for each in operands):
            return run()

        def apply() -> Any:
            return _Fused.apply(kernel, self._tracker, run, *operands)

        return self._tracker.as_one(kernel.name, operands, apply, kernel.scratch)[:-1]

    def _dropout(self, func: Any, input: Tensor, p: float, train: bool) -> Any:
        is_fused = train and 0 < p < 1 and is_dense(input) and input.numel()
        return torch.native_dropout(input, p, True)[0] if is_fused else func(input, p, train)

    def _softmax(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        """CUDA goes from float16 to float32 without a copy of the operand."""
        if args and args[0].dtype is torch.float16:
            return self._tracker.as_one(func.__name__, args[:1], lambda: func(*args, **kwargs))
        return func(*args, **kwargs)

    def _rms_norm(
        self, func: Any, input: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None
    ) -> Any:
        if weight is not None and weight.dtype != input.dtype:
            return func(input, normalized_shape, weight, eps)
        rows = input.numel() // (math.prod(normalized_shape) or 1)
        kernel = _Kernel("fused_rms_norm", 4 * rows, saves_result=False)
        return self._fused(
            kernel, lambda: [func(input, normalized_shape, weight, eps)], [input, weight]
        )[0]

    def _recurrent(self, func: Any, data: Tensor, *rest: Any) -> Any:
        is_packed = not isinstance(rest[2], bool)
        state, weights, _, layers, _, trains, is_bidirectional = rest[is_packed:][:7]
        hidden = tensors_in([state])[-1].shape[-1]
        gates = len(weights[0]) // hidden
        each = data.nbytes // data.shape[-1] * hidden * (1 + is_bidirectional)
        # At each step, a layer keeps its gates, its output and, if it has gates, one more state.
        saved = layers * each * (gates + 1 + (gates > 1)) if trains else 0
        if saved and _RNN_RESERVE not in self._tracker.timeline.notes:
            self._tracker.timeline.notes.append(_RNN_RESERVE)
        kernel = _Kernel("cudnn_rnn", saved, gates * each, (gates + 1) * each)
        return self._fused(kernel, lambda: func(data, *rest), [data, state, weights])

    def _attention(
        self,
        func: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **more: Any,
    ) -> Any:
        operands, mask = (query, key, value), attn_mask
        if query.is_nested or not query.dtype == key.dtype == value.dtype:
            return func(*operands, mask, dropout_p, is_causal, **more)
        if mask is not None and mask.dtype is torch.bool:
            mask = torch.where(mask, query.new_zeros(()), -math.inf)
        if not (name := self._attention_kernel(query, key, value, mask, is_causal)):
            return _unfused_attention(query, key, value, mask, dropout_p, is_causal, **more)
        batch, heads, length, width = query.shape
        if mask is not None:
            if any(each % 8 for each in mask.stride()[:-1]):  # Its rows must be aligned.
                mask = torch.nn.functional.pad(mask, (0, -mask.shape[-1] % 8))[
                    ..., : mask.shape[-1]
                ]
            mask = mask.expand(batch, heads, length, key.shape[2])

        def run() -> list[Tensor]:
            result = func(*operands, mask if mask is None else mask.detach(), 0, is_causal, **more)
            if name == "flash":
                return [torch.empty_like(query).copy_(result)]
            return [result.transpose(1, 2).contiguous().transpose(1, 2).detach()]

        # Backwards, it sums the query's gradient in float32, and has a gradient for each head.
        scratch = 4 * batch * heads * _up(length, 128) * (_up(width, 32) + 1)
        if (groups := heads // key.shape[1]) > 1:
            scratch += groups * (key.nbytes + value.nbytes)
        sums = 4 * batch * heads * (length if name == "flash" else _up(length, 32))
        kernel = _Kernel(f"{name}_attention", sums, backward_scratch=scratch)
        return self._fused(kernel, run, [*operands, mask])[0]

    def _attention_kernel(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool
    ) -> str | None:
        """Choose as PyTorch's `sdp_utils.cpp` does."""
        operands, is_half = (query, key, value), query.dtype in _HALF
        if not all(x.dim() == 4 and x.stride(-1) == 1 and x.numel() for x in operands):
            return None
        if not len(query) == len(key) == len(value) or query.dtype is torch.float64:
            return None
        widths, is_ampere = {each.shape[-1] for each in operands}, self._capability >= 8
        if cuda.flash_sdp_enabled() and is_half and is_ampere and mask is None:
            is_square = not is_causal or query.shape[2] == key.shape[2]
            if len(widths) == 1 and max(widths) <= 256 and is_square:
                return "flash"
        if any(each % (8 if is_half else 4) for each in widths):
            return None
        if 9 <= self._capability < 11 and is_half and max(widths) <= 128 and compat.CUDNN_ATTENDS:
            return "cudnn"
        has_heads = query.shape[1] == key.shape[1] or compat.EFFICIENT_ATTENTION_HAS_GROUPS
        has_dtype = is_ampere or query.dtype is not torch.bfloat16
        return "efficient" if cuda.mem_efficient_sdp_enabled() and has_heads and has_dtype else None


def _up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _unfused_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Hold what the last resort does, which computes in float32."""
    dtype, root = query.dtype, (query.shape[-1] ** -0.5 if scale is None else abs(scale)) ** 0.5
    query, key, value = (x.float() if dtype in _HALF else x for x in (query, key, value))
    if is_causal:
        mask = query.new_full((query.shape[-2], key.shape[-2]), -math.inf).triu_(1)
    if enable_gqa and (groups := query.shape[-3] // key.shape[-3]) > 1:
        key, value = key.repeat_interleave(groups, -3), value.repeat_interleave(groups, -3)
    scores = (query * root) @ (key.mT * root)
    scores = (scores if mask is None else scores.add_(mask)).softmax(-1)
    if dropout:
        scores = torch.native_dropout(scores, dropout, True)[0]
    return (scores @ value).to(dtype)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: _Kernel, tracker: Tracker, run: Any, *operands: Tensor) -> Any:
        results = run()
        saved = operands[0].new_empty(kernel.saved, dtype=torch.uint8)
        ctx.kernel, ctx.tracker = kernel, tracker
        ctx.save_for_backward(*operands, saved, *(results[:1] if kernel.saves_result else ()))
        ctx.set_materialize_grads(False)
        return *results, saved

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        saved, kernel = ctx.saved_tensors, ctx.kernel

        def gradients() -> list[Tensor | None]:
            pairs = zip(saved, ctx.needs_input_grad[3:], strict=False)
            return [torch.zeros_like(each) if is_needed else None for each, is_needed in pairs]

        name = f"{kernel.name}_backward"
        return (
            None,
            None,
            None,
            *ctx.tracker.as_one(name, saved, gradients, kernel.backward_scratch),
        )
