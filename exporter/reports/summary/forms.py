"""A report laid out for a terminal, a notebook or TensorBoard. Names stay text in each."""

from __future__ import annotations

import re
from html import escape

from rich.cells import cell_len

from exporter.reports.summary.report import Report, Table

Block = Table | list[str]
"""A table, or the lines of a paragraph."""

_MARKDOWN_MARKS = re.compile(r"[\\`*<>&|\[\]~]|(?<![^\W_])_|_(?![^\W_])")
"""An underscore inside a word is no mark."""
_INDENT = "\N{NO-BREAK SPACE}" * 4


def as_text(report: Report) -> str:
    """Return aligned columns."""
    return blocks_as_text([report.scopes, report.ops, report.totals, report.notes, *report.values])


def as_html(report: Report) -> str:
    """Return tables for a notebook."""
    return blocks_as_html([report.scopes, report.totals, report.notes, *report.values, report.ops])


def blocks_as_text(blocks: list[Block]) -> str:
    """Return tables and paragraphs, with a blank line between them."""
    texts = (_text_table(each) if isinstance(each, Table) else each for each in blocks)
    return "\n\n".join("\n".join(lines) for lines in texts if lines)


def blocks_as_html(blocks: list[Block]) -> str:
    """Return tables and paragraphs for a notebook."""
    pieces = (
        _html_table(each) if isinstance(each, Table) else f"<p>{'<br>'.join(map(escape, each))}</p>"
        for each in blocks
    )
    return f"<div>{''.join(pieces)}</div>"


def as_markdown(report: Report) -> str:
    """Return tables for the Text tab."""
    facts = [f"- {_literal(line)}" for line in (*report.totals, *report.notes)]
    blocks = [facts, *map(_markdown_table, (report.scopes, *report.values, report.ops))]
    return "\n\n".join("\n".join(lines) for lines in blocks)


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
