"""The `compact` style: an outline of the model, fit to print."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from exporter.analysis.costs.counting import Costs, count_costs
from exporter.analysis.costs.figures import total
from exporter.analysis.metrics import OVERLAY, TIME, Metric, metrics_of
from exporter.analysis.precisions import Precisions
from exporter.analysis.values import has_values
from exporter.ir import Graph, Node, NodeKind, Value
from exporter.passes.boxes.tree import FOUND
from exporter.passes.folding.branches import fill_empty_branches
from exporter.passes.folding.outline import Link, Outline, Part, outline
from exporter.passes.folding.skeleton import TERMINALS, Use
from exporter.writers.graphviz.captions import Caption, caption, category
from exporter.writers.graphviz.heat import Categories, Heat
from exporter.writers.graphviz.magnitudes import MEASURES, Magnitudes
from exporter.writers.graphviz.markup import cell, label, table, text
from exporter.writers.graphviz.palette import FAINT_INK, FAINT_LINE, FRAMES, INK, LINE, Palette
from exporter.writers.graphviz.picture import Arrow, Attrs, Figure, Picture
from exporter.writers.graphviz.precisions import PRECISION, PrecisionColours
from exporter.writers.graphviz.symbols import abbreviations, format_briefly
from exporter.writers.graphviz.tooltips import describe, source_of

_TIMES = "\N{MULTIPLICATION SIGN}"
_USES: dict[Use, Attrs] = {
    Use.DATA: {},
    Use.SHAPE: {"style": "dotted", "arrowhead": "empty"},
    Use.CONTROL: {"style": "dashed", "color": FAINT_LINE},
    Use.NEXT: {"style": "dashed"},
}
_BACKWARD = {"weight": "1"}
_USE_LABELS = {Use.SHAPE: "shape", Use.NEXT: "next block"}
_FORK = {"shape": "point", "width": "0.04", "height": "0.04", "color": LINE, "label": ""}
_STRONG = "8"
_SHAPES_LISTED = 2
_MOST_APART = 40
"""The scopes of a longer overlay fold with their equals."""
_Colouring = Heat | Categories | Magnitudes | PrecisionColours


def compact(
    graph: Graph,
    depth: int | None,
    cost: str | None = None,
    named: Collection[str] = (),
) -> Picture:
    """Draw scopes as clusters or boxes, with their weights, and shapes on the edges."""
    costs = count_costs(fill_empty_branches(graph), {})
    cost = cost or (OVERLAY if graph.overlay else None)
    metric = metrics_of(costs).get(cost) if cost else None
    overlay = metric and metric.overlay
    apart = overlay.groups if overlay and len(overlay.groups) <= _MOST_APART else []
    folded = outline(costs.flat, depth, named, _shares(costs, metric), apart)
    palette = Palette.of(graph.walk())
    cost = cost or ("values" if has_values(costs.flat.nodes) else None)
    precisions = Precisions(costs, even_if_usual=cost == PRECISION)
    heat: _Colouring | None = None
    if cost in MEASURES:
        heat = Magnitudes(costs.flat, cost, palette)
    elif cost == PRECISION:
        heat = PrecisionColours(precisions)
    elif overlay and overlay.is_categorical:
        heat = Categories(overlay)
    elif cost:
        heat = Heat(metric or Metric(cost, {}), folded.parts, costs.sizes.dims)
    painter = _Painter(folded, palette, costs, heat, precisions)
    figures = [painter.figure(part, ()) for part in folded.parts]
    short = abbreviations(value.shape for link in folded.links for value in link.values)
    key = ", ".join(f"{initials} = {name}" for name, initials in short.items())
    arrows = _straightened(painter.arrows(folded.links, short))
    loop_starts = (painter.boxes[link.target] for link in folded.links if link.closes_loop)
    return Picture(
        graph={"ranksep": "0.14", "nodesep": "0.3", "newrank": "true"},
        node={"shape": "box", "style": "rounded,filled", "margin": "0.12,0.04", "height": "0.28"},
        edge={"arrowsize": "0.55"},
        figures=figures + (heat or painter.palette).legend(),
        arrows=arrows,
        first=[*loop_starts, *_joins(arrows)],
        edge_key=key,
    )


def _shares(costs: Costs, shown: Metric | None) -> dict[Node, float] | None:
    """Return each node's share of a time, or of the parameters plus the multiply-accumulates."""
    if shown and shown.name == TIME and shown.total:
        return {node: seconds / shown.total for node, seconds in shown.of.items()}
    whole = total(costs.of.values())
    if not (whole.parameters or whole.macs):
        return None
    products = whole.unknown_macs + sum(1 for cost in costs.of.values() if cost.macs)
    return {
        node: cost.parameters / (whole.parameters or 1)
        + (cost.macs / whole.macs if cost.macs else cost.unknown_macs / (products or 1))
        for node, cost in costs.of.items()
        if cost.parameters or cost.macs or cost.unknown_macs
    }


