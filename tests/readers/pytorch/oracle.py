"""Autograd's account of what each output of a model depends on, to hold our edges against.

It shares no code with the reader, and knows our graph only by the order of its inputs and outputs
and by the paths of its parameters.
"""

import copy
import dataclasses
import re
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch.autograd.graph import get_gradient_edge

from exporter.ir import Category, NodeKind
from exporter.readers.pytorch.compat import running_eagerly


class Verdict(NamedTuple):
    lost: list[tuple[str, str]]
    """Each source and output between which autograd has a path and the graph has none.

    Autograd also links a view to a write beside it that it does not overlap. We do not.
    """
    invented: list[tuple[str, str]]
    """The reverse. `detach`, `no_grad` and the like put true edges here."""
    checked: int
    """How many paths autograd has."""


def judge(graph, model, args=(), kwargs=None):
    """Run a copy of the model, and compare its autograd graph with ours."""
    model, args, kwargs = copy.deepcopy((model, args, kwargs or {}))
    inputs = tensors([args, kwargs])
    sources = {}
    for tensor, node in zip(inputs, graph.inputs, strict=True):
        if tensor.is_floating_point():
            sources[tensor.requires_grad_()] = node
    nodes = {_dotted(node): node for node in graph.nodes if node.kind is NodeKind.PARAMETER}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        node = nodes.get(name.replace("_orig_mod.", ""))
        if parameter.is_floating_point():
            sources[parameter.requires_grad_()] = node or sources.get(parameter)
    assert None not in sources.values(), "a parameter has no node"
    entries = {get_gradient_edge(tensor).node: node for tensor, node in sources.items()}

    with torch.enable_grad(), running_eagerly():
        results = tensors(model(*args, **kwargs))
    lost, invented, checked = [], [], 0
    for result, output in zip(results, graph.outputs, strict=True):
        value = output.inputs[0]
        assert (f"torch.{value.dtype}", len(value.shape)) == (str(result.dtype), result.dim())
        assert value.shape == result.shape, output.path
        if result.is_floating_point():
            true = {entries[each] for each in _behind(result) if each in entries}
            ours = _upstream(output) & set(sources.values())
            lost += [(node.path, output.path) for node in true - ours]
            invented += [(node.path, output.path) for node in ours - true]
            checked += len(true)
    return Verdict(sorted(lost), sorted(invented), checked)


def tensors(item):
    """Return the tensors in any structure, in order."""
    if isinstance(item, torch.Tensor):
        return [item]
    if isinstance(item, Mapping):
        inside = item.values()
    elif isinstance(item, list | tuple):
        inside = item
    elif dataclasses.is_dataclass(item):
        inside = [getattr(item, field.name) for field in dataclasses.fields(item)]
    else:
        is_opaque = isinstance(item, type | torch.nn.Module) or callable(item)
        inside = () if is_opaque else getattr(item, "__dict__", {}).values()
    return [tensor for member in inside for tensor in tensors(member)]


def _dotted(node):
    return ".".join([*(re.sub(r"_call\d+$", "", part) for part in node.scope), node.name])


def _behind(tensor):
    pending = [get_gradient_edge(tensor).node] if tensor.requires_grad else []
    found = set(pending)
    while pending:
        new = {each for each, _ in pending.pop().next_functions if each is not None} - found
        found |= new
        pending.extend(new)
    return found


def _upstream(node):
    """Return the nodes whose elements, and not just shapes, can reach this one."""
    found, pending = set(), [node]
    while pending:
        node = pending.pop()
        if node.category is not Category.SHAPE:
            new = set(node.producers()) - found
            found |= new
            pending.extend(new)
    return found
