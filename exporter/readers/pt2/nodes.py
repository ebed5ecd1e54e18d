"""The ops of an exported graph, and the graphs that they hold."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from exporter import limits
from exporter.ir import Binding, Body, BodyKind, GraphBuilder, Node, Scope, Value
from exporter.ir.work import MULTIPLYING
from exporter.ops import uncounted
from exporter.readers.aten.fx_metadata import RecordedCalls, source_and_step
from exporter.readers.aten.ops.table import category_of
from exporter.readers.aten.vocabulary import (
    TEMPLATES,
    argument_name,
    words,
)
from exporter.readers.pt2 import schema
from exporter.readers.pt2.aliases import Names
from exporter.readers.pt2.schema import Json, names_in

# These only run their graph under a setting, such as `no_grad`.
_TRANSPARENT = words("wrap_with_set_grad_enabled wrap_with_autocast invoke_subgraph wrap")
_CHECKS = ("_assert", "sym_constrain_range")


@dataclass(frozen=True, slots=True)
class _ControlFlow:
    kinds: tuple[BodyKind, ...]
    """One for each graph among the arguments."""
    roles: tuple[str, ...] = ()
    """How the graphs see each argument after them: `carried`, `sliced`, or else unchanged."""


_CONTROL_FLOW = {
    "cond": _ControlFlow((BodyKind.TRUE, BodyKind.FALSE)),
    "while_loop": _ControlFlow((BodyKind.CONDITION, BodyKind.BODY), ("carried",)),
    "map_impl": _ControlFlow((BodyKind.BODY,), ("sliced",)),
    "scan": _ControlFlow((BodyKind.BODY,), ("carried", "sliced")),
}


@dataclass(frozen=True, slots=True)
class Context:
    """Where a graph's nodes go."""

    builder: GraphBuilder
    calls: RecordedCalls = field(default_factory=RecordedCalls)
    outer_scope: Scope = ()
    """The scope of the node that holds this graph, which its own scopes are relative to."""
    depth: int = 0


def add_nodes(graph: Json, names: Names, context: Context) -> None:
    """Add a graph's ops. `names` already holds its inputs."""
    limits.NESTING.check(context.depth)
    for entry in graph["nodes"]:
        op = schema.target_op(entry["target"])
        if op in _TRANSPARENT:
            _add_in_place(entry, names, context)
        elif not op.startswith(_CHECKS):
            _add_op(op, entry, graph, names, context)


def _add_op(op: str, entry: Json, graph: Json, names: Names, context: Context) -> None:
    call = context.calls.innermost(schema.module_stack(entry["metadata"]))
    arguments = {
        argument_name(each["name"]) or f"arg{position}": each["arg"]
        for position, each in enumerate(entry["inputs"])
    }
    arguments.pop(TEMPLATES.get(op, ""), None)
    operands = list(_operands(arguments))
    is_below = call.scope[: len(context.outer_scope)] == context.outer_scope
    node = context.builder.node(
        op,
        scope=call.scope[len(context.outer_scope) :] if is_below else call.scope,
        inputs=[names.read(name) for _, name in operands],
        category=category_of(op),
        attrs={
            key: schema.attr_of(each) for key, each in arguments.items() if schema.is_setting(each)
        },
    )
    node.input_names = tuple(port for port, _ in operands)
    node.source, node.step = source_and_step(entry["metadata"].get("stack_trace", ""))
    if node.category in MULTIPLYING and any(schema.is_sparse(graph, x) for _, x in operands):
        node.work = uncounted("the program does not say how many values a sparse operand has")
    if call.class_name:
        node.attrs["module"] = call.class_name
        node.scope_classes = call.scope_classes or None
    inner = Context(context.builder, context.calls, call.scope, context.depth + 1)
    node.bodies = tuple(_bodies(node, list(arguments.values()), inner))
    for name in names_in(entry["outputs"]):
        value = node.add_output(*schema.type_in(graph, name))
        names.bind_result(name, value, operands[0][1] if operands else None)


def _operands(arguments: dict[str, Json]) -> Iterator[tuple[str, str]]:
    for key, argument in arguments.items():
        found = list(names_in(argument))
        for position, name in enumerate(found):
            yield f"{key}_{position}" if len(found) > 1 else key, name


def _add_in_place(entry: Json, names: Names, context: Context) -> None:
    arguments = [each["arg"] for each in entry["inputs"]]
    (graph,) = (each["as_graph"]["graph"] for each in arguments if "as_graph" in each)
    inner = Names(context.builder, graph)
    for formal, operand in zip(names_in(graph["inputs"]), names_in(arguments), strict=True):
        inner.bind(formal, names.read(operand))
    deeper = Context(context.builder, context.calls, context.outer_scope, context.depth + 1)
    add_nodes(graph, inner, deeper)
    for formal, operand in zip(names_in(graph["inputs"]), names_in(arguments), strict=True):
        if (value := inner.read(formal)) is not names.read(operand):
            names.write(operand, value)
    for name, result in zip(names_in(entry["outputs"]), names_in(graph["outputs"]), strict=False):
        names.bind(name, inner.read(result))


def _bodies(node: Node, arguments: list[Json], context: Context) -> Iterator[Body]:
    positions = [index for index, each in enumerate(arguments) if "as_graph" in each]
    if not positions:
        return
    flow = _CONTROL_FLOW.get(node.op, _ControlFlow((BodyKind.BODY,) * len(positions)))
    bindings = list(_bindings(arguments, positions[-1] + 1, flow.roles))
    for position, kind in zip(positions, flow.kinds, strict=True):
        graph = arguments[position]["as_graph"]["graph"]
        builder = GraphBuilder(arguments[position]["as_graph"]["name"])
        names = Names(builder, graph)
        formals = list(names_in(graph["inputs"]))
        for name in formals:
            names.bind(name, builder.input(name, *schema.type_in(graph, name)))
        add_nodes(graph, names, Context(builder, context.calls, context.outer_scope, context.depth))
        results: list[tuple[str, Value]] = [
            (name, names.read(name)) for name in names_in(graph["outputs"])
        ]
        for name, value in results:
            builder.output(name, value)
        is_known = node.op in _CONTROL_FLOW and len(bindings) == len(formals)
        yield Body(
            kind, builder.graph, tuple(bindings) if is_known else (Binding(),) * len(formals)
        )


def _bindings(arguments: list[Json], start: int, roles: tuple[str, ...]) -> Iterator[Binding]:
    operand = len(list(names_in(arguments[:start])))
    for position, argument in enumerate(arguments[start:]):
        role = roles[position] if position < len(roles) else None
        for index, _ in enumerate(names_in(argument)):
            yield Binding(operand, index if role == "carried" else None, role == "sliced")
            operand += 1
