"""Calls, branches and loops: which functions a node runs, on which operands, in what scope."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from exporter.ir import Binding, Body, BodyKind, FunctionAttr, Graph, Node, NodeKind, Value
from exporter.readers.tensorflow.nodes import damaged, source_name


class _Role(NamedTuple):
    """How an op runs the functions in one of its attributes."""

    kind: BodyKind
    first_operand: int = 0
    loops: bool = False


_CALL = {"f": _Role(BodyKind.CALL)}
_IF = {"then_branch": _Role(BodyKind.TRUE, 1), "else_branch": _Role(BodyKind.FALSE, 1)}
_CASE = {"branches": _Role(BodyKind.CASE, 1)}
_WHILE = {"cond": _Role(BodyKind.CONDITION, loops=True), "body": _Role(BodyKind.BODY, loops=True)}
_ROLES = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall", "BatchFunction"), _CALL),
    **dict.fromkeys(("If", "StatelessIf", "_If"), _IF),
    **dict.fromkeys(("Case", "StatelessCase"), _CASE),
    **dict.fromkeys(("While", "StatelessWhile", "_While"), _WHILE),
}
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
    sizes = {graph: (len(graph.inputs), len(graph.outputs)) for graph in functions.values()}
    for node in holders:
        is_direct = node.op in functions
        roles = _CALL if is_direct else _ROLES.get(node.op, {})
        called = [("f", node.op)] if is_direct else list(_functions(node))
        if roles:
            called = [(key, name) for role in roles for key, name in called if key == role]
            keys = [key for key, _ in called]
            if keys != list(roles) and not (keys and roles is _CASE):
                raise damaged(f"{source_name(node)!r} lacks one of its functions")
        bodies = []
        for index, (key, name) in enumerate(called):
            graph = functions[name]
            if role := roles.get(key):
                label = f"branch_{index}" if role.kind is BodyKind.CASE else None
                bodies.append(Body(role.kind, graph, _bind(node, role, *sizes[graph]), label))
            else:
                bodies.append(
                    Body(BodyKind.BODY, graph, _bind_captures(node, sizes[graph][0]), key)
                )
        node.bodies = tuple(bodies)


def skip_pass_throughs(holders: Sequence[Node]) -> None:
    """Let a loop body return a variable itself, where it hands it back through `Identity` ops."""
    loops = (node for node in holders if _ROLES.get(node.op) is _WHILE and not is_call(node))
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


def _bind(node: Node, role: _Role, formals: int, results: int) -> tuple[Binding, ...]:
    if (
        formals != len(node.inputs) - role.first_operand
        or (role.kind is BodyKind.BODY and results != formals)
        or (role.kind is BodyKind.CALL and results < len(node.outputs))
    ):
        raise damaged(f"{source_name(node)!r} does not match the arguments of its {role.kind}")
    return tuple(
        Binding(role.first_operand + index, index if role.loops else None)
        for index in range(formals)
    )


def _bind_captures(node: Node, formals: int) -> tuple[Binding, ...]:
    """Bind the function of any other op, which makes the remaining arguments itself."""
    captures = [Binding(i) for i, name in enumerate(node.input_names) if name.startswith(_CAPTURES)]
    if len(captures) > formals:
        captures = []
    return (*[Binding()] * (formals - len(captures)), *captures)


def _behind_identities(value: Value | None) -> Value | None:
    seen = set()
    while value and value not in seen and value.producer.op == "Identity":
        seen.add(value)
        value = next(iter(value.producer.inputs), None)
    return value
