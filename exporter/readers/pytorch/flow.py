"""Which value of the graph each live tensor holds, through views and in-place writes."""

from __future__ import annotations

import bisect
import weakref
from collections.abc import Collection
from typing import NamedTuple

import torch

from exporter.ir import Category, GraphBuilder, Value
from exporter.readers.pytorch.memory import Region, overlap, region_of
from exporter.readers.pytorch.values import storage_of, type_of


class _Binding(NamedTuple):
    tensor: weakref.ref[torch.Tensor]
    """Weak, so that activations are freed as usual. It also exposes a reused `id`."""
    value: Value
    time: int
    """How many writes had happened when the tensor held exactly this value."""


class _Write(NamedTuple):
    time: int
    region: Region | None
    value: Value


class Flow:
    """Maps tensors to values."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder
        self._bindings: dict[int, _Binding] = {}
        self._writes: weakref.WeakKeyDictionary[torch.UntypedStorage, list[_Write]] = (
            weakref.WeakKeyDictionary()
        )
        self._time = 0

    def __contains__(self, tensor: torch.Tensor) -> bool:
        binding = self._bindings.get(id(tensor))
        return binding is not None and binding.tensor() is tensor

    def bind(self, tensor: torch.Tensor, value: Value) -> None:
        """Say that a tensor holds a value now."""
        self._bindings[id(tensor)] = _Binding(weakref.ref(tensor), value, self._time)

    def bind_source(self, tensor: torch.Tensor, value: Value) -> None:
        """Say that a tensor held a value before the call began."""
        self._bindings[id(tensor)] = _Binding(weakref.ref(tensor), value, 0)

    def write(self, tensor: torch.Tensor, value: Value, part: torch.Tensor) -> None:
        """Say that a tensor holds a value because `part`, itself or a view of it, was changed."""
        if (storage := storage_of(tensor)) is not None:
            self._time += 1
            self._writes.setdefault(storage, []).append(_Write(self._time, region_of(part), value))
        self.bind(tensor, value)

    def read(self, tensor: torch.Tensor, besides: Collection[Value] = ()) -> Value:
        """Return the value of a known tensor.

        If it was changed through another view, a `view_write` node joins its old value and the
        writes. The reader may name writes that it has an edge from anyway.
        """
        _, value, time = self._bindings[id(tensor)]
        if time == self._time:
            return value
        missed = [each for each in self._writes_to(tensor, time) if each not in besides]
        if missed:
            last = missed[-1].producer
            node = self._builder.node(
                "view_write", "", last.scope, [value, *missed], category=Category.MOVEMENT
            )
            node.source, node.step = last.source, last.step
            value = node.add_output(*type_of(tensor))
        self.bind(tensor, value)
        return value

    def _writes_to(self, tensor: torch.Tensor, since: int) -> list[Value]:
        storage = storage_of(tensor)
        if storage is None or not (writes := self._writes.get(storage)):
            return []
        region = region_of(tensor)
        later = writes[bisect.bisect_right(writes, since, key=lambda each: each.time) :]
        return [each.value for each in later if overlap(each.region, region)]
