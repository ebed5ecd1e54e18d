"""The `compact` style with one cost on each box, and colours that show where it lies."""

from __future__ import annotations

from collections.abc import Iterable

from exporter.analysis.costs.counting import Costs
from exporter.analysis.costs.figures import Cost, total
from exporter.passes.folding.outline import Part
from exporter.reports.summary.report import TITLES, format_figure
from exporter.reports.wording import percent
from exporter.writers.graphviz.markup import cell, label, table, text
from exporter.writers.graphviz.palette import FAINT_INK, FAINT_LINE, Paint
from exporter.writers.graphviz.picture import Figure

_UNITS = {
    "parameters": "parameters",
    "weight_bytes": "of weights",
    "macs": "MACs",
    "activation_bytes": "of activations",
    "saved_bytes": "saved",
}
_COLD, HOT = (255, 247, 236), (252, 128, 80)
FREE = Paint("#ffffff", FAINT_LINE)
_OUTLINE = "#c98a5e"


class Heat:
    """One measure of the boxes of one outline."""

    def __init__(self, costs: Costs, measure: str, parts: Iterable[Part]) -> None:
        self._costs, self._measure = costs, measure
        self._whole = total(costs.of.values())
        self._boxes: dict[Part, Cost] = {}
        pending = list(parts)
        for part in pending:
            pending += part.children
            self._boxes[part] = total(map(costs.of.__getitem__, part.nodes))
        self._most = max(cost.figure(measure)[0] for cost in self._boxes.values())

    def note(self, part: Part) -> str:
        """Return a box's figure and its share, over all the blocks that it stands for."""
        cost = self._boxes[part]
        amount, figure = cost.figure(self._measure)[0], format_figure(cost, self._measure)
        share = f", {percent(amount / self._whole.figure(self._measure)[0])}" if amount else ""
        return figure and f"{figure} {_UNITS[self._measure]}{share}"

    def paint(self, part: Part) -> Paint:
        """Return a paint that is darker the more a box costs."""
        amount = self._boxes[part].figure(self._measure)[0]
        if not amount:
            return FREE
        return Paint(blend(_COLD, HOT, amount / self._most), _OUTLINE)

    def legend(self) -> list[Figure]:
        """Return the total, with what it takes as given."""
        lines = [f"{TITLES[self._measure]}: {format_figure(self._whole, self._measure) or 0}"]
        lines += (f"with {name}={size}" for name, size in self._costs.sizes.dims.items())
        lines.append("A repeated box counts all its repeats.")
        return text_legend(lines)


def blend(first: tuple[int, ...], second: tuple[int, ...], share: float) -> str:
    """Return the colour that is some share of the way from one to another."""
    pairs = zip(first, second, strict=True)
    return f"#{bytes(round(start + (end - start) * share) for start, end in pairs).hex()}"


def text_legend(lines: list[str]) -> list[Figure]:
    """Return a legend of small print."""
    rows = [[cell(text(line, size=10, colour=FAINT_INK), align="left")] for line in lines]
    attrs = {"label": label(table(rows)), "shape": "plain", "style": ""}
    return [Figure(attrs, is_furniture=True, lines=tuple(lines))]
