"""Opens every body as a scope, leaving one flat graph."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from exporter import limits
from exporter.errors import DamagedModelError
from exporter.ir import Binding, Body, BodyKind, Category, Graph, Node, NodeKind, Value
from exporter.ir.copying import copy_node

LOOP_OPS = ("LoopVariable", "LoopSlice", "LoopState")
"""The ops that a loop's formal inputs become."""

_APPLYING = (Category.REDUCTION, Category.POOLING, Category.MOVEMENT)
"""An op of these kinds does its own work, and only applies its body to elements."""
_LABELS = {
    BodyKind.TRUE: "then",
    BodyKind.FALSE: "else",
    BodyKind.CASE: "branch",
    BodyKind.CONDITION: "cond",
    BodyKind.BODY: "body",
}


def inline(graph: Graph) -> Graph:
    """Return a graph without bodies, in which every edge leads to its real producer.

    A plain call gives way to its body. A loop or branch stays, and reads its bodies' results
    after its own operands. A formal input gives way to its operand, unless the body sees
    something else: it is then a `LoopVariable` that also reads its next value, a `LoopSlice`,
    or a `LoopState` that the loop makes. A recursive call stays, with the attribute `calls`.
    A graph that has no bodies is returned as it is.
    """
    return inline_with_origins(graph).graph


class Inlined(NamedTuple):
    """A flat graph and, if it is a copy, how it stands to the original."""

    graph: Graph
    origins: dict[Node, Node]
    """From each copy to its original. A node of a shared body has a copy for each call."""
    results: dict[Value, Value]
    """From each output of a call that has vanished to the value that takes its place."""
    main: dict[Node, Node]
    """The origins that are in the main graph."""

    def values(self) -> Iterator[tuple[Value, Value]]:
        """Yield each original value with what stands for it."""
        for copy in self.graph.nodes:
            yield from zip(self.origins.get(copy, copy).outputs, copy.outputs, strict=True)
        yield from self.results.items()


def inline_with_origins(graph: Graph, closed: Container[Node] = ()) -> Inlined:
    """Inline, for a caller that must find its way between the two graphs.

    The callers that are to stay `closed` keep their bodies.
    """
    if not any(node.bodies for node in graph.nodes):
        return Inlined(graph, {}, {}, {})
    limits.NODES.check(inlined_size(graph))
    inliner = _Inliner(graph, closed)
    origins = {copy: node for frame in inliner.frames for node, copy in frame.copies.items()}
    main = {copy: node for node, copy in inliner.main.copies.items()}
    return Inlined(inliner.result, origins, inliner.results, main)


def inlined_size(graph: Graph) -> int:
    """Count the nodes with every body opened, in time linear in the stored graph."""
    sizes: dict[Graph, int] = {}

    def size(each: Graph, depth: int) -> int:
        if each not in sizes:
            limits.NESTING.check(depth)
            sizes[each] = total = 0  # What a recursive call adds.
            for node in each.nodes:
                total += 1 + sum(size(body.graph, depth + 1) for body in node.bodies)
            sizes[each] = total
        return sizes[each]

    return size(graph, 0)


@dataclass(slots=True, eq=False)
class _Frame:
    """One opening of a graph."""

    graph: Graph
    scope: tuple[str, ...] = ()
    parent: _Frame | None = None
    caller: Node | None = None
    copies: dict[Node, Node] = field(default_factory=dict)
    opened: dict[Node, list[_Frame]] = field(default_factory=dict)
    operands: dict[Node, Value | None] = field(default_factory=dict)
    """For each formal input that gives way, what the parent passes."""
    results: list[Node] = field(default_factory=list)

    def chain(self) -> Iterator[_Frame]:
        frame: _Frame | None = self
        while frame:
            yield frame
            frame = frame.parent

    def owner(self, node: Node) -> _Frame:
        for frame in self.chain():
            if node in frame.copies or node in frame.opened or node in frame.operands:
                return frame
        raise DamagedModelError(f"A body reads {node.path!r}, which it cannot see.")


