"""Gives the meta device the CPU's fused attention, which saves far less for the backward pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.memory.stand_ins import CPU, StandIn
from exporter.readers.pytorch.tracing.invocations import Invocation
from exporter.readers.toolkit.patching import intercept

_ATTENTION = "scaled_dot_product_attention"


def run_fused(call: Invocation, op: Callable[[], Any]) -> Any:
    """Run an op, with any attention on meta tensors fused wherever the CPU would fuse it."""
    if "attention" not in call.op or not any(each.is_meta for each in call.tensors):
        return op()
    if call.op == _ATTENTION:
        return _attend(op, **call.arguments)

    def inside(original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return _attend(lambda: original(*args, **kwargs), *args, **kwargs)

    with intercept([(functional, _ATTENTION)], inside):
        return op()


def _attend(
    unfused: Callable[[], Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **settings: Any,
) -> Tensor:
    tensors = [query, key, value, attn_mask]
    on_cpu = [x if x is None else StandIn(x, CPU).requires_grad_(x.requires_grad) for x in tensors]
    if not compat.cpu_fuses_attention(*on_cpu, dropout_p, is_causal, **settings):
        return unfused()
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = torch.empty_like(attn_mask, dtype=query.dtype)
    return compat.cpu_fused_attention(
        query, key, value, dropout_p, is_causal, attn_mask=attn_mask, scale=settings.get("scale")
    )[0]
