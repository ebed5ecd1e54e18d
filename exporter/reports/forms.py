"""A report laid out for a terminal, a notebook or TensorBoard. Names stay text in each."""

from __future__ import annotations

import re
from dataclasses import dataclass
from html import escape

from rich.cells import cell_len

from exporter.faults import guarded
from exporter.ir.text import printable

_MARKDOWN_MARKS = re.compile(r"[\\`*<>&|\[\]~]|(?<![^\W_])_|_(?![^\W_])")
"""An underscore inside a word is no mark."""
_INDENT = "\N{NO-BREAK SPACE}" * 4


@dataclass(frozen=True, slots=True)
class Table:
    """Cells of plain text. The first `words` columns are words, and the others are figures."""

    header: list[str]
    words: int
    rows: list[tuple[int, list[str]]]
    """Each with its level of indentation."""

    def __bool__(self) -> bool:
        return bool(self.rows)


Block = Table | list[str]
"""A table, or the lines of a paragraph. One that is empty is left out."""


class Report:
    """A result that prints as text, and that a notebook shows with real tables."""

    def _blocks(self) -> list[Block]:
        raise NotImplementedError

    @guarded
    def __repr__(self) -> str:
        return as_text(self._blocks())

    @guarded
    def _repr_html_(self) -> str:
        return as_html(self._blocks())


def as_text(blocks: list[Block]) -> str:
    """Return aligned columns and paragraphs, with a blank line between them."""
    texts = (_text_table(each) if isinstance(each, Table) else each for each in blocks if each)
    return "\n\n".join("\n".join(map(printable, lines)) for lines in texts)


def as_html(blocks: list[Block]) -> str:
    """Return tables and paragraphs for a notebook."""
    pieces = (_html_table(x) if isinstance(x, Table) else _html_lines(x) for x in blocks if x)
    return f"<div>{''.join(pieces)}</div>"


def as_markdown(blocks: list[Block]) -> str:
    """Return tables and lists for the Text tab."""
    texts = (
        _markdown_table(each) if isinstance(each, Table) else [f"- {_literal(x)}" for x in each]
        for each in blocks
        if each
    )
    return "\n\n".join(map("\n".join, texts))


def _html_lines(lines: list[str]) -> str:
    text = "<br>".join(escape(printable(line)) for line in lines)
    is_tree = any(line.startswith(" ") for line in lines)
    return f"<pre>{text}</pre>" if is_tree else f"<p>{text}</p>"


def _indented(table: Table, indent: str) -> list[list[str]]:
    return [[indent * level + first, *rest] for level, (first, *rest) in table.rows]


def _text_table(table: Table) -> list[str]:
    rows = [table.header, *_indented(table, "  ")]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return cell + space if column < table.words else space + cell

    return ["  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in rows]


def _html_table(table: Table) -> str:
    def line(tag: str, cells: list[str]) -> str:
        sides = ["left"] * table.words + ["right"] * (len(cells) - table.words)
        pairs = zip(sides, map(escape, cells), strict=True)
        inner = "".join(f'<{tag} style="text-align:{side}">{cell}</{tag}>' for side, cell in pairs)
        return f"<tr>{inner}</tr>"

    body = "".join(line("td", row) for row in _indented(table, _INDENT))
    return f"<table><thead>{line('th', table.header)}</thead><tbody>{body}</tbody></table>"


def _markdown_table(table: Table) -> list[str]:
    rule = [":--"] * table.words + ["--:"] * (len(table.header) - table.words)
    rows = [list(map(_literal, row)) for row in _indented(table, _INDENT)]
    return [f"| {' | '.join(row)} |" for row in (table.header, rule, *rows)]


def _literal(text: str) -> str:
    """Write each mark as a character reference, which means nothing in Markdown or in HTML."""
    return _MARKDOWN_MARKS.sub(lambda mark: f"&#{ord(mark[0])};", text)
