"""Finds the nodes and scopes that the user's own figures are for."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from exporter.errors import UsageError
from exporter.ir import Graph, Node, NodeKind
from exporter.passes.structure.finding import Structure, find_structure
from exporter.passes.structure.lookup import find_scopes, plain_path


class Entry(NamedTuple):
    """One of the user's figures."""

    name: str
    value: float | str
    size: int
    """How many nodes it is for."""


class Overlay:
    """A scope's own number stands for it. Without one, it has the sum of those inside it."""

    def __init__(self, flat: Graph) -> None:
        self.is_categorical = any(isinstance(each, str) for each in flat.overlay.values())
        self.entries_of: dict[Node, list[Entry]] = defaultdict(list)
        """Those that a node is in, the outermost first."""
        matches = sorted(_matches(flat), key=lambda each: -len(each[1]))
        self.groups = [nodes for _, nodes in matches]
        for name, nodes in matches:
            entry = Entry(name, flat.overlay[name], len(nodes))
            for node in nodes:
                self.entries_of[node].append(entry)

    def among(self, nodes: Collection[Node]) -> float:
        """Return the sum of the numbers that are for nothing but these nodes."""
        return sum(x.value for x in self.inside(nodes) if not isinstance(x.value, str))

    def inside(self, nodes: Collection[Node]) -> list[Entry]:
        """Return the outermost entries that are for nothing but these nodes."""
        chains = list(filter(None, map(self.entries_of.get, nodes)))
        counts = Counter(entry for chain in chains for entry in chain)
        whole = (next((x for x in chain if counts[x] == x.size), None) for chain in chains)
        return list(filter(None, dict.fromkeys(whole)))

    def around(self, nodes: Collection[Node]) -> list[Entry]:
        """Return the innermost entry of each of these nodes, once."""
        return list(dict.fromkeys(x[-1] for x in map(self.entries_of.get, nodes) if x))

    def label(self, nodes: Collection[Node]) -> list[str]:
        """Return the categories that these nodes have."""
        return list(dict.fromkeys(x.value for x in self.around(nodes) if isinstance(x.value, str)))


def _matches(flat: Graph) -> Iterator[tuple[str, list[Node]]]:
    """Yield each name's nodes. A scope is its ops, since views put weights in various places."""
    index: dict[str, list[Node]] = defaultdict(list)
    for node in flat.nodes:
        scopes = ("/".join(node.scope[: depth + 1]) for depth in range(len(node.scope)))
        for name in {plain_path(x) for x in (*scopes, node.path, node.original_name) if x}:
            index[name].append(node)
    structure: Structure | None = None
    for name in flat.overlay:
        if not (nodes := index.get(plain_path(name))):
            structure = structure or find_structure(flat)
            nodes = _found(flat, structure, name)
        yield name, [node for node in nodes if node.kind is NodeKind.OP] or nodes


def _found(flat: Graph, structure: Structure, name: str) -> list[Node]:
    """Look among the scopes that we found, and the names of tensors."""
    if made := [x for x in flat.nodes if any(value.name == name for value in x.outputs)]:
        return made
    try:
        return [node for box in find_scopes(structure, name) for node in box.leaves()]
    except UsageError as error:
        if str(error).startswith("Several"):
            raise
    known = dict.fromkeys("/".join(path) for path, _ in structure.walk() if path)
    known |= dict.fromkeys(node.path for node in flat.nodes)
    near = get_close_matches(name[:200], list(known)[:20000], cutoff=0.5)
    advice = f"Did you mean {' or '.join(map(repr, near))}?" if near else "`summary` lists them."
    raise UsageError(f"The overlay names {name[:200]!r}, which is no node or scope. {advice}")
