"""Which part of its storage a tensor covers, to tell whether a write to one view reaches another."""

from __future__ import annotations

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch

_EFFORT = 10_000
_ADDRESS = 4096  # Any address will do: NumPy only does arithmetic on it.


class Region(NamedTuple):
    """A strided layout, in bytes."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    item_size: int

    @property
    def end(self) -> int:
        """Return the offset after the last byte."""
        steps = zip(self.shape, self.strides, strict=True)
        return self.start + sum((size - 1) * stride for size, stride in steps) + self.item_size


def region_of(tensor: torch.Tensor) -> Region | None:
    """Return what a tensor covers, or `None` if its layout is not a simple one."""
    if tensor.is_nested or tensor.layout is not torch.strided:
        return None
    size = tensor.element_size()
    strides = tuple(stride * size for stride in tensor.stride())
    return Region(tensor.storage_offset() * size, tuple(tensor.shape), strides, size)


def overlap(first: Region | None, second: Region | None) -> bool:
    """Tell whether two regions of one storage share a byte. In doubt, they do."""
    if first is None or second is None:
        return True
    if first.end <= second.start or second.end <= first.start:
        return False
    try:
        return bool(np.shares_memory(_phantom(first), _phantom(second), max_work=_EFFORT))
    except (np.exceptions.TooHardError, OverflowError):
        return True


def _phantom(region: Region) -> np.ndarray:
    interface = {
        "version": 3,
        "data": (_ADDRESS + region.start, True),
        "typestr": f"|V{region.item_size}",
        "shape": region.shape,
        "strides": region.strides,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
