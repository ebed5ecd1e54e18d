"""The words and cells of a summary, which every form lays out in its own way."""

from __future__ import annotations

from typing import NamedTuple

from exporter.analysis.costs.counting import Costs
from exporter.analysis.costs.experts import idle_parameters
from exporter.analysis.costs.figures import MEASURES, Cost, total
from exporter.analysis.costs.precision import macs_by_dtype
from exporter.analysis.costs.tree import Row, build_tree, op_histogram, walk
from exporter.analysis.values import has_values
from exporter.ir import Shape
from exporter.ir.tensors import element_count, format_shape
from exporter.ir.text import list_some, name_some
from exporter.ir.work import BATCH
from exporter.reports.forms import Block, Table
from exporter.reports.summary.values import HEADER, value_cells
from exporter.reports.wording import cell, rounded

TITLES = {
    "parameters": "Parameters",
    "weight_bytes": "Weight bytes",
    "macs": "Multiply-accumulates",
    "activation_bytes": "Activation bytes",
    "saved_bytes": "Saved for the backward pass",
}

_COLUMNS = {
    "parameters": "Parameters",
    "trainable": "Trainable",
    "weight_bytes": "Weights",
    "macs": "MACs",
    "activation_bytes": "Activations",
    "saved_bytes": "Saved",
}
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


def make_report(costs: Costs, depth: int | None) -> Parts:
    """Describe costs to a depth. Without one, the report's size is bounded."""
    rows = build_tree(costs, depth, _MOST_ROWS if depth is None else None)
    whole = total(costs.of.values())
    results = [costs.sizes.shape(node.inputs[0]) for node in costs.flat.outputs]
    applies = {"trainable": whole.trainable and whole.frozen, "saved_bytes": whole.saved_bytes}
    columns = [each for each in _COLUMNS if applies.get(each, True)]
    lines = [(level, _cells(row, columns)) for level, row in walk(rows)]
    lines.append((0, _cells(Row("Total", [], True, whole, results), columns)))
    header = ["Scope", "Op", "Output", *(_COLUMNS[each] for each in columns)]
    values: Block = _values(costs, rows) if has_values(costs.flat.nodes) else []
    scopes = Table(header, 3, lines)
    return Parts(
        scopes, _ops(costs), _totals(costs, whole), conditions(costs) + omissions(costs), values
    )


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


def format_figure(cost: Cost, measure: str) -> str:
    """Spell a figure briefly: `+` follows one that leaves something out, and nothing is blank."""
    amount, is_whole = cost.figure(measure)
    if not amount:
        return "" if is_whole else "?"
    text = f"{amount:,}" if measure in ("parameters", "trainable") else rounded(amount, measure)
    return text if is_whole else f"{text}+"


def omissions(costs: Costs, measures: tuple[str, ...] = MEASURES) -> list[str]:
    """Return a sentence for each reason why these totals leave nodes out."""
    found = [
        f"{TITLES[measure]} leave out {name_some([cell(node.path) for node in nodes])}: "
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


def _cells(row: Row, columns: list[str]) -> list[str]:
    op = "" if row.op == row.name else row.op
    words = [cell(row.name), cell(op), cell(_shapes(row.outputs))]
    return words + [format_figure(row.cost, measure) for measure in columns]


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
    rows = [(0, [cell(op), f"{count:,}", format_figure(cost, "macs")]) for op, count, cost in ops]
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
    return f"{title or TITLES[measure]}: {text}"
