"""The graph's main flow: each op with its auxiliary nodes hidden inside it.

Auxiliary nodes are weights, literals, shape arithmetic, quantisers, and the ops that only prepare
a weight.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum

from exporter.ir import Category, Graph, Node, NodeKind, Value
from exporter.ir.copying import copy_node
from exporter.ir.tensors import is_small
from exporter.passes.side_work import LONG_LIST, Flow, list_stem
from exporter.passes.structure.finding import Structure
from exporter.passes.structure.verbs import is_quantiser
from exporter.passes.untangle import in_flow_order, untangled_scopes

TERMINALS = (NodeKind.INPUT, NodeKind.OUTPUT)

_ARITHMETIC = (Category.MOVEMENT, Category.ELEMENTWISE, Category.REDUCTION)
_MOST_ORIGINS = 8
"""A node that draws on more weights and shapes is shown, which keeps the work linear."""


class Use(StrEnum):
    """What one node takes from another."""

    DATA = "data"
    SHAPE = "shape"
    """The tensor's shape, and none of its elements."""
    CONTROL = "control"
    NEXT = "next"
    """The value that one of several identical blocks hands to the next."""


@dataclass(slots=True)
class Contents:
    """What a node of the skeleton stands for, in nodes of the original graph."""

    own: list[Node]
    """The node itself, or the members of a list of inputs or outputs."""
    stored: tuple[Node, ...] = ()
    """The weights and large constants that it uses."""
    hidden: list[Node] = field(default_factory=list)
    """Its auxiliary nodes, and its twins in identical blocks. Each is listed by one node only."""


@dataclass(slots=True)
class Skeleton:
    """A flat graph of copies, whose `input_names` hold the `Use` of each input."""

    graph: Graph
    contents: dict[Node, Contents]
    shared: set[Node]
    """The weights that several ops use."""
    flow: Flow
    """That of the original graph."""


@dataclass(frozen=True, slots=True)
class _Auxiliary:
    stored: tuple[Node, ...] = ()
    measured: tuple[Value, ...] = ()
    """The tensors whose shapes it is computed from."""


def build_skeleton(flat: Graph, structure: Structure) -> Skeleton:
    """Return the skeleton of a graph without bodies, in scopes that fold without false cycles."""
    ordered = in_flow_order(flat.nodes)
    auxiliaries = _find_auxiliaries(ordered)
    counters = _counters(ordered, auxiliaries)
    passed = _quantisers(ordered, auxiliaries) if structure.flow.main else {}
    skeleton = Skeleton(Graph(flat.name), {}, set(), structure.flow)
    copies: dict[Node, Node] = {}
    values: dict[Value, Value] = {}
    for name, members in _groups(
        [n for n in ordered if n not in auxiliaries and n not in counters and n not in passed]
    ):
        copy = copy_node(members[0])
        copy.name, copy.scope = name, structure.scopes[members[0]]
        for member in members[1:]:
            for value in member.outputs:
                copy.add_output(value.dtype, value.shape)
        originals = (value for member in members for value in member.outputs)
        values.update(zip(originals, copy.outputs, strict=True))
        copies.update(dict.fromkeys(members, copy))
        skeleton.graph.nodes.append(copy)
        skeleton.contents[copy] = Contents(members)
    for quantiser, source in passed.items():
        values.update(dict.fromkeys(quantiser.outputs, values[source]))
        copies[quantiser] = copies[source.producer]
        skeleton.contents[copies[quantiser]].hidden.append(quantiser)
    for copy, contents in skeleton.contents.items():
        _connect(copy, contents, auxiliaries, copies, values)
    for counter, layer in counters.items():
        skeleton.contents[copies[layer]].hidden.append(counter)
    _hide(skeleton, auxiliaries)
    _place(skeleton.graph.nodes)
    return skeleton


def _find_auxiliaries(ordered: list[Node]) -> dict[Node, _Auxiliary]:
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in ordered:
        for value in filter(None, node.inputs):
            readers[value.producer].append(node)
    auxiliaries: dict[Node, _Auxiliary] = {}
    for node in ordered:
        consumers = readers.get(node)
        if not consumers or node.control_inputs or node.kind in TERMINALS:
            continue
        if any(n.kind is NodeKind.OUTPUT or node.mark not in (None, n.mark) for n in consumers):
            continue
        auxiliary = _as_auxiliary(node, auxiliaries)
        if auxiliary and len(auxiliary.stored) + len(auxiliary.measured) <= _MOST_ORIGINS:
            auxiliaries[node] = auxiliary
    return auxiliaries


