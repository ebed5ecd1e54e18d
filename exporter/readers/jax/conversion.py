"""From a jaxpr to the graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from exporter import limits
from exporter.ir import Attr, Binding, BodyKind, Graph, GraphBuilder, Node, NodeKind, Scope, Value
from exporter.readers.jax.bodies import Nested, called_name, is_small_call, nested, opened
from exporter.readers.jax.compat import Literal, device_count
from exporter.readers.jax.dead_code import without_dead_code
from exporter.readers.jax.modules import Modules
from exporter.readers.jax.ops import PRIMITIVE, TABLE
from exporter.readers.jax.primitives import constant, provenance, settings, stands_for, type_of
from exporter.readers.jax.references import with_writes, written
from exporter.readers.jax.scopes import Context, Scopes, shared_owner
from exporter.readers.toolkit.pytree_paths import Leaf
from exporter.readers.toolkit.scopes import classes_along, scope_ops_by_weights


@dataclass(frozen=True, slots=True)
class Program:
    """A jaxpr, and what its inputs and outputs are."""

    jaxpr: Any
    inputs: list[Leaf]
    outputs: list[str]
    modules: Modules
    captured: dict[int, int] = field(default_factory=dict)
    """For the id of each weight's array, its input. A function may also close over the array."""


@dataclass(slots=True)
class _Weight:
    """A weight in search of its scope, which is that of the layer that reads it."""

    node: Node
    owner: Scope
    match: float = -1
    """How much of the owner's path its best reader so far has matched."""


@dataclass(frozen=True, slots=True)
class _Frame:
    """A graph in the making."""

    builder: GraphBuilder
    depth: int
    """How much of a context's scope the nodes around this graph supply."""
    source: str | None = None


class Converted(NamedTuple):
    """A graph, and how it stands to its jaxpr."""

    graph: Graph
    inputs: list[Value]
    nodes: dict[tuple[Graph, int], Node]
    """By the graph or body that holds each, and the id of its equation."""


def convert(program: Program) -> Converted:
    """Return the graph of a program."""
    converter = _Converter(program)
    return Converted(converter.graph, converter.inputs, converter.nodes)


