"""Undoes what a call does to the model, its inputs and the random generators."""

from __future__ import annotations

import operator
import random
import sys
import traceback
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.simulation.fake_tensors import FakeTensor
from exporter.readers.pytorch.tensors import storage_of
from exporter.readers.pytorch.tracing.structures import (
    ATOMS,
    OBJECT_DEPTH,
    holds_data,
    is_module,
    is_tensor,
    slots_of,
)
from exporter.readers.toolkit.patching import intercept
from exporter.readers.toolkit.randomness import Generator, random_state_kept

_SMALL = 4096
"""Tensors of up to this many elements are copied at once, whatever may change them."""

_LARGEST_ARRAY = 1 << 24
"""We do not see writes to NumPy arrays, so those of up to this many bytes are copied at once."""

_LONGEST = 10_000
"""A longer container is a data set. It is put back, but we do not look into its items."""

_GENERATORS: dict[type, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    torch.Generator: (torch.Generator.get_state, torch.Generator.set_state),
    random.Random: (random.Random.getstate, random.Random.setstate),
    np.random.RandomState: (np.random.RandomState.get_state, np.random.RandomState.set_state),
    np.random.Generator: (
        lambda generator: generator.bit_generator.state,
        lambda generator, state: setattr(generator.bit_generator, "state", state),
    ),
}
_CONTAINERS, _PLAIN = (dict, list, tuple, set, deque), (OrderedDict, dict, set, list)
_SEEDERS = [(each, name) for each in (torch, torch.random) for name in ("manual_seed", "seed")]


@contextmanager
def preserved() -> Iterator[Snapshot]:
    """Undo, at the end, this thread's random draws and changes to all that the snapshot saw."""
    with random_state_kept(*_global_generators()) as draws, ExitStack() as undo:

        def seeding(seed: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            draws.before_draw()
            return seed(*args, **kwargs)

        undo.enter_context(intercept(_SEEDERS, seeding))
        yield Snapshot(undo, draws.before_draw)


def random_state_now() -> Callable[[], AbstractContextManager[None]]:
    """Return a context manager in which PyTorch draws again what it is about to draw."""
    states = [(each, each.get_state()) for each in _global_generators()]

    @contextmanager
    def rewound() -> Iterator[None]:
        with ExitStack() as undo:
            for generator, state in states:
                undo.callback(generator.set_state, generator.get_state())
                generator.set_state(state)
            yield

    return rewound


def _global_generators() -> list[Generator]:
    own = [torch.default_generator, *torch.cuda.default_generators]
    found = [Generator(each.get_state, each.set_state) for each in own]
    if torch.backends.mps.is_available():
        found.append(Generator(torch.mps.get_rng_state, torch.mps.set_rng_state))
    return found


class Snapshot:
    """Shallow copies of objects and containers. Large tensors are copied only before a write."""

    def __init__(self, undo: ExitStack, on_draw: Callable[[], None]) -> None:
        self._undo, self._on_draw = undo, on_draw
        self._seen: dict[int, Any] = {}
        self._unsaved: dict[int, list[_TensorState]] = {}
        """By the identity of their memory."""
        self._empty: list[Any] = []
        """Most containers are a module's empty tables of hooks, so they are put back together."""
        undo.callback(_clear, self._empty)

    def keep(self, root: object) -> None:
        """Save the state of all that can be reached from `root`, unless that was done."""
        seen, pending = self._seen, [(root, 0)]
        if id(root) in seen:
            return
        if is_module(root):
            seen |= {id(table): table for table in _lent_tables()}
        with compat.without_function_modes():
            while pending:
                item, depth = pending.pop()
                if id(item) in seen:
                    continue
                seen[id(item)] = item
                if type(item) in _PLAIN and not item:
                    self._empty.append(item)
                    continue
                if not isinstance(item, _CONTAINERS):
                    depth += 1
                    if is_module(item):
                        depth = 0
                inside = self._save(item, depth <= OBJECT_DEPTH)
                if len(inside) <= _LONGEST:
                    pending += [(each, depth) for each in inside if type(each) not in ATOMS]

    def kept(self) -> list[Any]:
        """Return all that has been reached. Each container among them will be put back."""
        return list(self._seen.values())

    def before_write(self, tensor: torch.Tensor) -> None:
        """Copy the kept tensors that share their memory with this one."""
        for state in self._unsaved.pop(_memory(tensor), ()):
            state.save_elements()

    def before_draw(self) -> None:
        """Arrange for PyTorch's global generators to be put back."""
        self._on_draw()

    def _save(self, item: Any, opens_objects: bool) -> list[Any]:
        """Arrange for one object to be put back, and return what it holds."""
        later = self._undo.callback
        if is_tensor(item):
            if type(item) is FakeTensor:  # Ours, with nothing to lose.
                return []
            if (inner := compat.physical(item)) is not item:
                return [inner]
            state = _TensorState(item)
            later(state.restore)
            self._unsaved.setdefault(_memory(item), []).append(state)
        elif isinstance(item, dict):
            keys, values = list(item), list(item.values())
            later(_restore_dict, item, keys, values)
            return values if type(item) is dict else [*values, getattr(item, "__dict__", 0) or 0]
        elif isinstance(item, (list, set, deque)):
            later(_restore_collection, item, items := list(item))
            return items
        elif isinstance(item, tuple):
            return list(item)
        elif type(item) in _GENERATORS:
            get, put = _GENERATORS[type(item)]
            later(put, item, get(item))
        elif type(item) is np.ndarray:
            if item.nbytes <= _LARGEST_ARRAY and item.flags.writeable:
                later(np.copyto, item, item.copy())
        elif is_module(item) or (opens_objects and holds_data(type(item))):
            return self._save_object(item)
        return []

    def _save_object(self, item: Any) -> list[Any]:
        fields = {name: getattr(item, name) for name in slots_of(type(item)) if hasattr(item, name)}
        fields["__class__"] = type(item)  # A lazy module changes its class.
        write = object.__setattr__
        if compat.is_a(item, "RecursiveScriptModule"):  # Its state lives in C++.
            fields |= _script_attributes(item)
            write = _set_script_attribute
        self._undo.callback(_restore_fields, item, fields, write)
        return [*fields.values(), getattr(item, "__dict__", None)]


class _TensorState:
    """All of a tensor that a call can change."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self._class = tensor, type(tensor)
        self._data = tensor.data
        self._storage = storage_of(tensor)  # Alive, it keeps its identity.
        self._requires_grad = tensor.requires_grad
        self._version = compat.version_counter(tensor)
        self._elements: torch.Tensor | None = None
        self._grad = tensor.grad if tensor.is_leaf else None
        if self._grad is not None and torch.is_grad_enabled():
            tensor.grad = None  # A backward pass inside the model would add to it in place.
        if type(tensor) is torch.Tensor and self._is_dense and tensor.numel() <= _SMALL:
            self.save_elements()

    @property
    def _is_dense(self) -> bool:
        data = self._data
        return type(data) is torch.Tensor and self._storage is not None and not data.is_nested

    @property
    def _writable(self) -> torch.Tensor:
        """Return the data with each element once: an expanded tensor cannot be written to."""
        data = self._data
        if not self._is_dense or 0 not in data.stride():
            return data
        return data[tuple(slice(None if stride else 1) for stride in data.stride())]

    def save_elements(self) -> None:
        if self._elements is None and not self._data.is_meta:
            with compat.DISPATCH_MODES.lifted():
                self._elements = self._writable.clone()

    def restore(self) -> None:
        tensor, data = self._tensor, self._data
        with compat.without_function_modes(), torch.inference_mode(data.is_inference()):
            saved = self._elements
            if saved is not None and not (self._is_dense and torch.equal(self._writable, saved)):
                self._writable.copy_(saved)
            if self._storage is None:
                if saved is not None:
                    tensor.data = data
            elif self._is_dense and _placement(tensor) != _placement(data):
                tensor.data = data
            if type(tensor) is not self._class:
                tensor.__class__ = self._class
            if tensor.is_leaf:
                if tensor.requires_grad != self._requires_grad:
                    tensor.requires_grad = self._requires_grad
                if tensor.grad is not self._grad:
                    tensor.grad = self._grad
            # A backward pass that is still to come refuses tensors whose version has moved.
            if self._version is not None and compat.version_counter(tensor) != self._version:
                compat.set_version_counter(tensor, self._version)


def _lent_tables() -> Iterator[Any]:
    """Yield the tables of weights that `functional_call` has filled, and will itself put back."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "functional_call" and is_module(
            x := frame.f_locals.get("module")
        ):
            yield from (table for each in nn.Module.modules(x) for table in compat.tables(each))


