"""All that a page says of a graph, in the form of `Page` in `panel/types.d.ts`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import median_high
from typing import Any, NamedTuple

from exporter.analysis.costs.counting import Costs, count_costs
from exporter.errors import FoldedGraphWarning
from exporter.ir import Graph, Mark, Node
from exporter.ir.graph import Answer, Reason
from exporter.ir.tensors import format_shape
from exporter.ir.text import list_some, printable
from exporter.reporting import Warn
from exporter.reports.findings import reasons_of
from exporter.reports.summary.report import conditions, omissions
from exporter.reports.summary.times import Times
from exporter.reports.wording import cell, counted
from exporter.sources import without_own_paths
from exporter.writers.graphviz.palette import MARKS, Paint
from exporter.writers.html.figures import figures_of
from exporter.writers.html.items import Items

_SIGNS = {"added": "+", "removed": "\N{MINUS SIGN}", "changed": "~", "diverges": "≠"}
_NOTED = "noted"
_MARK_OF_KIND = {"output": Mark.DIVERGES, "layer": Mark.CHANGED}
"""For a finding whose node has no mark. Any other is only noted."""
_PAINTS: dict[str, Paint] = {str(mark): paint for mark, paint in MARKS.items()}
_PAINTS[_NOTED] = Paint("#d9c8ff", "#6b5a99")
_MOST_OPEN = 1500
"""The dashboard takes seconds to lay out so many boxes."""


class View(NamedTuple):
    """What the first view is to show."""

    cost: str | None = None
    depth: int | None = None
    open: tuple[str, ...] = ()
    source_url: str | None = None


def page_contents(graph: Graph, view: View, warn: Warn) -> tuple[dict[str, Any], Items]:
    """Return the contents for a graph that has been redacted, and their items."""
    costs, title = count_costs(graph, {}), cell(graph.name) or "Model"
    flat, answer = costs.flat, graph.answer
    items = Items(costs, title, view.open, warn)
    figures = dict(figures_of(costs, view.cost))
    reasons = list(_reasons(flat, answer))
    marks: dict[Node, str] = {x: _MARK_OF_KIND.get(why.kind, _NOTED) for why, x in reasons if x}
    marks |= {node: node.mark for node in flat.nodes if node.mark}
    removed = {node for node, mark in marks.items() if mark is Mark.REMOVED}
    data = []
    for item in items.all:
        # Two models have no one cost: the figures are those of the second.
        nodes = [node for node in item.nodes if node not in removed] if removed else item.nodes
        readings = ((name, figure.read(nodes)) for name, figure in figures.items())
        data.append(items.data(item, view.source_url))
        data[-1]["figures"] = {name: reading for name, reading in readings if reading[1]}
    for node, mark in marks.items():
        data[items.place[node]]["mark"] = mark
    findings = [
        {"item": node and items.place[node], "kind": why.kind, "text": without_own_paths(why.text)}
        for why, node in reasons
    ]
    whole = data[0]["figures"]
    weight = next((name for name in ("macs", "parameters") if whole.get(name, [0])[0]), "")
    colour = next((name for name in ("overlay", "time") if name in figures), weight)
    if colour != "overlay" and (answer or marks):
        colour = ""
    opened = items.opened + ([] if view.depth is None else _to_depth(items, view.depth, warn))
    focus = next((items.place[node] for _, node in reasons if node), 0)
    if items.opened or not (focus or view.depth is not None):
        opened = opened or _first_block(items, [x["figures"].get(weight, [0])[0] for x in data])
        focus = items.opened[0] if items.opened else max(opened, default=0)
    notes = [*conditions(costs), *omissions(costs)]
    if "time" in figures:
        notes += map(without_own_paths, Times(costs).measured())
    titles = {"changed": "adds error"} if "relative_error" in figures else {}
    return {
        "title": answer.title if answer else title,
        "sides": [(role, cell(name)) for role, name in answer.sides.items()] if answer else [],
        "verdict": answer.verdict if answer else _verdict(reasons),
        "isGood": answer.is_good if answer else not reasons,
        "facts": list(_facts(costs, whole)),
        "notes": [*(answer.notes if answer else ()), *notes],
        "findingsTitle": "Findings",
        "findings": findings,
        "items": data,
        "figures": {name: {"title": x.title, "kind": x.kind} for name, x in figures.items()},
        "marks": {
            mark: {"title": titles.get(mark, mark), "sign": _SIGNS.get(mark, "!")}
            | {"fill": paint.fill, "line": paint.line}
            for mark, paint in _PAINTS.items()
            if mark in marks.values()
        },
        "colour": view.cost or colour,
        "open": opened,
        "focus": focus,
        "plot": None,
        "graphDef": items.graph_def,
    }, items


def _reasons(flat: Graph, answer: Answer | None) -> list[tuple[Reason, Node | None]]:
    """Return the findings, worst first. Without a report, each mark is one."""
    found: list[tuple[Reason, Node | None]] = (
        [(x, None) for x in answer.elsewhere] if answer else []
    )
    for node in flat.nodes:
        found += ((why, node) for why in (node.reasons if answer else reasons_of(node)))
    # A cause comes before the weights that merely suffer from it.
    ranks = {mark: rank for rank, mark in enumerate(_PAINTS) if not answer}
    return sorted(found, key=lambda each: (ranks.get(each[0].kind, 0), each[0].rank))


def _verdict(reasons: list[tuple[Reason, Node | None]]) -> str:
    kinds = list_some(list(dict.fromkeys(why.kind for why, _ in reasons)))
    return f"{counted(len(reasons), 'finding')}: {kinds}." if reasons else ""


def _facts(costs: Costs, whole: dict[str, tuple[float, str]]) -> Iterator[tuple[str, str]]:
    inputs = [
        f"{node.name} {format_shape(value.shape)}"
        for node in costs.flat.inputs
        for value in node.outputs
        if node.mark is not Mark.REMOVED
    ]
    if inputs:
        yield "Inputs", printable(list_some(inputs, 6))
    sizes = ", ".join(f"{key}={size}" for key, size in costs.sizes.dims.items())
    for name, title in (("parameters", "Parameters"), ("macs", "MACs"), ("time", "Time")):
        text = whole[name][1] if name in whole else ""
        if text == "?":
            text = f"unknown: {next(why for each, why in costs.left_out if each == name)}"
        elif text and sizes and name == "macs":
            text += f", with {sizes}"
        if text:
            yield title, printable(text)


def _to_depth(items: Items, depth: int, warn: Warn) -> list[int]:
    opened: list[int] = []
    level, shown = list(items.children(0)), 0
    for reached in range(1, depth):
        scopes = [at for at in level if not items.all[at].node]
        level = [child for at in scopes for child in items.children(at)]
        if (shown := shown + len(level)) > _MOST_OPEN:
            text = f"The page opens to depth {reached}: more would be slow. Open scopes by a click."
            warn(FoldedGraphWarning(text))
            break
        opened += scopes
    return opened


def _first_block(items: Items, weights: list[float]) -> list[int]:
    """Return the way to a typical block: into the costliest scopes, as far as they repeat."""
    way: list[int] = []
    per_node = (weights[0] or 1) / len(items.place)  # One heavy layer is no typical block.
    worth = [x + per_node * len(item.nodes) for x, item in zip(weights, items.all, strict=True)]
    is_repeated = False
    while True:
        alike: dict[str, list[int]] = defaultdict(list)
        for at in items.children(way[-1] if way else 0):
            item = items.all[at]
            is_block = any(not items.all[child].node for child in items.children(at))
            is_model = not (item.node or way) and len(item.nodes) > len(items.place) / 2
            if (is_block or is_model) and any(node.inputs for node in item.nodes):
                alike[re.sub(r"\d+", "", item.name)].append(at)
        group = max(alike.values(), key=lambda x: sum(worth[at] for at in x), default=[])
        if len(group) < 1 + is_repeated:
            return way
        is_repeated = len(group) > 1
        typical = median_high(weights[at] for at in group)
        way.append(next(at for at in group if weights[at] == typical))
