"""Graphviz's HTML-like labels. Text from a model enters a picture only through `text`."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Iterable

from exporter.ir.text import printable

_LINE = 60
_LONGEST = 4 * _LINE
_FONT = re.compile(r'<font(?: point-size="([\d.]+)")?(?: color="([^"]*)")?>')
_LARGEST_POINT_SIZE = 255


def text(
    content: str,
    *,
    size: float | None = None,
    colour: str | None = None,
    bold: bool = False,
    italic: bool = False,
) -> str:
    """Return markup that shows exactly this text. Long text is wrapped, and loses its middle."""
    content = printable(content)
    if len(content) > _LONGEST:
        content = f"{content[: _LONGEST // 2]}…{content[-_LONGEST // 2 :]}"
    lines = textwrap.wrap(content, _LINE) if len(content) > _LINE else [content]
    markup = "<br/>".join(map(_escape, lines)) or " "  # Graphviz refuses an empty element.
    if bold:
        markup = f"<b>{markup}</b>"
    if italic:
        markup = f"<i>{markup}</i>"
    font = _attributes({"point-size": size, "color": colour})
    return f"<font{font}>{markup}</font>" if font else markup


def cell(markup: str, **attrs: object) -> str:
    """Return a table's cell."""
    return f"<td{_attributes(attrs)}>{markup}</td>"


def table(rows: Iterable[Iterable[str]], **attrs: object) -> str:
    """Return a table of rows of cells, by default without rules or gaps."""
    attrs = {"border": 0, "cellspacing": 0, "cellpadding": 0, **attrs}
    body = "".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    return f"<table{_attributes(attrs)}>{body}</table>"


def label(markup: str) -> str:
    """Return markup as the value of a `label` attribute."""
    return f"<{markup}>"


def restyled(markup: str, scale: float, colour: bool) -> str:
    """Scale the sizes that `text` has set and, without `colour`, take away its colours."""

    def font(found: re.Match[str]) -> str:
        size = found[1] and round(min(max(float(found[1]) * scale, 1), _LARGEST_POINT_SIZE))
        return f"<font{_attributes({'point-size': size, 'color': found[2] if colour else None})}>"

    return _FONT.sub(font, markup)


def _escape(line: str) -> str:
    r"""Even in HTML, Graphviz expands `\N` and its like, and it trips on a `]` that is alone."""
    escaped = html.escape(line).replace("\\", "\\\\")
    return escaped if line.strip("] ") else escaped.replace("]", "&#93;")


def _attributes(attrs: dict[str, object]) -> str:
    return "".join(f' {key}="{value}"' for key, value in attrs.items() if value is not None)
