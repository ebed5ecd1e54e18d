"""The tree of boxes, and the data flow among the children of each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from exporter.ir import Category, Graph, Node, NodeKind
from exporter.ir.algorithms import dependency_order, on_a_cycle

READS = attrgetter("reads")
FOUND = "."
"""What begins the name of a scope that is ours, and not the model's."""


@dataclass(slots=True, eq=False)
class Box:
    """One node, or a scope of boxes."""

    name: str
    node: Node | None = None
    is_namesake: bool = False
    """Whether the scope around this node is named after it, as a loop's is."""
    children: list[Box] = field(default_factory=list)
    reads: dict[Box, None] = field(default_factory=dict)
    """The siblings that anything in this box reads, as an ordered set."""
    role: str = ""
    """What a scope that we made is, such as `residual`. The model's own scopes have none."""

    @property
    def kind(self) -> NodeKind | None:
        """Return the node's kind; a scope has none."""
        return self.node.kind if self.node else None

    def scopes(self) -> Iterator[Box]:
        """Yield this scope and those below. Each may be rearranged before the next is taken."""
        pending = [self]
        while pending:
            scope = pending.pop()
            yield scope
            pending.extend(child for child in scope.children if child.children)

    def leaves(self) -> list[Node]:
        """Return the nodes in this box, in an order that depends only on the tree's form."""
        boxes = [self]
        for box in boxes:  # The list grows as we go.
            boxes += box.children
        return [box.node for box in boxes if box.node]

    def shown(self) -> list[Box]:
        """Return the children that take up room: constants are drawn on their readers."""
        constant = NodeKind.CONSTANT
        return [box for box in self.children if not (box.node and box.node.kind is constant)]


def build_tree(graph: Graph, moved: Mapping[Node, tuple[str, ...]] | None = None) -> Box:
    """Return the root box of a graph without bodies. Children keep the graph's order.

    A node that holds bodies, or any in a TensorFlow graph, moves into the scope of its name.
    `moved` gives every node another scope.
    """
    root = Box("")
    chains: dict[tuple[str, ...], tuple[Box, ...]] = {(): (root,)}
    scopes = set(moved.values()) if moved else {node.scope for node in graph.nodes}
    vacant = {scope[:depth] for scope in scopes for depth in range(1, len(scope) + 1)}
    places: dict[Node, tuple[tuple[Box, ...], Box]] = {}
    for node in graph.nodes:
        scope, leaf = moved[node] if moved else node.scope, Box(node.name, node)
        may_move = node.name and (graph.native or node.category is Category.CONTROL)
        if may_move and (*scope, node.name) in vacant:
            scope, leaf.is_namesake = (*scope, node.name), True
            vacant.remove(scope)
        if scope not in chains:
            _open_scopes(scope, chains)
        chains[scope][-1].children.append(leaf)
        places[node] = chains[scope], leaf
    for node, (chain, leaf) in places.items():
        for producer in node.producers():
            other_chain, other = places[producer]
            if other_chain is not chain:
                pairs = zip((*chain, leaf), (*other_chain, other), strict=False)
                reader, read = next((a, b) for a, b in pairs if a is not b)
                reader.reads[read] = None
            elif other is not leaf:
                leaf.reads[other] = None
    return root


def _open_scopes(scope: tuple[str, ...], chains: dict[tuple[str, ...], tuple[Box, ...]]) -> None:
    for depth in range(1, len(scope) + 1):
        if scope[:depth] not in chains:
            outer, box = chains[scope[: depth - 1]], Box(scope[depth - 1])
            outer[-1].children.append(box)
            chains[scope[:depth]] = (*outer, box)


def enclose(scope: Box, groups: Sequence[Box]) -> None:
    """Replace children of a scope by new boxes that hold them, and redirect the flow.

    The new boxes may hold further new ones.
    """
    if not groups:
        return
    old = set(scope.children)
    chains: dict[Box, tuple[Box, ...]] = {}
    pending: list[tuple[Box, ...]] = [(group,) for group in groups]
    for chain in pending:  # The list grows as we go.
        for member in chain[-1].children:
            if member in old:
                chains[member] = chain
            else:
                pending.append((*chain, member))
    for child in scope.children:
        chain = chains.get(child, ())
        reads, child.reads = child.reads, {}
        for read in reads:
            if (other := chains.get(read, ())) is chain:
                child.reads[read] = None
                continue
            for ours, theirs in zip((*chain, child), (*other, read), strict=False):
                if ours is not theirs:
                    ours.reads[theirs] = None
                    break
    tops = [chains[child][0] if child in chains else child for child in scope.children]
    scope.children = list(dict.fromkeys(tops))


def has_cycle(scope: Box) -> bool:
    """Tell whether the flow comes back to one of a scope's children."""
    return on_a_cycle(dependency_order(scope.children, READS), READS) is not None


def flow_order(boxes: Sequence[Box]) -> list[Box]:
    """Order siblings so that each follows what it reads, as far as cycles allow.

    The given order is kept where it can be, but a box that reads nothing, such as a weight,
    waits until its first reader needs it.
    """
    waiting = {read for box in boxes for read in box.reads if not read.reads}
    return dependency_order([*(box for box in boxes if box not in waiting), *boxes], READS)
