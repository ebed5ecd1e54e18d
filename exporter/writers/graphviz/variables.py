"""The `variables` style: a program's ops, joined by the variables that they read and write."""

from __future__ import annotations

from exporter.ir import Category, Graph, Node, NodeKind, Value
from exporter.passes.folding.depth import fold_to_depth
from exporter.passes.inline import inline
from exporter.writers.graphviz.markup import label, text
from exporter.writers.graphviz.palette import FAINT_INK, Palette
from exporter.writers.graphviz.picture import Arrow, Figure, Picture
from exporter.writers.graphviz.tooltips import describe, source_of

_VARIABLES = (NodeKind.INPUT, NodeKind.PARAMETER, NodeKind.BUFFER)


def variables(graph: Graph, depth: int | None, direction: str) -> Picture:
    """Draw ops as ovals. A variable that no op writes comes from the one Feed node."""
    flat = inline(graph if depth is None else fold_to_depth(graph, depth))
    palette = Palette.of(flat.nodes)
    ovals = {node: _oval(node, palette) for node in flat.nodes if not _is_variable(node)}
    feed = Figure(palette.paint([], NodeKind.INPUT, Category.OTHER).attrs())
    feed.attrs["label"] = label(text("Feed", bold=True))

    def writer(node: Node) -> Figure:
        return ovals.get(node) or next((ovals[each] for each in node.producers()), feed)

    arrows: list[Arrow] = []
    for node, oval in ovals.items():
        for index, value in enumerate(node.inputs):
            if value:
                slot = (node.input_names and node.input_names[index]) or index
                arrows.append(Arrow(writer(value.producer), oval, f"{slot}({_name(value)})"))
        arrows += (Arrow(writer(n), oval, attrs={"style": "dashed"}) for n in node.control_inputs)
    fed = [feed] if any(arrow.source is feed for arrow in arrows) else []
    return Picture(
        graph={"ranksep": "0.3", "nodesep": "0.25"},
        node={"shape": "oval", "style": "filled", "margin": "0.06,0.03", "height": "0.36"},
        edge={"arrowsize": "0.6"},
        figures=[*fed, *ovals.values(), *palette.legend()],
        arrows=arrows,
    )


def _is_variable(node: Node) -> bool:
    """Tell whether a node is only a name on edges: unwritten, or written by one initialiser."""
    writers = list(node.producers())
    is_plain = len(writers) <= 1 and all(each.kind not in _VARIABLES for each in writers)
    return node.kind in _VARIABLES and is_plain and not node.mark


def _oval(node: Node, palette: Palette) -> Figure:
    markup = text(node.op)
    if node.name not in ("", node.op) and not any(value.name for value in node.outputs):
        markup += f"<br/>{text(node.path, size=9, colour=FAINT_INK)}"
    paint = palette.paint([node], node.kind, node.category)
    attrs = {**paint.attrs(), "label": label(markup)}
    return Figure(attrs, tooltip=describe([node], node.op), source=source_of([node]))


def _name(value: Value) -> str:
    path = value.producer.path
    return value.name or (f"{path}:{value.port}" if value.port else path)
