"""Tells a model's main flow from its side work: masks, shape arithmetic, preparing weights."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass

from exporter.ir import Category, Graph, Node, NodeKind
from exporter.ir.algorithms import reached_from

LAYERS = (
    Category.ATTENTION,
    Category.RECURRENT,
    Category.CONVOLUTION,
    Category.MATMUL,
    Category.EINSUM,
    Category.EMBEDDING,
    Category.NORMALIZATION,
    Category.POOLING,
)
"""The kinds of op that make a model what it is, the most telling first."""

LONG_LIST = 4
"""So many inputs or outputs with one `list_stem` are shown as one."""

_IDS = ("int64", "int32", "bool")


@dataclass(frozen=True, slots=True)
class Flow:
    """Where each node's elements come from. Reading only a shape carries nothing along."""

    from_inputs: dict[Node, Node]
    """For each node that an input reaches, the nearest such input."""
    from_parameters: dict[Node, Node]
    main: dict[Node, Node]
    """Likewise from the layers. These nodes are the model proper, and all others are side work."""
    stem: dict[Node, Node]
    """The way from an input to the first layers that take it as their data."""


def trace_flow(flat: Graph) -> Flow:
    """Follow a graph without bodies. An op that joins an input with a parameter is a layer too.

    Where some layers have weights, one that has none, or only looks up positions, starts nothing.
    """
    readers: dict[Node, list[Node]] = defaultdict(list)
    shape, kinds = Category.SHAPE, set(LAYERS)
    for node in flat.nodes:
        if node.category is not shape:
            for value in node.inputs:
                if value and not (value.port and value.shape == ()):  # Not a quantiser's scale.
                    readers[value.producer].append(node)
    parameter = NodeKind.PARAMETER
    weights = [n for n in flat.nodes if n.kind is parameter or (n.work and n.work.stores)]
    fed, learned = (reached_from(each, readers.__getitem__) for each in (flat.inputs, weights))
    kinds.remove(Category.EMBEDDING)
    layers = [node for node in learned if node in fed or node.category in kinds]
    if not any(node.category in kinds for node in layers):
        layers += (node for node in flat.nodes if node.category in LAYERS)
    main = reached_from(layers, readers.__getitem__)
    if not (outside := {node for node in fed if node not in main}):
        return Flow(fed, learned, main, {})
    firsts = (node for each in outside for node in readers[each] if node in main)
    data = {fed[p] for n in firsts if (p := _data_of(n, fed)) in outside and _takes_data(n, main)}
    starts = [n for n in flat.inputs if n in data and n.outputs and n.outputs[0].dtype not in _IDS]
    stem = reached_from(starts, lambda node: [each for each in readers[node] if each in outside])
    return Flow(fed, learned, main, stem)


def _data_of(layer: Node, fed: dict[Node, Node]) -> Node:
    return next((each for each in layer.producers() if each in fed), layer)


def _takes_data(layer: Node, main: dict[Node, Node]) -> bool:
    return not any(each in main for each in layer.producers())


def list_stem(name: str) -> str:
    """Return the list that an input or output belongs to: `past` for `past.0.key`."""
    return re.split(r"[./]|_?\d", name, maxsplit=1)[0]
