"""The `compact` style coloured by precision, so that what stayed in float stands out."""

from __future__ import annotations

from exporter.analysis.precisions import DELEGATED, FALLBACK, Precisions
from exporter.ir.dtypes import element_bits
from exporter.passes.folding.outline import Part
from exporter.writers.graphviz.heat import FREE
from exporter.writers.graphviz.palette import Paint, key_to
from exporter.writers.graphviz.picture import Figure

PRECISION = "precision"

_PAINTS = {
    FALLBACK: Paint("#ffb3ab", "#cf3a30", 1.5),
    "32 bits or more": Paint("#ffc48f", "#c4620a", 1.5),
    "16 bits": Paint("#faf2c8", "#c9b65a"),
    "8 bits": Paint("#d6e6f7", "#6f9bcb"),
    "under 8 bits": Paint("#cfe9e8", "#5fa7a4"),
    DELEGATED: Paint("#dfefd3", "#8bb56d"),
}
"""Where one box has several, the first of these wins."""


class PrecisionColours:
    """Paints each box by the widest of its products."""

    def __init__(self, precisions: Precisions) -> None:
        self._precisions = precisions

    def note(self, part: Part) -> str:
        """Return nothing, since a box says its precision in any colours."""
        return ""

    def paint(self, part: Part) -> Paint:
        """Return the paint of a box, which is blank if it has no product."""
        kinds = set(map(_kind, self._precisions.among(part.nodes)))
        return next((paint for kind, paint in _PAINTS.items() if kind in kinds), FREE)

    def legend(self) -> list[Figure]:
        """Return the key to the colours that the model has."""
        kinds = set(map(_kind, self._precisions.of.values()))
        return key_to({kind: paint for kind, paint in _PAINTS.items() if kind in kinds})


def _kind(word: str) -> str:
    if (last := word.split()[-1]) in (DELEGATED, FALLBACK):
        return last
    bits = element_bits(word.removesuffix(" weights").split()[-1]) or 32
    return "under 8 bits" if bits < 8 else f"{bits} bits" if bits in (8, 16) else "32 bits or more"
