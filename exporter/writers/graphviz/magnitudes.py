"""The `compact` style with a run's statistics on each box, and colours that show their size."""

from __future__ import annotations

import math
from collections.abc import Sequence

from exporter.analysis.values import result_of
from exporter.ir import Category, Graph, Statistics
from exporter.ir.statistics import is_floating, pooled
from exporter.passes.folding.outline import Part
from exporter.reports.summary.values import spell_figures, spell_norm
from exporter.writers.graphviz.heat import BELOW_ZERO, FREE, HOT, blend, text_legend
from exporter.writers.graphviz.palette import LINE, Paint, Palette
from exporter.writers.graphviz.picture import Figure

MEASURES = ("values", "gradients")

_ONE = (247, 247, 247)
_DECADES = 5
"""The colours are the same in every picture: strongest this many powers of ten from 1."""


class Magnitudes:
    """The values or the gradients of what each box gives. A marked box has its mark's colour."""

    def __init__(self, flat: Graph, measure: str, palette: Palette) -> None:
        self._shows_gradients, self._palette = measure == "gradients", palette
        self._last_reader = {x: n for n in flat.nodes if not n.is_backward for x in n.inputs}
        self._order = {node: position for position, node in enumerate(flat.nodes)}

    def _statistics(self, part: Part) -> Statistics | None:
        """Pool a box's result over the blocks that it stands for, as far as it leaves the box."""
        last = result_of(sorted(part.ops, key=self._order.__getitem__))
        if last is None or not is_floating(last.dtype):
            return None
        if last.producer.is_backward and len(part.ops) > 1:  # It gives many gradients.
            return None
        inside = set(part.nodes)
        alike = [
            value
            for node in part.nodes
            if (node.op, node.source) == (last.producer.op, last.producer.source)
            for value in node.outputs[last.port : last.port + 1]
            if value.shape == last.shape and self._last_reader.get(value) not in inside
        ]
        of_gradient = self._shows_gradients and not last.producer.is_backward
        found: Sequence[Statistics | None] = [
            value.gradient if of_gradient else value.statistics for value in alike or [last]
        ]
        return pooled(known) if (known := list(filter(None, found))) else None

    def note(self, part: Part) -> str:
        """Return a box's figures."""
        if (found := self._statistics(part)) is None:
            return ""
        if self._shows_gradients:
            return f"gradient {spell_norm(found)}"
        figures = spell_figures(found)
        forms = {"std": "{min} to {max}, std {std}", "zeros": "{zeros} zeros"}
        forms["non_finite"] = "{non_finite} not finite"
        return ", ".join(form.format(**figures) for name, form in forms.items() if name in figures)

    def paint(self, part: Part) -> Paint:
        """Return a paint from blue, for small numbers, to orange, for large ones."""
        if any(node.mark for node in part.nodes):
            return self._palette.paint(part.nodes, part.ops[0].kind, Category.OTHER)
        if (found := self._statistics(part)) is None or not found.finite:
            return FREE
        size = found.norm if self._shows_gradients else found.rms
        power = math.log10(size) if size else -math.inf
        return Paint(
            blend(_ONE, HOT if power > 0 else BELOW_ZERO, min(1, abs(power) / _DECADES)), LINE
        )

    def legend(self) -> list[Figure]:
        """Return what the colours mean."""
        size = "the gradient's norm" if self._shows_gradients else "the root mean square"
        lines = [
            f"Colour is {size} of what leaves a box:",
            f"blue at 1e-{_DECADES}, white at 1, orange at 1e+{_DECADES}.",
        ]
        return text_legend(lines) + self._palette.legend()
