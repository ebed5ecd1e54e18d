"""A picture as a Mermaid flowchart, which GitHub draws in Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator

from exporter.ir.text import printable
from exporter.limits import Limit
from exporter.writers.graphviz.palette import INK
from exporter.writers.graphviz.picture import Arrow, Figure, Picture

_REMEDY = "Fold it with a smaller depth, or cut out a part with subgraph() or --scope."
CHARACTERS = Limit(50_000, "characters that Mermaid draws", _REMEDY)
EDGES = Limit(500, "edges that Mermaid draws", _REMEDY)

_LONGEST_LINE = 120
_SYNTAX = re.compile(
    r"""[^\w ,./\[\]()?=\u00d7\u2026] | (?<![^\W_])_ | _(?![^\W_]) | \.(?!\w) | (?<=www)\.
    | (?<=\])\( | (?<=direction)\s""",
    re.VERBOSE | re.IGNORECASE,
)
"""All that Mermaid, or the Markdown in its labels, might not take for plain text."""


def mermaid_source(picture: Picture, direction: str, edge_labels: bool) -> str:
    """Return a flowchart. Boxes are numbered, so no name from the model is an identifier."""
    chart = _Chart()
    lines = [f"flowchart {direction}", *chart.boxes(picture.figures, "  ")]
    arrows = list(_without_forks(picture.arrows))
    EDGES.check(len(arrows), f"The picture, with {len(arrows):,} edges,")
    for arrow in arrows:
        line = "-.->" if "style" in arrow.attrs else "-->"
        label = f"|{_label([arrow.label])}|" if arrow.label and edge_labels else ""
        lines.append(f"  {chart.ids[arrow.source]} {line}{label} {chart.ids[arrow.target]}")
    if picture.edge_key and edge_labels:
        lines += chart.boxes([Figure({}, lines=(picture.edge_key,), is_furniture=True)], "  ")
    for number, (style, ids) in enumerate(chart.styles.items()):
        lines += [f"  classDef c{number} {style}", f"  class {','.join(ids)} c{number}"]
    source = "\n".join([*lines, ""])
    CHARACTERS.check(len(source.encode("utf-16-le")) // 2, "The picture")
    return source


class _Chart:
    def __init__(self) -> None:
        self.ids: dict[Figure, str] = {}
        self.styles: dict[str, list[str]] = {}

    def boxes(self, figures: list[Figure], indent: str) -> Iterator[str]:
        for figure in figures:
            if figure.is_furniture and not figure.lines:
                continue
            id = self.ids[figure] = f"n{len(self.ids)}"
            fill, line = (figure.attrs.get(key, "none") for key in ("fillcolor", "color"))
            ink = f",color:{INK}" if fill != "none" else ""  # Else the reader's theme decides.
            self.styles.setdefault(f"fill:{fill},stroke:{line}{ink}", []).append(id)
            if figure.members:
                yield f"{indent}subgraph {id}[{_label(figure.lines)}]"
                yield from self.boxes(figure.members, f"{indent}  ")
                yield f"{indent}end"
            else:
                opening, closing = "[]" if figure.attrs.get("style") == "filled" else "()"
                yield f"{indent}{id}{opening}{_label(figure.lines)}{closing}"


def _without_forks(arrows: list[Arrow]) -> Iterator[Arrow]:
    """Lead each edge straight from its source, where the picture bundles several."""
    stems = {arrow.target: arrow for arrow in arrows if arrow.target.is_furniture}
    labels = {fork: stem.label for fork, stem in stems.items()}
    for arrow in arrows:
        if stem := stems.get(arrow.source):
            yield Arrow(stem.source, arrow.target, labels.pop(arrow.source, ""), arrow.attrs)
        elif arrow.target not in stems:
            yield arrow


def _label(lines: tuple[str, ...] | list[str]) -> str:
    texts = (printable(line[:_LONGEST_LINE]).strip() for line in lines)
    escaped = (_SYNTAX.sub(lambda found: f"#{ord(found[0])};", text) for text in texts)
    return f'"{"<br/>".join(escaped) or " "}"'
