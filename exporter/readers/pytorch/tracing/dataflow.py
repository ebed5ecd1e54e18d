"""Which value of the graph each live tensor holds, through views and in-place writes."""

from __future__ import annotations

import weakref
from collections.abc import Collection, MutableMapping, Sequence
from typing import NamedTuple

import torch

from exporter.ir import GraphBuilder, Value
from exporter.readers.aten.aliasing import Region, Write, WriteLog, join_writes
from exporter.readers.pytorch.probes.probe import Probe
from exporter.readers.pytorch.tensors import storage_of, type_of


class _Binding(NamedTuple):
    tensor: weakref.ref[torch.Tensor]
    """Weak, so that activations are freed as usual. It also exposes a reused `id`."""
    value: Value
    time: int
    """How many writes had happened when the tensor held exactly this value."""


class Dataflow:
    """Maps tensors to values."""

    def __init__(self, builder: GraphBuilder, probes: Sequence[Probe]) -> None:
        self._builder, self._probes = builder, probes
        self._bindings: dict[int, _Binding] = {}
        self._writes: MutableMapping[torch.UntypedStorage, WriteLog] = weakref.WeakKeyDictionary()
        self._views: MutableMapping[torch.UntypedStorage, dict[Region | None, _Binding]] = (
            weakref.WeakKeyDictionary()
        )
        self._time = 0

    def __contains__(self, tensor: torch.Tensor) -> bool:
        binding = self._bindings.get(id(tensor))
        return binding is not None and binding.tensor() is tensor

    def bind(self, tensor: torch.Tensor, value: Value) -> None:
        """Say that a tensor holds a value now."""
        self._bind(tensor, value, self._time)

    def bind_source(self, tensor: torch.Tensor, value: Value) -> None:
        """Say that a tensor held a value before the call began."""
        self._bind(tensor, value, 0)

    def bind_alias(self, tensor: torch.Tensor) -> bool:
        """Bind a tensor that covers the same memory as a known one, if there is such a one.

        PyTorch hides the making of a subclass's instance, such as `as_subclass`, from all modes.
        """
        storage = storage_of(tensor)
        views = {} if storage is None else self._views.get(storage, {})
        binding = views.get(_region(tensor))
        if binding and (binding.value.dtype, binding.value.shape) == type_of(tensor):
            self._bind(tensor, binding.value, binding.time)
            return True
        return False

    def _bind(self, tensor: torch.Tensor, value: Value, time: int) -> None:
        binding = self._bindings[id(tensor)] = _Binding(weakref.ref(tensor), value, time)
        if (storage := storage_of(tensor)) is not None:
            self._views.setdefault(storage, {})[_region(tensor)] = binding
        for probe in self._probes:
            probe.holds(tensor, value)

    def write(self, tensor: torch.Tensor, value: Value, part: torch.Tensor) -> None:
        """Say that a tensor holds a value because `part`, itself or a view of it, was changed."""
        if (storage := storage_of(tensor)) is not None:
            self._time += 1
            self._writes.setdefault(storage, WriteLog()).add(
                Write(self._time, _region(part), value)
            )
        self.bind(tensor, value)

    def read(self, tensor: torch.Tensor, besides: Collection[Value] = ()) -> Value:
        """Return a known tensor's value, with any writes but those the reader reads anyway."""
        _, value, time = self._bindings[id(tensor)]
        if time < self._time:
            storage = storage_of(tensor)
            writes = None if storage is None else self._writes.get(storage)
            if writes:
                missed = writes.reaching(_region(tensor), time)
                missed = [each for each in missed if each not in besides]
                value = join_writes(self._builder, value, missed)
                self.bind(tensor, value)
        return value


def _region(tensor: torch.Tensor) -> Region | None:
    if tensor.is_nested or tensor.layout is not torch.strided:
        return None
    size = tensor.element_size()
    strides = tuple([stride * size for stride in tensor.stride()])
    return Region(tensor.storage_offset() * size, tuple(tensor.size()), strides, size)