class _Converter:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._scopes = Scopes(program.modules)
        self._weights: dict[Value, _Weight] = {}
        """Each weight, and each value that is one weight passed on, cast or reshaped."""
        self._count = 0
        self.nodes: dict[tuple[Graph, int], Node] = {}
        frame = _Frame(GraphBuilder(), 0)
        self.graph = frame.builder.graph
        variables = opened(program.jaxpr).invars
        self.inputs = [
            self._input(frame.builder, *each)
            for each in zip(program.inputs, variables, strict=True)
        ]
        results = self._jaxpr(program.jaxpr, self.inputs, frame, Context(), is_whole=True)
        for name, value in zip(program.outputs, results, strict=True):
            frame.builder.output(name, value)
        self._finish()

    def _input(self, builder: GraphBuilder, leaf: Leaf, variable: Any) -> Value:
        if not leaf.is_weight:
            return builder.input(leaf.name, *type_of(variable))
        add = builder.parameter if leaf.kind is NodeKind.PARAMETER else builder.buffer
        value = add(leaf.name, *type_of(variable), leaf.owner)
        value.producer.original_name = leaf.full_name
        self._weights[value] = _Weight(value.producer, leaf.owner)
        return value

    def _finish(self) -> None:
        for weight in self._weights.values():
            # Only another module read it, such as a `WeightNorm` around its own.
            if weight.match < len(weight.owner) and (scope := self._scopes.of_module(weight.owner)):
                weight.node.scope = scope
        read = {producer for node in self.graph.walk() for producer in node.producers()}
        pairs = zip(self._program.inputs, self.inputs, strict=True)
        unused = {value.producer for leaf, value in pairs if leaf.is_optional} - read
        self.graph.nodes = [node for node in self.graph.nodes if node not in unused]
        if not any(node.scope for node in self.graph.nodes if node.kind is NodeKind.OP):
            if all(weight.match < 0 for weight in self._weights.values()):
                scope_ops_by_weights(self.graph)
            _gather_constants(self.graph)

    def _jaxpr(
        self,
        closed: Any,
        operands: Sequence[Value],
        frame: _Frame,
        context: Context,
        is_whole: bool = False,
        changed: Sequence[Any] = (),
    ) -> list[Value]:
        """Add a jaxpr's equations. If it is the whole model, its outermost call is no scope."""
        jaxpr = opened(closed)
        values = dict(zip(jaxpr.invars, operands, strict=True))
        constants = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=False))

        def value_of(variable: Any, inner: Context) -> Value:
            scope = inner.scope[frame.depth :]
            if isinstance(variable, Literal):
                return frame.builder.constant("", constant(variable, variable.val), scope)
            if variable not in values:
                array = constants.get(variable)
                index = self._program.captured.get(id(array))
                values[variable] = (
                    frame.builder.constant("", constant(variable, array), scope)
                    if index is None
                    else self.inputs[index]
                )
            return values[variable]

        if is_whole and all(each.source_info.name_stack.stack for each in jaxpr.eqns):
            self._scopes.root_call = self._scopes.root_call or self._scopes.sole_call(jaxpr.eqns)
        weights = {variable for variable, value in values.items() if value in self._weights}
        for equation in without_dead_code(jaxpr, weights):
            inner = self._scopes.of(equation, context)
            inputs = [value_of(variable, inner) for variable in equation.invars]
            if is_whole and is_wrapper(jaxpr) and not is_small_call(equation):
                body = with_writes(nested(equation)[0], equation)
                outputs = self._jaxpr(body.jaxpr, inputs, frame, inner, is_whole, body.written)
            else:
                outputs = self._equation(equation, inputs, frame, inner).outputs
            values.update(zip((*equation.outvars, *written(equation)), outputs, strict=True))
        return [value_of(variable, context) for variable in (*jaxpr.outvars, *changed)]

    def _equation(
        self, equation: Any, inputs: list[Value], frame: _Frame, context: Context
    ) -> Node:
        self._count += 1
        limits.NODES.check(self._count)
        is_small = is_small_call(equation)
        bodies = [] if is_small else [with_writes(body, equation) for body in nested(equation)]
        is_call = is_small or any(body.kind is BodyKind.CALL for body in bodies)
        op = called_name(equation) if is_small else equation.primitive.name
        category = TABLE.category(stands_for(equation) or op)
        node = frame.builder.node(op, inputs=inputs, category=category)
        self.nodes[frame.builder.graph, id(equation)] = node
        if is_small:
            node.attrs[PRIMITIVE] = equation.primitive.name
        elif not is_call:
            node.attrs = _settings(equation, bodies)
        source, node.step = provenance(equation)
        node.source = source or frame.source
        for variable in (*equation.outvars, *written(equation)):
            node.add_output(*type_of(variable))
        weights = [self._weights[value] for value in inputs if value in self._weights]
        if bodies:
            owners = [each.owner for each in weights if each.node.kind is NodeKind.PARAMETER]
            context = replace(context, passed=shared_owner(owners))
            equations = [each for body in bodies for each in opened(body.jaxpr).eqns]
            if call := self._scopes.sole_call(equations):  # As in `remat(Block)`.
                context = self._scopes.enter(call, context, around_body=True)
            node.name = self._scopes.unique(context.scope, called_name(equation) if is_call else op)
            _attach(node, bodies, [self._body(body, node, context) for body in bodies])
        else:
            for weight in weights:
                _move_to_reader(weight, context)
            if len(inputs) == len(weights) == len(node.outputs) == 1:
                self._weights[node.outputs[0]] = weights[0]
        node.scope = context.scope[frame.depth :]
        node.scope_classes = classes_along(context.scope, self._scopes.classes) or None
        return node

    def _body(self, body: Nested, parent: Node, outer: Context) -> Graph:
        context = outer.inside(*filter(None, (parent.name, body.label)))
        limits.NESTING.check(len(context.scope))
        frame = _Frame(GraphBuilder(parent.name), len(context.scope), parent.source)
        formals = []
        for variable, binding in zip(opened(body.jaxpr).invars, body.bindings, strict=True):
            operand = parent.inputs[binding.operand or 0]
            assert operand
            weight = self._weights.get(operand)
            formal = frame.builder.input(_formal_name(operand, binding, weight), *type_of(variable))
            formals.append(formal)
            if weight:
                self._weights[formal] = weight
                if binding.sliced or binding.feedback is not None:  # It feeds the loop as a whole.
                    _move_to_reader(weight, outer)
                    weight.match = math.inf
        results = self._jaxpr(body.jaxpr, formals, frame, context, changed=body.written)
        for index, value in enumerate(results):
            frame.builder.output(f"result_{index}", value)
        return frame.builder.graph


def _settings(equation: Any, bodies: list[Nested]) -> dict[str, Attr]:
    attrs = settings(equation)
    if bodies and (devices := device_count(equation.params)):
        attrs["devices"] = devices
    return attrs


def _attach(node: Node, bodies: list[Nested], graphs: list[Graph]) -> None:
    places = [[each.operand for each in body.bindings] for body in bodies]
    last = bodies[-1]
    if last.kind is BodyKind.CALL:
        GraphBuilder.call(node, graphs[0])
    elif last.kind is BodyKind.BODY:
        bindings = list(enumerate(last.bindings))
        GraphBuilder.loop(
            node,
            graphs[-1],
            places[-1],
            carried={at: each.feedback for at, each in bindings if each.feedback is not None},
            sliced={at for at, each in bindings if each.sliced},
            condition=graphs[0] if bodies[1:] else None,
            condition_operands=places[0],
        )
    else:
        for body, graph, operands in zip(bodies, graphs, places, strict=True):
            GraphBuilder.branch(node, body.kind, graph, operands, body.label)


def _formal_name(operand: Value, binding: Binding, weight: _Weight | None) -> str:
    if weight:
        return ".".join((*weight.owner[-1:], weight.node.name))
    if binding.feedback is not None:
        return "carry"
    return operand.producer.name if operand.producer.kind is NodeKind.INPUT else "input"


def is_wrapper(jaxpr: Any) -> bool:
    """Tell whether all that a jaxpr does is call one jitted function."""
    return len(jaxpr.eqns) == 1 and jaxpr.eqns[0].primitive.name in ("jit", "pjit")


def _move_to_reader(weight: _Weight, context: Context) -> None:
    """Move a weight to a reader that is nearer to its own module."""
    found = context.weight_scope(weight.owner)
    if found and found[0] > weight.match:
        weight.match, weight.node.scope = found


def _gather_constants(graph: Graph) -> None:
    """Move each constant into the scope of a node that reads it."""
    for node in graph.nodes:
        for producer in node.producers():
            if producer.kind is NodeKind.CONSTANT:
                producer.scope = node.scope
