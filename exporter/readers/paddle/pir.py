"""Wires a PIR program, saved or live, once it is plain data."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import (
    Attr,
    BodyKind,
    Graph,
    GraphBuilder,
    Node,
    NodeKind,
    Tensor,
    Value,
)
from exporter.readers.paddle.nodes import add_op, add_weight, mark_literal
from exporter.readers.paddle.ops import base_type

STORES = {"builtin.set_parameter": "parameter_name", "builtin.shadow_output": "output_name"}
"""The ops that store a value in a variable, and the attribute that names it."""

_BRANCHES = (BodyKind.TRUE, BodyKind.FALSE)

# The operand that each result of an in-place op overwrites. By default the first has the first.
_STATISTICS = {1: 1, 2: 2}
_OVERWRITES = {"assign_out": {0: 1}, "batch_norm": _STATISTICS, "sync_batch_norm": _STATISTICS}


@dataclass(slots=True)
class Result:
    """A value that an op or a block defines: one tensor, or a list of any number."""

    id: Hashable
    tensors: list[Tensor]
    name: str | None = None
    overwrites: Hashable = None
    """The id of the value that it replaces, where the op's type does not say so."""


@dataclass(slots=True)
class Op:
    """An op. An omitted operand's id is `None`."""

    type: str
    operands: list[Hashable]
    results: list[Result]
    attrs: dict[str, Attr]
    blocks: list[Block] = field(default_factory=list)
    operand_names: list[str] = field(default_factory=list)
    source: str | None = None


@dataclass(slots=True)
class Block:
    """Ops in the order in which they run."""

    ops: list[Op]
    arguments: list[Result] = field(default_factory=list)


def wire(block: Block) -> Graph:
    """Return the graph of a program's main block. Raises `MalformedError`."""
    frame = _Frame(GraphBuilder(), ChainMap())
    _Wirer(frame).run(frame, block)
    return frame.builder.graph


@dataclass(slots=True)
class _Frame:
    """A block as it runs."""

    builder: GraphBuilder
    latest: ChainMap[Hashable, list[Value]]
    """What each tensor or list now holds, by the id that first named it."""


