"""The words and cells of a summary, which every form lays out in its own way."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from exporter.analysis.costs.counting import Costs
from exporter.analysis.costs.experts import idle_parameters
from exporter.analysis.costs.figures import MEASURES, Cost, total
from exporter.analysis.costs.precision import macs_by_dtype
from exporter.analysis.costs.tree import Row, Rows, op_histogram, walk
from exporter.analysis.metrics import KINDS, TIME, Metric
from exporter.analysis.precisions import Precisions
from exporter.analysis.values import has_values
from exporter.ir import Category, Shape
from exporter.ir.tensors import element_count, format_shape
from exporter.ir.text import list_some, name_some
from exporter.ir.work import BATCH
from exporter.passes.structure.boxing import LAYER
from exporter.passes.structure.finding import Structure
from exporter.passes.structure.verbs import plain_op
from exporter.reports.forms import Block, Table
from exporter.reports.summary.times import Times
from exporter.reports.summary.values import HEADER, value_cells
from exporter.reports.wording import brief, cell, percent, rounded, spell

_SHARED = ("parameters", "macs", TIME)
"""The figures that are also given as shares of the whole."""
_LISTED = 3
_MOST_ROWS = 120
_MOST_OPS = 25
_MOST_REASONS = 12


class Parts(NamedTuple):
    """A whole summary, which each medium puts in its own order."""

    scopes: Table
    ops: Table
    totals: list[str]
    notes: list[str]
    values: Block
    """The statistics by scope, if a run was measured."""
    times: list[Block]
    """Where the time goes, if it was measured or a device was named."""


def make_report(times: Times, structure: Structure, depth: int | None) -> Parts:
    """Describe costs to a depth. Without one, the report's size is bounded."""
    costs, most = times.costs, _MOST_ROWS if depth is None else None
    values: Block = []
    if has_values(costs.flat.nodes):
        values = _values(costs, Rows(costs, structure, depth, most).build())
    # An overlay may tell equal blocks apart.
    rows = Rows(costs, structure, depth, most, folds=not costs.flat.overlay).build()
    scopes = _scopes(costs, _joined(rows, is_brief=depth is None), list(times.metrics.values()))
    totals, notes = _totals(costs, total(costs.of.values())), conditions(costs) + omissions(costs)
    return Parts(scopes, _ops(costs), totals, notes, values, times.blocks(rows))


def _scopes(costs: Costs, rows: list[Row], metrics: list[Metric]) -> Table:
    precisions = Precisions(costs)
    header = ["Scope", "Class", "Output", *(["Precision"] if precisions.of else [])]
    words = len(header)
    for metric in metrics:
        header += (metric.kind.column, "%") if metric.name in _SHARED else (metric.kind.column,)

    def line(start: list[str], figures: Iterable[tuple[str, float]]) -> list[str]:
        cells = [*start, "", "", ""][:words]
        for metric, (text, amount) in zip(metrics, figures, strict=True):
            cells.append(text)
            if metric.name in _SHARED:
                cells.append(percent(amount / metric.total) if amount else "")
        return cells

    lines = []
    for level, row in walk(rows):
        times = f" \N{MULTIPLICATION SIGN}{row.repeats:,}" if row.repeats > 1 else ""
        start = [cell(row.name) + times, cell(row_class(row)), cell(_shapes(row.outputs))]
        start.append(cell(", ".join(precisions.among(row.nodes))))
        lines.append(
            (level, line(start, ((spell(x, row.nodes), x.among(row.nodes)) for x in metrics)))
        )
    for metric in metrics:
        for name, amount in metric.elsewhere:
            figures = ((brief(x.name, amount), amount) if x is metric else ("", 0) for x in metrics)
            lines.append((0, line([f"({cell(name)})"], figures)))
    results = cell(_shapes([costs.sizes.shape(node.inputs[0]) for node in costs.flat.outputs]))
    start = ["Total", "", results, cell(", ".join(precisions.among(costs.flat.nodes)))]
    lines.append((0, line(start, ((spell(x), x.total) for x in metrics))))
    return Table(header, words, lines)


def _joined(rows: list[Row], is_brief: bool) -> list[Row]:
    """Give one row to a scope that holds nothing but a run of blocks, or a lone scope."""
    for at, row in enumerate(rows):
        while len(row.children) == 1 and row.repeats == 1:
            (inner,) = row.children
            if not (inner.repeats > 1 or (is_brief and inner.is_scope and not row.module)):
                break
            row = rows[at] = replace(
                inner, name=f"{row.name}/{inner.name}", cost=row.cost, nodes=row.nodes
            )
        _joined(row.children, is_brief)
    return rows


def row_class(row: Row) -> str:
    """Say what a row is: its module's class, the kind of block that we found, or its ops."""
    if module := row.module:
        return module
    if row.role not in ("", LAYER, "function"):
        return "" if row.role.lower() in row.name else row.role
    if row.children or not (row.is_scope or row.op):
        return ""
    telling = [node for node in row.ops if node.category not in (Category.MOVEMENT, Category.SHAPE)]
    ops = [plain_op(node.op) for node in (row.ops if row.op else telling)]
    return ", ".join(ops) if len(ops) <= _LISTED and ops != [row.name] else ""


