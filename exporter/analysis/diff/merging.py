"""Both graphs in one picture."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from exporter.analysis.diff.edits import Edit
from exporter.analysis.diff.indexed_graphs import DOWN, UNMATCHED, Sides
from exporter.ir import Graph, Mark, Node, Value
from exporter.ir.copying import copy_node


def merge(
    sides: Sides, partners: list[int], changed: Sequence[Edit]
) -> tuple[Graph, dict[Node, Node]]:
    """Return the second graph with the removed nodes put back, each edit marked, and the copies.

    Nodes that remain keep the operands that they have now. Where one read a removed node, it gets
    a control edge from it.
    """
    copies = {number: copy_node(sides.nodes[number]) for number in sides.after}
    following: defaultdict[int, list[Node]] = defaultdict(list)
    last_kept = UNMATCHED
    for number in sides.before:
        if partners[number] == UNMATCHED:
            copies[number] = copy_node(sides.nodes[number])
            following[last_kept].append(copies[number])
        else:
            last_kept = partners[number]
            copies[number] = copies[last_kept]
    old, new = ({sides.nodes[n]: copies[n] for n in side} for side in (sides.before, sides.after))
    for number in sides.after:
        _connect(sides.nodes[number], new)
        copies[number].mark = Mark.ADDED if partners[number] == UNMATCHED else None
    former: defaultdict[Node, dict[Node, None]] = defaultdict(dict)
    for number in sides.before:
        if partners[number] == UNMATCHED:
            _connect(sides.nodes[number], old)
            copies[number].mark = Mark.REMOVED
            for _, reader in sides.edges[DOWN][number]:
                if partners[reader] != UNMATCHED:
                    former[copies[reader]][copies[number]] = None
    for reader_copy, producers in former.items():
        reader_copy.control_inputs += tuple(producers)
    for edit in changed:
        new[edit.node].mark = Mark.CHANGED
        new[edit.node].attrs["changes"] = tuple(map(str, edit.details))
    nodes = following[UNMATCHED]
    for number in sides.after:
        nodes += (copies[number], *following.get(number, ()))
    return replace(sides.graphs[1], nodes=nodes), old | new


def _connect(node: Node, copies: dict[Node, Node]) -> None:
    copy = copies[node]
    copy.inputs = [value and _output(copies[value.producer], value) for value in node.inputs]
    copy.control_inputs = tuple(copies[each] for each in node.control_inputs)


def _output(producer: Node, like: Value) -> Value:
    """Return a node's output, giving back one that it has lost if a removed node read it."""
    for lost in like.producer.outputs[len(producer.outputs) : like.port + 1]:
        producer.add_output(lost.dtype, lost.shape)
    return producer.outputs[like.port]
