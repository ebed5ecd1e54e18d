"""Cheap looks at what a training call returns, and at the backward pass that starts from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.probes.values import readable
from exporter.readers.pytorch.tracing.structures import find, is_tensor


def telling_tensors(result: Any) -> list[torch.Tensor]:
    """Return a call's loss or, if it has none by that name, all its floating-point tensors."""
    loss: Any = result.get("loss") if isinstance(result, Mapping) else result
    tensors = [loss] if is_tensor(loss) else [each for _, each in find(result, is_tensor)]
    return [each for each in tensors if each.is_floating_point()]


def is_finite(tensor: torch.Tensor) -> bool:
    """Tell a sound result. Only in a scalar is minus infinity a fault: logits have it as a mask."""
    with compat.plain_ops():
        if (plain := readable(tensor)) is None or not plain.numel():
            return True
        return math.isfinite(plain) if plain.numel() == 1 else float(plain.amax()) < math.inf


def are_finite(gradients: list[torch.Tensor]) -> bool:
    """Tell whether all elements are finite, with one wait for each device. Shards are left out."""
    sums: dict[torch.device, list[torch.Tensor]] = {}
    with compat.plain_ops():
        for each in gradients:
            if type(each) is torch.Tensor:
                sums.setdefault(each.device, []).append(each.detach().sum())
        return all(math.isfinite(torch.stack(each).sum()) for each in sums.values())


def on_spoilt_gradient(tensor: torch.Tensor, notice: Callable[[], None]) -> None:
    """Call `notice` if the gradient that comes back to a tensor is not finite."""

    def check(gradient: torch.Tensor | None) -> None:
        with compat.plain_ops():
            plain = None if gradient is None else readable(gradient)
            # A scaled loss overflows float16 now and then by design.
            if plain is None or plain.dtype is torch.float16:
                return
            is_spoilt = not math.isfinite(plain.sum())
        if is_spoilt:
            notice()

    tensor.register_hook(check)


def after_backward_from(tensors: list[torch.Tensor], notice: Callable[[bool], None]) -> None:
    """Call `notice` at the end of the first backward pass that goes through any of some tensors.

    It is told whether that pass had `create_graph`.
    """

    def begin(_: Any) -> None:
        for handle in handles:
            handle.remove()
        compat.after_backward(partial(notice, torch.is_grad_enabled()))

    handles = [each.register_hook(begin) for each in tensors]
