"""Ops that choose among elements by their values, for tensors that have none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exporter.readers.pytorch.simulation.fake_tensors import META, meta_like
from exporter.readers.pytorch.simulation.kernels import KernelCall

_DECIDING = {
    **dict.fromkeys(("bitwise_and", "logical_and", "mul"), False),
    **dict.fromkeys(("bitwise_or", "logical_or"), True),
}
"""The value of one operand that leaves the other no say."""

_CHOOSING = {"argmax": (0, 1), "argmin": (0, 1), "max": (1, 1), "min": (1, 1), "topk": (1, 2)}
"""Which result holds the indices, and which argument is the axis."""

_MOST_DECIDED = 1 << 16


def decided(call: KernelCall, has_values: Callable[[Tensor], bool]) -> Tensor | None:
    """Return the result of an `and` or an `or` that one operand settles, as a length limit does."""
    operands = call.operands
    if call.kernel.name not in _DECIDING or any(x.dtype is not torch.bool for x in operands):
        return None
    value, shape = _DECIDING[call.kernel.name], torch.broadcast_shapes(*(x.shape for x in operands))
    for known in filter(has_values, operands):
        if shape.numel() <= _MOST_DECIDED and bool((known == value).all()):
            return known.new_full(shape, value)
    return None


def position_of_indices(call: KernelCall, result: Any) -> int | None:
    """Return which result of an argmax, a top-k or a draw holds the indices, if it is one."""
    if call.kernel.name == "multinomial":
        return 0
    position = _CHOOSING.get(call.kernel.name, (None,))[0]
    if position is None or (position and isinstance(result, Tensor)) or not call.args[0].dim():
        return None
    return position


def even_choice(call: KernelCall, indices: Tensor) -> Tensor:
    """Choose each option equally often, as a balanced router chooses its experts.

    We start in the middle, because a text's end is marked by a token near either end.
    """
    scores, at = call.args[0], _CHOOSING.get(call.kernel.name, (0, len(call.args)))[1]
    axis = call.args[at] if at < len(call.args) else call.kwargs.get("dim")
    if axis is None and call.kernel.name in ("topk", "multinomial"):
        axis = -1
    options = scores.numel() if axis is None else scores.shape[axis]
    turns = (torch.arange(indices.numel(), device=indices.device) + options // 2) % options
    if axis is None or indices.dim() < scores.dim():
        return turns.view(indices.shape)
    return turns.view(meta_like(indices).movedim(axis, -1).shape).movedim(-1, axis).contiguous()


def depends_on_values(call: KernelCall) -> bool:
    """Tell an op whose result's shape is known only once it has run."""
    is_declared = torch.Tag.dynamic_output_shape in call.func.tags
    if call.kernel.name == "index":
        return any(each.dtype is torch.bool for each in call.operands[1:])
    return is_declared or call.kernel.name in _SELECTORS


def selector(call: KernelCall) -> Callable[[KernelCall, bool], Any] | None:
    """Return what gives such an op's result on the meta device, with all selected or none."""
    return _SELECTORS.get(call.kernel.name)


def _count(tensor: Tensor, is_all: bool) -> int:
    return int(tensor.numel()) if is_all else 0


def _indices(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.int64, device=META)


def _index(call: KernelCall, is_all: bool) -> Tensor:
    indices: list[Tensor | None] = []
    for each in call.args[1]:
        if each is not None and each.dtype is torch.bool:
            indices += [_indices(_count(each, is_all))] * each.dim()
        else:
            indices.append(each if each is None else meta_like(each))
    return call.func(meta_like(call.args[0]), indices)


def _masked_select(call: KernelCall, is_all: bool) -> Tensor:
    data = torch.broadcast_tensors(*map(meta_like, call.operands))[0]
    return data.new_empty(_count(data, is_all))


_SELECTORS: dict[str, Callable[[KernelCall, bool], Any]] = {
    "index": _index,
    "masked_select": _masked_select,
    "nonzero": lambda call, is_all: _indices(_count(call.args[0], is_all), call.args[0].dim()),
    "torchvision::nms": lambda call, is_all: _indices(_count(call.args[1], is_all)),
}
