"""Two models layer by layer, so that quantising or adding LoRA reads as what it is."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from exporter.analysis.costs.counting import count_costs
from exporter.analysis.diff import conversions
from exporter.analysis.diff.settings import differing_settings, differing_shared_settings
from exporter.ir import Category, Graph, Mark, Node, NodeKind, Value
from exporter.ir.algorithms import dependency_order
from exporter.ir.dtypes import is_quantised
from exporter.ir.statistics import is_floating
from exporter.ir.tensors import element_count, format_shape
from exporter.ir.work import MULTIPLYING
from exporter.passes.duplicate import duplicate

_LAYERS = MULTIPLYING | {
    *(Category.EMBEDDING, Category.NORMALIZATION, Category.ACTIVATION, Category.POOLING)
}
_WEIGHING = MULTIPLYING | {Category.EMBEDDING, Category.MOVEMENT}
_MINOR = (Category.ELEMENTWISE, Category.MOVEMENT)
_MOST_MINOR_STEPS = 6


@dataclass(frozen=True, slots=True, eq=False)
class Layer:
    """An op that does more than move or combine elements."""

    node: Node
    precision: str
    """That of its largest weight or, if it has none, of its data."""
    parameters: int
    """In its largest weight."""


@dataclass(frozen=True, slots=True)
class Adapter:
    """Two thin products whose result is added to a layer's output, or to its weight."""

    base: Node
    nodes: tuple[Node, ...]
    rank: int
    parameters: int


class _Model:
    def __init__(self, graph: Graph) -> None:
        self._costs = count_costs(graph, {}).per_run
        self._weight: dict[Node, Node | None] = {}
        """For each node that depends on no input, the largest weight that it comes from."""
        self._readers: defaultdict[Node, list[Node]] = defaultdict(list)
        ordered = dependency_order(graph.nodes, Node.producers)
        for node in ordered:
            producers = list(node.producers())
            for producer in producers:
                self._readers[producer].append(node)
            if self._costs[node].parameters:
                self._weight[node] = node
            elif node.kind is not NodeKind.INPUT and all(p in self._weight for p in producers):
                self._weight[node] = self._largest(node)
        self.fixed = self._weight.keys()
        products = [node for node in ordered if node.category in MULTIPLYING]
        self.adapters = [each for node in products if (each := self._adapter(node))]
        adapting = {node for each in self.adapters for node in each.nodes}
        self.layers = [
            self._layer(node) for node in ordered if self._is_layer(node) and node not in adapting
        ]

    def _is_layer(self, node: Node) -> bool:
        if node.category is Category.MOVEMENT and node.inputs and (table := node.inputs[0]):
            return bool(self._weight.get(table.producer)) and node not in self._weight  # A lookup.
        return node.category in _LAYERS and node.kind is NodeKind.OP

    def _largest(self, node: Node) -> Node | None:
        weights = filter(None, map(self._weight.get, node.producers()))
        return max(weights, key=lambda each: self._costs[each].parameters, default=None)

    def _size(self, node: Node) -> int:
        return self._costs[weight].parameters if (weight := self._largest(node)) else 0

    def _layer(self, node: Node) -> Layer:
        if weight := self._largest(node):
            cost, dtype = self._costs[weight], weight.outputs[0].dtype or "unknown"
            bits, width = 8 * cost.weight_bytes / cost.parameters, re.search(r"\d+", dtype)
            is_packed = width and 0 < bits < 0.8 * int(width[0])
            packed = f"{1 << int(max(bits, 1)).bit_length() - 1}-bit"
            return Layer(node, packed if is_packed else dtype, cost.parameters)
        data = next(filter(None, node.inputs), None)
        source = data and next(filter(None, data.producer.inputs), None)
        if source and is_quantised(source.dtype):  # It is dequantised for this.
            data = source
        return Layer(node, (data and data.dtype) or "unknown", 0)

    def _adapter(self, up: Node) -> Adapter | None:
        """Return the adapter that ends in a product, if that is one."""
        operands = [value for value in up.inputs if value]
        if not operands or not self._size(up) or not operands[0].shape:
            return None
        rank = operands[0].shape[1 if up.category is Category.CONVOLUTION else -1]
        is_of_weights = up in self._weight
        down = up if is_of_weights else self._behind(operands[0])
        if not isinstance(rank, int) or down.category not in MULTIPLYING:
            return None
        weights = [self._weight.get(each.producer) for each in operands[:2]]
        first = (
            self._costs[weights[0]].parameters if is_of_weights and weights[0] else self._size(down)
        )
        size = first + (self._costs[weights[-1]].parameters if weights[-1] else 0)
        for other, total in self._sums(up):
            base = self._product_after(total) if is_of_weights else self._behind(other)
            if base and base.category in MULTIPLYING and first and size < self._size(base):
                sources = {self._behind(node.inputs[0]) for node in (base, down) if node.inputs[0]}
                if is_of_weights or len(sources) == 1:
                    return Adapter(base, (down, up), rank, size)
        return None

    def _sums(self, node: Node) -> Iterator[tuple[Value, Node]]:
        """Yield what a node's result is combined with, and by which op, shortly after."""
        for _ in range(_MOST_MINOR_STEPS):
            readers = [each for each in self._readers[node] if each.category in _MINOR]
            if len(readers) != 1:
                return
            yield from ((v, readers[0]) for v in readers[0].inputs if v and v.producer is not node)
            node = readers[0]

    def _product_after(self, node: Node) -> Node | None:
        for _ in range(_MOST_MINOR_STEPS):
            if node.category in MULTIPLYING or not self._readers[node]:
                break
            node = self._readers[node][0]
        return node

    def source(self, layer: Node) -> Node:
        """Return the op whose result a layer gets."""
        return self._behind(layer.inputs[0]) if layer.inputs and layer.inputs[0] else layer

    def _behind(self, value: Value) -> Node:
        """Look back through casts, dropout, scaling and biases."""
        node = value.producer
        for _ in range(_MOST_MINOR_STEPS):
            data = {each for each in node.producers() if each not in self._weight}
            if node.category not in _MINOR or len(data) != 1:
                break
            (node,) = data
        return node


