"""Which values of the forward pass autograd saved for a step of the backward pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.autograd.function import BackwardCFunction
from torch.multiprocessing.reductions import StorageWeakRef

from exporter.ir import Node, Value
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.tensors import storage_of


class _Held(NamedTuple):
    value: Value
    layout: tuple[Any, ...]
    version: int | None


class SavedValues:
    """Knows a saved tensor by its memory, since an op often saves a view of its operand."""

    def __init__(self) -> None:
        self._held: dict[Value, tuple[object, _Held]] = {}
        self._at: dict[object, list[_Held]] = defaultdict(list)

    def add(self, tensor: torch.Tensor, value: Value) -> None:
        """Note that a tensor holds a value now."""
        if (start := _start(tensor)) and value not in self._held:
            held = _Held(value, _layout(tensor), compat.version_counter(tensor))
            self._held[value] = (start, held)
            self._at[start].append(held)

    def read_by(
        self, function: Any, saved: Mapping[str, torch.Tensor], forward: Node | None
    ) -> dict[str, Value]:
        """Return, by autograd's names, what a function saved that is a value of the graph."""
        own = [*forward.inputs, *forward.outputs] if forward else []
        nearby = defaultdict(list)
        for start, held in (self._held[value] for value in own if value in self._held):
            nearby[start].append(held)
        options = self._at if isinstance(function, BackwardCFunction) else nearby
        found = {}
        for name, tensor in saved.items():
            current = [
                each
                for each in options.get(_start(tensor), ())
                if each.version == compat.version_counter(tensor)
            ]
            same = [each for each in current if each.layout == _layout(tensor)]
            if matches := same or current:
                found[name] = matches[0].value
        return found


def _start(tensor: torch.Tensor) -> tuple[StorageWeakRef, int] | None:
    storage = storage_of(tensor)
    if storage is None or tensor.is_nested or tensor.is_inference():
        return None
    return StorageWeakRef(storage), tensor.storage_offset()


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype
