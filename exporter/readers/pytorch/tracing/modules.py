"""The paths of a model's modules and of the tensors that they keep."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from exporter.ir import NodeKind, Scope
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.tracing.structures import ATOMS, find, is_module, is_object, is_tensor

_WRAPPING_PACKAGES = ("torch.", "lightning.", "lightning_fabric.")
BOOKKEEPING = frozenset(vars(nn.Module()))
"""The attributes that every module has."""


@dataclass(frozen=True, slots=True)
class ModuleTensor:
    """A tensor that belongs to a module."""

    tensor: torch.Tensor
    kind: NodeKind
    paths: list[Scope]
    """Each ends with the attribute's name. Tied weights have several."""


class ModuleIndex:
    """Finds modules and their tensors by identity, and keeps them alive so that it can."""

    def __init__(self, on_module: Callable[[nn.Module], None] | None = None) -> None:
        self._modules: dict[int, tuple[nn.Module, list[Scope]]] = {}
        self._tensors: dict[int, ModuleTensor] = {}
        self._registered: set[int] = set()
        self._models_tensors: set[int] = set()
        self._on_module = on_module

    def paths(self, module: nn.Module) -> list[Scope]:
        """Return every path of a module: none if it is unknown, several if it is shared."""
        return self._modules.get(id(module), (module, []))[1]

    def kept(self, tensor: torch.Tensor) -> ModuleTensor | None:
        """Return where a tensor is kept, if a known module keeps it."""
        return self._tensors.get(id(tensor))

    def modules(self) -> list[nn.Module]:
        """Return the known modules, each before those that it holds."""
        return [module for module, _ in self._modules.values()]

    def tensors(self) -> list[ModuleTensor]:
        """Return all that the known modules keep."""
        return list(self._tensors.values())

    def add(self, root: nn.Module, path: Scope) -> None:
        """Add a module and all below it. A registered path wins over one through a plain list."""
        if self._on_module:
            self._on_module(root)
        pending: list[tuple[Scope, Any]] = [(path, root)]
        for start, item in pending:
            if is_tensor(item):
                if id(item) not in self._tensors:
                    self._keep(item, start, NodeKind.CONSTANT)
            elif not self.is_registered(item):
                for where, module in _registered(item, start):
                    if id(module) not in self._modules:
                        pending += _plain_attributes(module, where)
                    self._modules.setdefault(id(module), (module, []))[1].append(where)
                    self._keep_state(module, where)
                if not start:
                    self._registered = set(self._modules)
        if not path:
            self._models_tensors = set(self._tensors)

    def add_if_gained(self, model: nn.Module, weight: torch.Tensor) -> bool:
        """Add a parameter if the model has it by now, and tell whether it has."""
        for path, module in _registered(model, ()):
            for name, each in compat.own_parameters(module):
                if each is weight:
                    self._tensors[id(each)] = ModuleTensor(
                        each, NodeKind.PARAMETER, [(*path, name)]
                    )
                    self._models_tensors.add(id(each))
                    return True
        return False

    def is_models(self, tensor: torch.Tensor) -> bool:
        """Tell whether a tensor is known as one that the model itself keeps."""
        return id(tensor) in self._models_tensors

    def is_registered(self, module: nn.Module) -> bool:
        """Tell whether a module is among the model's own `modules()`."""
        return id(module) in self._registered

    def _keep_state(self, module: nn.Module, path: Scope) -> None:
        for name, tensor in compat.own_parameters(module):
            self._keep(tensor, (*path, name), NodeKind.PARAMETER)
        for name, tensor in compat.own_buffers(module):
            self._keep(tensor, (*path, name), NodeKind.BUFFER)

    def _keep(self, tensor: torch.Tensor, path: Scope, kind: NodeKind) -> None:
        if compat.physical(tensor) is not tensor:  # `functional_call` under `vmap` has put it here.
            return
        kind = NodeKind.PARAMETER if isinstance(tensor, nn.Parameter) else kind
        self._tensors.setdefault(id(tensor), ModuleTensor(tensor, kind, [])).paths.append(path)


def wrapped_attribute(module: nn.Module) -> str | None:
    """Return the name of the child that a wrapper stands for, or `None` for any other module."""
    for cls in type(module).__mro__:
        if cls.__name__ in compat.WRAPPED_MODULES and cls.__module__.startswith(_WRAPPING_PACKAGES):
            return compat.WRAPPED_MODULES[cls.__name__]
    return None


def unwrapped(module: nn.Module) -> nn.Module:
    """Return the user's module from inside any wrappers."""
    while name := wrapped_attribute(module):
        module = getattr(module, name)
    return module


def module_at(root: nn.Module | None, path: Scope) -> nn.Module | None:
    """Return a registered submodule, if there is one at this path."""
    for name in path:
        root = None if root is None else dict(compat.children(root)).get(name)
    return root


def class_name(module: nn.Module) -> str:
    """Return the name of the class that the user wrote."""
    module = unwrapped(module)
    if compat.is_a(module, "ScriptModule"):
        return str(getattr(module, "original_name", type(module).__name__))
    cls = type(module)
    if cls.__module__.startswith("torch.distributed.") and len(cls.__bases__) == 2:
        cls = cls.__bases__[1]  # `fully_shard` makes a class of its mixin and the user's.
    return cls.__name__


def _registered(root: nn.Module, start: Scope) -> Iterator[tuple[Scope, nn.Module]]:
    pending: list[tuple[Scope, nn.Module, tuple[int, ...]]] = [(start, root, ())]
    while pending:
        path, module, above = pending.pop()
        yield path, module
        above, hidden = (*above, id(module)), wrapped_attribute(module)
        pending += [
            (path if name == hidden else (*path, name), child, above)
            for name, child in reversed(compat.children(module))
            if id(child) not in above and name != compat.FABRIC_ALIAS
        ]


def _plain_attributes(module: nn.Module, path: Scope) -> Iterator[tuple[Scope, Any]]:
    for name, value in vars(module).items():
        if name not in BOOKKEEPING and type(value) not in ATOMS:
            for inner, item in find(value, is_object):
                if is_module(item):
                    is_private_table = name.startswith("_") and isinstance(value, dict)
                    yield (*path, *inner) if is_private_table else (*path, name, *inner), item
                elif is_tensor(item):
                    yield (*path, ".".join((name, *inner))), item
