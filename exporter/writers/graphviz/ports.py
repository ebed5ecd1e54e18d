"""The `ports` style: every node, port and body, for debugging."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from exporter.ir import Category, Graph, Node, NodeKind, Value
from exporter.ir.attrs import format_attr
from exporter.ir.tensors import format_shape
from exporter.passes.folding.depth import fold_to_depth
from exporter.writers.graphviz.markup import cell, label, table, text
from exporter.writers.graphviz.palette import FAINT_INK, FAINT_LINE, FRAMES, Palette
from exporter.writers.graphviz.picture import Arrow, Figure, Picture
from exporter.writers.graphviz.tooltips import describe, source_of

_SIDES = {"TB": ("n", "s"), "BT": ("s", "n"), "LR": ("w", "e"), "RL": ("e", "w")}
"""For each direction, the compass points at which edges enter and leave."""
_VERTICAL = ("TB", "BT")
_CONTROL = "ctrl"
_LONGEST_VALUE = 40


@dataclass(frozen=True, slots=True)
class _Port:
    id: str
    name: str
    details: str = ""
    fill: str = "#ffffff"


def ports(graph: Graph, depth: int | None, direction: str) -> Picture:
    """Draw each node as a table of its ports, and each body as a cluster."""
    if depth is not None:
        graph = fold_to_depth(graph, depth)
    return _Painter(graph, direction).picture


def _edge_label(value: Value) -> str:
    return " : ".join(filter(None, (format_shape(value.shape), value.layout, value.dtype or "?")))


def _details(value: Value | None) -> str:
    return f"{value.dtype or '?'} {format_shape(value.shape)}" if value else "omitted"


def _subtitle(node: Node) -> str:
    """Return a node's op, with the value of a constant that is short enough."""
    values = getattr(node.attrs.get("value"), "values", None)
    if node.kind is not NodeKind.CONSTANT or not values:
        return node.op
    shown = [f"{each:.6g}" if isinstance(each, float) else format_attr(each) for each in values]
    return f"{node.op} {joined}" if len(joined := ", ".join(shown)) <= _LONGEST_VALUE else node.op


class _Painter:
    def __init__(self, graph: Graph, direction: str) -> None:
        self._direction = direction
        self._palette = Palette.of(graph.walk())
        self._places: dict[Node, tuple[Figure, str]] = {}
        """Each node's table, and the prefix of its ports there."""
        self.picture = Picture(
            graph={"ranksep": "0.3", "nodesep": "0.3", "compound": "true"},
            node={"shape": "plain", "style": "filled"},
            edge={"arrowsize": "0.6"},
        )
        self.picture.figures += self._tables(graph)
        clusters = self._clusters(graph)
        self.picture.figures += [*clusters.values(), *self._palette.legend()]
        clusters[graph] = self.picture.figures[0]
        for node in graph.walk():
            self._connect(node, clusters)

    def _clusters(self, graph: Graph) -> dict[Graph, Figure]:
        roles: dict[Graph, dict[str, None]] = defaultdict(dict)
        for node in graph.walk():
            for body in node.bodies:
                roles[body.graph][body.label or body.kind] = None
        return {
            each: Figure(
                {
                    "label": label(text(each.name or ", ".join(roles[each]), bold=True)),
                    "labeljust": "l",
                    "style": "rounded,filled",
                    "fillcolor": FRAMES[0],
                    "color": FAINT_LINE,
                },
                self._tables(each),
            )
            for each in graph.graphs()[1:]
        }

    def _tables(self, graph: Graph) -> list[Figure]:
        inner = (n for n in graph.nodes if n.kind not in (NodeKind.INPUT, NodeKind.OUTPUT))
        return [
            self._boundary("inputs", NodeKind.INPUT, graph.inputs),
            *map(self._node, inner),
            self._boundary("outputs", NodeKind.OUTPUT, graph.outputs),
        ]

    def _node(self, node: Node) -> Figure:
        names = node.input_names or ("",) * len(node.inputs)
        inputs = [
            _Port(f"i{index}", name or f"in {index}", _details(value))
            for index, (name, value) in enumerate(zip(names, node.inputs, strict=True))
        ]
        if node.control_inputs:
            inputs.append(_Port(_CONTROL, _CONTROL))
        outputs = [
            _Port(f"o{v.port}", v.port_name or v.name or f"out {v.port}", _details(v))
            for v in node.outputs
        ]
        heading = f"{text(node.path, bold=True)}<br/>{text(_subtitle(node), size=10)}"
        paint = self._palette.paint([node], node.kind, node.category)
        figure = Figure({**paint.attrs(), "label": self._label(inputs, heading, outputs)})
        figure.tooltip, figure.source = describe([node], node.op), source_of([node])
        self._places[node] = figure, ""
        return figure

    def _boundary(self, title: str, kind: NodeKind, nodes: list[Node]) -> Figure:
        """Return the one box for a graph's inputs, or for its outputs. Marks colour the ports."""
        figure = Figure(self._palette.paint([], kind, Category.OTHER).attrs())
        inputs: list[_Port] = []
        outputs: list[_Port] = []
        for index, node in enumerate(nodes):
            self._places[node] = figure, (prefix := f"t{index}")
            fill = self._palette.paint([node], kind, node.category).fill if node.mark else "#ffffff"
            inputs += (_Port(f"{prefix}i0", node.path, _details(v), fill) for v in node.inputs)
            outputs += (
                _Port(f"{prefix}o{v.port}", node.path, _details(v), fill) for v in node.outputs
            )
        if any(node.control_inputs for node in nodes):
            inputs.append(_Port(_CONTROL, _CONTROL))
        figure.attrs["label"] = self._label(inputs, text(title, bold=True), outputs)
        return figure

    def _label(self, inputs: list[_Port], heading: str, outputs: list[_Port]) -> str:
        """Stack the inputs, the heading and the outputs in the direction of the flow."""
        bands = [*self._band(inputs), cell(heading, cellpadding=4, border=1), *self._band(outputs)]
        if self._direction in ("BT", "RL"):
            bands.reverse()
        rows = [[each] for each in bands] if self._direction in _VERTICAL else [bands]
        return label(table(rows))

    def _band(self, ports: list[_Port]) -> list[str]:
        cells = [
            cell(
                text(port.name, size=9)
                + (f"<br/>{text(port.details, size=8, colour=FAINT_INK)}" if port.details else ""),
                port=port.id,
                bgcolor=port.fill,
            )
            for port in ports
        ]
        across = [cells] if self._direction in _VERTICAL else [[each] for each in cells]
        return [cell(table(across, cellborder=1, cellpadding=3))] if ports else []

    def _connect(self, node: Node, clusters: dict[Graph, Figure]) -> None:
        enters, leaves = _SIDES[self._direction]
        figure, prefix = self._places[node]
        arrows = self.picture.arrows
        for index, value in enumerate(node.inputs):
            if value:
                source, start = self._places[value.producer]
                ends = {
                    "tailport": f"{start}o{value.port}:{leaves}",
                    "headport": f"{prefix}i{index}:{enters}",
                }
                arrows.append(Arrow(source, figure, _edge_label(value), ends))
        for producer in node.control_inputs:
            ends = {"style": "dashed", "headport": f"{_CONTROL}:{enters}"}
            arrows.append(Arrow(self._places[producer][0], figure, "", ends))
        for body in node.bodies:
            look = {"style": "dotted", "penwidth": "1.6", "arrowhead": "empty", "fontsize": "11"}
            arrows.append(Arrow(figure, clusters[body.graph], body.kind, look))