class _Wirer:
    """Gives each tensor of a list a port of its own, so no op is left to pack or unpack one."""

    def __init__(self, main: _Frame) -> None:
        self._main = main
        self._first_ids: dict[Hashable, Hashable] = {}
        self._stored: dict[Attr, list[Value]] = {}

    def run(self, frame: _Frame, block: Block) -> None:
        limits.NESTING.check(len(frame.latest.maps))
        for op in block.ops:
            operands = [self._read(frame, each) for each in op.operands]
            values = [value for operand in operands for value in operand]
            if not (self._unpack(frame, op, values) or self._add_end(frame, op, values)):
                self._add(frame, op, operands)

    def _read(self, frame: _Frame, id: Hashable) -> list[Value]:
        if id is None:
            return []
        values = frame.latest.get(self._first_ids.get(id, id))
        if values is None:
            raise MalformedError(f"the value {id} is read but never defined")
        return values

    def _unpack(self, frame: _Frame, op: Op, values: list[Value]) -> bool:
        """Handle an op that only regroups tensors."""
        if op.type == "builtin.combine" and len(values) <= len(op.operands):
            groups = [values]
        elif op.type == "builtin.split":
            groups = [[value] for value in values]
        elif op.type == "builtin.slice" and isinstance(index := op.attrs.get("index"), int):
            groups = [values[index : index + 1]]
        else:
            return False
        if len(groups) != len(op.results):
            return False
        frame.latest.update(zip((result.id for result in op.results), groups, strict=True))
        return True

    def _add_end(self, frame: _Frame, op: Op, values: list[Value]) -> bool:
        """Handle an op at which the graph starts or ends."""
        name = str(op.attrs.get("name", op.attrs.get("parameter_name", "")))
        if op.type == "cf.yield" and frame is not self._main:
            for index, value in enumerate(values):
                frame.builder.output(f"result_{index}", value).op = op.type
        elif op.type == "pd_op.fetch":
            if frame is self._main:
                for value in values:
                    frame.builder.output(name, value).op = op.type
            frame.latest.update((result.id, values) for result in op.results)
        elif op.type in ("builtin.parameter", "pd_op.data", "pd_op.feed"):
            for result in op.results:
                frame.latest[result.id] = self._stored.get(name) or [
                    self._add_source(op, name, tensor) for tensor in result.tensors
                ]
        else:
            return False
        return True

    def _add_source(self, op: Op, name: str, tensor: Tensor) -> Value:
        builder = self._main.builder
        if op.type == "builtin.parameter":
            is_parameter = _flag(op, "is_parameter", True) and _flag(op, "persistable", True)
            kind = NodeKind.PARAMETER if is_parameter else NodeKind.BUFFER
            value = add_weight(builder, name, kind, tensor, _flag(op, "trainable", None))
        elif _flag(op, "persistable", False):
            value = add_weight(builder, name, NodeKind.BUFFER, tensor)
        else:
            value = builder.input(name, tensor.dtype, tensor.shape)
        value.name, value.producer.op = name, op.type
        return value

    def _add(self, frame: _Frame, op: Op, operands: list[list[Value]]) -> None:
        node = add_op(frame.builder, op.type, op.attrs)
        node.source = op.source
        ports: list[list[Value | None]] = [[*operand] or [None] for operand in operands]
        node.inputs = [value for operand in ports for value in operand]
        if len(op.operand_names) == len(ports):
            named = zip(op.operand_names, ports, strict=True)
            node.input_names = tuple(name for name, operand in named for _ in operand)
        overwritten = self._add_bodies(frame, node, op)
        for index, result in enumerate(op.results):
            values = [
                node.add_output(each.dtype, each.shape, port_name=result.name)
                for each in result.tensors
            ]
            if values and (target := _overwritten_by(op, index)) is not None:
                self._first_ids[result.id] = self._first_ids.get(target, target)
                for new, old in zip(values, self._read(frame, target), strict=False):
                    new.name = old.name
            frame.latest[self._first_ids.get(result.id, result.id)] = values
        for id in overwritten:
            before = frame.latest[id]
            frame.latest[id] = [node.add_output(v.dtype, v.shape, name=v.name) for v in before]
        if op.type in STORES:
            self._stored[op.attrs.get(STORES[op.type])] = [v for v in node.inputs if v]
        if not op.blocks and not _flag(op, "persistable", False):
            mark_literal(node)

    def _add_bodies(self, frame: _Frame, caller: Node, op: Op) -> list[Hashable]:
        """Give the caller its bodies, and return the outer values that they change in place.

        Those are operands of the caller too, because a body may never run.
        """
        targets = (self._first_ids.get(id, id) for block in op.blocks for id in _targets(block))
        overwritten = [id for id in dict.fromkeys(targets) if id in frame.latest]
        caller.inputs += (value for id in overwritten for value in frame.latest[id])
        if overwritten:
            caller.input_names = ()
        is_loop = op.type == "pd_op.while"
        for index, block in enumerate(op.blocks):
            inner = _Frame(GraphBuilder(), frame.latest.new_child())
            formals = [(each.id, each.tensors) for each in block.arguments]
            if is_loop:  # Each iteration sees what the one before has written.
                formals += ((id, list(map(_type, frame.latest[id]))) for id in overwritten)
            for id, tensors in formals:
                inner.latest[id] = [inner.builder.input("", t.dtype, t.shape) for t in tensors]
            self.run(inner, block)
            for id in overwritten:
                for value in inner.latest.maps[0].get(id, ()):
                    inner.builder.output(value.name or "overwritten", value)
            graph = inner.builder.graph
            unbound = [None] * len(graph.inputs)
            if is_loop:
                _attach_loop(caller, graph)
            elif op.type == "pd_op.if" and index < len(_BRANCHES):
                GraphBuilder.branch(caller, _BRANCHES[index], graph, unbound)
            else:
                GraphBuilder.loop(caller, graph, unbound, carried={})
        return overwritten


def _attach_loop(loop: Node, body: Graph) -> None:
    """Name and bind a loop's variables. Its operands and results start with the condition."""
    formals = body.inputs
    if loop.bodies or not len(loop.inputs) == len(body.outputs) == len(formals) + 1:
        raise MalformedError("a loop does not return the values that it takes")
    for index, formal in enumerate(formals):
        formal.name = f"carried_{index}"
    ports = range(1, len(formals) + 1)
    GraphBuilder.loop(loop, body, ports, carried=dict(enumerate(ports)))


def _type(value: Value) -> Tensor:
    return Tensor(value.dtype, value.shape)


def _targets(block: Block) -> Iterator[Hashable]:
    """Yield the id of each value that a block overwrites, at any depth."""
    for op in block.ops:
        yield from (_overwritten_by(op, index) for index in range(len(op.results)))
        for inner in op.blocks:
            yield from _targets(inner)


def _overwritten_by(op: Op, result: int) -> Hashable:
    """Return the id of the operand whose memory a result takes over, if there is one."""
    if not op.type.endswith("_"):
        return op.results[result].overwrites
    operand = _OVERWRITES.get(base_type(op.type), {0: 0}).get(result)
    return op.operands[operand] if operand is not None and operand < len(op.operands) else None


def _flag(op: Op, key: str, default: bool | None) -> bool | None:
    """Return the first of the flags that an op has for each of its results."""
    flags = op.attrs.get(key)
    return bool(flags[0]) if isinstance(flags, tuple) and flags else default
