"""A stretch of one scope's main flow, while we work out whether it deserves a box."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from exporter.ir import Category, Node, Shape
from exporter.ir.dims import Dim
from exporter.passes.boxes.tree import Box


@dataclass(slots=True, eq=False)
class Group:
    """A layer, or layers in a row.

    Layers are numbered so that each reads only earlier ones. A group has all those from its
    `first` to its `last`, which is why no box of ours can make a cycle.
    """

    name: str
    role: str
    first: int
    last: int
    ops: list[Node]
    """Those of the main flow."""
    products: list[Node]
    resolution: Dim | Shape = None
    """The length of one axis of its result that is neither the batch nor the channels.

    Where that is unknown, the whole shape stands in for it.
    """
    members: list[Group] = field(default_factory=list)
    depth: int = 0
    """How many levels of members it has."""
    boxes: list[Box] = field(default_factory=list)
    """A layer's children of the scope."""
    lead: Node | None = None
    """The op that tells most about a layer."""
    reads: Sequence[int] = ()
    """The layers whose data a layer takes. Number 0 stands for all that enters the scope."""
    parent: Group | None = None
    before: list[Box] = field(default_factory=list)
    """Side work that goes just in front of it."""

    @property
    def is_block(self) -> bool:
        """Tell a group of several products from a layer. A module of the model can be either."""
        return len(self.products) > 1

    def has(self, category: Category) -> bool:
        """Tell whether any product is of a kind."""
        return any(node.category is category for node in self.products)


def gather(name: str, role: str, members: list[Group]) -> Group:
    """Return the group of some others that are in a row."""
    ops = [node for each in members for node in each.ops]
    products = [node for each in members for node in each.products]
    first, last = members[0].first, members[-1]
    depth = 1 + max(each.depth for each in members)
    return Group(name, role, first, last.last, ops, products, last.resolution, members, depth)
