"""The blocks of a comparison's report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from exporter.analysis.compare.distance import distance
from exporter.analysis.compare.outputs import OutputPair
from exporter.analysis.compare.precision import Tolerance
from exporter.analysis.compare.ranking import LayerError
from exporter.analysis.compare.verdict import Verdict
from exporter.analysis.diff.compared_fields import settings
from exporter.ir import Node
from exporter.ir.attrs import format_attr
from exporter.ir.text import first_lines, list_some
from exporter.reports.compare.findings import output_text
from exporter.reports.forms import Block, Table
from exporter.reports.wording import cell

if TYPE_CHECKING:
    from exporter.reports.compare.result import Comparison

_MOST_ROWS = 10
_LONGEST_SETTINGS = 160


class Batches(NamedTuple):
    """How many batches were compared, how many of those differ, and which is worst, from 0."""

    total: int
    differing: int
    worst: int


def make_blocks(result: Comparison, outputs: Sequence[OutputPair]) -> list[Block]:
    """Return the verdict and its place, what was found there and elsewhere, and the figures."""
    places: list[str] = []
    at_first = 0
    if first := result.first:
        places = [
            *_node("A", first.node_a, first.later_a),
            *_node("B", first.node_b, first.later_b),
        ]
        at_first = len(first.causes) + (result.findings[0].kind == "divergence")
    others = [x for x in result.findings[at_first:] if x.kind not in ("output", "layer")]
    lines = [
        f"  {'close  ' if pair.close else 'differs'}  {output_text(pair)}"
        for pair in sorted(outputs, key=lambda each: each.close)
    ]
    kept = list_some(result.keep_in_float, _MOST_ROWS)
    return [
        [result.verdict, *places],
        [f"  {each.text}" for each in result.findings[:at_first]],
        first_lines([f"{each.path}: {each.text}" for each in others], _MOST_ROWS),
        ["Outputs:", *first_lines(lines, _MOST_ROWS, "  ")],
        _layers(result.layers),
        [f"Keep in float: {kept}"] if kept and not result.close else [],
    ]


def fine_print(tolerance: Tolerance, counts: tuple[int, int]) -> str:
    """Say how much was compared, and how strictly."""
    atol = "that times an output's RMS" if tolerance.atol is None else f"{tolerance.atol:.2g}"
    return (
        f"{counts[0]:,} of A's {counts[1]:,} tensors have a partner in B. The coarsest dtype is "
        f"{tolerance.dtype}; rtol is {tolerance.rtol:.2g}, and atol is {atol}."
    )


def notes(verdict: Verdict, layers: Sequence[LayerError], batches: Batches) -> Iterator[str]:
    """Yield what was adapted, or left out, to compare the models."""
    a, b, outputs = verdict.pairing.a, verdict.pairing.b, verdict.outputs
    if batches.total > 1:
        yield (
            f"{batches.differing:,} of {batches.total:,} batches differ. The outputs' figures are "
            f"of all batches, and the rest is of the worst, number {batches.worst + 1:,}."
        )
    if layers and layers[0].effect is None:
        yield (
            "The layers are ranked by their own error, not by their effect on the outputs. That "
            "takes a PyTorch or ONNX model in a finer dtype than the other."
        )
    if verdict.moves_channels:
        yield "One model got the inputs with their channels moved, as from NCHW to NHWC."
    paired = [x.name_a for x in outputs], [x.name_b for x in outputs]
    for side, run, names in zip("AB", (a, b), paired, strict=True):
        tensors = dict(run.outputs)
        left = [node.name for node in run.graph.outputs if node.name not in names]
        for why, rest in (
            ("for want of a counterpart", [x for x in left if x in tensors]),
            ("as only dense tensors of numbers are", [x for x in left if x not in tensors]),
        ):
            if rest:
                yield f"Not compared, {why}: {list_some(rest)} of {side}."
        if run.plain_dtype and run.plain and not run.departure:
            moved = max(distance(run.read(x), array).relative for x, array in run.plain.items())
            yield (
                f"By default, {side}'s runtime computes in {run.plain_dtype} on this device. That "
                f"adds a relative error of {moved:.2g}, which is usual for that dtype."
            )
    for pair in outputs:
        if pair.is_magnified:
            yield f"{pair.name_a} is outside the tolerance, but rounding alone moves it as much."
        if pair.close and pair.a.is_float and np.isnan(a.read(pair.a)).any():
            yield f"Both models have NaN in {pair.name_a}, in the same places."
    if paired[1] != [name for name, _ in b.outputs if name in paired[1]]:
        yield "B returns its outputs in another order."


def _node(side: str, node: Node, later: Sequence[Node]) -> Iterator[str]:
    listed = ", ".join(f"{key}={format_attr(x)}" for key, x in settings(node, native=False).items())
    if len(listed) > _LONGEST_SETTINGS:
        listed = f"{listed[:_LONGEST_SETTINGS].rpartition(', ')[0]}, ..."
    yield f"  {side}: {node.path}  {node.op}({listed})"
    if node.source:
        yield f"     {node.source}"
    if later:
        names = (each.op if each.scope == node.scope else each.path for each in later)
        yield f"     taken together with {', '.join(names)}"


def _layers(layers: Sequence[LayerError]) -> Table:
    has_effects = bool(layers) and layers[0].effect is not None
    rows = []
    for each in layers[:_MOST_ROWS]:
        name = each.path_a if each.path_a == each.path_b else f"{each.path_a} (B: {each.path_b})"
        errors = (each.effect if has_effects else each.added, each.before, each.after)
        rows.append((0, [cell(name, 120), *(f"{error:.2g}" for error in errors)]))
    header = ["Layers of A that add the most relative error", "Adds"]
    if has_effects:
        header = ["Layers of A with the most effect on the outputs", "Effect"]
    return Table([*header, "Before", "After"], 1, rows)
