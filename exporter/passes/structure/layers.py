"""Cuts a scope's main flow into layers: an op with its bias, normalisation and activation."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container

from exporter.ir import Category, Node, NodeKind
from exporter.ir.algorithms import readers_of
from exporter.ir.work import MULTIPLYING
from exporter.passes.boxes.tree import READS, Box
from exporter.passes.side_work import LAYERS, Flow
from exporter.passes.structure.formulas import NORMS, PLAIN, Formula, find_formulas
from exporter.passes.structure.groups import Group
from exporter.passes.structure.verbs import is_quantiser, plain_op, verb

_NAMES = {
    Category.CONVOLUTION: "conv",
    Category.EMBEDDING: "embedding",
    Category.NORMALIZATION: "norm",
    Category.POOLING: "pool",
    Category.RECURRENT: "recurrent",
    Category.ATTENTION: "attention",
}
_RANKS = {category: rank for rank, category in enumerate(LAYERS)}
_MOST_OPS = 20
_OP, _MOVEMENT, _NORM = NodeKind.OP, Category.MOVEMENT, Category.NORMALIZATION


class Layers:
    """The layers of one scope. A child that is in none of them is side work."""

    def __init__(self, ordered: list[Box], flow: Flow, main: Container[Node], fuses: bool) -> None:
        """Unless it `fuses` them, each op and module stays a layer of its own."""
        self.all = [Group("", "", 0, 0, [], [])]
        self.homes: dict[Box, int] = {}
        self.floors: dict[Box, int] = {}
        """For side work, the last layer that it depends on."""
        self.readers = readers_of(ordered, READS)
        self.formulas: list[Formula] = []
        """Those that are part of a larger layer."""
        self._flow, self._main, self._fuses = flow, main, fuses
        self._ops: dict[Box, list[Node]] = {}
        self._sources = self._trace(ordered)
        self._uses = Counter(each for own in self._sources.values() for each in own)
        self._carries: dict[Box | None, int] = {None: 0}
        """The layer whose data each box of the main flow gives."""
        self._axes = [-2]
        formulas = find_formulas(self._sources, self.readers)
        formulas = {last: each for last, each in formulas.items() if fuses or each.name}
        waiting = {box for each in formulas.values() for box in each.boxes[:-1]}
        floors, sources = self.floors, self._sources
        for box in ordered:
            floor = 0
            for read in box.reads:
                if (other := floors.get(read, 0)) > floor:
                    floor = other
            floors[box] = floor
            if box in sources and box not in waiting:
                self._add(box, formulas.get(box))

    def _trace(self, ordered: list[Box]) -> dict[Box, list[Box | None]]:
        """Return the boxes whose data each box of the main flow takes. `None` is the outside."""
        main, owners = self._main, dict[Node, Box]()
        for box in ordered:
            if node := box.node:
                if node in main and node.kind is _OP:
                    self._ops[box], owners[node] = [node], box
            elif ops := [node for node in box.leaves() if node.kind is _OP]:
                self._ops[box] = [node for node in ops if node in main]
                owners.update(dict.fromkeys(ops, box))
        sources: dict[Box, list[Box | None]] = {}
        for box, ops in self._ops.items():
            read = [
                owners.get(v.producer) for n in ops for v in n.inputs if v and v.producer in main
            ]
            is_simple = len(read) == 1 and read[0] is not box
            sources[box] = read if is_simple else [x for x in dict.fromkeys(read) if x is not box]
        return sources

    def _add(self, box: Box, formula: Formula | None) -> None:
        boxes, ops = [box], self._ops[box]
        own = self._sources[box]
        if formula:
            boxes, own = formula.boxes, [formula.source]
            ops = [each.node for each in boxes if each.node]
        reads = [self._carries[each] for each in own if each in self._carries]
        is_single = len(own) == len(reads) == 1
        lead = box.node or min(ops, key=lambda n: _RANKS.get(n.category, len(_RANKS)), default=None)
        if is_single and lead and self._continues(box, formula, lead, self.all[reads[0]]):
            layer = self.all[reads[0]]
            layer.ops += ops
            layer.boxes += boxes
            if formula and formula.name:
                self.formulas.append(formula)
        elif is_single and box.node and not formula and self._leads_in(box.node):
            self._carries[box] = reads[0]
            return
        else:
            layer = self._start(formula, lead, ops, reads)
            layer.boxes += boxes
        for member in boxes:
            self.homes[member] = self.floors[member] = self._carries[member] = layer.first

    def _continues(self, box: Box, formula: Formula | None, lead: Node, layer: Group) -> bool:
        source = formula.source if formula else self._sources[box][0]
        if source not in self.homes or self.floors[box] > layer.first or layer.lead is None:
            return False
        uses = sum(source in self._sources[each] for each in formula.boxes) if formula else 1
        if self._uses[source] > uses or len(layer.ops) > _MOST_OPS or layer.is_block:
            return False
        if box.node and is_quantiser(lead):
            return self._fuses or layer.boxes[0].node is not None
        if not self._fuses or (formula and formula.name in (*NORMS, "rotary")):
            return False
        if lead.category is _NORM:
            return bool(layer.products)
        if lead.category not in PLAIN or verb(lead.op) == "resize":
            return False
        if lead.category is _MOVEMENT:
            return bool(layer.products)
        if lead.category is Category.REDUCTION and not formula:
            return False
        if layer.lead.category in _RANKS or layer.name in (*NORMS, "embedding"):
            return True
        return len(layer.reads) > 1 and not self._has_weight(lead)  # It finishes a sum.

    def _leads_in(self, node: Node) -> bool:
        """Tell an op that only readies a tensor for the layer that reads it."""
        if is_quantiser(node):
            return True
        is_move = self._fuses and node.category is _MOVEMENT and verb(node.op) != "resize"
        return is_move and not self._has_weight(node)

    def _has_weight(self, node: Node) -> bool:
        learned = self._flow.from_parameters
        return any(each in learned and each not in self._main for each in node.producers())

    def _start(
        self, formula: Formula | None, lead: Node | None, ops: list[Node], reads: list[int]
    ) -> Group:
        reads = sorted(set(reads))
        number, previous = len(self.all), reads[-1] if reads else 0
        products = [node for node in ops if node.category in MULTIPLYING]
        name = (formula and formula.name) or self._name(lead, reads)
        layer = Group(name, "layer", number, number, list(ops), products, lead=lead, reads=reads)
        axis, layer.resolution = self._axes[previous], self.all[previous].resolution
        result = products[-1] if len(products) > 1 else lead
        if result and result.outputs and len(shape := result.outputs[0].shape or ()) > 2:
            if result.category in MULTIPLYING:
                axis = -1 if _is_channels_first_1d(result) else -2
            if shape[axis] != 1:  # As after global pooling, which starts no stage.
                layer.resolution = shape if shape[axis] is None else shape[axis]
        self._axes.append(axis)
        self.all.append(layer)
        return layer

    def _name(self, lead: Node | None, reads: list[int]) -> str:
        if lead is None:
            return "layer"
        if lead.category in _NAMES:
            return _NAMES[lead.category]
        if lead.category in MULTIPLYING:
            return "linear" if len(reads) < 2 and self._has_weight(lead) else "matmul"
        if lead.category is _MOVEMENT and not reads and self._has_weight(lead):
            return "embedding"
        return re.sub(r"\W+", "_", plain_op(lead.op).rpartition("::")[2]).lower() or "layer"


def _is_channels_first_1d(node: Node) -> bool:
    if node.category is not Category.CONVOLUTION or len(node.inputs) < 2 or not node.inputs[1]:
        return False
    shape, kernel = node.outputs[0].shape or (), node.inputs[1].shape or ()
    return len(shape) == len(kernel) == 3 and shape[1] in kernel[:2] and shape[2] != kernel[2]
