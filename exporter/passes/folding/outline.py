"""The outline of a graph: nested parts and the links between them, few enough for one picture."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from exporter.ir import Graph, Node, NodeKind, Value
from exporter.ir.graph import common_scope
from exporter.passes.boxes.split import Capacity, split
from exporter.passes.boxes.tree import Box, build_tree, enclose, flow_order
from exporter.passes.folding.branches import fill_empty_branches
from exporter.passes.folding.minor import box_minor_work
from exporter.passes.folding.opening import Tree, open_marked, open_to_depth, open_to_fit
from exporter.passes.folding.repeats import collapse_repeats
from exporter.passes.folding.skeleton import TERMINALS, Skeleton, Use, build_skeleton
from exporter.passes.inline import inline
from exporter.passes.side_work import LAYERS
from exporter.passes.structure.boxing import LAYER, SIDE_WORK
from exporter.passes.structure.finding import Structure, find_structure, module_class
from exporter.passes.structure.lookup import find_scopes

_PART = re.compile(r" \(part \d+\)$")
_ONE_SCOPE = Capacity(children=40, span=600, stretch=20)


@dataclass(slots=True, eq=False)
class Part:
    """A box, or a frame around other parts. Its nodes are those of the graph, bodies opened."""

    name: str
    """Empty for minor work."""
    children: list[Part] = field(default_factory=list)
    repeats: int = 1
    """How many identical blocks in a row it stands for."""
    ops: list[Node] = field(default_factory=list)
    """The main nodes of one such block, in the order of the flow."""
    stored: list[Node] = field(default_factory=list)
    """The weights and large constants that one such block uses, with all the repeats within it."""
    reuses_weights: bool = False
    """Whether the other blocks have no weights but those, as when one block is called again."""
    nodes: list[Node] = field(default_factory=list)
    """All that a box stands for, in every repeat. Each node of the graph is in exactly one box."""
    is_scope: bool = False
    """Whether it is a scope of the structure, rather than a node or a group for the picture."""
    role: str = ""
    """What it is, if it is a scope that we found."""
    module: str = ""
    """The class of the module that it is, if that is known."""


@dataclass(slots=True, eq=False)
class Link:
    """All the edges from one box to another."""

    source: Part
    target: Part
    use: Use
    values: dict[Value, None] = field(default_factory=dict)
    closes_loop: bool = True
    """Whether every one of the edges runs against the flow."""


@dataclass(frozen=True, slots=True)
class Outline:
    """The top-level parts of a graph, and the links among all its boxes."""

    parts: list[Part]
    links: list[Link]
    shared: set[Node]
    """The weights that several ops use."""


def outline(
    graph: Graph,
    depth: int | None = None,
    named: Collection[str] = (),
    shares: Mapping[Node, float] | None = None,
    apart: Collection[Collection[Node]] = (),
) -> Outline:
    """Fold a graph to a depth. Without one, open what holds marks or else what matters most.

    The scopes that are `named` open in any case. `shares` has each node's part of the costs.
    The scope of each group of nodes in `apart` is in sight, and does not fold with its equals.
    """
    flat = inline(fill_empty_branches(graph))
    structure = find_structure(flat)
    skeleton = build_skeleton(flat, structure)
    nodes = skeleton.graph.nodes
    root = build_tree(skeleton.graph)
    origins = _origins(root, structure, skeleton)
    scopes = set(root.scopes())
    wanted = {box for name in named for box in find_scopes(structure, name)}
    paths = {common_scope(map(structure.scopes.__getitem__, group)) for group in apart}
    shown = wanted | {box for path, box in structure.walk() if path and path in paths}
    kept = _around(root, {box for box in scopes if origins.get(box) in shown})
    if depth == 0:
        inner = [box for box in root.children if box.kind not in TERMINALS]
        enclose(root, [Box(graph.name or "model", children=inner)])
    repeats, dropped = collapse_repeats(root, skeleton, origins, structure.forms, kept)
    minor = box_minor_work(root, skeleton)
    if shares is None:
        shares = {n: 1 for n in flat.nodes if n.category in LAYERS or n.kind is NodeKind.PARAMETER}
    classes = {box: module_class(origin) for box, origin in origins.items() if box.children}
    tree = Tree(root, skeleton, repeats, minor, shares, classes)
    if depth is None:
        split(root, _ONE_SCOPE)
    asked = {x for x in kept if origins.get(x) in wanted or not kept.isdisjoint(x.children)}
    asked = _around(root, asked)
    if depth is not None:
        opened = open_to_depth(tree, depth) | asked
    elif any(node.mark for node in nodes):
        opened = open_marked(tree) | asked
    else:
        opened = open_to_fit(tree, asked)
    builder = _PartBuilder(tree, opened, scopes, dropped)
    parts = [builder.part(box) for box in flow_order(root.children)]
    return Outline(parts, _links(skeleton, builder.places), skeleton.shared)


def _around(root: Box, boxes: set[Box]) -> set[Box]:
    """Return some scopes with all those that hold them."""
    found = set(boxes)
    for scope in reversed(list(root.scopes())):
        if not found.isdisjoint(scope.children):
            found.add(scope)
    return found


def _origins(root: Box, structure: Structure, skeleton: Skeleton) -> dict[Box, Box]:
    """Map the skeleton's boxes to the structure's, and give them their roles."""
    leaves = {box.node: box for scope in structure.root.scopes() for box in scope.children}
    origins = {root: structure.root}
    for scope in root.scopes():
        inside = (
            [box for box in origins[scope].children if box.children] if scope in origins else []
        )
        # Untangling joins a list's name to that of an item, or cuts a scope into parts.
        named = {f"{box.name}.{x.name}": x for box in inside for x in box.children if x.children}
        named |= {box.name: box for box in inside}
        for box in scope.children:
            if box.node:
                origins[box] = leaves[skeleton.contents[box.node].own[0]]
            elif origin := named.get(box.name) or named.get(_PART.sub("", box.name)):
                origins[box], box.role = origin, origin.role
    return origins


class _PartBuilder:
    def __init__(
        self,
        tree: Tree,
        opened: set[Box],
        scopes: set[Box],
        dropped: dict[Box, list[Node]],
    ) -> None:
        self._dropped = dropped
        self._tree, self._opened, self._scopes = tree, opened, scopes
        self._order = {node: index for index, node in enumerate(tree.skeleton.graph.nodes)}
        self.places: dict[Node, Part] = {}

    def part(self, box: Box) -> Part:
        """Return a box's part. A scope around nothing but another shares its frame and title."""
        names, repeats = [box.name], self._tree.repeats.get(box, 1)
        of_others = set(self._dropped.get(box, ()))
        while len(box.children) == 1 and box.children[0].children:
            if box.children[0].role in (LAYER, SIDE_WORK) and box in self._scopes:
                break
            outer, box = box, box.children[0]
            if outer.role in ("loop", "blocks", "layers") and box in self._tree.repeats:
                names.pop()
            if outer not in self._tree.repeats:
                names.append(box.name)
            repeats *= self._tree.repeats.get(box, 1)
            of_others.update(self._dropped.get(box, ()))
        part = Part("/".join(filter(None, names)), repeats=repeats, is_scope=box in self._scopes)
        part.role, part.module = box.role, self._tree.classes.get(box, "")
        nodes = sorted(box.leaves(), key=self._order.__getitem__)
        contents = [self._tree.skeleton.contents[node] for node in nodes]
        part.ops = [node for each in contents for node in each.own]
        stored = [node for each in contents for node in each.stored]
        for inner in box.scopes():
            stored += self._dropped.get(inner, ()) if inner is not box else ()
        part.stored = list(dict.fromkeys(stored))
        part.reuses_weights = repeats > 1 and of_others.issubset(stored)
        if box in self._opened:
            part.children = [self.part(child) for child in flow_order(box.children)]
        else:
            part.nodes = [node for each in contents for node in (*each.own, *each.hidden)]
            self.places.update(dict.fromkeys(nodes, part))
        return part


def _links(skeleton: Skeleton, places: dict[Node, Part]) -> list[Link]:
    """Join the boxes. Where data flows anyway, a shape or an order that goes along is left out."""
    links: dict[tuple[Part, Part, Use], Link] = {}
    earlier: set[Node] = set()
    for node in skeleton.graph.nodes:
        uses = zip(node.inputs, node.input_names, strict=True)
        edges: list[tuple[Node, Use, Value | None]] = [
            (value.producer, Use(use), value) for value, use in uses if value
        ]
        edges += ((producer, Use.CONTROL, None) for producer in node.control_inputs)
        for producer, use, value in edges:
            key = places[producer], places[node], use
            if key[0] is not key[1] or (producer is node and use is not Use.NEXT):
                link = links.setdefault(key, Link(*key))
                link.closes_loop &= producer not in earlier
                if value:
                    link.values[value] = None
        earlier.add(node)
    return [
        link
        for link in links.values()
        if link.use in (Use.DATA, Use.NEXT) or (link.source, link.target, Use.DATA) not in links
    ]