def _as_auxiliary(node: Node, auxiliaries: dict[Node, _Auxiliary]) -> _Auxiliary | None:
    operands = [value for value in node.inputs if value]
    small = all(is_small(value.shape) for value in node.outputs)
    if not operands:
        if node.kind is NodeKind.OP:
            return None
        return _Auxiliary() if node.kind is NodeKind.CONSTANT and small else _Auxiliary((node,))
    upstream = [auxiliaries[value.producer] for value in operands if value.producer in auxiliaries]
    stored = tuple(dict.fromkeys(each for auxiliary in upstream for each in auxiliary.stored))
    measured = tuple(dict.fromkeys(each for auxiliary in upstream for each in auxiliary.measured))
    if len(upstream) < len(operands):
        reads_shape = node.category is Category.SHAPE and all(map(_is_sizes, node.outputs))
        others = (value for value in operands if value.producer not in auxiliaries)
        return _Auxiliary(stored, (*measured, *others)) if reads_shape else None
    if stored and not measured:  # It reads, casts, transposes or dequantises a weight.
        kinds = (Category.MOVEMENT, Category.SHAPE, Category.OTHER)
        is_hidden = node.category in kinds or is_quantiser(node)
    elif measured:
        is_hidden = small and not stored and node.category in (*_ARITHMETIC, Category.SHAPE)
    else:
        is_hidden = node.category is Category.MOVEMENT
    return _Auxiliary(stored, measured) if is_hidden and node.kind is NodeKind.OP else None


def _is_sizes(value: Value) -> bool:
    return "int" in (value.dtype or "int") and len(value.shape or ()) <= 1


def _quantisers(ordered: list[Node], auxiliaries: dict[Node, _Auxiliary]) -> dict[Node, Value]:
    """Map each op that only quantises or dequantises an activation to that activation."""
    found: dict[Node, Value] = {}
    earlier: set[Node] = set()
    for node in ordered:
        if (
            node not in auxiliaries
            and is_quantiser(node)
            and not (node.mark or node.control_inputs)
        ):
            data, *settings = filter(None, node.inputs)
            known = (auxiliaries.get(each.producer) for each in settings)
            if data.producer in earlier and all(each and not each.measured for each in known):
                found[node] = data
        if node not in auxiliaries:
            earlier.add(node)
    return found


def _counters(ordered: list[Node], auxiliaries: dict[Node, _Auxiliary]) -> dict[Node, Node]:
    """Map each op that only updates a normalization's own buffer to that normalization."""
    read = {producer for node in ordered for producer in node.producers()}
    layers = {n.scope: n for n in ordered if n.scope and n.category is Category.NORMALIZATION}
    return {
        node: layers[node.scope]
        for node in ordered
        if node.category is Category.ELEMENTWISE and node.scope in layers
        if node.inputs and node not in read and node.mark in (None, layers[node.scope].mark)
        if all(each.kind is NodeKind.BUFFER and each in auxiliaries for each in node.producers())
    }


def _groups(nodes: list[Node]) -> list[tuple[str, list[Node]]]:
    """Name each node, and join the inputs or outputs of a list: `past.0.key`, `past.0.value`."""
    stems = {
        node: (node.kind, list_stem(node.path))
        for node in nodes
        if node.kind in TERMINALS and not node.mark
    }
    lists: dict[tuple[NodeKind, str], list[Node]] = defaultdict(list)
    for node, stem in stems.items():
        lists[stem].append(node)
    groups = []
    for node in nodes:
        members = lists[stems[node]] if node in stems else []
        if len(members) < LONG_LIST:
            groups.append((node.path if node.kind in TERMINALS else node.name or node.op, [node]))
        elif node is members[0]:
            groups.append((stems[node][1] or f"{node.kind}s", members))
    return groups


def _connect(
    copy: Node,
    contents: Contents,
    auxiliaries: dict[Node, _Auxiliary],
    copies: dict[Node, Node],
    values: dict[Value, Value],
) -> None:
    uses: list[tuple[Value, Use]] = []
    stored: list[Node] = []
    controls: list[Node] = []
    for node in contents.own:
        for value in filter(None, node.inputs):
            if auxiliary := auxiliaries.get(value.producer):
                uses += ((each, Use.SHAPE) for each in auxiliary.measured)
                stored += auxiliary.stored
            else:
                uses.append((value, Use.DATA))
        for producer in node.control_inputs:
            auxiliary = auxiliaries.get(producer)
            controls += (each.producer for each in auxiliary.measured) if auxiliary else (producer,)
    copy.inputs = [values[value] for value, _ in uses]
    copy.input_names = tuple(use for _, use in uses)
    copy.control_inputs = tuple(dict.fromkeys(copies[node] for node in controls))
    contents.stored = tuple(dict.fromkeys(stored))


def _hide(skeleton: Skeleton, auxiliaries: dict[Node, _Auxiliary]) -> None:
    """Hide each auxiliary node in the first that needs it, and note the shared weights."""
    waiting, used = set(auxiliaries), set[Node]()
    for contents in skeleton.contents.values():
        skeleton.shared.update(used.intersection(contents.stored))
        used.update(contents.stored)
        pending = [*contents.own, *contents.hidden]
        while pending:
            for producer in pending.pop().producers():
                if producer in waiting:
                    waiting.remove(producer)
                    contents.hidden.append(producer)
                    pending.append(producer)


def _place(nodes: list[Node]) -> None:
    """Bring inputs and outputs to the top level, and take apart the scopes that are tangled."""
    for node in nodes:
        if node.kind in TERMINALS:
            node.scope = ()
    for node, scope in untangled_scopes(nodes).items():
        node.scope = scope