class _Inliner:
    """Copies all nodes first and connects them afterwards, because graphs can have cycles."""

    def __init__(self, graph: Graph, closed: Container[Node]) -> None:
        self._closed = closed
        self.result = replace(graph, nodes=[])
        self.results: dict[Value, Value] = {}
        self.frames: list[_Frame] = []
        self._variables: list[tuple[Node, _Frame, Node, Binding]] = []
        self._uses: Counter[tuple[str, ...]] = Counter()
        self.main = _Frame(graph)
        self._open(self.main)
        for frame in self.frames:
            self._connect(frame)
        for variable in self._variables:
            self._connect_variable(*variable)
        for frame in reversed(self.frames):
            self._finish_call(frame)

    def _open(self, frame: _Frame) -> None:
        limits.NESTING.check(len(frame.scope))
        self.frames.append(frame)
        for node in frame.graph.nodes:
            if frame.parent and node.kind is NodeKind.OUTPUT:
                frame.results.append(node)
            elif node.bodies and node in self._closed:
                self._copy(frame, node).bodies = node.bodies
            elif node.bodies:
                self._open_caller(frame, node)
            elif not (frame.parent and node.kind is NodeKind.INPUT):
                self._copy(frame, node)

    def _copy(self, frame: _Frame, node: Node) -> Node:
        limits.NODES.check(len(self.result.nodes) + 1)
        copy = frame.copies[node] = copy_node(node)
        copy.scope, copy.bodies = frame.scope + node.scope, ()
        self.result.nodes.append(copy)
        return copy

    def _open_caller(self, frame: _Frame, node: Node) -> None:
        running = {each.graph: each for each in frame.chain()}
        bodies = [body for body in node.bodies if body.graph not in running]
        is_call = bool(bodies) and bodies[0].kind is BodyKind.CALL
        label = bodies[0].label if is_call else None
        scope = frame.scope + node.scope
        if label != "":
            scope = self._unused((*scope, label or node.name or node.op))
        frame.opened[node] = []
        shared: dict[Binding, Node] = {}
        for body in bodies:
            inner_label = _LABELS.get(body.kind) if body.label is None else body.label
            inner = self._unused((*scope, inner_label)) if inner_label and not is_call else scope
            child = _Frame(body.graph, inner, frame, node)
            frame.opened[node].append(child)
            self._bind(child, node, body, scope, shared)
            self._open(child)
        if not is_call:
            copy = self._copy(frame, node)
            copy.name = scope[-1]
            if copy.category not in _APPLYING:
                copy.category = Category.CONTROL
            if again := [running[body.graph] for body in node.bodies if body.graph in running]:
                copy.attrs["calls"] = tuple("/".join(each.scope) for each in again)

    def _unused(self, scope: tuple[str, ...]) -> tuple[str, ...]:
        """Keep two openings from merging into one scope."""
        unused = scope
        while self._uses[unused]:
            self._uses[scope] += 1
            unused = (*scope[:-1], f"{scope[-1]}_{self._uses[scope]}")
        self._uses[unused] += 1
        return unused

    def _bind(
        self,
        frame: _Frame,
        caller: Node,
        body: Body,
        scope: tuple[str, ...],
        shared: dict[Binding, Node],
    ) -> None:
        """Settle each formal input. A loop's condition and body share its variables."""
        assert frame.parent
        invariant = _invariants(caller)
        for formal, binding in zip(body.graph.inputs, body.bindings, strict=True):
            varies = binding.feedback is not None and binding not in invariant
            if binding.operand is not None and not varies and not binding.sliced:
                frame.operands[formal] = caller.inputs[binding.operand]
            elif varies and binding in shared:
                frame.copies[formal] = shared[binding]
            else:
                copy = shared[binding] = self._copy(frame, formal)
                copy.op = (
                    "LoopVariable" if varies else "LoopSlice" if binding.sliced else "LoopState"
                )
                copy.kind, copy.category, copy.attrs = NodeKind.OP, Category.CONTROL, {}
                copy.scope = scope if varies and len(caller.bodies) > 1 else frame.scope
                self._variables.append((copy, frame.parent, caller, binding))

    def _connect(self, frame: _Frame) -> None:
        for node, copy in frame.copies.items():
            if frame.parent and node.kind is NodeKind.INPUT:
                continue
            copy.inputs = [self._resolve(frame, value) for value in node.inputs]
            if copy.kind is NodeKind.OUTPUT and None in copy.inputs:
                copy.kind = NodeKind.OP  # A call hands back an operand that the file has lost.
            controls = self._resolve_controls(frame, node.control_inputs)
            for child in frame.opened.get(node, ()):
                results = [self._resolve(child, result.inputs[0]) for result in child.results]
                copy.inputs += results
                if copy.input_names:
                    copy.input_names += tuple(result.name for result in child.results)
                for result in child.results:
                    controls += self._resolve_controls(child, result.control_inputs)
            copy.control_inputs = tuple(dict.fromkeys(controls))

    def _connect_variable(self, copy: Node, frame: _Frame, caller: Node, binding: Binding) -> None:
        if binding.operand is not None:
            copy.inputs.append(self._resolve(frame, caller.inputs[binding.operand]))
        if binding.feedback is not None:
            graph = next(body.graph for body in caller.bodies if body.kind is BodyKind.BODY)
            for loop in frame.opened[caller]:
                if loop.graph is graph:
                    copy.inputs.append(
                        self._resolve(loop, loop.results[binding.feedback].inputs[0])
                    )
                    break

    def _finish_call(self, frame: _Frame) -> None:
        """Hand a vanished call's control inputs, and what it knew of its outputs, to its body."""
        call, parent = frame.caller, frame.parent
        if not call or not parent or call in parent.copies:
            return
        for output in call.outputs:
            if (value := self._resolve(parent, output)) is not None:
                if parent is self.main:
                    self.results[output] = value
                value.dtype = value.dtype or output.dtype
                value.statistics = value.statistics or output.statistics
                value.gradient = value.gradient or output.gradient
                value.shape = output.shape if value.shape is None else value.shape
        if controls := self._resolve_controls(parent, call.control_inputs):
            inside = _members(frame)
            for node in inside:
                if not any(producer in inside for producer in node.producers()):
                    node.control_inputs = tuple(dict.fromkeys([*node.control_inputs, *controls]))

    def _resolve(self, frame: _Frame, value: Value | None) -> Value | None:
        """Follow a value through formal inputs and calls to its real producer."""
        seen: set[tuple[_Frame, Value]] = set()
        while value is not None:
            node = value.producer
            frame = frame.owner(node)
            if node in frame.copies:
                return frame.copies[node].outputs[value.port]
            if (frame, value) in seen:
                raise DamagedModelError(f"The value of {node.path!r} is defined by itself alone.")
            seen.add((frame, value))
            if node in frame.operands:
                assert frame.parent
                frame, value = frame.parent, frame.operands[node]
            else:
                frame = frame.opened[node][0]
                value = frame.results[value.port].inputs[0]
        return None

    def _resolve_controls(self, frame: _Frame, nodes: tuple[Node, ...]) -> list[Node]:
        """To wait for a vanished call is to wait for the last nodes of its body."""
        found: list[Node] = []
        for node in nodes:
            owner = frame.owner(node)
            if node in owner.copies:
                found.append(owner.copies[node])
            elif node in owner.opened:
                found += _last_nodes(owner.opened[node][0])
            elif value := self._resolve(owner, node.outputs[0]):
                found.append(value.producer)
        return found


