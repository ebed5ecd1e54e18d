"""From a matching to what people read: the additions, the removals and the changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from exporter.analysis.diff import compared_fields
from exporter.analysis.diff.indexed_graphs import CONTROL, DOWN, UNMATCHED, UP, Sides
from exporter.analysis.diff.matching import Matching
from exporter.ir import Attr, Graph, Mark, Node
from exporter.ir.attr_json import abridge, attrs_json
from exporter.ir.attrs import format_attr
from exporter.ir.learned_numbers import without_learned_numbers
from exporter.ir.tensors import format_shape


class Detail(NamedTuple):
    """One way in which a node changed. `None` stands for a setting or operand that is absent."""

    aspect: str
    """One of `op`, `setting`, `shape`, `dtype`, `layout` and `wiring`."""
    subject: str
    """Which setting, output or operand; empty where the node has only one such thing."""
    before: str | None
    after: str | None

    def __str__(self) -> str:
        title = self.subject if self.aspect in ("setting", "wiring") else self.aspect
        if self.subject and title != self.subject:
            title += f" of {self.subject}"
        before, after = ("(none)" if each is None else each for each in (self.before, self.after))
        return f"{title}: {before} -> {after}"


@dataclass(frozen=True, slots=True)
class Edit:
    """A node that was added, removed or changed."""

    path: str
    """The scope and name. Where nodes share those, each is numbered, as in `block/add#2`."""
    node: Node
    """As it is in the second graph or, if it was removed, as it was in the first."""
    weights: tuple[Node, ...] = ()
    """The weights and constants that came or went with it."""
    path_before: str | None = None
    """The path that a changed node had."""
    details: tuple[Detail, ...] = ()

    @property
    def op(self) -> str:
        """Return the node's op type."""
        return self.node.op


class _Paths:
    """Tells apart the nodes of one graph that have the same path."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __getitem__(self, node: Node) -> str:
        return self._numbered.get(node) or node.path

    @cached_property
    def _numbered(self) -> dict[Node, str]:
        namesakes: defaultdict[str, list[Node]] = defaultdict(list)
        for node in self._graph.nodes:
            namesakes[node.path].append(node)
        return {
            node: f"{path}#{number}"
            for path, nodes in namesakes.items()
            if nodes[1:]
            for number, node in enumerate(nodes, 1)
        }


def list_edits(sides: Sides, matching: Matching) -> dict[Mark, list[Edit]]:
    """Return the edits of each kind, in the order of the nodes."""
    were, are = map(_Paths, sides.graphs)
    return {
        Mark.REMOVED: _unmatched(sides, matching, sides.before, were),
        Mark.ADDED: _unmatched(sides, matching, sides.after, are),
        Mark.CHANGED: _changed(sides, matching, were, are),
    }


def _unmatched(sides: Sides, matching: Matching, side: range, paths: _Paths) -> list[Edit]:
    """Return one side's nodes that have no partner. Weights go with their first such reader."""
    partners, nodes = matching.partners, sides.nodes
    weights: defaultdict[int, list[Node]] = defaultdict(list)
    owners = []
    for number in side:
        if partners[number] == UNMATCHED:
            is_stored = nodes[number].kind.is_stored and not sides.edges[UP][number]
            readers = [reader for _, reader in sides.edges[DOWN][number]] if is_stored else []
            if readers and all(partners[reader] == UNMATCHED for reader in readers):
                weights[readers[0]].append(nodes[number])
            else:
                owners.append(number)
    return [Edit(paths[nodes[n]], nodes[n], tuple(weights.get(n, ()))) for n in owners]


def _changed(sides: Sides, matching: Matching, were: _Paths, are: _Paths) -> list[Edit]:
    edits = []
    shown = without_learned_numbers(Graph(nodes=sides.nodes)) if matching.changed else {}
    for number in sorted(matching.changed, key=matching.partners.__getitem__):
        partner = matching.partners[number]
        old, new = sides.nodes[number], sides.nodes[partner]
        is_same = sides.setup[number] == sides.setup[partner]
        details = [] if is_same else _setup(old, new, sides.native, shown)
        details += _types(old, new, sides.with_symbols)
        for slot in matching.rewired.get(number, ()):
            subject = "control inputs" if slot == CONTROL else f"input {slot}"
            details.append(Detail("wiring", subject, _read(old, slot, were), _read(new, slot, are)))
        if not details:  # All that is left of the label.
            roles = (", ".join(compared_fields.port_names(node)) or None for node in (old, new))
            details.append(Detail("wiring", "operands", *roles))
        edits.append(Edit(are[new], new, path_before=were[old], details=tuple(details)))
    return edits


def _setup(old: Node, new: Node, native: bool, shown: dict[Node, dict[str, Attr]]) -> list[Detail]:
    """`shown` has the attributes of the nodes whose own must not be spelled out."""
    details = []
    if compared_fields.operation(old) != compared_fields.operation(new):
        details.append(Detail("op", "", old.op, new.op))
    elif old.kind is not new.kind:
        details.append(Detail("op", "", f"{old.op} ({old.kind})", f"{new.op} ({new.kind})"))
    were, are = (compared_fields.settings(node, native) for node in (old, new))
    for key in sorted(were.keys() | are.keys()):
        was, now = ({key: each[key]} if key in each else {} for each in (were, are))
        if attrs_json(was) != attrs_json(now):
            for node, setting in ((old, was), (new, now)):
                if setting and node in shown:
                    setting[key] = shown[node][key]
            details.append(Detail("setting", key, *_spelled(was, now)))
    return details


def _spelled(*settings: dict[str, Attr]) -> list[str | None]:
    """Spell two values of a setting so that they look different, as `1` and `"1"` would not."""
    values = [[abridge(attr) for attr in each.values()] for each in settings]
    plain = [format_attr(each[0]) if each else None for each in values]
    if attrs_json(settings[0]) == attrs_json(settings[1]):
        return [plain[0], f"{plain[1]} with other values"]
    return plain if plain[0] != plain[1] else [repr(each[0]) for each in values]


def _types(old: Node, new: Node, with_symbols: bool) -> Iterator[Detail]:
    were, are = compared_fields.types(old, with_symbols), compared_fields.types(new, with_symbols)
    if len(were) != len(are):
        yield Detail("wiring", "outputs", str(len(were)), str(len(are)))
    for port, (was, now) in enumerate(zip(were, are, strict=False)):
        subject = f"output {port}" if len(are) > 1 else ""
        if was[0] != now[0]:
            yield Detail("dtype", subject, was[0] or "unknown", now[0] or "unknown")
        if was[1] != now[1]:
            shapes = (format_shape(node.outputs[port].shape) for node in (old, new))
            yield Detail("shape", subject, *shapes)
        if was[2] != now[2]:
            yield Detail("layout", subject, was[2], now[2])


def _read(node: Node, slot: int, paths: _Paths) -> str | None:
    """Spell what a node reads in one slot."""
    if slot == CONTROL:
        return ", ".join(paths[each] for each in node.control_inputs) or None
    if slot >= len(node.inputs) or (value := node.inputs[slot]) is None:
        return None
    path = paths[value.producer]
    return f"{path}:{value.port}" if len(value.producer.outputs) > 1 else path
