"""What a box of an SVG says when the pointer rests on it, and where a click leads."""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator, Sequence

from exporter.analysis.costs.figures import MEASURES, Cost
from exporter.analysis.metrics import KINDS
from exporter.analysis.values import result_of
from exporter.ir import Node, NodeKind, Value
from exporter.ir.attrs import format_attr
from exporter.ir.tensors import format_shape
from exporter.ir.text import list_some, printable
from exporter.reports.summary.values import describe_statistics
from exporter.reports.wording import brief
from exporter.sources import Source, locate_source
from exporter.writers.graphviz.picture import Attrs, Figure

_MOST_LISTED, _MOST_SETTINGS, _LONGEST_LINE = 4, 12, 120


def describe(nodes: Sequence[Node], heading: str, cost: Cost | None = None) -> list[str]:
    """Return the lines about the nodes that one box stands for."""
    lines = [heading]
    if len(nodes) == 1:
        settings = [item for item in nodes[0].attrs.items() if item[0] != "module"]
        lines += (f"{key} = {format_attr(attr)}" for key, attr in settings[:_MOST_SETTINGS])
    lines += _tensors(nodes)
    if result := result_of(nodes):
        measured = {"Values": result.statistics, "Gradient": result.gradient}
        lines += (f"{title}: {describe_statistics(x)}" for title, x in measured.items() if x)
    if cost is not None:
        figures = ((KINDS[each].title, brief(each, *cost.figure(each))) for each in MEASURES)
        lines += (f"{title}: {figure}" for title, figure in figures if figure)
    if source := source_of(nodes):
        lines.append(str(source))
    return lines


def source_of(nodes: Iterable[Node]) -> Source | None:
    """Return the line of the first node that is nearest to the top."""
    known = [node for node in nodes if node.source]
    first = min(known, key=lambda node: len(node.scope), default=None)
    return locate_source(first.source or "") if first else None


def _tensors(nodes: Sequence[Node]) -> Iterator[str]:
    inside = set(nodes)
    read = dict.fromkeys(value for node in nodes for value in node.inputs if value)
    entering = [
        v for v in read if v.producer not in inside and v.producer.kind is not NodeKind.CONSTANT
    ]
    leaving = [value for node in nodes for value in node.outputs if value not in read]
    for title, values in (("In", entering), ("Out", leaving)):
        if values:
            yield f"{title}: {list_some(list(map(_type, values)), _MOST_LISTED)}"


def _type(value: Value) -> str:
    return f"{value.dtype or ''} {format_shape(value.shape)}".strip()


def pointer_attrs(figure: Figure, source_url: str | None, links_libraries: bool) -> Attrs:
    """Return a figure's tooltip and, given a template with `{path}` and `{line}`, its link."""
    attrs = {}
    if figure.tooltip:
        lines = (printable(line[:_LONGEST_LINE]) for line in figure.tooltip)
        attrs["tooltip"] = "&#10;".join(map(_literal, lines))
    source = figure.source
    address = source and source.link(source_url)
    if source and address and (links_libraries or not source.is_installed):
        attrs |= {"href": html.escape(address.replace("\\", "%5C")), "target": "_blank"}
    return attrs


def _literal(line: str) -> str:
    """Graphviz reads entities in a tooltip once, and then backslashes twice over."""
    return html.escape(line).replace("\\", "\\" * 4)
