"""From one method of a program to the graph. Its instructions write to a table of values."""

from __future__ import annotations

import struct
from itertools import accumulate

from exporter.errors import MalformedError, UsageError
from exporter.ir import Graph, GraphBuilder, Node, NodeKind, Tensor, Value
from exporter.ir.tensors import element_count
from exporter.ops import stored_as, stored_roles
from exporter.readers.executorch import ops
from exporter.readers.executorch.values import Slot, read_slot
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.flatbuffer import Table, pick, root_table
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.scopes import scope_ops_by_weights, split_path

_KERNEL, _DELEGATE, _MOVE, _JUMP, _FREE = range(1, 6)
_HEADER = struct.Struct("<8x2s14xQ")
"""The mark of the extended header, and where the segments begin."""


def read(file: ModelFile, request: Request) -> Graph:
    """Read the method that is asked for, or `forward`, or else the first that computes anything."""
    program = root_table(file.data)
    _check_segments(file, program.tables(4))
    plans = {plan.text(0): plan for plan in program.tables(1)}
    if not plans:
        raise MalformedError("it has no method")
    usual = min(plans, key=lambda name: (name != "forward", not plans[name].span(3)[1]))
    name = str(request.options.get("method", usual))
    if name not in plans:
        raise UsageError(f"The program has no method {name!r}. It has: {', '.join(plans)}.")
    graph = _Method(plans[name]).builder.graph
    stored = [n for n in graph.nodes if n.kind is NodeKind.CONSTANT and "value" not in n.attrs]
    roles = stored_roles(graph, ops.TABLE)
    for node in stored:
        node.kind = stored_as(node, roles.get(node, set()))
        node.op = {NodeKind.PARAMETER: "Parameter", NodeKind.BUFFER: "Buffer"}.get(
            node.kind, "Const"
        )
    scope_ops_by_weights(graph)
    return graph


def _check_segments(file: ModelFile, segments: list[Table]) -> None:
    """Notice a file that ends within its weights or its delegates' code."""
    mark, start = _HEADER.unpack(file.data[: _HEADER.size].ljust(_HEADER.size))
    if mark != b"eh":
        return
    for segment in segments:
        offset, size = segment.number(0, "Q"), segment.number(1, "Q")
        if size and (missing := start + offset + size - len(file.data)) > 0:
            raise MalformedError(f"a segment runs {missing:,} bytes past the end")


