"""Tensors that have no memory, but that PyTorch takes for those of a real device.

A meta tensor will not do: autocast passes it over, and it gets no fused kernel. PyTorch's own fake
tensors are slower, and libraries take other paths when they see one.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.simulation.history import History, replayed

META, CPU = torch.device("meta"), torch.device("cpu")
_DATA: Any = torch.Tensor.data

thread = threading.local()
"""Its `simulator` is the one that is running on this thread, if any."""


class NeedsValuesError(RuntimeError):
    """An op cannot be followed without the elements of its operands."""


class FakeTensor(torch.Tensor):
    """Wraps a meta tensor, whose storage it shares with its views.

    Outside a simulation, as in a cache or on another thread, it works out its values when asked.
    """

    meta: torch.Tensor
    values_: torch.Tensor | None = None

    def __new__(cls, meta: torch.Tensor, device: torch.device) -> FakeTensor:
        """Make one that has the layout of `meta`, and claims to be on a device."""
        self: FakeTensor = compat.wrapper_tensor(cls, meta, device)
        self.meta = meta
        return self

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if simulator := getattr(thread, "simulator", None):  # Its mode is lifted, or has passed.
            return simulator.__torch_dispatch__(func, types, args, kwargs)
        args, values = mapped((args, list((kwargs or {}).values())), cls.real_tensor, cls)
        return func(*args, **dict(zip(kwargs or {}, values, strict=True)))

    @property
    def data(self) -> torch.Tensor:
        """Return it without its history. Setting it also sets the meta tensor."""
        return _DATA.__get__(self)

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        with compat.without_dispatch_modes():
            self.meta, self.values_ = meta_like(other), None
            _DATA.__set__(self, FakeTensor(self.meta, self.device))

    def real_tensor(self) -> torch.Tensor:
        """Return what a real call would have had here. If it had no values, a meta tensor."""
        if self.values_ is None:
            real = replayed(History().region_of(self.meta))
            self.values_ = self.meta if real is None else real
        return self.values_

    def tolist(self) -> Any:
        """Return the elements, or in a simulation a guess."""
        return self._for_python().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        """Return the elements likewise."""
        return self._for_python().numpy(force=force)

    def _for_python(self) -> torch.Tensor:
        simulator = getattr(thread, "simulator", None)
        return simulator.guess_elements(self) if simulator else self.real_tensor()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._for_python().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        copy = self.detach().clone()
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(copy, self.requires_grad)
        return copy.requires_grad_(self.requires_grad)

    def __format__(self, spec: str) -> str:
        return (
            repr(self) if getattr(thread, "simulator", None) else format(self.real_tensor(), spec)
        )

    def __repr__(self) -> str:
        return f"tensor(..., size={tuple(self.shape)}, dtype={self.dtype})"


def mapped(item: Any, convert: Callable[[Any], Any], leaf: Any = torch.Tensor) -> Any:
    """Return an op's arguments or results with each tensor converted."""
    if isinstance(item, leaf):
        return convert(item)
    if isinstance(item, (list, tuple)):
        members = [mapped(each, convert, leaf) for each in item]
        return members if isinstance(item, list) else tuple(members)
    return item


def device_of(tensor: torch.Tensor) -> torch.device:
    """Return a tensor's device, taking the meta device for the CPU."""
    return CPU if tensor.is_meta else tensor.device


def meta_like(tensor: torch.Tensor) -> torch.Tensor:
    """Return a meta tensor with the same layout."""
    if type(tensor) is FakeTensor:
        return tensor.meta
    if tensor.is_meta:
        return tensor
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=META)


def backing(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor whose storage stands for this one's memory."""
    return tensor.meta if type(tensor) is FakeTensor else tensor


def is_plain(tensor: torch.Tensor) -> bool:
    """Tell whether a fake tensor can take a tensor's place."""
    return type(tensor) in (torch.Tensor, torch.nn.Parameter, FakeTensor) and is_dense(tensor)


def is_dense(tensor: torch.Tensor) -> bool:
    """Tell a tensor that is just its strides over one storage."""
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
