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


@dataclass(frozen=True, slots=True)
class Flow:
    """Where each node's elements come from. Reading only a shape carries nothing along."""

    from_inputs: dict[Node, Node]
    """For each node that an input reaches, the nearest such input."""
    from_parameters: dict[Node, Node]
    main: dict[Node, Node]
    """Likewise from the layers. These nodes are the model proper, and all others are side work."""


def trace_flow(flat: Graph) -> Flow:
    """Follow a graph without bodies. An op that joins an input with a parameter is a layer too."""
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in flat.nodes:
        if node.category is not Category.SHAPE:
            for value in filter(None, node.inputs):
                readers[value.producer].append(node)
    parameters = [node for node in flat.nodes if node.kind is NodeKind.PARAMETER]
    fed, learned = (reached_from(each, readers.__getitem__) for each in (flat.inputs, parameters))
    layers = (n for n in flat.nodes if n.category in LAYERS or (n in fed and n in learned))
    return Flow(fed, learned, reached_from(layers, readers.__getitem__))


def list_stem(name: str) -> str:
    """Return the list that an input or output belongs to: `past` for `past.0.key`."""
    return re.split(r"[./]|_?\d", name, maxsplit=1)[0]
