"""What a TensorFlow graph learns and runs, beyond what each op says for itself."""

from __future__ import annotations

from collections import defaultdict

from exporter import ops
from exporter.ir import Graph, Node, Value
from exporter.ir.algorithms import dependency_order, reached_from, readers_of
from exporter.readers.tensorflow.ops import TABLE

_FRAME_STEPS = {"Enter": 1, "RefEnter": 1, "Exit": -1, "RefExit": -1}
_DEEPEST = 8
"""Frames nest no deeper than this, unless a damaged graph enters one again and again."""
_SWITCHES, _MERGES = ("Switch", "RefSwitch", "_SwitchN"), ("Merge", "RefMerge")
_Side = tuple[Value, int]
"""The test of a `Switch`, and one of its outputs."""


def add_work(graph: Graph) -> None:
    """Say how each node is counted."""
    TABLE.add_work(graph)
    ops.mark_constant_weights(graph, TABLE)
    ops.mark_state(graph, TABLE)
    for each in graph.graphs():
        _leave_out_pruned(each)
        if any(node.op in _SWITCHES for node in each.nodes):
            _leave_out_frames(each)
            _count_one_branch(each)


def _leave_out_pruned(graph: Graph) -> None:
    """Count nothing for a function's unread products, which TensorFlow prunes.

    Keras traces one such step ahead of each recurrent loop, to learn its shapes.
    """
    if graph.outputs:
        ends = (node for node in graph.nodes if node.bodies or not node.outputs)
        needed = reached_from(ends, Node.producers)
        for node in graph.nodes:
            if node not in needed and node.work and node.work.macs:
                ops.amend(node, macs="0")


def _leave_out_frames(graph: Graph) -> None:
    """Leave out what runs in a loop of version 1, which is a cycle and has no body."""
    pending = [(node, 1) for node in graph.nodes if _FRAME_STEPS.get(node.op) == 1]
    readers = readers_of(graph.nodes, Node.producers)
    depths: dict[Node, int] = {}
    while pending:
        node, depth = pending.pop()
        if depths.get(node, 0) < min(depth, _DEEPEST):
            depths[node] = depth
            if node.work and node.work.macs:
                node.work = ops.uncounted("a loop's trip count is unknown")
            pending += ((each, depth + _FRAME_STEPS.get(each.op, 0)) for each in readers[node])


def _count_one_branch(graph: Graph) -> None:
    """Find the branches of version 1: all that follows one side of a `Switch`, up to a `Merge`."""
    under: dict[Node, frozenset[_Side]] = {}
    choices: defaultdict[Value, defaultdict[int, list[Node]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for node in dependency_order(graph.nodes, Node.producers):
        edges = [under.get(each, frozenset()) for each in node.control_inputs]
        for value in filter(None, node.inputs):
            source = value.producer
            test = source.inputs[-1] if source.op in _SWITCHES and source.inputs else None
            is_choice = test and test.producer.op != "LoopCond"
            side = [(TABLE.source_of(test), value.port)] if test and is_choice else []
            edges.append(under.get(source, frozenset()).union(side))
        join = frozenset.intersection if node.op in _MERGES else frozenset.union
        sides = join(*edges) if edges else frozenset()
        under[node] = sides if len(sides) <= _DEEPEST else frozenset()
        for test, port in sides:
            choices[test][port].append(node)
    for branches in reversed(choices.values()):  # The inner ones first.
        ops.count_costliest(branches.values())
