"""Nodes for the tensors that existed before the call: weights, buffers and constants."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from exporter.ir import GraphBuilder, Node, NodeKind, Scope, Value, Work
from exporter.readers.aten import packed
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.tensors import is_sparse, literal, stored_values, type_of
from exporter.readers.pytorch.tracing.modules import ModuleIndex
from exporter.readers.pytorch.tracing.scopes import Place, variables
from exporter.readers.pytorch.tracing.structures import is_tensor


def add_source(
    builder: GraphBuilder, index: ModuleIndex, tensor: torch.Tensor, place: Place
) -> Value:
    """Add a tensor under its owner, or else beside its first reader, named by its variable."""
    if kept := index.kept(tensor):
        path, _ = place.call.place(kept.paths)[0]
        return add_stored(builder, tensor, kept.kind, path)
    name = next((name for name, item in variables(place).items() if item is tensor), "")
    is_learned = isinstance(tensor, torch.nn.Parameter)
    kind = NodeKind.PARAMETER if is_learned else NodeKind.CONSTANT
    return add_stored(builder, tensor, kind, (*place.call.scope, name))


def add_stored(builder: GraphBuilder, tensor: torch.Tensor, kind: NodeKind, path: Scope) -> Value:
    """Add a parameter, buffer or constant."""
    scope, name = path[:-1], path[-1]
    if kind is NodeKind.PARAMETER:
        value = builder.parameter(name, *type_of(tensor), scope, trainable=tensor.requires_grad)
        _describe_storage(value.producer, tensor)
        return value
    if kind is NodeKind.BUFFER:
        return builder.buffer(name, *type_of(tensor), scope)
    return builder.constant(name, literal(tensor), scope)


def _describe_storage(node: Node, tensor: torch.Tensor) -> None:
    """Tell a weight's learned values from its bytes, where its type shows only one of them."""
    if type(tensor) is torch.nn.Parameter and not is_sparse(tensor):
        return
    if is_sparse(tensor):
        node.work = Work(elements=str(stored_values(tensor)))
    elif shape := getattr(getattr(tensor, "quant_state", None), "shape", None):
        node.work = Work(elements=str(math.prod(shape)))
    if (parts := _storage(tensor)) and not (len(parts) == 1 and parts[0] is tensor):
        node.attrs["stored_bytes"] = sum(each.numel() * each.element_size() for each in parts)


def _storage(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Return the plain tensors behind a weight. One that is sharded counts as if it were whole."""
    if hasattr(tensor, "placements") or torch.nn.parameter.is_lazy(tensor):
        return [tensor]
    if parts := compat.parts_of(tensor):
        return [each for part in parts for each in _storage(part)]
    state = getattr(tensor, "quant_state", None)  # This and `SCB` are the scales of bitsandbytes.
    scales = [getattr(each, "absmax", None) for each in (state, getattr(state, "state2", None))]
    return [each for each in (tensor, *scales, getattr(tensor, "SCB", None)) if is_tensor(each)]


class PackedWeights:
    """The weights that the quantised modules of `torch.ao` keep inside opaque objects."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder
        self._values: dict[tuple[int, str], Value] = {}
        self._objects: list[Any] = []
        """Kept alive, so that their hashes stay their own."""

    def add_operands(self, node: Node, arguments: Mapping[str, Any]) -> None:
        """Let an op read the weights in its arguments."""
        for name, argument in arguments.items():
            objects = argument if isinstance(argument, list | tuple) else [argument]
            if objects and compat.is_a(objects[0], "ScriptObject"):
                self._add(node, name, objects)

    def _add(self, node: Node, argument: str, objects: Sequence[Any]) -> None:
        opened = [packed.unpack(each, compat.packed_state, torch.Tensor.tolist) for each in objects]
        packs = [each for each in opened if each]

        def add(index: int, name: str) -> Value:
            key = hash(objects[index]), name
            if key not in self._values:
                self._values[key] = self._builder.parameter(
                    name, *type_of(packs[index].weights[name]), node.scope, trainable=False
                )
            return self._values[key]

        if len(packs) == len(objects):
            self._objects += objects
            packed.add_operands(node, argument, packs, add)
            del node.attrs[argument]