@dataclass(slots=True)
class LayerDiff:
    """What happened to the layers."""

    _after: Graph
    precisions: dict[tuple[str, str, str], list[Node]] = field(default_factory=dict)
    """The layers of the second model, by what they are and by their precision before and after."""
    adapters: dict[Mark, list[Adapter]] = field(default_factory=dict)
    changed: dict[Node, list[str]] = field(default_factory=dict)
    added: list[Node] = field(default_factory=list)
    removed: list[Node] = field(default_factory=list)
    rewritten: dict[str, list[Node]] = field(default_factory=dict)
    """The layers that a converter has put in another form, by what it did."""
    still_float: list[Node] = field(default_factory=list)
    """In a quantised copy, the products and lookups whose weights are not quantised."""

    def to_dict(self) -> dict[str, Any]:
        """Return it all as plain data."""
        return {
            "precision": [
                {"kind": kind, "before": before, "after": after, "paths": _paths(nodes)}
                for (kind, before, after), nodes in self.precisions.items()
            ],
            **{
                f"adapters_{mark}": [
                    {"path": each.base.path, "rank": each.rank, "parameters": each.parameters}
                    for each in adapters
                ]
                for mark, adapters in self.adapters.items()
            },
            "changed": [
                {"path": node.path, "changes": each} for node, each in self.changed.items()
            ],
            "added": _paths(self.added),
            "removed": _paths(self.removed),
            "rewritten": {fate: _paths(nodes) for fate, nodes in self.rewritten.items()},
            "still_float": _paths(self.still_float),
        }

    def marked(self) -> tuple[Graph, dict[Node, Node]]:
        """Return a copy of the second model with these changes marked, and each node's copy."""
        graph, copies = duplicate(self._after)
        for node in graph.nodes:
            node.mark = None
        changes = {
            n: [f"{a} -> {b}"] for (_, a, b), nodes in self.precisions.items() for n in nodes
        }
        for node, details in (changes | self.changed).items():
            copies[node].mark, copies[node].attrs["changes"] = Mark.CHANGED, tuple(details)
        for node in (*self.added, *(n for each in self.adapters[Mark.ADDED] for n in each.nodes)):
            copies[node].mark = Mark.ADDED
        return graph, copies


