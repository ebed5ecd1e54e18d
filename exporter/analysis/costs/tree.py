"""Costs added up scope by scope. Levels are opened on demand: most are never shown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from exporter.analysis.costs.counting import Costs
from exporter.analysis.costs.figures import Cost, total
from exporter.analysis.costs.nodes import stored_kind
from exporter.ir import Node, NodeKind, Shape, Value

_OP = NodeKind.OP
_OWN_ROW = (_OP, NodeKind.PARAMETER)


@dataclass(slots=True, eq=False)
class Row:
    """A scope, one op or weight, or a run of minor ops."""

    name: str
    nodes: list[Node]
    is_scope: bool
    cost: Cost = field(default_factory=Cost)
    outputs: list[Shape] = field(default_factory=list)
    """The shapes of the tensors that leave it."""
    op: str = ""
    """The type of its op, if it has only one."""
    children: list[Row] = field(default_factory=list)


def build_tree(costs: Costs, depth: int | None, most_rows: int | None = None) -> list[Row]:
    """Return the top rows, opened to a depth and only as far as they stay within `most_rows`.

    A lone scope always opens. Of too many rows in one scope, the last stands for all the rest.
    """
    top = _split(costs.flat.nodes, 0, most_rows, costs) if depth != 0 else []
    level, rows, opened = 1, top, len(top)
    while rows:
        _describe(rows, costs)
        below: dict[Row, list[Row]] = {}
        for row in rows:
            if level != depth and _opens(row, level, costs):
                below[row] = _split(row.nodes, level, most_rows, costs)
                opened += len(below[row])
                if most_rows is not None and opened > most_rows and len(rows) > 1:
                    return top
        for row, children in below.items():
            row.children = children
        level, rows = level + 1, list(chain.from_iterable(below.values()))
    return top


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


def _is_minor(node: Node, costs: Costs) -> bool:
    """Tell an op that has neither a name nor multiply-accumulates."""
    cost = costs.of[node]
    return not (node.name or cost.macs or cost.unknown_macs)


def _opens(row: Row, level: int, costs: Costs) -> bool:
    """Tell whether a row is a scope with more to show than one layer."""
    if not row.is_scope:
        return False
    major = (n for n in row.nodes if n.kind is _OP and not _is_minor(n, costs))
    return any(len(node.scope) > level for node in row.nodes) or len(list(islice(major, 2))) > 1


def _split(nodes: list[Node], level: int, most: int | None, costs: Costs) -> list[Row]:
    """Group nodes by their scope at a level, in the order of the ops. Minor ones share a row."""
    rows: dict[str | Node, Row] = {}
    rest: list[Node] = []
    first_minor = None
    ops = [node for node in nodes if node.kind is _OP]
    for node in ops + [node for node in nodes if node.kind is not _OP]:
        is_scope = len(node.scope) > level
        is_minor = not is_scope and node.kind is _OP and _is_minor(node, costs)
        first_minor = (first_minor or node) if is_minor else None
        key = node.scope[level] if is_scope else first_minor or node
        if key in rows:
            rows[key].nodes.append(node)
        elif stored_kind(node) not in _OWN_ROW:
            continue
        elif len(rows) == most:
            rest.append(node)
        else:
            name = node.scope[level] if is_scope else node.name or node.op
            rows[key] = Row(name, [node], is_scope)
    for row in rows.values():
        if not row.is_scope and len(row.nodes) > 1:
            row.name = f"({len(row.nodes):,} ops)"
    if rest:
        return [*rows.values(), Row(f"({len(rest):,} more nodes)", rest, False)]
    return list(rows.values())


def _describe(rows: list[Row], costs: Costs) -> None:
    homes = {node: row for row in rows for node in row.nodes}
    leaving: set[Value] = set()
    for node in costs.flat.nodes:
        home = homes.get(node)
        for value in node.inputs:
            if value and homes.get(value.producer) is not home:
                leaving.add(value)
    for row in rows:
        row.cost = total(map(costs.of.__getitem__, row.nodes))
        ops = [node for node in row.nodes if node.kind is _OP]
        row.op = ops[0].op if len(ops) == 1 else ""
        values = [value for node in ops for value in node.outputs if value in leaving]
        if not values and (ops or not row.is_scope):
            values = (ops or row.nodes)[-1].outputs[:1]
        row.outputs = list(map(costs.sizes.shape, values))
