"""Puts nodes in the order of their data flow, which ONNX demands but runtimes do not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx import GraphProto, NodeProto

from exporter.errors import MalformedError
from exporter.readers.onnx.protos import graphs_in, text


def in_order(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """Yield the nodes, each after those that it reads and otherwise in their own order."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in node.output:
            producers.setdefault(name, index)
    producers.pop("", None)

    def needs(index: int) -> Iterator[int]:
        return (producers[name] for name in _reads(nodes[index]) if name in producers)

    started, finished = bytearray(len(nodes)), bytearray(len(nodes))
    for first in range(len(nodes)):
        path = [] if started[first] else [(first, needs(first))]
        while path:
            index, waiting = path[-1]
            started[index] = True
            needed = next((each for each in waiting if not finished[each]), None)
            if needed is None:
                finished[index] = True
                path.pop()
                yield nodes[index]
            elif started[needed]:
                name = text(nodes[needed].name or nodes[needed].op_type)
                raise MalformedError(f"node {name!r} depends on its own output")
            else:
                path.append((needed, needs(needed)))


def _reads(node: NodeProto) -> list[str]:
    """Return the names that a node reads, those that its sub-graphs capture included."""
    names = list(node.input)
    for attribute in node.attribute:
        for graph in graphs_in(attribute):
            names += _captures(graph)
    return names


def _captures(graph: GraphProto) -> list[str]:
    own = {name for node in graph.node for name in node.output}
    own.update(each.name for each in graph.input)
    own.update(each.name for each in graph.initializer)
    names = [name for node in graph.node for name in _reads(node)]
    return [name for name in (*names, *(each.name for each in graph.output)) if name not in own]