def _invariants(caller: Node) -> set[Binding]:
    """Return the loop variables that the body hands back untouched."""
    found: set[Binding] = set()
    for body in caller.bodies:
        if body.kind is BodyKind.BODY:
            results = body.graph.outputs
            for formal, binding in zip(body.graph.inputs, body.bindings, strict=True):
                if binding.feedback is not None and binding.operand is not None:
                    returned = results[binding.feedback].inputs[0]
                    if returned and returned.producer is formal:
                        found.add(binding)
    return found


def _members(frame: _Frame) -> dict[Node, None]:
    members: dict[Node, None] = {}
    pending = deque([frame])
    while pending:
        each = pending.popleft()
        members.update(dict.fromkeys(each.copies.values()))
        pending.extend(child for children in each.opened.values() for child in children)
    return members


def _last_nodes(frame: _Frame) -> list[Node]:
    """Return the copies of the nodes that nothing else in the frame's graph reads."""
    inner = [node for node in frame.graph.nodes if node.kind is not NodeKind.OUTPUT]
    read = {producer for node in inner for producer in node.producers()}
    found: list[Node] = []
    for node in inner:
        if node in read:
            continue
        if node in frame.copies:
            found.append(frame.copies[node])
        elif node in frame.opened:
            found += _last_nodes(frame.opened[node][0])
    return found
