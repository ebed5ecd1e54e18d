"""From a parsed module to the graph. A tuple is carried as its tensors, one on each port."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import BodyKind, Graph, GraphBuilder, Node, NodeKind, Scope, Tensor, Value
from exporter.readers.hlo import weights
from exporter.readers.hlo.ops import BLOCK_ARGUMENT, CALLS, CONSTANTS, FORWARDING, TABLE, plain_name
from exporter.readers.hlo.program import Instruction, Module, Region, Type, leaves
from exporter.readers.hlo.scopes import join_readers, path_of, scope_within


@dataclass
class _Defined:
    """What a name in the text stands for."""

    type: Type
    values: list[Value]

    def member(self, index: object) -> list[Value]:
        """Return the tensors in one member of a tuple."""
        if not isinstance(index, int) or not 0 <= index < len(self._starts) - 1:
            raise MalformedError(f"a tuple has no member {index}")
        return self.values[self._starts[index] : self._starts[index + 1]]

    @cached_property
    def _starts(self) -> list[int]:
        members = self.type if isinstance(self.type, tuple) else ()
        return [0, *accumulate(len(list(leaves(each))) for each in members)]


@dataclass(slots=True)
class _Frame:
    """A graph in the making."""

    builder: GraphBuilder
    names: ChainMap[str, _Defined]
    holder: Scope = ()
    """The path of the op that runs it."""
    unnamed: set[Node] = field(default_factory=set)

    def find(self, name: str) -> _Defined:
        if name not in self.names:
            raise MalformedError(f"nothing defines {name!r}")
        return self.names[name]

    def values(self, names: list[str]) -> list[Value]:
        return [value for name in names for value in self.find(name).values]


def convert(module: Module) -> Graph:
    """Return the graph of a module's entry."""
    converter = _Converter(module)
    graph = converter.entry(module.functions[module.entry])
    weights.place_weights(graph)
    weights.mark_closed_over(graph, converter.splats)
    return graph


