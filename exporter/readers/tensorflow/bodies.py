"""Calls, branches and loops: which functions a node runs, on which operands, in what scope."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from exporter.errors import MalformedError
from exporter.ir import BodyKind, FunctionAttr, Graph, GraphBuilder, Node, NodeKind, Value
from exporter.readers.tensorflow.nodes import source_name

_CALL, _WHILE, _CASE = ("f",), ("cond", "body"), ("branches",)
_FUNCTIONS = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall", "BatchFunction"), _CALL),
    **dict.fromkeys(("If", "StatelessIf", "_If"), ("then_branch", "else_branch")),
    **dict.fromkeys(("Case", "StatelessCase"), _CASE),
    **dict.fromkeys(("While", "StatelessWhile", "_While"), _WHILE),
}
"""The attributes in which each op of control names its functions."""
_CAPTURES = "other_arguments:"
"""The ports of a dataset op that become the last arguments of its function."""

_GENERATED_NAME = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")
_DECORATION = re.compile(r"^__(inference|forward)_|(_layer_call_\w+)?_\d+$")
_PASS_THROUGHS = ("Identity", "NoOp", "ReadVariableOp")


def called_functions(node: Node) -> list[str]:
    """Return the names of the functions that a node's attributes give it to run."""
    return [name for _, name in _functions(node)]


def attach_bodies(holders: Sequence[Node], functions: Mapping[str, Graph]) -> None:
    """Give each of these nodes its bodies."""
    for node in holders:
        is_direct = node.op in functions
        called = [("f", node.op)] if is_direct else list(_functions(node))
        keys = _CALL if is_direct else _FUNCTIONS.get(node.op)
        if keys is None:
            for key, name in called:
                body = functions[name]
                GraphBuilder.loop(node, body, _captures(node, body), carried={}, label=key)
            continue
        graphs = [functions[name] for each in keys for key, name in called if key == each]
        is_whole = {key for key, _ in called}.issuperset(keys)
        if not is_whole or (len(graphs) > len(keys) and keys is not _CASE):
            raise MalformedError(f"{source_name(node)!r} lacks one of its functions")
        _attach(node, keys, graphs)


def _attach(node: Node, keys: Sequence[str], graphs: Sequence[Graph]) -> None:
    operands = range(len(node.inputs))
    if keys is _CALL:
        if len(graphs[0].outputs) < len(node.outputs):
            raise MalformedError(f"{source_name(node)!r} has more outputs than its function")
        GraphBuilder.call(node, graphs[0], operands)
    elif keys is _WHILE:
        if len(graphs[1].outputs) != len(operands):
            raise MalformedError(f"the body of {source_name(node)!r} does not return its arguments")
        GraphBuilder.loop(node, graphs[1], operands, condition=graphs[0])
    elif keys is _CASE:
        for index, graph in enumerate(graphs):
            GraphBuilder.branch(node, BodyKind.CASE, graph, operands[1:], f"branch_{index}")
    else:
        for kind, graph in zip((BodyKind.TRUE, BodyKind.FALSE), graphs, strict=True):
            GraphBuilder.branch(node, kind, graph, operands[1:])


def skip_pass_throughs(holders: Sequence[Node]) -> None:
    """Let a loop body return a variable itself, where it hands it back through `Identity` ops."""
    loops = (node for node in holders if _FUNCTIONS.get(node.op) is _WHILE and not is_call(node))
    for body in dict.fromkeys(node.bodies[1].graph for node in loops):
        for formal, result in zip(body.inputs, body.outputs, strict=True):
            if _behind_identities(result.inputs[0]) is formal.outputs[0]:
                result.inputs[0] = formal.outputs[0]


def label_calls(graph: Graph) -> None:
    """Name the scope of each call that TensorFlow named, after its function.

    A call that has its scope to itself is a mere wrapper, and opens no scope.
    """
    for each in graph.graphs():
        calls = [n for n in each.nodes if is_call(n) and _GENERATED_NAME.fullmatch(n.name)]
        if not calls:
            continue
        paths = (((*node.scope, node.name), node) for node in each.nodes)
        prefixes = [(path[:n], node) for path, node in paths for n in range(len(path) + 1)]
        busy = Counter(path for path, node in prefixes if _computes(node))
        uses = Counter({path: 1 for path, _ in prefixes})
        for node in calls:
            (body,) = node.bodies
            label = ""
            if busy[node.scope] > 1:
                label = name = _DECORATION.sub("", body.graph.name).strip("_") or "call"
                while uses[*node.scope, label]:
                    label = f"{name}_{uses[*node.scope, name]}"
                    uses[*node.scope, name] += 1
                uses[*node.scope, label] += 1
            node.bodies = (replace(body, label=label),)


def is_call(node: Node) -> bool:
    """Tell whether a node is nothing but a call."""
    return bool(node.bodies) and node.bodies[0].kind is BodyKind.CALL


def _computes(node: Node) -> bool:
    """Tell an op that does work from one that passes a value on, or makes a table's handle."""
    makes_handle = bool(node.outputs) and all(each.dtype == "resource" for each in node.outputs)
    return node.kind is NodeKind.OP and node.op not in _PASS_THROUGHS and not makes_handle


def _functions(node: Node) -> Iterator[tuple[str, str]]:
    for key, attr in node.attrs.items():
        for item in attr if type(attr) is tuple else (attr,):
            if type(item) is FunctionAttr and item.name and not key.startswith("_"):
                yield key, item.name


def _captures(node: Node, function: Graph) -> list[int | None]:
    """Return the operands of any other op's function. The op makes the first arguments itself."""
    formals = len(function.inputs)
    captures = [at for at, name in enumerate(node.input_names) if name.startswith(_CAPTURES)]
    if len(captures) > formals:
        captures = []
    return [*[None] * (formals - len(captures)), *captures]


def _behind_identities(value: Value | None) -> Value | None:
    seen = set()
    while value and value not in seen and value.producer.op == "Identity":
        seen.add(value)
        value = next(iter(value.producer.inputs), None)
    return value
