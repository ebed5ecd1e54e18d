"""Nodes for the tensors that existed before the call: weights, buffers and constants."""

from __future__ import annotations

import torch

from exporter.ir import GraphBuilder, NodeKind, Scope, Value
from exporter.readers.pytorch.tensors import literal, type_of
from exporter.readers.pytorch.tracing.modules import ModuleIndex
from exporter.readers.pytorch.tracing.scopes import Place, variables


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
        return builder.parameter(name, *type_of(tensor), scope, trainable=tensor.requires_grad)
    if kind is NodeKind.BUFFER:
        return builder.buffer(name, *type_of(tensor), scope)
    return builder.constant(name, literal(tensor), scope)