def _values(costs: Costs, rows: list[Row]) -> Table:
    """Describe what leaves each scope. The backward pass shows only where it has a problem."""
    lines = [(0, [cell(node.path), *value_cells([node])]) for node in costs.flat.inputs[:_MOST_OPS]]
    lines += (
        (level, [cell(row.name), *value_cells(row.nodes)])
        for level, row in walk(rows)
        if any(node.mark or not node.is_backward for node in row.nodes)
    )
    used = [index for index in range(len(HEADER)) if any(cells[index] for _, cells in lines)]
    kept = [(level, [cells[index] for index in used]) for level, cells in lines]
    return Table([HEADER[index] for index in used], 1 + (1 in used), kept)


def omissions(costs: Costs, measures: tuple[str, ...] = MEASURES) -> list[str]:
    """Return a sentence for each reason why these totals leave nodes out."""
    found = [
        f"{KINDS[measure].title} leave out {name_some([cell(node.path) for node in nodes])}: "
        f"{cell(reason, 200)}."
        for wanted in measures
        for (measure, reason), nodes in costs.left_out.items()
        if measure == wanted
    ]
    if more := found[_MOST_REASONS:]:
        found[_MOST_REASONS:] = [f"More is left out for {len(more):,} other reasons: see --json."]
    return found


def conditions(costs: Costs) -> list[str]:
    """Return a sentence for each thing that the figures take as given."""
    sizes, found = costs.sizes, []
    given = {name: size for name, size in sizes.dims.items() if name not in sizes.assumed}
    if given:
        found.append(f"Figures are for {_bindings(given)}.")
    if sizes.assumed:
        flag = f"--dim {cell(sizes.assumed[0])}=N"
        found.append(
            f"Figures are per example, with {_bindings(dict.fromkeys(sizes.assumed, 1))}. "
            f"For another size, pass {flag}, or dims=."
        )
    if sizes.names_batch:
        found.append(f"An input's first axis is taken to be the {BATCH} where it has no size.")
    return [*found, *costs.notes()]


def _bindings(dims: dict[str, int]) -> str:
    return cell(", ".join(f"{name}={size}" for name, size in dims.items()), 200)


def _shapes(shapes: list[Shape]) -> str:
    if len(shapes) > 2:
        largest = max(reversed(shapes), key=lambda shape: element_count(shape) or 0)
        return list_some([format_shape(largest)] * len(shapes), 1)
    return ", ".join(map(format_shape, shapes))


def _ops(costs: Costs) -> Table:
    ops = op_histogram(costs)
    if len(ops) > _MOST_OPS:
        ops.sort(key=lambda each: not (each[2].macs or each[2].unknown_macs))
        _, counts, rest = zip(*ops[_MOST_OPS - 1 :], strict=True)
        ops = sorted(ops[: _MOST_OPS - 1], key=lambda each: -each[1])
        ops.append((f"({len(counts):,} more types)", sum(counts), total(rest)))
    rows = [
        (0, [cell(op), f"{count:,}", brief("macs", *cost.figure("macs"))])
        for op, count, cost in ops
    ]
    return Table(["Op", "Count", "MACs"], 1, rows)


def _totals(costs: Costs, cost: Cost) -> list[str]:
    lines = [_total(cost, "parameters")]
    if cost.trainable or cost.frozen:
        # A format may mark only some of its weights. Then "0 trainable" would be a guess.
        all_marked = cost.trainable + cost.frozen == cost.parameters
        counts = {"trainable": cost.trainable, "frozen": cost.frozen}
        known = (f"{count:,} {word}" for word, count in counts.items() if count or all_marked)
        lines[0] += f" ({', '.join(known)})"
    if idle := idle_parameters(costs):
        active = cost._replace(parameters=cost.parameters - idle)
        lines.append(_total(active, "parameters", "Parameters that are active per token"))
    if cost.buffers:
        lines.append(f"Buffers, which are not counted: {cost.buffers:,}")
    lines += [_total(cost, "weight_bytes"), _total(cost, "macs")]
    if backward := costs.backward():
        lines.append(_total(backward, "macs", "Of those, in the backward pass"))
    if dtypes := macs_by_dtype(costs):
        shares = (f"{cell(dtype)} {rounded(count, 'macs')}" for dtype, count in dtypes.items())
        lines.append(f"By precision: {', '.join(shares)}")
    lines.append(
        f"{_total(cost, 'activation_bytes')}. For the peak, use tbexport memory or memory()."
    )
    return [*lines, _total(cost, "saved_bytes")] if cost.saved_bytes else lines


def _total(cost: Cost, measure: str, title: str = "") -> str:
    amount, is_whole = cost.figure(measure)
    text = f"{amount:,}" if is_whole else f"at least {amount:,}" if amount else "unknown"
    if measure != "parameters" and amount >= 1000:
        text += f" ({rounded(amount, measure)})"
    return f"{title or KINDS[measure].title}: {text}"
