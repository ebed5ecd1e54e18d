"""For formats that are a list of layers, each with its own settings and weights."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from exporter.ir import GraphBuilder, Node, NodeKind, Scope, Shape, Tensor, Value
from exporter.ir.attrs import Attr

OUTPUTS = ("outputs",)
"""The scope of a model's results, which are usually named like their layers."""

_WHOLE = re.compile(r"[-+]?[0-9]{1,18}")
_REAL = re.compile(r"[-+]?([0-9]++\.?[0-9]*+|\.[0-9]+)([eE][-+]?[0-9]+)?")


class Weight(NamedTuple):
    """A tensor that a layer stores. The table of ops fills in a shape that is left out."""

    name: str
    """Also the name of the layer's port."""
    shape: Shape = None
    dtype: str | None = "float32"
    kind: NodeKind = NodeKind.PARAMETER
    trainable: bool | None = None
    shared_as: Hashable = None
    """Weights that have the same key are one."""


def statistics(*names: str, shape: Shape = None) -> list[Weight]:
    """Return weights that are stored but not learned."""
    return [Weight(name, shape, kind=NodeKind.BUFFER) for name in names]


def number_or_text(text: str) -> int | float | str:
    """Return the value of a setting that a file spells without saying its type."""
    return int(text) if _WHOLE.fullmatch(text) else float(text) if _REAL.fullmatch(text) else text


class LayerBuilder(GraphBuilder):
    """Builds a graph in which each layer that has weights is a scope."""

    def __init__(self, name: str = "") -> None:
        super().__init__(name)
        self._shared: dict[Hashable, Value] = {}

    def layer(
        self,
        op: str,
        name: str,
        scope: Scope,
        inputs: Sequence[Value],
        attrs: Mapping[str, Attr],
        weights: Sequence[Weight] = (),
    ) -> Node:
        """Add a layer with no outputs yet. Its ports are `input`, `input1`... and its weights."""
        if not weights:
            return self.node(op, name, scope, inputs, attrs=attrs)
        own = (*scope, name or op)
        stored = [self._weight(each, own) for each in weights]
        node = self.node(op, "", own, [*inputs, *stored], attrs=attrs)
        ports = (f"input{index or ''}" for index in range(len(inputs)))
        node.input_names = (*ports, *(each.name for each in weights))
        node.original_name = "/".join(own)
        return node

    def output_unread(self, also_read: Iterable[Value] = ()) -> None:
        """Make a result of the model from each output of an op that nothing reads."""
        read = {value for node in self.graph.nodes for value in node.inputs}.union(also_read)
        for node in [node for node in self.graph.nodes if node.kind is NodeKind.OP]:
            for value in node.outputs:
                if value not in read:
                    self.output(value.name or node.path, value, OUTPUTS)

    def _weight(self, weight: Weight, scope: Scope) -> Value:
        if weight.shared_as in self._shared:
            return self._shared[weight.shared_as]
        described = weight.name, weight.dtype, weight.shape, scope
        if weight.kind is NodeKind.BUFFER:
            value = self.buffer(*described)
        elif weight.kind is NodeKind.CONSTANT:
            value = self.constant(weight.name, Tensor(weight.dtype, weight.shape), scope)
        else:
            value = self.parameter(*described, trainable=weight.trainable)
        if weight.shared_as is not None:
            self._shared[weight.shared_as] = value
        return value