def compare_layers(before: Graph, after: Graph) -> LayerDiff:
    """Compare two flat graphs."""
    old, new, result = _Model(before), _Model(after), LayerDiff(after)
    is_converted = before.format != after.format
    partners = _pairs(old.layers, new.layers, is_converted)
    for layer in new.layers:
        node, earlier = layer.node, partners.get(layer)
        if earlier is None:
            result.added.append(node)
            continue
        is_requantised = earlier.precision != layer.precision
        if is_requantised:
            kind = "product" if node.category in MULTIPLYING else "other layer"
            result.precisions.setdefault((kind, earlier.precision, layer.precision), []).append(
                node
            )
        if details := list(_changes(earlier, layer, is_requantised, is_converted)):
            result.changed[node] = details
    kept = set(partners.values())
    result.removed = [each.node for each in old.layers if each not in kept]
    bases = {layer.node: earlier.node for layer, earlier in partners.items()}
    forward = {earlier: node for node, earlier in bases.items()}
    lone = result.removed, result.added
    result.rewritten = conversions.rewritten((before, after), forward, lone, old.source, old.fixed)
    if any(not is_floating(now) or is_quantised(now) for _, _, now in result.precisions):
        weighing = (x for x in new.layers if x.parameters and x.node.category in _WEIGHING)
        floats = (x for x in weighing if is_floating(x.precision) and not is_quantised(x.precision))
        result.still_float = [layer.node for layer in floats]
    were = {(each.base, each.rank) for each in old.adapters}
    are = {(bases.get(each.base), each.rank) for each in new.adapters}
    result.adapters = {
        Mark.ADDED: [
            each for each in new.adapters if (bases.get(each.base), each.rank) not in were
        ],
        Mark.REMOVED: [each for each in old.adapters if (each.base, each.rank) not in are],
    }
    return result


def _pairs(before: list[Layer], after: list[Layer], is_converted: bool) -> dict[Layer, Layer]:
    """Pair layers that agree in less and less, each time in the order of the flow."""

    def size(layer: Layer) -> Hashable:
        return (
            conversions.family(layer.node)
            if is_converted and not layer.parameters
            else layer.parameters
        )

    def kind(layer: Layer) -> Category:
        is_lookup = layer.node.category is Category.MOVEMENT
        return Category.EMBEDDING if is_lookup else layer.node.category

    keys: list[Callable[[Layer], Hashable]] = [
        lambda each: (conversions.module_of(each.node), size(each)),
        lambda each: (conversions.module_of(each.node)[:-1], size(each)),
        lambda each: conversions.module_of(each.node) or each,
        size,
    ]
    partners: dict[Layer, Layer] = {}
    for key in keys:
        waiting: defaultdict[Hashable, list[Layer]] = defaultdict(list)
        taken = set(partners.values())
        for layer in reversed(before):
            if layer not in taken:
                waiting[kind(layer), key(layer)].append(layer)
        for layer in after:
            if layer not in partners and (found := waiting[kind(layer), key(layer)]):
                partners[layer] = found.pop()
    return partners


def _changes(
    before: Layer, after: Layer, is_requantised: bool, is_converted: bool
) -> Iterator[str]:
    old, new = before.node, after.node
    families = {conversions.family(old), conversions.family(new)}
    is_other_op = len(families - {None}) > 1 if is_converted else not is_requantised
    if old.op != new.op and is_other_op:
        yield f"{old.op} -> {new.op}"
    is_repacked = is_converted and (
        new.category is Category.RECURRENT or not (before.parameters and after.parameters)
    )
    if before.parameters != after.parameters and not is_repacked:
        yield f"weight of {before.parameters:,} -> {after.parameters:,} values"
    found = (
        differing_shared_settings(old, new)
        if is_converted
        else differing_settings(old, new, native=True)
    )
    for key, was, now in found:
        if not is_requantised or (was and now and "quantiz" not in key):
            yield f"{key}: {was or '(none)'} -> {now or '(none)'}"
    shapes = [node.outputs[0].shape if node.outputs else None for node in (old, new)]
    sizes: list[Any] = [[x for x in shape or () if isinstance(x, int)] for shape in shapes]
    if is_converted:  # Its axes may be in another order, or merged.
        sizes = [element_count(shape) for shape in shapes]
    if (
        not (is_requantised or is_repacked)
        and None not in (*shapes, *sizes)
        and sizes[0] != sizes[1]
    ):
        yield " -> ".join(map(format_shape, shapes))


def _paths(nodes: list[Node]) -> list[str]:
    return [node.path for node in nodes]