def _straightened(arrows: list[Arrow]) -> list[Arrow]:
    """Pull hardest on the edges of an unbranched flow."""
    fans = Counter(arrow.source for arrow in arrows)
    for arrow in arrows:
        if fans[arrow.source] == 1 and arrow.attrs.keys() <= {"arrowhead"}:
            arrow.attrs["weight"] = _STRONG
    return arrows


def _joins(arrows: list[Arrow]) -> list[Figure]:
    """Return the boxes where edges meet, the last first, to keep skip connections on the left.

    On the right of a cluster, `dot` would bend the labelled edges inside it.
    """
    counts = Counter(arrow.target for arrow in reversed(arrows))
    return [figure for figure, count in counts.items() if count > 1]


def _shapes(values: Iterable[Value], short: dict[str, str]) -> str:
    known = [value.shape for value in values if value.shape is not None]
    shapes = dict.fromkeys(format_briefly(shape, short) for shape in known)
    return ", ".join(shapes) if len(shapes) <= _SHAPES_LISTED else f"{len(known):,} tensors"


class _Painter:
    def __init__(
        self,
        folded: Outline,
        palette: Palette,
        costs: Costs,
        heat: _Colouring | None,
        precisions: Precisions,
    ) -> None:
        self._costs, self._heat, self._precisions = costs, heat, precisions
        self._shared = folded.shared
        self.palette = palette
        self.boxes: dict[Part, Figure] = {}
        self._frames: dict[Part, tuple[Figure, ...]] = {}
        """The frames around each box, from the outside in."""

    def figure(self, part: Part, around: tuple[Figure, ...]) -> Figure:
        words = caption(part, self._shared)
        repeats = f"{_TIMES}{part.repeats}" if part.repeats > 1 else ""
        heading = " ".join(filter(None, (words.title, words.kind, repeats)))
        if part.children:
            frame = Figure(_frame(part, words, len(around)), lines=(heading,), tooltip=[heading])
            frame.members = [self.figure(child, (*around, frame)) for child in part.children]
            return frame
        if precisions := self._precisions.among(part.nodes):
            words.notes.append(", ".join(precisions))
        kind = part.ops[0].kind if len(part.ops) == 1 or not part.is_scope else NodeKind.OP
        rows = [[cell(_heading(part, words, 11))]] if words.title else []
        rows += ([cell(text(note, size=9, colour=FAINT_INK))] for note in words.notes)
        attrs = self.palette.paint(part.nodes, kind, category(part)).attrs()
        lines = [heading, *words.notes]
        if self._heat and kind not in TERMINALS:
            attrs = self._heat.paint(part).attrs()
            rows += [[cell(text(note, size=10))]] if (note := self._heat.note(part)) else []
            lines.append(note)
        attrs["label"] = label(table(rows or [[cell("")]]))
        if kind in TERMINALS:
            attrs["style"] = "filled"
        if part.repeats > 1:
            attrs["peripheries"] = "2"
        figure = self.boxes[part] = Figure(attrs, lines=tuple(filter(None, lines)))
        cost = total(map(self._costs.of.__getitem__, part.nodes))
        figure.tooltip, figure.source = describe(part.ops, heading, cost), source_of(part.ops)
        self._frames[part] = around
        return figure

    def arrows(self, links: list[Link], short: dict[str, str]) -> list[Arrow]:
        """Draw the links. A tensor's shape is given once, on the first edge that carries it."""
        arrows: list[Arrow] = []
        labelled: set[Value] = set()
        for first, *others in self._bundles(links):
            source, words = self.boxes[first.source], _USE_LABELS.get(first.use, "")
            if first.use is Use.DATA and not labelled.issuperset(first.values):
                labelled.update(first.values)
                words = _shapes(first.values, short)
            targets = [self.boxes[link.target] for link in (first, *others)]
            if others:
                fork = self._fork([first, *others])
                arrows.append(Arrow(source, fork, words, {"arrowhead": "none"}))
                source, words = fork, ""
            attrs = _USES[first.use] | (_BACKWARD if first.closes_loop else {})
            arrows += (Arrow(source, each, words, dict(attrs)) for each in targets)
            if len(others) == 1:  # A branch and its skip connection: stand over the branch.
                arrows[-2].attrs["weight"] = _STRONG
        return arrows

    def _bundles(self, links: list[Link]) -> list[list[Link]]:
        """Bundle the links that take the same tensors into the same frame, to enter it as one."""
        bundles: dict[object, list[Link]] = defaultdict(list)
        for link in links:
            outside = self._frames[link.source]
            entered = next(
                (each for each in self._frames[link.target] if each not in outside), None
            )
            is_joinable = entered and link.use is Use.DATA and not link.closes_loop
            bundles[(entered, frozenset(link.values)) if is_joinable else link].append(link)
        return list(bundles.values())

    def _fork(self, bundle: list[Link]) -> Figure:
        """Add the dot at which a bundle parts, to the innermost frame around all its targets."""
        levels = zip(*(self._frames[link.target] for link in bundle), strict=False)
        common = [frames[0] for frames in levels if len(set(frames)) == 1]
        common[-1].members.insert(0, fork := Figure(_FORK, is_furniture=True))
        return fork


