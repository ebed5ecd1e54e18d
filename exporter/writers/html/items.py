"""The scopes and nodes of a page, in the order and under the names that the dashboard has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from exporter.analysis.costs.counting import Costs
from exporter.analysis.costs.tree import Row
from exporter.ir import Node, NodeKind, Value
from exporter.ir.attrs import format_attr
from exporter.ir.tensors import format_shape
from exporter.ir.text import printable
from exporter.passes.boxes.tree import Box, flow_order
from exporter.passes.structure.lookup import find_scopes
from exporter.reporting import Warn
from exporter.reports.findings import REASON_ATTRS
from exporter.reports.summary.report import row_class
from exporter.reports.summary.values import describe_statistics
from exporter.reports.wording import cell
from exporter.sources import locate_source
from exporter.writers.html.figures import ERRORS
from exporter.writers.tensorboard.folding import fold_to_fit
from exporter.writers.tensorboard.graph_def import build_graph_def
from exporter.writers.tensorboard.grouping import dashboard_names, dashboard_structure

_LONGEST_SETTING = 400


@dataclass(slots=True, eq=False)
class Item:
    """One row of the table, and one box of the graph."""

    name: str
    id: str
    type: str
    parent: int
    nodes: list[Node]
    node: Node | None = None
    """The node that it is. A scope has none."""
    end: int = 0


class Items:
    """The model comes first, and each scope before what it holds."""

    def __init__(self, costs: Costs, title: str, named: Iterable[str], warn: Warn) -> None:
        flat, structure = costs.flat, dashboard_structure(costs.flat)
        opened = [box for name in named for box in find_scopes(structure, name)]
        order = {node: at for at, node in enumerate(flat.nodes)}
        # Naming leaves only ASCII, which is no longer the name of a module.
        labels = {box: (box.name, _class(box, order)) for box in structure.root.scopes()}
        names = dashboard_names(flat, structure)
        shown, shown_names = fold_to_fit(flat, names, warn)
        self.graph_def = str(build_graph_def(shown, shown_names, None))
        folded = set() if shown is flat else set(shown_names.values())
        self.all: list[Item] = []
        self.place: dict[Node, int] = {}
        self.opened: list[int] = []
        pending = [(structure.root, -1)]
        while pending:
            box, parent = pending.pop()
            outer = self.all[parent].id if parent > 0 else ""
            last = f"({outer.rpartition('/')[2]})" if box.is_namesake else box.name
            name, type = labels.get(box, (box.name, ""))
            if box.node:
                is_lost = not box.node.name.isascii()
                name, type = box.node.name if is_lost else name, _op(box.node)
            item = Item(
                name or box.name or title,
                f"{outer}/{last}".lstrip("/"),
                type,
                parent,
                box.leaves(),
                box.node,
            )
            if box in opened:
                self.opened.append(len(self.all))
            if box.node or item.id in folded:
                self.place |= dict.fromkeys(item.nodes, len(self.all))
            else:
                pending += ((each, len(self.all)) for each in reversed(flow_order(box.children)))
            self.all.append(item)
        for at, item in reversed(list(enumerate(self.all))):
            item.end = item.end or at + 1
            self.all[max(item.parent, 0)].end = max(self.all[max(item.parent, 0)].end, item.end)

    def children(self, at: int) -> Iterator[int]:
        """Yield the items right inside one."""
        child = at + 1
        while child < self.all[at].end:
            yield child
            child = self.all[child].end

    def around(self, nodes: Iterable[Node]) -> int:
        """Return the smallest item that holds some nodes."""
        places = [self.place[node] for node in nodes]
        at, last = min(places), max(places)
        while self.all[at].end <= last:
            at = self.all[at].parent
        return at

    def data(self, item: Item, source_url: str | None) -> dict[str, Any]:
        """Return an item as `types.d.ts` has it, but for its figures and its mark."""
        data = {"name": printable(item.name), "id": item.id, "type": printable(item.type)}
        found: dict[str, Any] = data | {"kind": "scope", "parent": item.parent, "end": item.end}
        if not (node := item.node):
            return found
        ports = node.input_names or [""] * len(node.inputs)
        inputs = [(port, x) for port, x in zip(ports, node.inputs, strict=True) if x]
        found["inputs"] = [(port, self.place[x.producer], x.port) for port, x in inputs]
        found |= {"kind": node.kind, "outputs": list(map(_type, node.outputs))}
        if settings := {key: cell(text, _LONGEST_SETTING) for key, text in _settings(node)}:
            found["settings"] = settings
        if node.source:
            source = locate_source(node.source)
            found["source"] = str(source), None if source.is_installed else source.link(source_url)
        return found


def _class(scope: Box, order: dict[Node, int]) -> str:
    ops = sorted((x for x in scope.leaves() if x.kind is NodeKind.OP), key=order.__getitem__)
    return row_class(Row(scope.name, [scope], True, ops=ops))


def _op(node: Node) -> str:
    return node.kind if node.kind in (NodeKind.INPUT, NodeKind.OUTPUT) else node.op


def _type(value: Value) -> str:
    facts = (value.port_name and f"{value.port_name}:", value.dtype, format_shape(value.shape))
    return printable(" ".join(filter(None, (*facts, value.layout))))


def _settings(node: Node) -> Iterator[tuple[str, str]]:
    for value in node.outputs:
        for key, found in (("values", value.statistics), ("gradient", value.gradient)):
            if found:
                yield f"{key} {value.port or ''}", describe_statistics(found)
    for key, attr in node.attrs.items():
        if key not in ("_output_shapes", *ERRORS) and not (node.mark and key in REASON_ATTRS):
            yield key, format_attr(attr)
    kernel = node.measurement and node.measurement.kernel
    facts = {"kernel": kernel, "device": node.device, "original name": node.original_name}
    yield from ((key, text) for key, text in facts.items() if text)