class _Method:
    def __init__(self, plan: Table) -> None:
        self.builder = GraphBuilder(plan.text(0))
        self._slots = [read_slot(each) for each in plan.tables(2)]
        self._kernels = [".".join(filter(None, (x.text(0), x.text(1)))) for x in plan.tables(6)]
        self._backends = [each.text(0) for each in plan.tables(7)]
        self._values: dict[int, Value] = {}
        """What each place in the table holds so far."""
        self._reads: dict[Node, list[int]] = {}
        self._memory: dict[tuple[int, ...] | None, int] = {}
        """For each address, the place of the tensor that was last written there."""
        self._unread: set[int] = set()
        self._computed: set[int] = set()
        """The places that kernels write to. A loop may read one before that."""
        inputs, outputs = plan.numbers(3, "i"), plan.numbers(4, "i")
        for number, place in enumerate(inputs):
            slot, name = self._slot(place), f"input_{number}" if inputs[1:] else "input"
            self._write(place, self.builder.input(name, slot.dtype, slot.shape))
        for chain in plan.tables(5):
            self._chain(chain)
        for number, place in enumerate(outputs):
            self.builder.output(f"output_{number}" if outputs[1:] else "output", self._value(place))

    def _slot(self, place: int) -> Slot:
        return pick(self._slots, place, "value")

    def _items(self, place: int) -> list[int]:
        members = self._slot(place).members
        return [place] if members is None else [each for each in members if each >= 0]

    def _value(self, place: int) -> Value:
        """Return what a place holds. If nothing has written to it, that is stored in the file."""
        if place not in self._values and (base := self._viewed(place)) is not None:
            self._node(ops.VIEW, [("input", base)], [place])
        if place not in self._values:
            slot = self._slot(place)
            scope, name = split_path(slot.name or f"value_{place}", ".")
            if not slot.is_tensor:
                values = (
                    None
                    if slot.literal is None or isinstance(slot.literal, tuple)
                    else (slot.literal,)
                )
                value = self.builder.constant(name, Tensor(slot.dtype, slot.shape, values))  # type: ignore[arg-type]
            elif slot.is_constant:
                node = self.builder.node("Const", name, scope, kind=NodeKind.CONSTANT)
                value = node.add_output(slot.dtype, slot.shape, layout=slot.layout)
            else:
                value = self.builder.buffer(name, slot.dtype, slot.shape, scope)
            self._write(place, value)
        self._unread.discard(place)
        return self._values[place]

    def _write(self, place: int, value: Value) -> None:
        self._values[place] = value
        self._unread.add(place)
        if address := self._slot(place).address:
            self._memory[address] = place

    def _viewed(self, place: int) -> int | None:
        """Find the tensor behind a static view, which has its address but no instruction."""
        view = self._slot(place)
        if (base := self._memory.get(view.address)) is None:
            return None
        slot = self._slot(base)
        fits = (slot.dtype, element_count(slot.shape)) == (view.dtype, element_count(view.shape))
        return base if fits and element_count(view.shape) else None

    def _chain(self, chain: Table) -> None:
        instructions, traces = chain.tables(2), chain.tables(3)
        calls = (each.table(1) for each in instructions if each.number(0, "B") == _KERNEL)
        self._computed.update(*(each.numbers(1, "i")[-1:] for each in calls if each))
        nodes: list[Node | None] = []
        jumps = [0] * (len(instructions) + 1)
        """How many more jumps pass over each instruction than over the one before."""
        for index, instruction in enumerate(instructions):
            kind, fields = instruction.number(0, "B"), instruction.table(1)
            if fields is None or not _KERNEL <= kind <= _FREE:
                raise MalformedError(f"there is no type of instruction {kind}")
            nodes.append(node := self._instruction(kind, fields))
            if node and index < len(traces) and (frames := traces[index].tables(0)):
                node.source = f"{frames[-1].text(0)}:{frames[-1].number(1, 'i')}"
            if node and kind == _JUMP:
                target = pick(range(len(jumps)), fields.number(1, "i"), "instruction")
                node.attrs["destination"] = target
                jumps[min(index, target)] += 1
                jumps[max(index, target)] -= 1
                for inside in filter(None, nodes[target:index]):
                    self._feed_back(inside)
        for node, count in zip(nodes, accumulate(jumps), strict=False):
            if node and count:
                node.attrs[ops.UNDER_JUMP] = True

    def _feed_back(self, node: Node) -> None:
        """Let an op in a loop also read what a trip leaves in its operands' places."""
        for place in self._reads.pop(node, ()):
            if (value := self._values[place]) not in node.inputs and value.producer is not node:
                node.inputs.append(value)
                node.input_names += ("next",)

    def _instruction(self, kind: int, fields: Table) -> Node | None:
        first = fields.number(0, "i")
        if kind == _KERNEL:
            return self._kernel(
                pick(self._kernels, first, "operator"), list(fields.numbers(1, "i"))
            )
        if kind == _DELEGATE:
            return self._delegate(pick(self._backends, first, "delegate"), fields.numbers(1, "i"))
        if kind == _JUMP:
            return self._node(ops.JUMP, [("condition", first)], [])
        if kind == _MOVE:
            target = fields.number(1, "i")  # Another branch may have moved a value there.
            earlier = [("otherwise", target)] if target in self._values else []
            return self._node(ops.MOVE, [("input", first), *earlier], [target])
        return None

    def _kernel(self, op: str, arguments: list[int]) -> Node:
        """Add a call, whose arguments end with its `out` tensors and then with what it returns."""
        if not arguments:
            raise MalformedError(f"{op} has no arguments")
        if op.startswith("executorch_prim::et_copy_index"):
            results = arguments[:1]
            self._memory.pop(self._slot(results[0]).address, None)  # It is filled, and is no view.
        else:
            returned = arguments.pop()
            results = self._items(returned)
            has_outs = op.partition(".")[2] != "Scalar"
            for outs in ([returned], results):
                if has_outs and outs and arguments[-len(outs) :] == outs:
                    del arguments[-len(outs) :]
                    break
        names = ops.argument_names(op, list(map(self._slot, arguments)))
        ports, attrs = [], {}
        for name, place in zip(names, arguments, strict=True):
            items = self._items(place)
            computed = [each for each in items if self._is_operand(each)]
            is_listed = self._slot(place).members is not None
            ports += [(f"{name}_{at}" if is_listed else name, x) for at, x in enumerate(computed)]
            literals = ["?" if self._is_operand(x) else self._slot(x).literal for x in items]
            if len(computed) < len(items) and None not in literals:
                attrs[name] = tuple(literals) if is_listed else literals[0]
        node = self._node(op, ports, results)
        node.name = op.rpartition("::")[2].partition(".")[0]
        node.attrs.update(attrs)
        if node.name.endswith("_") and arguments and node.outputs:
            self._write(arguments[0], node.outputs[0])
        return node

    def _delegate(self, backend: str, arguments: tuple[int, ...]) -> Node:
        """Add a call, whose outputs are the last arguments: those that nothing has written yet."""
        count = len(arguments)
        while count and self._is_blank(arguments[count - 1]):
            if count < len(arguments) and self._viewed(arguments[count - 1]) in self._unread:
                break
            count -= 1
        ports = [(f"arg{at}", place) for at, place in enumerate(arguments[:count])]
        node = self._node(f"{ops.DELEGATE}:{backend}", ports, list(arguments[count:]))
        node.name = node.attrs["backend"] = backend
        return node

    def _is_operand(self, place: int) -> bool:
        return place in self._values or place in self._computed or self._slot(place).is_tensor

    def _is_blank(self, place: int) -> bool:
        slot = self._slot(place)
        return slot.is_tensor and not (slot.is_constant or slot.name or place in self._values)

    def _node(self, op: str, ports: list[tuple[str, int]], results: list[int]) -> Node:
        if not op:
            raise MalformedError("an operator has no name")
        inputs = [self._value(place) for _, place in ports]
        node = self.builder.node(op, inputs=inputs)
        node.input_names = tuple(name for name, _ in ports)
        self._reads[node] = [place for _, place in ports]
        for place in results:
            slot = self._slot(place)
            self._write(place, node.add_output(slot.dtype, slot.shape, layout=slot.layout))
        return node