class _Converter:
    def __init__(self, module: Module) -> None:
        self.splats: set[Node] = set()
        self._module = module
        self._functions: dict[str, Graph] = {}
        self._depth = 0

    def entry(self, region: Region) -> Graph:
        frame = _Frame(GraphBuilder(self._module.name), ChainMap())
        arguments = region.blocks[0].arguments
        constants = weights.closed_over(self._module.name, arguments)
        for argument, leaf in zip(arguments, weights.roles_of(arguments), strict=True):
            if argument.name in constants and isinstance(argument.type, Tensor):
                value = frame.builder.constant("", argument.type)
                frame.names[argument.name] = _Defined(argument.type, [value])
                continue
            add = {
                NodeKind.PARAMETER: frame.builder.parameter,
                NodeKind.BUFFER: frame.builder.buffer,
            }
            values = [
                add.get(leaf.kind, frame.builder.input)(name, each.dtype, each.shape, leaf.owner)
                for name, each in _numbered(leaf.name, argument.type)
            ]
            for value in values:
                value.producer.original_name = leaf.full_name
            frame.names[argument.name] = _Defined(argument.type, values)
        results = self._region(region, frame)
        labels = region.result_labels if len(region.result_labels) == len(results) else []
        for index, value in enumerate(results):
            keys = weights.keys_of(labels[index].removeprefix("result")) if labels else []
            name = "output" if len(results) == 1 else f"output_{index}"
            frame.builder.output(".".join(keys) if keys and not keys[0].isdigit() else name, value)
        join_readers(frame.builder.graph, frame.unnamed)
        return frame.builder.graph

    def _body(self, callee: Region | str, outer: _Frame, holder: Scope) -> Graph | None:
        """Return the graph of a region or a function, unless that is only declared."""
        if isinstance(callee, Region):
            region, frame = callee, _Frame(GraphBuilder(), outer.names.new_child(), holder)
        elif callee in self._functions or callee not in self._module.functions:
            return self._functions.get(callee)
        else:
            region = self._module.functions[callee]
            frame = _Frame(GraphBuilder(callee), ChainMap(), holder)
            self._functions[callee] = frame.builder.graph
        for argument in region.blocks[0].arguments:
            numbered = _numbered(argument.name.removeprefix("%"), argument.type)
            values = [frame.builder.input(name, each.dtype, each.shape) for name, each in numbered]
            frame.names[argument.name] = _Defined(argument.type, values)
        return self._finished(frame, self._region(region, frame))

    def _finished(self, frame: _Frame, results: list[Value]) -> Graph:
        for index, value in enumerate(results):
            frame.builder.output(f"result_{index}", value)
        join_readers(frame.builder.graph, frame.unnamed)
        return frame.builder.graph

    def _region(self, region: Region, frame: _Frame) -> list[Value]:
        self._depth += 1
        limits.NESTING.check(self._depth)
        first, *others = region.blocks
        nodes = [self._node(each, frame) for each in first.instructions]
        for instruction, node in zip(first.instructions, nodes, strict=True):
            self._connect(instruction, node, frame)
        if first.results is None and others and nodes:
            results = self._jumps(region, nodes[-1], frame)
        else:
            results = frame.values(first.results or [])
        self._depth -= 1
        return results

    def _jumps(self, region: Region, jump: Node, outer: _Frame) -> list[Value]:
        """Make the later blocks the body of the first one's jump: they may run many times."""
        frame = _Frame(GraphBuilder(), outer.names.new_child(), outer.holder)
        first, *blocks = region.blocks
        arguments: dict[str, list[Node]] = {}
        made: list[tuple[Instruction, Node]] = []
        for block in blocks:
            scope = (block.label.removeprefix("^"),)
            formals = [Instruction(BLOCK_ARGUMENT, results=[each]) for each in block.arguments]
            arguments[block.label] = [self._node(each, frame, scope) for each in formals]
            made += [(each, self._node(each, frame, scope)) for each in block.instructions]
        for instruction, node in made:
            self._connect(instruction, node, frame)
        for instruction, node in [(first.instructions[-1], jump), *made]:
            for label, passed in instruction.successors:
                for formal, name in zip(arguments.get(label, []), passed, strict=False):
                    formal.inputs += frame.values([name])
                    formal.control_inputs += () if node is jump else (node,)
        returns = [frame.values(each.results) for each in blocks if each.results is not None]
        results = [value for each in returns for value in each]
        GraphBuilder.loop(jump, self._finished(frame, results), carried={}, label="")
        return [jump.add_output(each.dtype, each.shape) for each in next(iter(returns), [])]

    def _node(self, instruction: Instruction, frame: _Frame, block: Scope = ()) -> Node:
        """Add a node with its outputs. It is connected later, as a block may use a later one's."""
        is_constant = plain_name(instruction.op) in CONSTANTS
        path = path_of("" if is_constant else instruction.path)
        node = frame.builder.node(
            instruction.op,
            instruction.name or path[-1],
            (*block, *scope_within(path, frame.holder)),
            kind=NodeKind.CONSTANT if is_constant else NodeKind.OP,
            attrs=instruction.attrs,
        )
        node.source, node.original_name = instruction.source, instruction.path or None
        if not block and not any(path):
            frame.unnamed.add(node)
        if instruction.is_splat:
            self.splats.add(node)
        for result in instruction.results:
            values = [node.add_output(each.dtype, each.shape) for each in leaves(result.type)]
            frame.names[result.name] = _Defined(result.type, values)
        return node

    def _connect(self, instruction: Instruction, node: Node, frame: _Frame) -> None:
        operands = [frame.find(name) for name in instruction.operands]
        op = plain_name(node.op)
        if op == "get_tuple_element" and operands:
            node.inputs = [*operands[0].member(node.attrs.get("index"))]
        else:
            node.inputs = [value for each in operands for value in each.values]
        node.control_inputs = tuple(
            dict.fromkeys(v.producer for v in frame.values(instruction.after))
        )
        if instruction.regions and not op.endswith(("_done", "_update")):
            holder = path_of(instruction.path) if instruction.path else frame.holder
            found = (self._body(each, frame, holder) for each in instruction.regions)
            if graphs := [each for each in found if each is not None]:
                _attach(node, op, graphs, operands)
        if node.kind is NodeKind.OP:
            TABLE.categorise(node)


def _attach(node: Node, op: str, graphs: list[Graph], operands: list[_Defined]) -> None:
    first = graphs[0]
    if op in CALLS:
        if len(node.outputs) > len(first.outputs):
            raise MalformedError(f"{node.path!r} has more results than the function that it calls")
        if op != "fusion":
            name = str(node.attrs.get("name") or first.name)
            node.name = re.sub(r"[._]\d+$", "", name).strip("_<>") or node.name
        GraphBuilder.call(node, first)
    elif op == "while" and len(graphs) == 2 and not node.op.startswith("scf."):
        GraphBuilder.loop(node, graphs[1], condition=first)
    elif op in ("if", "case", "conditional"):
        is_test = bool(operands) and all(each.dtype == "bool" for each in operands[0].values)
        start = 1
        for index, graph in enumerate(graphs):  # Each branch has operands of its own, if any.
            places = range(start, start := start + len(graph.inputs))
            if is_test:
                GraphBuilder.branch(node, BodyKind.FALSE if index else BodyKind.TRUE, graph, places)
            else:
                GraphBuilder.branch(node, BodyKind.CASE, graph, places, f"branch_{index}")
    else:
        for graph in graphs:
            count = len(graph.inputs)
            is_passed = op in FORWARDING and count == len(node.inputs)
            GraphBuilder.loop(
                node,
                graph,
                None if is_passed else [None] * count,
                carried={},
                sliced=range(count) if is_passed and op == "manual_computation" else (),
                label=None if graphs[1:] else "",
            )


def _numbered(name: str, type: Type) -> Iterator[tuple[str, Tensor]]:
    for index, tensor in enumerate(leaves(type)):
        yield name if isinstance(type, Tensor) else f"{name}.{index}", tensor
