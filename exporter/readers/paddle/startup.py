"""Joins a startup program to its main program, so that initialisers lead to their weights."""

from __future__ import annotations

from exporter.errors import UsageError
from exporter.ir import Graph, Node, NodeKind, Value
from exporter.readers.paddle.nodes import ROLE
from exporter.readers.paddle.pir import STORES
from exporter.readers.paddle.scopes import make_bodies_relative

_STARTUP = "startup"


def join_startup(main: Graph, startup: Graph) -> None:
    """Add the startup program's ops to the main graph, in scopes that mirror the weights'."""
    weights = {node.outputs[0].name: node for node in main.nodes if node.kind.is_weight}
    initial: dict[str | None, Value] = {}
    nodes: list[Node] = []
    for node in startup.nodes:
        name = str(node.attrs.get(STORES[node.op])) if node.op in STORES else None
        if name in weights and node.inputs and (value := node.inputs[0]):
            initial[name], value.name = value, name  # The weight takes the place of the store.
        else:
            nodes.append(node)
            if node.kind is NodeKind.OP:
                initial.update((value.name, value) for value in node.outputs)
    filled = {weights[name]: value for name, value in initial.items() if name in weights}
    if nodes and not filled:
        raise UsageError(
            "The startup program fills none of the main program's weights. Check that the two "
            "were built together, and that they are not swapped."
        )
    make_bodies_relative(startup)
    served: dict[Node, Node] = {}
    for weight, value in filled.items():
        weight.inputs = [value]
        served[value.producer] = weight
        value.producer.name = weight.name
    for node in reversed(nodes):
        node.attrs[ROLE] = _STARTUP
        node.scope = (_STARTUP,)
        if node in served:
            node.scope += served[node].scope
            for producer in node.producers():
                served.setdefault(producer, served[node])
    main.nodes[:0] = nodes
