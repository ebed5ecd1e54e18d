"""Nodes for the tensors that a file stores, each under the module that keeps it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from exporter import limits
from exporter.ir import GraphBuilder, NodeKind, Scope, Value
from exporter.readers.aten.packed import Packed, unpack
from exporter.readers.torchscript.archive import Archive
from exporter.readers.torchscript.pickles import Instance, StoredTensor
from exporter.readers.torchscript.state import Item


class Weights:
    """Adds each stored tensor once, to the main graph."""

    def __init__(self, archive: Archive, builder: GraphBuilder) -> None:
        self._archive, self._builder = archive, builder
        self._places: dict[StoredTensor, tuple[NodeKind, Scope]] = {}
        self._values: dict[StoredTensor, Value] = {}

    def modules(self) -> Iterator[tuple[Scope, Instance]]:
        """Yield each module once, with its first path."""
        pending: list[tuple[Scope, Instance]] = [((), self._archive.root)]
        seen = set()
        while pending:
            path, module = pending.pop()
            limits.NESTING.check(len(path))
            if module not in seen:
                seen.add(module)
                yield path, module
                pending += [
                    ((*path, str(name)), each)
                    for name, each in reversed(module.fields.items())
                    if isinstance(each, Instance) and self._archive.class_of(each).is_module
                ]

    def find(self) -> None:
        """Learn where each tensor is kept, and as what."""
        for path, module in self.modules():
            declared = self._archive.class_of(module)
            kinds = dict.fromkeys(declared.listed("__buffers__"), NodeKind.BUFFER)
            kinds |= dict.fromkeys(declared.listed("__parameters__"), NodeKind.PARAMETER)
            for name, item in module.fields.items():
                if isinstance(item, StoredTensor):
                    self._place(item, kinds.get(name, NodeKind.CONSTANT), (*path, str(name)))
                elif packed := self.packed(item):
                    owner = tuple(each for each in path if each != "_packed_params")
                    for role, tensor in packed.weights.items():
                        self._place(tensor, NodeKind.PARAMETER, (*owner, role))

    def packed(self, item: Item) -> Packed | None:
        """Return what an object holds, if it is one of those that quantised and mobile ops take."""
        if not isinstance(item, Instance):
            return None
        found = item.state
        if not isinstance(found, Packed):
            found = unpack(item, _state_of, self._numbers)
        is_whole = found and all(isinstance(each, StoredTensor) for each in found.weights.values())
        return found if is_whole else None

    def packed_value(self, tensor: StoredTensor, path: Scope) -> Value:
        """Return a packed weight, which goes to `path` unless a module keeps it."""
        self._place(tensor, NodeKind.PARAMETER, path)
        return self.value(tensor, ())

    def value(self, tensor: StoredTensor, scope: Scope) -> Value:
        """Return a tensor, which goes to `scope` unless a module keeps it."""
        if tensor not in self._values:
            kind, path = self._places.get(tensor, (NodeKind.CONSTANT, (*scope, "")))
            described, builder = (path[-1], tensor.dtype, tensor.shape, path[:-1]), self._builder
            if kind is NodeKind.PARAMETER:
                is_quantised = (tensor.dtype or "").startswith("q")
                trainable = tensor.requires_grad and not is_quantised
                value = builder.parameter(*described, trainable=trainable)
            elif kind is NodeKind.BUFFER:
                value = builder.buffer(*described)
            else:
                value = builder.constant(path[-1], self._archive.literal(tensor), path[:-1])
            self._values[tensor] = value
        return self._values[tensor]

    def parameters(self) -> list[Value]:
        """Return all of the model's parameters, whether the code has read them or not."""
        places = self._places.items()
        return [self.value(each, ()) for each, (kind, _) in places if kind is NodeKind.PARAMETER]

    def assigned_attributes(self) -> Iterator[tuple[Scope, Instance, str]]:
        """Yield each plain attribute that a module's own methods change: its running state."""
        names: dict[str, set[str]] = {}
        for path, module in self.modules():
            declared = self._archive.class_of(module)
            if module.class_name not in names:
                methods = [each for name, each in declared.methods.items() if name[:2] != "__"]
                names[module.class_name] = {
                    each.attr
                    for method in methods
                    for each in ast.walk(method)
                    if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store)
                } - {*declared.listed("__parameters__"), *declared.listed("__buffers__")}
            for name in sorted(names[module.class_name].intersection(module.fields)):
                yield path, module, name

    def _place(self, tensor: StoredTensor, kind: NodeKind, path: Scope) -> None:
        old, _ = self._places.get(tensor, (None, ()))
        if old is None or (old is NodeKind.CONSTANT and kind is not old):
            self._places[tensor] = kind, path

    def _numbers(self, item: Item) -> Sequence[Any]:
        return (isinstance(item, StoredTensor) and self._archive.literal(item).values) or ()


def _state_of(item: Item) -> tuple[Any, str]:
    return (item.state, item.class_name) if isinstance(item, Instance) else ((), "")
