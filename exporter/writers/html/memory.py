"""The page of a report on memory: its plot, and a graph that shows where the peak lies."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from exporter.analysis.memory.fitting import Fit
from exporter.analysis.memory.largest_users import Holders
from exporter.analysis.memory.usage import Usage
from exporter.ir import Graph, Node, NodeKind, Scope
from exporter.ir.graph import Answer
from exporter.ir.memory_timeline import Allocation
from exporter.passes.inline import inline
from exporter.passes.redact import redact
from exporter.passes.structure.finding import found_scopes
from exporter.reporting import Warn
from exporter.reports.memory.canvas import as_svg
from exporter.reports.memory.plot import plot
from exporter.reports.memory.report import PARTS, answer_lines, notes, scope_row, size
from exporter.writers.html.contents import View, page_contents
from exporter.writers.html.items import Items


def memory_contents(graph: Graph, usage: Usage, fit: Fit | None, warn: Warn) -> dict[str, Any]:
    """Return the contents of a page for a step, given a graph of its forward pass."""
    flat, lines = inline(redact(graph)), "\n".join(answer_lines(usage, fit))
    fine_print = (*usage.timeline.left_out, *notes(usage), "The graph is of one forward pass.")
    answer = Answer(flat.name, {}, lines, fit.fits if fit else None, (), fine_print)
    page, items = page_contents(replace(flat, answer=answer), View("peak"), warn)
    places = _Places(flat, items)
    held: list[Counter[str]] = [Counter() for _ in items.all]
    for each in usage.at_peak:
        held[places.of(each)].update({"peak": each.bytes, each.part: each.bytes})
    for at in reversed(range(1, len(held))):
        held[items.all[at].parent].update(held[at])
    titles = {"peak": "At the peak"} | {str(x): PARTS[x] for x in usage.series if held[0][x]}
    # The graph's other figures are for one plain pass, which the step may not be.
    kept = {key: page["figures"][key] for key in ("parameters", "macs")}
    page["figures"] = {key: {"title": x, "kind": "sum"} for key, x in titles.items()} | kept
    for item, amounts in zip(page["items"], held, strict=True):
        own = {key: (amounts[key], size(amounts[key])) for key in titles if amounts[key]}
        item["figures"] = own | {key: x for key, x in item["figures"].items() if key in kept}
    page["findings"] = []
    for holder in Holders(usage).scopes():
        name, part, amount, share = scope_row(holder, usage)
        text = f"{amount} at the peak, mostly {part}"
        item = places.of_scope(holder.example) or None
        page["findings"].append({"item": item, "kind": share, "text": text, "place": name})
    if focus := next((each["item"] for each in page["findings"] if each["item"]), None):
        page |= {"focus": focus, "open": []}
    return page | {"findingsTitle": "Fullest scopes", "plot": as_svg(plot(usage, fit)).decode()}


class _Places:
    """Finds the item for a block of memory: its node if that is clear, or else its scope."""

    def __init__(self, flat: Graph, items: Items) -> None:
        found = found_scopes(flat)
        inside: dict[Scope, list[Node]] = defaultdict(list)
        self._named: dict[tuple[Scope, str], list[int]] = defaultdict(list)
        for node in flat.nodes:
            for scope in {node.scope, found.get(node, node.scope)}:
                name = (node.name or node.op) if node.kind is NodeKind.OP else node.path
                self._named[scope, name].append(items.place[node])
                for depth in range(len(scope)):
                    inside[scope[: depth + 1]].append(node)
        self._scopes = {scope: items.around(nodes) for scope, nodes in inside.items()}

    def of(self, allocation: Allocation) -> int:
        origin = allocation.origin
        nodes = self._named.get((origin.scope, origin.op or allocation.name), ())
        return nodes[0] if len(nodes) == 1 else self.of_scope(origin.scope)

    def of_scope(self, scope: Scope) -> int:
        while scope and scope not in self._scopes:
            scope = scope[:-1]
        return self._scopes.get(scope, 0)
