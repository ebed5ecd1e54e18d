"""Makes a traced or saved function read like the model that it came from. All work in place."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeVar

from exporter import limits
from exporter.errors import IncompleteGraphWarning, UsageError
from exporter.ir import Graph, Node, NodeKind, Scope, Value
from exporter.ir.graph import common_scope
from exporter.readers.tensorflow.bodies import is_call, label_calls
from exporter.readers.tensorflow.nodes import source_name
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.scopes import split_path

T = TypeVar("T")

_DEFAULT_SIGNATURES = ("serving_default", "serve", "__call__")
_GENERATED_NAME = re.compile(r"(Identity|NoOp)(_\d+)?")


def choose_signature(available: Mapping[str, T], request: Request) -> tuple[str, T]:
    """Return the signature that the user named, or else the usual one."""
    listed = ", ".join(map(repr, sorted(available))) or "none"
    name = request.options.get("signature")
    if name is None:
        name = next((each for each in _DEFAULT_SIGNATURES if each in available), min(available))
        if name not in _DEFAULT_SIGNATURES and len(available) > 1:
            message = (
                f"The model has no default signature, so only {name!r} is shown. Choose one with "
                f"signature= or --option signature=NAME: {listed}."
            )
            request.warn(IncompleteGraphWarning(message))
    if not isinstance(name, str) or name not in available:
        raise UsageError(f"The model has no signature {name!r}. Its signatures are: {listed}.")
    return name, available[name]


def rename(node: Node, name: str, scope: Scope = ()) -> None:
    """Move a node, remembering its name in the source."""
    original = source_name(node)
    node.scope, node.name = scope, name
    node.original_name = original if original != node.path else None


def add_output(graph: Graph, name: str, value: Value) -> Node:
    """Add a result, under the op that TensorFlow gives one."""
    node = Node("Identity", name, kind=NodeKind.OUTPUT, inputs=[value])
    graph.nodes.append(node)
    return node


def simplify(graph: Graph) -> None:
    """Drop wrappers and unread constants, and move variables to the layers that read them."""
    for each in graph.graphs():
        _drop_wrappers(each)
    for body in graph.graphs()[1:]:
        read = {producer for node in body.nodes for producer in node.producers()}
        body.nodes = [n for n in body.nodes if n.kind is not NodeKind.CONSTANT or n in read]
    label_calls(graph)
    _place_variables(graph)
    taken = _top_names(graph)  # A result would vanish into a scope of its name.
    for node in graph.outputs:
        while node.name in taken:
            node.name += "_output"
        taken.add(node.name)


def _drop_wrappers(graph: Graph) -> None:
    """Remove the `Identity` on each result, and the `NoOp` that makes it wait for stateful ops.

    The result still waits for the ops that nothing else reads, such as assignments.
    """
    results = graph.outputs
    reads = Counter(producer for node in graph.nodes for producer in node.producers())

    def generated(op: str, readers: Iterable[Node]) -> set[Node]:
        own = Counter(producer for node in readers for producer in node.producers())
        return {
            node
            for node, count in own.items()
            if node.op == op and reads[node] == count and _GENERATED_NAME.fullmatch(node.name)
        }

    identities = {
        node
        for node in generated("Identity", results)
        if not node.scope and len(node.inputs) == 1 and node.inputs[0]
    }
    barriers = generated("NoOp", identities)
    dropped = identities | barriers
    graph.nodes = [node for node in graph.nodes if node not in dropped]
    read = {producer for node in graph.nodes for producer in node.producers()}
    read.update(value.producer for node in identities for value in node.inputs if value)
    for result in results:
        waits = list(result.control_inputs)
        if (value := result.inputs[0]) and value.producer in identities:
            result.inputs = list(value.producer.inputs)
            waits += value.producer.control_inputs
        effects = [node for node in result.control_inputs if node not in dropped]
        for wait in waits:
            for node in wait.control_inputs if wait in dropped else (wait,):
                if node not in read and node not in dropped:
                    read.add(node)
                    effects.append(node)
        result.control_inputs = tuple(effects)


def _place_variables(graph: Graph) -> None:
    """Move what a function captured into the scope where it is first read, calls opened."""
    first_reads: dict[Value, tuple[Node, int]] = {}
    formals = {each: each.inputs for each in graph.graphs()}
    for node in graph.walk():
        for index, value in enumerate(node.inputs):
            if value:
                first_reads.setdefault(value, (node, index))

    def layer(value: Value) -> Scope:
        scope: Scope = ()
        for _ in range(limits.NESTING.most):
            if value not in first_reads:
                break
            node, index = first_reads[value]
            if not is_call(node):
                # In `dense/MatMul/ReadVariableOp`, the layer is that of the op that it feeds.
                is_read = node.op == "ReadVariableOp" and node.outputs
                user, _ = first_reads.get(node.outputs[0], (node, 0)) if is_read else (node, 0)
                return scope + common_scope([node.scope, user.scope])
            (body,) = node.bodies
            label = node.name if body.label is None else body.label
            scope += (*node.scope, label) if label else node.scope
            value = formals[body.graph][index].outputs[0]
        return scope

    places = {
        node: (layer(node.outputs[0]), *split_path(node.outputs[0].name))
        for node in graph.nodes
        if node.kind is not NodeKind.INPUT and node.outputs and node.outputs[0].name
    }
    uses = Counter((scope, name) for scope, _, name in places.values())
    for node, (scope, own_scope, name) in places.items():
        is_clear = scope and uses[scope, name] == 1
        rename(node, name, scope if is_clear else scope + own_scope)


def _top_names(graph: Graph) -> set[str]:
    """Return the names at the top level once calls are opened, apart from the results'."""
    names: set[str] = set()
    opened, seen = [graph], {graph}
    for each in opened:
        for node in each.nodes:
            body = node.bodies[0] if is_call(node) and not node.scope else None
            if body and body.label == "" and body.graph not in seen:
                opened.append(body.graph)
                seen.add(body.graph)
            elif node.kind is not NodeKind.OUTPUT and (
                each is graph or node.kind is not NodeKind.INPUT
            ):
                names.add((body and body.label) or (*node.scope, node.name)[0])
    return names
