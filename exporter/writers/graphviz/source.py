"""From a picture to DOT."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from graphviz import Digraph

from exporter.writers.graphviz.markup import cell, label, restyled, table, text
from exporter.writers.graphviz.palette import FAINT_INK, INK, LINE
from exporter.writers.graphviz.picture import Arrow, Attrs, Figure, Picture
from exporter.writers.graphviz.tooltips import pointer_attrs

_FONT = {"fontname": "Arial,Helvetica,sans-serif", "fontsize": "11", "fontcolor": INK}
_GRAPH = {**_FONT, "pad": "0.15"}
_EDGE = {**_FONT, "fontsize": "9", "fontcolor": FAINT_INK, "color": LINE, "penwidth": "0.9"}
_LAST_BACKSLASH = re.compile(r"\\\\|\\$")
_STRAY_BACKSLASH = re.compile(r"\\\\|\\(?=$|[^\WnlrNGETHL])")
"""In a label, Graphviz drops one that starts no escape. Both patterns step over pairs."""


@dataclass(frozen=True, slots=True)
class Look:
    """The user's choices. Their attributes win over all of a style's."""

    direction: str
    edge_labels: bool
    graph: Attrs
    node: Attrs
    edge: Attrs
    source_url: str | None = None
    """A template for links to the code, with `{path}` and `{line}`."""
    links_libraries: bool = False


def dot_source(picture: Picture, look: Look) -> str:
    """Return a picture as DOT. Nodes are numbered, so no name from the model is an identifier."""
    graph, node, edge = map(_escaped, (look.graph, look.node, look.edge))
    # One template serves one repository: the user's if the picture has any of its code.
    is_library = all(each.source.is_installed for each in picture.walk() if each.source)
    look = replace(look, graph=graph, node=node, edge=edge, links_libraries=is_library)
    dot = Digraph(
        "model",
        graph_attr={**_GRAPH, **picture.graph, "rankdir": look.direction, **look.graph},
        node_attr={**_FONT, **picture.node, **look.node},
        edge_attr={**_EDGE, **picture.edge, **look.edge},
    )
    ids = {figure: f"n{index}" for index, figure in enumerate(dict.fromkeys(picture.first))}
    for id in ids.values():
        dot.node(id)
    if picture.edge_key and look.edge_labels:
        # A frameless cluster has a label of its own, which leaves the graph's to the user.
        key = label(text(picture.edge_key, size=9, colour=FAINT_INK))
        attrs = {"label": key, "labelloc": "b", "peripheries": "0", "margin": "0"}
        _add_figures(dot, [Figure(attrs, picture.figures)], ids, look)
    else:
        _add_figures(dot, picture.figures, ids, look)
    for arrow in picture.arrows:
        _add_arrow(dot, arrow, ids, look)
    return str(dot.source)


def _add_figures(dot: Digraph, figures: list[Figure], ids: dict[Figure, str], look: Look) -> None:
    for figure in figures:
        ids.setdefault(figure, f"{'cluster_' if figure.members else 'n'}{len(ids)}")
        attrs = figure.attrs | pointer_attrs(figure, look.source_url, look.links_libraries)
        if figure.members:
            cluster = Digraph(ids[figure], graph_attr=_in_font(look.graph, attrs))
            _add_figures(cluster, figure.members, ids, look)
            dot.subgraph(cluster)
        else:
            overrides = {} if figure.is_furniture else look.node
            dot.node(ids[figure], **_unless_in(overrides, _in_font(overrides, attrs)))


def _add_arrow(dot: Digraph, arrow: Arrow, ids: dict[Figure, str], look: Look) -> None:
    attrs, target = dict(arrow.attrs), arrow.target
    if target.members:
        if arrow.source not in target.members:
            attrs["lhead"] = ids[target]
        target = target.members[0]
    if arrow.label and look.edge_labels:
        attrs["label"] = label(table([[cell("", width=3), cell(text(arrow.label))]]))
    dot.edge(ids[arrow.source], ids[target], **_unless_in(look.edge, attrs))


def _escaped(overrides: Attrs) -> Attrs:
    """Double the backslashes that can only be meant as text, as in a Windows path."""

    def doubled(value: str, is_label: bool = False) -> str:
        return (_STRAY_BACKSLASH if is_label else _LAST_BACKSLASH).sub(r"\\\\", value)

    return {doubled(key): doubled(each, key.endswith("label")) for key, each in overrides.items()}


def _in_font(overrides: Attrs, attrs: Attrs) -> Attrs:
    """Let the user's font reach the text whose markup sets a size or colour of its own."""
    if "label" not in attrs or overrides.keys().isdisjoint(("fontsize", "fontcolor")):
        return attrs
    size = re.match(r"\s*\d*\.?\d+", overrides.get("fontsize", ""))  # As Graphviz reads `14pt`.
    scale = float(size[0]) / float(_FONT["fontsize"]) if size else 1
    return attrs | {"label": restyled(attrs["label"], scale, "fontcolor" not in overrides)}


def _unless_in(overrides: Attrs, attrs: Attrs) -> Attrs:
    return {key: value for key, value in attrs.items() if key not in overrides}
