"""The `compact` style with one figure on each box, and colours that show where it lies."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from exporter.analysis.metrics import Metric
from exporter.analysis.overlays import Entry, Overlay
from exporter.ir.text import list_some
from exporter.passes.folding.outline import Part
from exporter.reports.wording import brief, percent, spell
from exporter.writers.graphviz.markup import cell, label, table, text
from exporter.writers.graphviz.palette import FAINT_INK, FAINT_LINE, LINE, Paint, key_to
from exporter.writers.graphviz.picture import Figure

_COLD, HOT = (255, 247, 236), (252, 128, 80)
FREE = Paint("#ffffff", FAINT_LINE)
_OUTLINE = "#c98a5e"
BELOW_ZERO = (140, 184, 240)
_CATEGORIES = (
    "#a6cee3",
    "#fdbf6f",
    "#b2df8a",
    "#fb9a99",
    "#cab2d6",
    "#ffff99",
    "#8dd3c7",
    "#d9b38c",
)


class Heat:
    """One figure of the boxes of one outline."""

    def __init__(self, metric: Metric, parts: Iterable[Part], dims: Mapping[str, int]) -> None:
        self._metric, self._dims = metric, dims
        pending = list(parts)
        for part in pending:
            pending += part.children
        self._amounts = {part: self._amount(part) for part in pending if not part.children}
        self._most = max(map(abs, self._amounts.values()))

    def _around(self, part: Part) -> Entry | None:
        """Return the user's figure for a scope that a box is only a part of."""
        overlay = self._metric.overlay
        found = overlay.around(part.nodes) if overlay and not overlay.inside(part.nodes) else []
        return found[0] if len(found) == 1 else None

    def _amount(self, part: Part) -> float:
        return float(x.value) if (x := self._around(part)) else self._metric.among(part.nodes)

    def note(self, part: Part) -> str:
        """Return a box's figure and its share, over all the blocks that it stands for."""
        metric, amount = self._metric, self._amounts[part]
        if entry := self._around(part):
            return f"{amount:.4g} for all of {entry.name}"
        figure = spell(metric, part.nodes)
        share = f", {percent(amount / metric.total)}" if amount and not metric.overlay else ""
        return figure and f"{figure} {metric.kind.noun}".rstrip() + share

    def paint(self, part: Part) -> Paint:
        """Return a paint that is darker the more a box has."""
        if not (amount := self._amounts[part]):
            return FREE
        strongest = HOT if amount > 0 else BELOW_ZERO
        return Paint(blend(_COLD, strongest, abs(amount) / self._most), _OUTLINE)

    def legend(self) -> list[Figure]:
        """Return the total, with what it takes as given."""
        metric = self._metric
        lines = [f"{metric.kind.title}: {spell(metric) or 0}"]
        lines += (
            f"{name}: {brief(metric.name, amount)} of that" for name, amount in metric.elsewhere
        )
        lines += (f"with {name}={size}" for name, size in self._dims.items())
        lines.append("A repeated box counts all its repeats.")
        return text_legend(lines)


class Categories:
    """Paints each box that has one of the user's categories, and no other."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        colours = zip(overlay.label(overlay.entries_of), _CATEGORIES, strict=False)
        self._paints = {name: Paint(colour, LINE) for name, colour in colours}

    def note(self, part: Part) -> str:
        """Return a box's categories."""
        return list_some(self._overlay.label(part.nodes))

    def paint(self, part: Part) -> Paint:
        """Return its category's paint. Past the first few, categories have only their names."""
        return self._paints.get(self.note(part), FREE)

    def legend(self) -> list[Figure]:
        """Return the key to the colours."""
        return key_to(self._paints)


def blend(first: tuple[int, ...], second: tuple[int, ...], share: float) -> str:
    """Return the colour that is some share of the way from one to another."""
    pairs = zip(first, second, strict=True)
    return f"#{bytes(round(start + (end - start) * share) for start, end in pairs).hex()}"


def text_legend(lines: list[str]) -> list[Figure]:
    """Return a legend of small print."""
    rows = [[cell(text(line, size=10, colour=FAINT_INK), align="left")] for line in lines]
    attrs = {"label": label(table(rows)), "shape": "plain", "style": ""}
    return [Figure(attrs, is_furniture=True, lines=tuple(lines))]
