"""Lays out layer calls as nodes and scopes, the same way for live models and for files."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from exporter.ir import Attr, Graph, GraphBuilder, Node, NodeKind, Scope, Shape, Tensor, Value
from exporter.readers.keras.grouping import group_by_prefix
from exporter.readers.keras.ops import ModelTable
from exporter.readers.keras.settings import snake_case
from exporter.readers.toolkit.scopes import classes_along

Operand = tuple[str, Value]
"""The name of the argument, and what is passed."""


@dataclass(frozen=True, slots=True)
class Weight:
    """One variable of a layer."""

    name: str
    shape: Shape
    dtype: str | None = None
    is_buffer: bool = False
    trainable: bool | None = None


class Assembly:
    """A graph in the making."""

    def __init__(self, name: str) -> None:
        self.builder = GraphBuilder(name)
        self.body = self.builder
        """Where calls and constants go. Weights always go to the main graph."""
        self.body_scope: Scope = ()
        self.table = ModelTable()
        self.keeping_sizes: list[Node] = []
        """The calls that are known not to change an unknown axis, whatever the table can tell."""
        self.weights: dict[Hashable, tuple[Weight, Value]] = {}
        self.callees: dict[Node, tuple[Hashable, list[str]]] = {}
        """What each node calls, by a layer's id or a function's op, and its operands' labels."""
        self._calls: Counter[tuple[Scope, Hashable]] = Counter()
        self._namesakes: Counter[Scope] = Counter()
        self._classes: dict[Scope, str] = {}
        self._chosen: dict[Scope, bool] = {}
        """For the path of each call, whether the user chose its name."""

    def place(self, scope: Scope, name: str, op: str, layer: Hashable) -> Scope:
        """Return the path of a layer's next call in a scope: `NAME`, `NAME_call2` and so on."""
        self._calls[scope, layer] += 1
        call = self._calls[scope, layer]
        chosen = call == 1 and re.sub(r"_\d+$", "", name) != snake_case(op)
        first = path = (*scope, name if call == 1 else f"{name}_call{call}")
        while path in self._chosen:
            self._namesakes[first] += 1
            path = (*scope, f"{first[-1]}_{self._namesakes[first] + 1}")
        self._chosen[path], self._classes[path] = chosen, op
        return path

    def enter(self, body: GraphBuilder, scope: Scope) -> None:
        """Add what follows to a body that opens as this scope. Paths are still given in full."""
        self.body, self.body_scope = body, scope

    def constant(self, tensor: Tensor, scope: Scope) -> Value:
        """Add a literal."""
        return self.body.constant("", tensor, scope[len(self.body_scope) :])

    def weight(self, key: Hashable, weight: Weight, scope: Scope) -> Value:
        """Return a variable's value, adding it to this scope unless it is already somewhere."""
        if key not in self.weights:
            described = weight.name, weight.dtype, weight.shape, scope
            value = (
                self.builder.buffer(*described)
                if weight.is_buffer
                else self.builder.parameter(*described, trainable=weight.trainable)
            )
            self.weights[key] = weight, value
        return self.weights[key][1]

    def call(
        self,
        op: str,
        path: Scope,
        operands: Sequence[Operand],
        attrs: Mapping[str, Attr],
        weights: Mapping[Hashable, Weight],
        key: str | None = None,
    ) -> Node:
        """Add one call. With weights it is a scope, and reads them after its operands.

        `key` is the name in the table of ops of what is not one of Keras's layers.
        """
        held = [(each.name, self.weight(which, each, path)) for which, each in weights.items()]
        scope, name = (path, op) if held else (path[:-1], path[-1])
        operands = [*operands, *held]
        node = self.body.node(
            op, name, scope[len(self.body_scope) :], [value for _, value in operands], attrs=attrs
        )
        if key:
            self.table.keys[node] = key
        if len(operands) > 1:
            node.input_names = tuple(label for label, _ in operands)
        return node

    def finish(self) -> Graph:
        """Return the graph, with its costs, and its crowded scopes grouped."""
        self.table.add_work(self.builder.graph)
        for node in self.keeping_sizes:
            node.work = node.work and replace(node.work, resizes=False)
        chosen = {path for path, is_chosen in self._chosen.items() if is_chosen}
        moved = group_by_prefix(self.builder.graph, chosen)
        classes = {moved(path): op for path, op in self._classes.items()}
        for node in self.builder.graph.nodes:
            if node.kind is NodeKind.OP and node.scope:
                node.scope_classes = classes_along(node.scope, classes)
        return self.builder.graph


def without_shared_prefix(names: Sequence[Sequence[str]]) -> list[str]:
    """Name the weights of one layer by what tells their paths apart: `query.kernel`, `bias`."""
    shared = 0
    while names and all(
        len(each) > shared + 1 and each[shared] == names[0][shared] for each in names
    ):
        shared += 1
    return [".".join(each[shared:]) for each in names]
