"""Costs added up scope by scope. Levels are opened on demand: most are never shown."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import chain, count, islice

from exporter.analysis.costs.counting import Costs
from exporter.analysis.costs.figures import Cost, total
from exporter.analysis.costs.nodes import stored_kind
from exporter.ir import Category, Node, NodeKind, Shape, Value
from exporter.ir.algorithms import dependency_order
from exporter.passes.boxes.tree import READS, Box
from exporter.passes.side_work import LAYERS
from exporter.passes.structure.boxing import LAYER, SIDE_WORK
from exporter.passes.structure.finding import Structure, module_class
from exporter.passes.structure.repeats import Run, run_name
from exporter.passes.structure.stages import ARITHMETIC
from exporter.passes.structure.verbs import is_quantiser

_OP = NodeKind.OP
_OWN_ROW = (_OP, NodeKind.PARAMETER)
_TELLING = frozenset({*LAYERS, Category.ACTIVATION})
_NUMBERS = re.compile(r"(_call)?\d+")


@dataclass(slots=True, eq=False)
class Row:
    """A scope, one op or weight, or a run of minor ops."""

    name: str
    boxes: list[Box]
    """Several scopes are equal blocks, of which the first stands for all."""
    is_scope: bool
    repeats: int = 1
    """How many equal blocks in a row it stands for, within one of those above it."""
    nodes: list[Node] = field(default_factory=list)
    cost: Cost = field(default_factory=Cost)
    outputs: list[Shape] = field(default_factory=list)
    """The shapes of the tensors that leave it."""
    ops: list[Node] = field(default_factory=list)
    """Those of its first block, without what only quantises."""
    children: list[Row] = field(default_factory=list)
    others: list[Box] = field(default_factory=list)
    """For a run of ops, those after the first, in the first of the equal blocks around it."""

    @property
    def op(self) -> str:
        """Return the type of its op, if it has only one."""
        return self.ops[0].op if len(self.ops) == 1 else ""

    @property
    def role(self) -> str:
        """Return what a scope that we found is. That of the model has none."""
        return self.boxes[0].role if self.is_scope else ""

    @property
    def module(self) -> str:
        """Return the class of the module that it is, if that is known."""
        return module_class(self.boxes[0]) if self.is_scope else ""


@dataclass(frozen=True, slots=True)
class Rows:
    """Makes the rows of one table."""

    costs: Costs
    structure: Structure
    depth: int | None
    most: int | None = None
    """Rows open only as far as they stay within so many. In one scope, the last has the rest."""
    folds: bool = False
    """Whether equal blocks share a row and, without a depth, ops that cost nothing have none."""

    def build(self) -> list[Row]:
        """Return the top rows. A lone scope always opens."""
        top = self._split([self.structure.root]) if self.depth != 0 else []
        level, rows, opened = 1, top, len(top)
        while rows:
            self._describe(rows)
            below: dict[Row, list[Row]] = {}
            for row in rows:
                if level != self.depth and self._opens(row):
                    below[row] = self._split(row.boxes)
                    opened += len(below[row])
                    if self.most is not None and opened > self.most and len(rows) > 1:
                        return top
            for row, children in below.items():
                row.children = children
            level, rows = level + 1, list(chain.from_iterable(below.values()))
        return top

    @property
    def _is_brief(self) -> bool:
        return self.folds and self.depth is None and bool(self.structure.flow.main)

    def _is_minor(self, node: Node) -> bool:
        """Tell an op without multiply-accumulates that has no name, or none worth a row."""
        cost = self.costs.of[node]
        if cost.macs or cost.unknown_macs:
            return False
        if self._is_brief:
            return node.category not in _TELLING and not cost.unknown_parameters
        return not node.name or is_quantiser(node)

    def _opens(self, row: Row) -> bool:
        """Tell whether a row is a scope with more to show than one layer."""
        if not row.is_scope:
            return False
        if self._is_brief:
            is_free = not (row.cost.macs or row.cost.parameters or row.cost.unknown_macs)
            major = [node for node in row.ops if not self._is_minor(node)]
            is_layer = len(major) == 1 and any(x.node is major[0] for x in row.boxes[0].children)
            if is_free or is_layer or row.role in (LAYER, SIDE_WORK, ARITHMETIC):
                return False
        if any(
            box.children and box.role not in (LAYER, SIDE_WORK) for box in row.boxes[0].children
        ):
            return True
        return len(list(islice((n for n in row.ops if not self._is_minor(n)), 2))) > 1

    def _split(self, scopes: list[Box]) -> list[Row]:
        """Return the rows within some equal scopes, in the order of the data."""
        scope, twins = scopes[0], self._twins(scopes)
        runs = self.structure.forms.runs(scope) if self.folds else []
        starts = {run[0][0]: run for run in runs if _is_numbered(run)}
        folded = {box for run in starts.values() for block in run for box in block}
        ordered = [
            box for box in dependency_order(scope.children, READS) if box.kind in (_OP, None)
        ]
        ordered += (box for box in scope.children if box.kind not in (_OP, None))
        rows: list[Row] = []
        minor: Row | None = None
        for box in ordered:
            if box in starts:
                rows.append(_run_row(starts[box], twins))
                minor = None
            elif box in folded or not self._has_row(box):
                continue
            elif not (box.kind is _OP and box.node and self._is_minor(box.node)):
                rows.append(
                    Row(box.name or box.node.op if box.node else box.name, twins[box], not box.node)
                )
                minor = None
            elif minor:
                minor.boxes += twins[box]
                minor.others.append(box)
                minor.name = f"({len(minor.others) + 1:,} ops)"
            elif box.node and not self._is_brief:
                rows.append(minor := Row(box.name or box.node.op, twins[box], False))
        if self.most and len(rows) > self.most:
            rest = [box for row in rows[self.most :] for box in row.boxes]
            rows[self.most :] = [Row(f"({len(rest):,} more)", rest, False, others=rest[1:])]
        return rows

    def _has_row(self, box: Box) -> bool:
        if box.node:
            return stored_kind(box.node) in _OWN_ROW
        nodes = (node for node in box.leaves() if stored_kind(node) in _OWN_ROW)
        if self._is_brief and not (box.role == ARITHMETIC and box.name.endswith("process")):
            return any(node.kind is not _OP or not self._is_minor(node) for node in nodes)
        return any(nodes)

    def _twins(self, scopes: list[Box]) -> dict[Box, list[Box]]:
        """Map each child of the first scope to what stands in its place in all of them."""
        if len(scopes) == 1:
            return {box: [box] for box in scopes[0].children}
        places: dict[Hashable, list[Box]] = defaultdict(list)
        for scope in scopes:
            counts: dict[Hashable, int] = {}
            for box in scope.children:
                key: Hashable = None
                if not self.structure.forms.is_main(box):
                    key = (
                        box.kind,
                        box.node.outputs[0].shape if box.node and box.node.outputs else (),
                    )
                counts[key] = number = counts.get(key, 0) + 1
                places[key, number].append(box)
        return {boxes[0]: boxes for boxes in places.values()}

    def _describe(self, rows: list[Row]) -> None:
        homes: dict[Node, Row] = {}
        for row in rows:
            first = row.boxes[0].leaves()
            row.nodes = first + [node for box in row.boxes[1:] for node in box.leaves()]
            own = first + [node for box in row.others for node in box.leaves()]
            homes.update(dict.fromkeys(own, row))
            ops = [node for node in own if node.kind is _OP]
            row.ops = [node for node in ops if not is_quantiser(node)] or ops
        leaving: dict[Row, dict[Value, None]] = defaultdict(dict)
        positions = dict(zip(self.costs.flat.nodes, count()))
        for node in positions:
            for value in node.inputs:
                home = homes.get(value.producer) if value else None
                if home and value and homes.get(node) is not home and value.producer.kind is _OP:
                    leaving[home][value] = None
        main = self.structure.flow.main
        for row in rows:
            row.cost = total(map(self.costs.of.__getitem__, row.nodes))
            values = [value for value in leaving[row] if value.producer in main] or [*leaving[row]]
            values.sort(key=lambda value: (positions[value.producer], value.port))
            if not values and (row.ops or not row.is_scope):
                values = max(row.ops or row.nodes, key=positions.__getitem__).outputs[:1]
            row.outputs = list(map(self.costs.sizes.shape, values))


def _is_numbered(run: Run) -> bool:
    """Tell blocks that differ only in a number. `query`, `key` and `value` keep their rows."""
    names = {tuple(_NUMBERS.sub("", box.name) for box in block) for block in run}
    is_nest = any(each.children for box in run[0] for each in box.children)
    return len(names) == 1 and (is_nest or len(run) > 2)


def _run_row(run: Run, twins: dict[Box, list[Box]]) -> Row:
    first = run[0][0]
    name = run_name(run)
    if len(run[0]) == 1:
        return Row(name, [each for (box,) in run for each in twins[box]], not first.node, len(run))
    copies = (each for block in run for each in zip(*map(twins.__getitem__, block), strict=True))
    boxes = [Box("", children=list(block)) for block in copies]
    return Row(name, boxes, True, len(run))


def walk(rows: list[Row], level: int = 0) -> Iterator[tuple[int, Row]]:
    """Yield each row with its level, before its children."""
    for row in rows:
        yield level, row
        yield from walk(row.children, level + 1)


def op_histogram(costs: Costs) -> list[tuple[str, int, Cost]]:
    """Return each op type with its number of nodes and their cost, the commonest first."""
    nodes: dict[str, list[Node]] = {}
    for node in costs.flat.nodes:
        if node.kind is _OP:
            nodes.setdefault(node.op, []).append(node)
    counts = Counter({op: len(members) for op, members in nodes.items()})
    return [(op, n, total(map(costs.of.__getitem__, nodes[op]))) for op, n in counts.most_common()]
