"""The graph's main flow: weights, literals and shape arithmetic ride on the ops that use them."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum

from exporter.ir import Category, Graph, Node, NodeKind, Value
from exporter.ir.copying import copy_node
from exporter.ir.tensors import is_small
from exporter.passes.untangle import in_flow_order, untangled_scopes

TERMINALS = (NodeKind.INPUT, NodeKind.OUTPUT)

_ARITHMETIC = (Category.MOVEMENT, Category.ELEMENTWISE, Category.REDUCTION)
_MOST_ORIGINS = 8
"""A node that draws on more weights and shapes does not ride, which keeps the work linear."""
_LONG_LIST = 4


class Use(StrEnum):
    """What one node takes from another."""

    DATA = "data"
    SHAPE = "shape"
    """The tensor's shape, and none of its elements."""
    CONTROL = "control"
    NEXT = "next"
    """The value that one of several identical blocks hands to the next."""


@dataclass(slots=True)
class Cargo:
    """What a node of the skeleton stands for, in nodes of the original graph."""

    own: list[Node]
    """The node itself, or the members of a list of inputs or outputs."""
    stored: tuple[Node, ...] = ()
    """The weights and large constants that it uses."""
    hidden: list[Node] = field(default_factory=list)
    """Its riders, and its twins in identical blocks. Each is listed by one node only."""
    signature: int = -1
    """Equal for nodes of the same op, settings, types and riders."""


@dataclass(slots=True)
class Skeleton:
    """A flat graph of copies, whose `input_names` hold the `Use` of each input."""

    graph: Graph
    cargo: dict[Node, Cargo]
    shared: set[Node]
    """The weights that several ops use."""


@dataclass(frozen=True, slots=True)
class _Rider:
    stored: tuple[Node, ...] = ()
    measured: tuple[Value, ...] = ()
    """The tensors whose shapes it is computed from."""


def build_skeleton(flat: Graph) -> Skeleton:
    """Return the skeleton of a graph without bodies, in scopes that fold without false cycles."""
    ordered = in_flow_order(flat.nodes)
    riders = _find_riders(ordered)
    counters = _counters(ordered, riders)
    skeleton = Skeleton(Graph(flat.name), {}, set())
    copies: dict[Node, Node] = {}
    values: dict[Value, Value] = {}
    for name, members in _groups([n for n in ordered if n not in riders and n not in counters]):
        copy = copy_node(members[0])
        copy.name = name
        for member in members[1:]:
            for value in member.outputs:
                copy.add_output(value.dtype, value.shape)
        originals = (value for member in members for value in member.outputs)
        values.update(zip(originals, copy.outputs, strict=True))
        copies.update(dict.fromkeys(members, copy))
        skeleton.graph.nodes.append(copy)
        skeleton.cargo[copy] = Cargo(members)
    for copy, cargo in skeleton.cargo.items():
        _connect(copy, cargo, riders, copies, values)
    for counter, layer in counters.items():
        skeleton.cargo[copies[layer]].hidden.append(counter)
    _load(skeleton, riders)
    _sign(skeleton, riders)
    _place(skeleton.graph.nodes, flat.native)
    return skeleton


def _find_riders(ordered: list[Node]) -> dict[Node, _Rider]:
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in ordered:
        for value in filter(None, node.inputs):
            readers[value.producer].append(node)
    riders: dict[Node, _Rider] = {}
    for node in ordered:
        hosts = readers.get(node)
        if not hosts or node.control_inputs or node.kind in TERMINALS:
            continue
        if any(h.kind is NodeKind.OUTPUT or node.mark not in (None, h.mark) for h in hosts):
            continue
        rider = _as_rider(node, riders)
        if rider and len(rider.stored) + len(rider.measured) <= _MOST_ORIGINS:
            riders[node] = rider
    return riders


def _as_rider(node: Node, riders: dict[Node, _Rider]) -> _Rider | None:
    operands = [value for value in node.inputs if value]
    small = all(is_small(value.shape) for value in node.outputs)
    if not operands:
        if node.kind is NodeKind.OP:
            return None
        return _Rider() if node.kind is NodeKind.CONSTANT and small else _Rider((node,))
    carried = [riders[value.producer] for value in operands if value.producer in riders]
    stored = tuple(dict.fromkeys(each for rider in carried for each in rider.stored))
    measured = tuple(dict.fromkeys(each for rider in carried for each in rider.measured))
    if len(carried) < len(operands):
        reads_shape = node.category is Category.SHAPE and all(map(_is_sizes, node.outputs))
        others = (value for value in operands if value.producer not in riders)
        return _Rider(stored, (*measured, *others)) if reads_shape else None
    if stored and not measured:  # It reads, casts, transposes or dequantises a weight.
        rides = node.category in (Category.MOVEMENT, Category.SHAPE, Category.OTHER)
    elif measured:
        rides = small and not stored and node.category in (*_ARITHMETIC, Category.SHAPE)
    else:
        rides = small and node.category is Category.MOVEMENT
    return _Rider(stored, measured) if rides and node.kind is NodeKind.OP else None