def _heading(part: Part, words: Caption, size: float) -> str:
    """Set the title, kind and count in cells of their own: Graphviz misplaces mixed fonts."""
    is_named = part.is_scope or part.stored or part.children or part.ops[0].kind in TERMINALS
    pieces = [text(words.title, size=size, bold=bool(is_named), italic=_is_found(part))]
    if words.kind:
        pieces.append(text(words.kind, size=size, colour=FAINT_INK))
    if part.repeats > 1:
        pieces.append(text(f"{_TIMES}{part.repeats}", size=size + 2, colour=INK, bold=True))
    if len(pieces) == 1:
        return pieces[0]
    first, *middle, last = pieces
    cells = [cell(first, align="right"), *map(cell, middle), cell(last, align="left")]
    return table([[cell("", width=5, height=1, fixedsize="true").join(cells)]])


def _is_found(part: Part) -> bool:
    return bool(part.role) and part.name.rpartition("/")[2].startswith(FOUND)


def _frame(part: Part, words: Caption, level: int) -> Attrs:
    is_repeated = part.repeats > 1
    return {
        "label": label(_heading(part, words, 10)),
        "labeljust": "l",
        "labelloc": "t",
        "peripheries": "1",
        "margin": "8",
        "style": "rounded,filled,dashed" if _is_found(part) else "rounded,filled",
        "fillcolor": FRAMES[level % len(FRAMES)],
        "color": LINE if is_repeated else FAINT_LINE,
        "penwidth": "1.5" if is_repeated else "0.7",
    }
