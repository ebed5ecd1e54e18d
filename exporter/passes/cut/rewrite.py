"""Copies part of a graph, with `_Recv` nodes where values enter and `_Send` where they leave."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from exporter.ir import Attr, Graph, Node, NodeKind, Value
from exporter.ir.copying import copy_node
from exporter.ir.vocabulary import RECEIVE, SEND


@dataclass(frozen=True, slots=True)
class Part:
    """What to keep of a graph."""

    nodes: Collection[Node]
    feeds: Iterable[Value]
    fetches: Iterable[Value]
    received_controls: dict[Node, Value] = field(default_factory=dict)
    """Nodes whose control edges start at the `_Recv` of one of their values instead."""


def rewrite(
    graph: Graph, part: Part, names: dict[Node, str], device: str | None, *, reuse: bool = False
) -> Graph:
    """Return a new graph of the part. `names` are given to nodes that have none.

    With `reuse`, it takes over the nodes, and the whole graph must not be used again.
    """
    result = replace(graph, nodes=[])
    if graph.profile:  # A part has only the times of its nodes.
        result.profile = replace(graph.profile, plain_microseconds=None, elsewhere=(), uncounted=())

    def terminal(op: str, kind: NodeKind, value: Value) -> Node:
        source = value.producer
        path = "/".join((*source.scope, source.name or names.get(source, source.op)))
        name = f"{op.lower()}_{path}_{value.port}"
        # In TensorFlow a slash always opens a scope. Elsewhere that would only hide the node.
        *scope, name = name.split("/") if graph.native else [name]
        attrs: dict[str, Attr] = {"tensor_name": f"{path}:{value.port}"}
        return Node(op, name, tuple(scope), kind, attrs=attrs, device=device)

    received = {}
    for value in part.feeds:
        node = terminal(RECEIVE, NodeKind.INPUT, value)
        dtype = value.dtype and value.dtype.removesuffix("_ref")
        received[value] = node.add_output(dtype, value.shape, layout=value.layout, name=value.name)
        result.nodes.append(node)

    kept = [node for node in graph.nodes if node in part.nodes]
    graphs = {each: replace(each) for each in Graph(nodes=kept).graphs()[1:]}
    every = (node for each in (kept, *(g.nodes for g in graphs)) for node in each)
    copies = {node: node if reuse else copy_node(node) for node in every}
    result.nodes += map(copies.__getitem__, kept)
    for original, copy in graphs.items():
        copy.nodes = [copies[node] for node in original.nodes]
    controls = copies | {node: received[v].producer for node, v in part.received_controls.items()}

    def translate(value: Value) -> Value:
        return received.get(value) or copies[value.producer].outputs[value.port]

    for node, twin in copies.items():
        twin.name = node.name or names.get(node, "")
        if received or not reuse:
            twin.inputs = [value and translate(value) for value in node.inputs]
        if node.control_inputs:
            twin.control_inputs = tuple(controls[n] for n in node.control_inputs if n in controls)
        if node.bodies:
            twin.bodies = tuple(replace(body, graph=graphs[body.graph]) for body in node.bodies)
    for value in part.fetches:
        result.nodes.append(terminal(SEND, NodeKind.OUTPUT, value))
        result.nodes[-1].inputs.append(translate(value))
    return result
