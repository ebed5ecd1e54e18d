"""The words and cells of a comparison."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from exporter.analysis.compare.causes import spell
from exporter.analysis.compare.distance import Distance
from exporter.analysis.compare.outputs import OutputPair
from exporter.analysis.compare.precision import LayerError, Tolerance
from exporter.analysis.compare.run import Run
from exporter.analysis.diff.compared_fields import settings
from exporter.ir import Node
from exporter.ir.tensors import format_shape
from exporter.ir.text import first_lines, list_some
from exporter.reports.forms import Block, Table
from exporter.reports.wording import cell

if TYPE_CHECKING:
    from exporter.reports.compare.result import Divergence

_MOST_ROWS = 10
_LONGEST_SETTINGS = 160


def make_blocks(
    first: Divergence | None,
    outputs: Sequence[OutputPair],
    layers: Sequence[LayerError],
    tolerance: Tolerance,
    counts: tuple[int, int],
    notes: Sequence[str],
) -> list[Block]:
    """Return the verdict and its place, then the outputs, the layers and the fine print."""
    atol = "that times an output's RMS" if tolerance.atol is None else f"{tolerance.atol:.2g}"
    fine_print = (
        f"{counts[0]:,} of A's {counts[1]:,} tensors have a partner in B. The coarsest dtype is "
        f"{tolerance.dtype}; rtol is {tolerance.rtol:.2g}, and atol is {atol}."
    )
    return [
        *(_divergence(first, outputs) if first else [["The models are close."]]),
        _outputs(outputs),
        _layers(layers),
        [*notes, fine_print],
    ]


def notes(a: Run, b: Run, outputs: Sequence[OutputPair], moves_channels: bool) -> Iterator[str]:
    """Yield what was adapted, or left out, to compare the models."""
    if moves_channels:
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
    for pair in outputs:
        if pair.close and pair.a.is_float and np.isnan(a.read(pair.a)).any():
            yield f"Both models have NaN in {pair.name_a}, in the same places."
    if paired[1] != [name for name, _ in b.outputs if name in paired[1]]:
        yield "B returns its outputs in another order."


def _divergence(first: Divergence, outputs: Sequence[OutputPair]) -> list[Block]:
    if all(pair.close for pair in outputs):
        verdict = "The outputs are close on these inputs, but inside, the models part at:"
    elif first.is_sudden or first.causes:
        verdict = "The models differ. They first part at:"
    else:
        verdict = (
            "The models differ, by an error that builds up as rounding does. It grows most at:"
        )
    if first.distance is None:
        error = f"  The results are {' and '.join(map(format_shape, first.shapes))}."
    else:
        error = f"  After it: {_error(first.distance)}. Before it: {first.error_before:.2g}."
    places = *_node("A", first.node_a, first.later_a), *_node("B", first.node_b, first.later_b)
    return [[verdict, *places], [error, *(f"  {cause.text}" for cause in first.causes)]]


def _node(side: str, node: Node, later: Sequence[Node]) -> Iterator[str]:
    listed = ", ".join(f"{key}={spell(x)}" for key, x in settings(node, native=False).items())
    if len(listed) > _LONGEST_SETTINGS:
        listed = f"{listed[:_LONGEST_SETTINGS].rpartition(', ')[0]}, ..."
    yield f"  {side}: {node.path}  {node.op}({listed})"
    if node.source:
        yield f"     {node.source}"
    if later:
        names = (each.op if each.scope == node.scope else each.path for each in later)
        yield f"     taken together with {', '.join(names)}"


def _error(distance: Distance) -> str:
    if not math.isfinite(distance.largest):
        return "NaN or infinity in only one of them"
    return f"relative error {distance.relative:.2g}, at most {distance.largest:.2g} in one element"


def _outputs(outputs: Sequence[OutputPair]) -> list[str]:
    lines = []
    for pair in sorted(outputs, key=lambda each: each.close):
        name = " / ".join(dict.fromkeys((pair.name_a, pair.name_b)))
        shapes = " / ".join(dict.fromkeys(format_shape(x.tensor.shape) for x in (pair.a, pair.b)))
        error = _error(pair.distance) if pair.distance else "the sizes are not the same"
        lines.append(f"  {'close  ' if pair.close else 'differs'}  {name} ({shapes}): {error}")
    return ["Outputs:", *first_lines(lines, _MOST_ROWS, "  ")]


def _layers(layers: Sequence[LayerError]) -> Table:
    rows = []
    for each in layers[:_MOST_ROWS]:
        name = each.path_a if each.path_a == each.path_b else f"{each.path_a} (B: {each.path_b})"
        errors = (f"{error:.2g}" for error in (each.added, each.before, each.after))
        rows.append((0, [cell(name, 120), *errors]))
    return Table(
        ["Layers of A that add the most relative error", "Adds", "Before", "After"], 1, rows
    )
