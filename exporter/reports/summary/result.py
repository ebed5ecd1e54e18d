"""What `summary` returns."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from exporter.analysis.costs.counting import Costs
from exporter.analysis.costs.experts import idle_parameters
from exporter.analysis.costs.figures import MEASURES, Cost, total
from exporter.analysis.costs.precision import macs_by_dtype
from exporter.analysis.costs.tree import Row, Rows, op_histogram
from exporter.analysis.precisions import Precisions
from exporter.faults import guarded
from exporter.ir.gc_pause import many_objects
from exporter.ir.gpus import Gpu
from exporter.passes.structure.finding import Structure, find_structure
from exporter.reports.forms import Block, Report, as_html
from exporter.reports.summary.report import Parts, conditions, make_report
from exporter.reports.summary.times import Times
from exporter.reports.summary.values import value_data


class Summary(Report):
    """What a model costs. It prints as a tree of scopes, and a notebook shows it as a table."""

    def __init__(self, costs: Costs, depth: int | None, gpu: Gpu | None = None) -> None:
        self._costs, self._depth, self._times = costs, depth, Times(costs, gpu)
        self._total = total(costs.of.values())

    @property
    def parameters(self) -> int:
        """Return the number of learned values, trainable or frozen. A shared one counts once."""
        return self._total.parameters

    @property
    def macs(self) -> int:
        """Return the multiply-accumulates of one run, without those that the summary leaves out."""
        return self._total.macs

    @guarded
    def to_dict(self) -> dict[str, Any]:
        """Return every figure as plain data, with all levels of scopes unless a depth was given."""
        costs = self._costs
        rows, precisions = Rows(costs, self._structure, self._depth).build(), Precisions(costs)
        idle, backward = idle_parameters(costs), costs.backward()
        return {
            **_figures(self._total),
            **self._times.data(),
            "active_parameters": idle and self._total.parameters - idle,
            "backward_macs": backward and backward.macs,
            "macs_by_dtype": macs_by_dtype(costs),
            "dims": dict(costs.sizes.dims),
            "notes": conditions(costs),
            "left_out": [
                {"figure": measure, "reason": reason, "nodes": [node.path for node in nodes]}
                for (measure, reason), nodes in costs.left_out.items()
            ],
            "ops": {
                op: {"count": count, "macs": cost.macs} for op, count, cost in op_histogram(costs)
            },
            "scopes": [_row(row, precisions, self._times) for row in rows],
        }

    @cached_property
    def _structure(self) -> Structure:
        with many_objects():
            return find_structure(self._costs.flat)

    @cached_property
    def _report(self) -> Parts:
        return make_report(self._times, self._structure, self._depth)

    def _blocks(self) -> list[Block]:
        *parts, times = self._report
        return [*parts, *times]  # type: ignore[list-item]

    @guarded
    def _repr_html_(self) -> str:
        scopes, ops, *facts = self._blocks()
        return as_html([scopes, *facts, ops])


def _figures(cost: Cost) -> dict[str, Any]:
    known = {key: amount for key, amount in cost._asdict().items() if "unknown" not in key}
    if not cost.saved_bytes:  # It may not have been measured.
        del known["saved_bytes"]
    return {**known, "incomplete": [each for each in MEASURES if not cost.figure(each)[1]]}


def _row(row: Row, precisions: Precisions, times: Times) -> dict[str, Any]:
    return {
        "name": row.name,
        "op": row.op or None,
        "class": row.module or None,
        "found": row.role or None,
        "precisions": precisions.among(row.nodes),
        "output_shapes": [None if shape is None else list(shape) for shape in row.outputs],
        **_figures(row.cost),
        **times.data_of(row.nodes),
        **value_data(row),
        "children": [_row(each, precisions, times) for each in row.children],
    }