def _memory(tensor: torch.Tensor) -> int:
    storage = storage_of(tensor)
    return id(tensor if storage is None else storage)


def _placement(tensor: torch.Tensor) -> tuple[Any, ...]:
    return _memory(tensor), tensor.storage_offset(), tensor.size(), tensor.stride(), tensor.dtype


def _is_unchanged(now: Any, before: list[Any]) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _clear(containers: list[Any]) -> None:
    for each in filter(None, containers):
        each.clear()


def _restore_dict(item: dict[Any, Any], keys: list[Any], values: list[Any]) -> None:
    if not (_is_unchanged(item, keys) and _is_unchanged(item.values(), values)):
        item.clear()
        for key, value in zip(keys, values, strict=True):
            item[key] = value


def _restore_collection(item: Any, items: list[Any]) -> None:
    if not _is_unchanged(item, items):
        item.clear()
        (item.update if isinstance(item, set) else item.extend)(items)


def _restore_fields(item: Any, fields: dict[str, Any], write: Callable[..., None]) -> None:
    for name, value in fields.items():
        if (type(item) if name == "__class__" else getattr(item, name, None)) is not value:
            write(item, name, value)


def _script_attributes(module: nn.Module) -> dict[str, Any]:
    """Return the attributes that a TorchScript module's methods may assign to."""
    state = compat.SCRIPT_OBJECT.of(module)
    found: dict[str, Any] = dict([*compat.own_parameters(module), *compat.own_buffers(module)])
    graphs = (compat.script_method(state, each).graph for each in compat.script_methods(state))
    assigned = (node.s("name") for each in graphs for node in each.findAllNodes("prim::SetAttr"))
    return found | {x: state.getattr(x) for x in ("training", *assigned) if state.hasattr(x)}


def _set_script_attribute(module: nn.Module, name: str, value: Any) -> None:
    compat.SCRIPT_OBJECT.of(module).setattr(name, value)
