"""The colours of all styles."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from exporter.ir import Category, Mark, Node, NodeKind
from exporter.writers.graphviz.markup import cell, label, table, text
from exporter.writers.graphviz.picture import Attrs, Figure

INK = "#1f2733"
FAINT_INK = "#566173"
LINE = "#6b7686"
FAINT_LINE = "#b3bbc7"
FRAMES = ("#f7f8fa", "#ffffff")
"""The backgrounds of nested clusters, in turn."""


@dataclass(frozen=True, slots=True)
class Paint:
    """How a shape is filled and outlined."""

    fill: str
    line: str
    width: float = 0.8

    def attrs(self) -> Attrs:
        """Return the attributes of a node in this paint."""
        return {"fillcolor": self.fill, "color": self.line, "penwidth": str(self.width)}


PLAIN = Paint("#eef0f3", "#a3acb9")
_BLUE = Paint("#d6e6f7", "#6f9bcb")
_ORANGE = Paint("#fde0c4", "#dc9a5b")
_STORED = Paint("#f6efdd", "#bfae7c")

_CATEGORIES = {
    Category.MATMUL: _BLUE,
    Category.EINSUM: _BLUE,
    Category.CONVOLUTION: Paint("#cfe9e8", "#5fa7a4"),
    Category.ATTENTION: _ORANGE,
    Category.RECURRENT: _ORANGE,
    Category.EMBEDDING: Paint("#f8dce3", "#d08a9c"),
    Category.NORMALIZATION: Paint("#faf2c8", "#c9b65a"),
    Category.ACTIVATION: Paint("#dfefd3", "#8bb56d"),
    Category.POOLING: Paint("#e5dff4", "#9c8bcb"),
    Category.REDUCTION: Paint("#e5dff4", "#9c8bcb"),
    Category.MOVEMENT: Paint("#ffffff", FAINT_LINE),
    Category.SHAPE: Paint("#ffffff", FAINT_LINE),
    Category.CONTROL: Paint("#f0dcf0", "#b782b7"),
}
_KINDS = {
    NodeKind.INPUT: Paint("#dce3ed", "#44526a", 1),
    NodeKind.OUTPUT: Paint("#dce3ed", "#44526a", 1),
    NodeKind.PARAMETER: _STORED,
    NodeKind.BUFFER: _STORED,
    NodeKind.CONSTANT: Paint("#ece4dc", "#ab9886"),
}
MARKS = {
    Mark.FAILED: Paint("#ff9d94", "#a50e0e", 2),
    Mark.NOT_FINITE: Paint("#f7b3e6", "#a3117f", 2),
    Mark.DIVERGES: Paint("#ffb38a", "#b54708", 2),
    Mark.TOO_LARGE: Paint("#ffd0a6", "#c4620a", 2),
    Mark.DEAD: Paint("#c9ccd3", "#30363f", 2),
    Mark.VANISHING: Paint("#d9c8ff", "#5b34b8", 2),
    Mark.NO_GRADIENT: Paint("#b9d3ff", "#1f56b5", 2),
    Mark.CHANGED: Paint("#ffe08a", "#b07c00", 2),
    Mark.REMOVED: Paint("#ffc9c5", "#cf3a30", 2),
    Mark.ADDED: Paint("#b7ebc0", "#1f883d", 2),
}
"""Where one box holds several marks, the first of these wins."""


@dataclass(frozen=True, slots=True)
class Palette:
    """The colours of one picture. If anything in it is marked, only the marks have colour."""

    marks: frozenset[Mark]

    @classmethod
    def of(cls, nodes: Iterable[Node]) -> Palette:
        """Return the palette for a picture of these nodes."""
        return cls(frozenset(node.mark for node in nodes if node.mark))

    def paint(self, nodes: Iterable[Node], kind: NodeKind, category: Category) -> Paint:
        """Return the paint of a shape that stands for these nodes."""
        if self.marks:
            marks = {node.mark for node in nodes}
            return next((paint for mark, paint in MARKS.items() if mark in marks), PLAIN)
        return _KINDS.get(kind) or _CATEGORIES.get(category, PLAIN)

    def legend(self) -> list[Figure]:
        """Return the key to the marks, if there are any."""
        return key_to({mark: MARKS[mark] for mark in Mark if mark in self.marks})


def key_to(paints: Mapping[str, Paint]) -> list[Figure]:
    """Return a legend that says what each paint means, if there are any."""
    rows = [
        [
            cell("", bgcolor=paint.fill, color=paint.line, border=1, width=18),
            cell(text(meaning, size=10), align="left"),
        ]
        for meaning, paint in paints.items()
    ]
    attrs = {"label": label(table(rows, cellspacing=4)), "shape": "plain", "style": ""}
    return [Figure(attrs, is_furniture=True)] if rows else []
