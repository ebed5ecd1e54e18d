"""Tensors of our own in the place of the user's, so that a simulation changes none of theirs."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.simulation.fake_tensors import (
    CPU,
    META,
    FakeTensor,
    backing,
    device_of,
    is_plain,
)
from exporter.readers.pytorch.simulation.hooks import undone_later
from exporter.readers.pytorch.simulation.shadows import shadowed
from exporter.readers.pytorch.simulation.simulator import Simulator, is_small
from exporter.readers.pytorch.tracing.modules import BOOKKEEPING
from exporter.readers.pytorch.tracing.structures import find, is_tensor, replace_leaves
from exporter.readers.toolkit.patching import intercept


class Substitutes:
    """Makes each substitute once, so tied weights stay tied. Use it while the simulator is on."""

    def __init__(self, simulator: Simulator, dtype: torch.dtype | None = None) -> None:
        self._simulator, self._dtype = simulator, dtype
        self._made: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._tables: dict[int, dict[Any, Any]] = {}
        self._storages: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

    def originals(self) -> dict[int, int]:
        """Return the identity of the user's own tensor for that of each substitute."""
        return {id(substitute): key for key, (_, substitute) in self._made.items()}

    @contextmanager
    def in_modules(self, modules: Iterable[nn.Module]) -> Iterator[None]:
        """Let this thread alone see substitutes in some modules, unless they are TorchScript."""
        with ExitStack() as undo:
            attributes = {
                module: {k: self._attribute(k, v, undo) for k, v in vars(module).items()}
                for module in modules
                if not compat.is_a(module, "ScriptModule")
            }
            lazy = [(nn.parameter.UninitializedTensorMixin, "materialize")]
            with (
                shadowed(attributes),
                intercept(lazy, lambda _, args, kwargs: self._materialize(*args, **kwargs)),
                intercept([(RemovableHandle, "remove")], self._remove_hook),
            ):
                yield

    def _materialize(self, lazy: Any, shape: Any, device: Any = None, dtype: Any = None) -> None:
        """Give a lazy weight its shape, although its data cannot be set to a fake tensor."""
        tensor = torch.empty(shape, device=device or lazy.device, dtype=dtype or lazy.dtype)
        if isinstance(lazy, nn.Parameter):
            tensor = nn.Parameter(tensor, lazy.requires_grad)
        self._simulator.made.pop(id(tensor), None)  # A weak reference would forbid the swap.
        with compat.without_function_modes():
            torch.utils.swap_tensors(lazy, tensor)

    def _remove_hook(self, original: Callable[..., Any], args: Any, kwargs: Any) -> None:
        """Remove a hook from our copy of its table, since its handle knows only the module's."""
        (handle,) = args
        if (table := self._tables.get(id(handle.hooks_dict_ref()))) is None:
            original(handle)
        else:
            table.pop(handle.id, None)

    def _attribute(self, name: str, value: Any, undo: ExitStack) -> Any:
        """Return what a module has in place of one attribute.

        A container may be shared with a hook, so it is copied only if it holds weights.
        """
        if is_tensor(value):
            return self.of_stored(value)
        if name in BOOKKEEPING and isinstance(value, dict):
            own = self._tables[id(value)] = copy.copy(value)
            for key, each in value.items():
                if is_tensor(each):
                    own[key] = self.of_stored(each)
                elif callable(each) and not isinstance(each, nn.Module):
                    own[key] = undone_later(each, undo)
            return own
        if name in BOOKKEEPING:
            return copy.copy(value) if isinstance(value, set) else value
        if isinstance(value, list | tuple | dict) and any(
            isinstance(each, nn.Parameter) for _, each in find(value, is_tensor)
        ):
            return replace_leaves(value, lambda x: self.of_stored(x) if is_tensor(x) else x)
        return value

    def in_containers(self, holders: Iterable[Any], inputs: dict[int, torch.Tensor]) -> None:
        """Swap the inputs, and any other meta tensors, in containers that will be put back."""

        def swapped(item: Any) -> Any:
            is_blank = is_tensor(item) and item.is_meta
            return inputs.get(id(item), self.of_stored(item) if is_blank else item)

        def needs_swap(item: Any) -> bool:
            if isinstance(item, tuple):
                return any(map(needs_swap, item))
            return is_tensor(item) and (id(item) in inputs or item.is_meta)

        for holder in holders:
            if compat.is_a(holder, "RecursiveScriptModule"):
                for name, tensor in (*compat.own_parameters(holder), *compat.own_buffers(holder)):
                    setattr(holder, name, self.of_stored(tensor))
            elif isinstance(holder, dict | list):
                pairs = holder.items() if isinstance(holder, dict) else enumerate(holder)
                for key, item in [pair for pair in pairs if needs_swap(pair[1])]:
                    holder[key] = replace_leaves(item, swapped)

    def of_stored(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return the substitute for a weight or buffer."""
        if id(tensor) not in self._made:
            self._made[id(tensor)] = tensor, self._for_stored(tensor)
        return self._made[id(tensor)][1]

    def _for_stored(self, tensor: torch.Tensor) -> torch.Tensor:
        if nn.parameter.is_lazy(tensor):
            return type(tensor)(tensor.requires_grad, device_of(tensor), tensor.dtype)
        if not is_plain(tensor):
            return tensor
        is_weight = isinstance(tensor, nn.Parameter)
        if self._simulator.is_real:
            is_shared = is_weight and not tensor.is_inference()
            return _like(tensor, tensor.detach() if is_shared else tensor.detach().clone())
        if is_weight or tensor.is_meta or not is_small(tensor):
            return _like(tensor, self._cast(self.fake(tensor)))
        return _like(tensor, self._cast(tensor.detach().clone()))

    def _cast(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._dtype) if self._dtype and tensor.is_floating_point() else tensor

    def of_input(self, tensor: torch.Tensor, batches: tuple[int, int] | None) -> torch.Tensor:
        """Return the substitute for an input, whose first axis may go from one batch to another."""
        if id(tensor) in self._made or isinstance(tensor, nn.Parameter) or not is_plain(tensor):
            return self.of_stored(tensor)
        own = tensor.detach()
        if batches and tensor.shape[:1] == batches[:1]:
            own = own[torch.arange(batches[1], device=device_of(tensor)) % batches[0]]
        if not (own.is_floating_point() or self._simulator.has_values(own)) and is_small(own):
            # Ones are valid as token ids, lengths and masks alike.
            own = torch.ones(own.shape, dtype=own.dtype, device=device_of(own))
        return _like(tensor, self._cast(own.clone()))

    def fake(self, tensor: torch.Tensor) -> FakeTensor:
        """Return a fake tensor, which shares memory with others wherever the tensor does."""
        storage = backing(tensor).untyped_storage()
        if type(tensor) is FakeTensor:
            return FakeTensor(tensor.meta, tensor.device)
        with compat.without_dispatch_modes():
            if storage not in self._storages:
                self._storages[storage] = torch.UntypedStorage(storage.nbytes(), device=META)
            meta = torch.empty(0, dtype=tensor.dtype, device=META).set_(
                self._storages[storage], tensor.storage_offset(), tensor.shape, tensor.stride()
            )
        if not tensor.is_meta:
            self._simulator.history.block_of(meta).source = storage
        return FakeTensor(meta, CPU if tensor.is_meta else tensor.device)


def _like(tensor: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
    """Make a tensor of ours a parameter or a leaf if the user's is, with its attributes."""
    if isinstance(tensor, nn.Parameter):
        own = nn.Parameter(own, tensor.requires_grad)
    elif tensor.is_leaf:
        own = own.detach().requires_grad_(tensor.requires_grad)
    vars(own).update(vars(tensor) | vars(own))
    return own
