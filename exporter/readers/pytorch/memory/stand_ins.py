"""Tensors that have no memory, but that PyTorch takes for those of a real device.

A meta tensor will not do: autocast passes it over, and it gets no fused kernel. PyTorch's own fake
tensors are slower, and libraries take other paths when they see one.
"""

from __future__ import annotations

from typing import Any

import torch

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.tensors import storage_of

META, CPU = torch.device("meta"), torch.device("cpu")


class NeedsValuesError(RuntimeError):
    """An op cannot be followed without the elements of its operands."""


class StandIn(torch.Tensor):
    """Wraps a meta tensor, whose storage it shares with its views. Only `Simulator` runs it."""

    meta: torch.Tensor

    __torch_function__ = compat.NO_TORCH_FUNCTION

    def __new__(cls, meta: torch.Tensor, device: torch.device) -> StandIn:
        """Make one that has the layout of `meta`, and claims to be on a device."""
        self: StandIn = compat.wrapper_tensor(cls, meta, device)
        self.meta = meta
        return self

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NeedsValuesError(f"{func} was called on a tensor that has no values")

    def __repr__(self) -> str:
        return f"tensor(..., size={tuple(self.shape)}, dtype={self.dtype})"


def device_of(tensor: torch.Tensor) -> torch.device:
    """Return a tensor's device, taking the meta device for the CPU."""
    return CPU if tensor.is_meta else tensor.device


def meta_like(tensor: torch.Tensor) -> torch.Tensor:
    """Return a meta tensor with the same layout."""
    if type(tensor) is StandIn:
        return tensor.meta
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=META)


def storages_of(tensor: torch.Tensor) -> list[torch.UntypedStorage]:
    """Return the memory behind a tensor. A sparse or quantised one may have several blocks."""
    if type(tensor) is StandIn:
        return [tensor.meta.untyped_storage()]
    if not is_plain(tensor):
        with compat.without_dispatch_modes():
            inner = compat.parts_of(tensor)
        if inner:
            return [storage for each in inner for storage in storages_of(each)]
    storage = storage_of(tensor)
    return [] if storage is None else [storage]


def is_plain(tensor: torch.Tensor) -> bool:
    """Tell whether a stand-in can take a tensor's place."""
    is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_dense and type(tensor) in (torch.Tensor, torch.nn.Parameter, StandIn)
