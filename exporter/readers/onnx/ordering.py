"""Puts nodes in the order of their data flow, which ONNX demands but runtimes do not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx import GraphProto, NodeProto

from exporter.errors import MalformedError
from exporter.ir.algorithms import dependency_order, on_a_cycle
from exporter.readers.onnx.protos import graphs_in, text


def in_order(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """Return the nodes, each after those that it reads and otherwise in their own order."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in node.output:
            producers.setdefault(name, index)
    producers.pop("", None)
    needs = [[producers[name] for name in reads(node) if name in producers] for node in nodes]
    order = dependency_order(range(len(nodes)), needs.__getitem__)
    if (looped := on_a_cycle(order, needs.__getitem__)) is not None:
        name = text(nodes[looped].name or nodes[looped].op_type)
        raise MalformedError(f"node {name!r} depends on its own output")
    return (nodes[index] for index in order)


def reads(node: NodeProto) -> list[str]:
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
    names = [name for node in graph.node for name in reads(node)]
    return [name for name in (*names, *(each.name for each in graph.output)) if name not in own]