def _is_sizes(value: Value) -> bool:
    return "int" in (value.dtype or "int") and len(value.shape or ()) <= 1


def _counters(ordered: list[Node], riders: dict[Node, _Rider]) -> dict[Node, Node]:
    """Map each op that only updates a normalization's own buffer to that normalization."""
    read = {producer for node in ordered for producer in node.producers()}
    layers = {n.scope: n for n in ordered if n.scope and n.category is Category.NORMALIZATION}
    return {
        node: layers[node.scope]
        for node in ordered
        if node.category is Category.ELEMENTWISE and node.scope in layers
        if node.inputs and node not in read and node.mark in (None, layers[node.scope].mark)
        if all(each.kind is NodeKind.BUFFER and each in riders for each in node.producers())
    }


def _groups(nodes: list[Node]) -> list[tuple[str, list[Node]]]:
    """Name each node, and join the inputs or outputs of a list: `past.0.key`, `past.0.value`."""
    stems = {
        node: (node.kind, re.split(r"[./]|_?\d", node.path, maxsplit=1)[0])
        for node in nodes
        if node.kind in TERMINALS and not node.mark
    }
    lists: dict[tuple[NodeKind, str], list[Node]] = defaultdict(list)
    for node, stem in stems.items():
        lists[stem].append(node)
    groups = []
    for node in nodes:
        members = lists[stems[node]] if node in stems else []
        if len(members) < _LONG_LIST:
            groups.append((node.path if node.kind in TERMINALS else node.name or node.op, [node]))
        elif node is members[0]:
            groups.append((stems[node][1] or f"{node.kind}s", members))
    return groups


def _connect(
    copy: Node,
    cargo: Cargo,
    riders: dict[Node, _Rider],
    copies: dict[Node, Node],
    values: dict[Value, Value],
) -> None:
    uses: list[tuple[Value, Use]] = []
    stored: list[Node] = []
    controls: list[Node] = []
    for node in cargo.own:
        for value in filter(None, node.inputs):
            if rider := riders.get(value.producer):
                uses += ((each, Use.SHAPE) for each in rider.measured)
                stored += rider.stored
            else:
                uses.append((value, Use.DATA))
        for producer in node.control_inputs:
            rider = riders.get(producer)
            controls += (each.producer for each in rider.measured) if rider else (producer,)
    copy.inputs = [values[value] for value, _ in uses]
    copy.input_names = tuple(use for _, use in uses)
    copy.control_inputs = tuple(dict.fromkeys(copies[node] for node in controls))
    cargo.stored = tuple(dict.fromkeys(stored))


def _load(skeleton: Skeleton, riders: dict[Node, _Rider]) -> None:
    """Give each rider to the first node that needs it, and note the weights that several do."""
    waiting, used = set(riders), set[Node]()
    for cargo in skeleton.cargo.values():
        skeleton.shared.update(used.intersection(cargo.stored))
        used.update(cargo.stored)
        pending = [*cargo.own, *cargo.hidden]
        while pending:
            for producer in pending.pop().producers():
                if producer in waiting:
                    waiting.remove(producer)
                    cargo.hidden.append(producer)
                    pending.append(producer)


def _sign(skeleton: Skeleton, riders: dict[Node, _Rider]) -> None:
    """Give a number to what each node does. Names and `_notes` are not settings."""
    numbers: dict[object, int] = {}
    of_riders: dict[Node, int] = {}

    def sign(node: Node) -> int:
        is_weight = node.kind in (NodeKind.PARAMETER, NodeKind.BUFFER)
        settings = sorted(
            (key, repr(attr))  # Not the value itself, because 1 == 1.0 == True.
            for key, attr in node.attrs.items()
            if (key == "trainable" if is_weight else not key.startswith("_"))
        )
        operands = tuple(
            value and (value.dtype, value.shape, of_riders.get(value.producer))
            for value in node.inputs
        )
        ports = tuple(v.port for v in node.inputs if v and v.producer in of_riders)
        results = tuple((value.dtype, value.shape, value.layout) for value in node.outputs)
        identity = node.op, node.kind, node.device, node in skeleton.shared
        return numbers.setdefault((identity, *settings, operands, ports, results), len(numbers))

    for rider in riders:
        of_riders[rider] = sign(rider)
    for cargo in skeleton.cargo.values():
        cargo.signature = sign(cargo.own[0])


def _place(nodes: list[Node], native: bool) -> None:
    """Bring inputs and outputs to the top level, and each holder into the scope of its name."""
    occupied = {
        scope[:depth]
        for scope in {node.scope for node in nodes if node.kind not in TERMINALS}
        for depth in range(1, len(scope) + 1)
    }
    for node in nodes:
        if node.kind in TERMINALS:
            node.scope = ()
        elif (native or node.category is Category.CONTROL) and (*node.scope, node.name) in occupied:
            node.scope = (*node.scope, node.name)
    for node, scope in untangled_scopes(nodes).items():
        node.scope = scope
