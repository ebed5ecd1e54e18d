"""Puts tensors of our own in the place of the user's, so that a step changes none of theirs."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.memory.simulator import is_small
from exporter.readers.pytorch.memory.stand_ins import CPU, META, StandIn, device_of, is_plain
from exporter.readers.pytorch.tracing.snapshots import Snapshot
from exporter.readers.pytorch.tracing.structures import is_module, is_tensor, replace_leaves


class Twins:
    """Makes each twin once, so tied weights stay tied. Use it while a `Tracker` is on."""

    def __init__(self, is_simulated: bool) -> None:
        self._is_simulated = is_simulated
        self._twins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._storages: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

    def of_stored(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return the twin of a weight or buffer."""
        if id(tensor) in self._twins:
            return self._twins[id(tensor)][1]
        if not is_plain(tensor):
            return tensor
        if not isinstance(tensor, nn.Parameter):
            return self._add(tensor, tensor.detach().clone())
        if self._is_simulated:
            return self._add(tensor, self.stand_in(tensor))
        return self._add(tensor, tensor.clone() if tensor.is_inference() else tensor.detach())

    def of_input(self, tensor: torch.Tensor, batches: tuple[int, int] | None) -> torch.Tensor:
        """Return the twin of an input, whose first axis may go from one batch to another."""
        if id(tensor) in self._twins or isinstance(tensor, nn.Parameter) or not is_plain(tensor):
            return self.of_stored(tensor)
        twin = tensor.detach()
        if batches and tensor.shape[:1] == batches[:1]:
            twin = twin[torch.arange(batches[1], device=device_of(tensor)) % batches[0]]
        is_blank = twin.is_meta or type(twin) is StandIn
        if is_blank and is_small(twin) and not twin.is_floating_point():
            # Ones are valid as token ids, lengths and masks alike.
            twin = torch.ones(twin.shape, dtype=twin.dtype, device=device_of(twin))
        return self._add(tensor, twin.clone())

    def stand_in(self, tensor: torch.Tensor) -> StandIn:
        """Return a stand-in, which shares memory with others wherever the tensor does."""
        if type(tensor) is StandIn:
            return StandIn(tensor.meta, tensor.device)
        storage = tensor.untyped_storage()
        with compat.without_dispatch_modes():
            if storage not in self._storages:
                self._storages[storage] = torch.UntypedStorage(storage.nbytes(), device=META)
            meta = torch.empty(0, dtype=tensor.dtype, device=META).set_(
                self._storages[storage], tensor.storage_offset(), tensor.shape, tensor.stride()
            )
        return StandIn(meta, CPU if tensor.is_meta else tensor.device)

    def install(self, snapshot: Snapshot) -> None:
        """Hand the twins over to the containers that the snapshot will put back."""

        def swapped(item: Any) -> Any:
            return self._twins.get(id(item), (item, item))[1]

        for holder in snapshot.kept():
            if is_module(holder) and isinstance(holder, torch.jit.RecursiveScriptModule):
                for name, tensor in compat.script_tensors(holder):
                    setattr(holder, name, swapped(tensor))
            elif isinstance(holder, dict | list):
                for key, item in list(
                    holder.items() if isinstance(holder, dict) else enumerate(holder)
                ):
                    if id(item) in self._twins or self._holds_one(item):
                        holder[key] = replace_leaves(item, swapped)
        self._twins.clear()
        self._storages.clear()

    def _holds_one(self, item: Any) -> bool:
        """Tell a tuple that must be rebuilt."""
        return isinstance(item, tuple) and any(
            id(each) in self._twins if is_tensor(each) else self._holds_one(each) for each in item
        )

    def _add(self, tensor: torch.Tensor, twin: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, nn.Parameter):
            twin = nn.Parameter(twin, tensor.requires_grad)
        elif tensor.is_leaf:
            twin = twin.detach().requires_grad_(tensor.requires_grad)
        vars(twin).update(vars(tensor) | vars(twin))
        self._twins[id(tensor)] = (tensor, twin)
        return twin
