"""Wires a legacy program, whose ops overwrite variables: each read leads to the last write."""

from __future__ import annotations

from dataclasses import dataclass, field

from exporter.ir import BodyKind, Graph, GraphBuilder, Node, NodeKind, Value
from exporter.readers.paddle.nodes import add_op, add_weight, mark_literal
from exporter.readers.paddle.program_desc import Block, Op, Variable, main_block
from exporter.readers.toolkit.wire import Buffer

_LOOPS = ("while", "while_grad", "recurrent", "recurrent_grad")
_CONDITION_SLOTS = ("Condition", "Cond")
_STATISTICS_SLOTS = ("Mean", "Variance")


def wire(data: Buffer) -> Graph:
    """Return the graph of a serialized program."""
    return _Wirer(main_block(data)).graph


@dataclass(slots=True)
class _Frame:
    """A block as it runs."""

    block: Block
    parent: _Frame | None = None
    is_loop: bool = False
    builder: GraphBuilder = field(default_factory=GraphBuilder)
    latest: dict[Variable, Value] = field(default_factory=dict)
    carried: list[Variable] = field(default_factory=list)
    """For each formal input, the variable that it brings from the iteration before."""

    def escapes(self, variable: Variable) -> bool:
        """Tell whether the block writes a variable that something outside it can read."""
        return variable in self.block.writes and (
            variable.block not in self.block.inside or variable.has_gradient_reader
        )


class _Wirer:
    def __init__(self, block: Block) -> None:
        self._main = _Frame(block)
        self._marks_parameters = any(variable.is_parameter for variable in block.reads)
        self._run(self._main)
        self.graph = self._main.builder.graph

    def _run(self, frame: _Frame) -> None:
        feeds = [op for op in frame.block.ops if op.type == "feed" and op.outputs]
        for op in sorted(feeds, key=_column):
            _add_input(self._main, op.outputs[0][1]).producer.op = op.type
        for op in frame.block.ops:
            if op.type == "fetch" and op.inputs and frame is self._main:
                variable = op.inputs[0][1]
                if value := self._read(frame, variable):
                    output = frame.builder.output(f"fetch_{_column(op)}", value)
                    output.op, output.input_names = op.type, (op.inputs[0][0],)
            elif op.type != "feed":
                self._add(frame, op)

    def _add(self, frame: _Frame, op: Op) -> None:
        # A caller lists all that its block reads. The block's own ops have those edges.
        slots = [
            (slot, variable)
            for slot, variable in op.inputs
            if slot in _CONDITION_SLOTS or not any(variable in each.reads for each in op.blocks)
        ]
        if op.type == "write_to_array":  # It keeps what the array already holds.
            slots += op.outputs
        inputs = [self._read(frame, variable, slot) for slot, variable in slots]
        node = add_op(frame.builder, op.type, op.attrs)
        node.inputs, node.input_names = inputs, tuple(slot for slot, _ in slots)
        outputs = list(op.outputs)
        for block in op.blocks:
            declared = {variable for _, variable in outputs}
            written = self._add_body(frame, node, block)
            outputs += (("Out", variable) for variable in written if variable not in declared)
        for slot, variable in outputs:
            dtype, shape = variable.tensor.dtype, variable.tensor.shape
            value = node.add_output(dtype, shape, name=variable.name, port_name=slot)
            frame.latest[variable] = value
        if not op.blocks and not any(variable.persistable for _, variable in outputs):
            mark_literal(node)

    def _add_body(self, frame: _Frame, caller: Node, block: Block) -> list[Variable]:
        """Give the caller a body, and return the outer variables that it writes."""
        inner = _Frame(block, frame, caller.op in _LOOPS)
        self._run(inner)
        written = [each for each in block.writes if inner.escapes(each) and each in inner.latest]
        results = {variable: index for index, variable in enumerate(written)}
        for variable in written:
            inner.builder.output(variable.name, inner.latest[variable])
        # The block may never run, so what it overwrites is an operand of its caller too.
        ports = {value: port for port, value in enumerate(caller.inputs) if value}
        operands: dict[Variable, int] = {}
        carried = set(inner.carried)
        for variable in dict.fromkeys([*inner.carried, *written]):
            is_set = variable in carried or variable.persistable or _is_written(frame, variable)
            if is_set and (value := self._read(frame, variable)):
                operands[variable] = ports.setdefault(value, len(caller.inputs))
                if operands[variable] == len(caller.inputs):
                    caller.inputs.append(value)
                    caller.input_names += ("X" if inner.is_loop else "Input",)
        graph, places = inner.builder.graph, list(map(operands.get, inner.carried))
        if caller.op == "conditional_block":
            GraphBuilder.branch(caller, BodyKind.TRUE, graph, places)
        else:
            feedback = {at: results[x] for at, x in enumerate(inner.carried) if x in results}
            GraphBuilder.loop(caller, graph, places, carried=feedback)
        return written

    def _read(self, frame: _Frame, variable: Variable, slot: str = "") -> Value | None:
        """Return a variable's present value. Only an array that is still empty has none."""
        current: _Frame | None = frame
        while current:
            if variable in current.latest:
                return current.latest[variable]
            if current.is_loop and current.escapes(variable):
                current.carried.append(variable)
                return _add_input(current, variable)
            current = current.parent
        if variable.is_array:
            return None
        if variable.persistable:
            return self._weight(variable, slot)
        return _add_input(self._main, variable)

    def _weight(self, variable: Variable, slot: str) -> Value:
        """Add a weight. Where a program marks no parameters, all that persists is one."""
        kind, trainable = NodeKind.PARAMETER, False if slot in _STATISTICS_SLOTS else None
        if variable.is_parameter:
            trainable = not variable.stop_gradient
        elif self._marks_parameters:
            kind = NodeKind.BUFFER
        value = add_weight(self._main.builder, variable.name, kind, variable.tensor, trainable)
        self._main.latest[variable] = value
        return value


def _add_input(frame: _Frame, variable: Variable) -> Value:
    value = frame.builder.input(variable.name, variable.tensor.dtype, variable.tensor.shape)
    value.name = variable.name
    frame.latest[variable] = value
    return value


def _is_written(frame: _Frame | None, variable: Variable) -> bool:
    while frame and variable not in frame.latest:
        frame = frame.parent
    return frame is not None


def _column(op: Op) -> int:
    column = op.attrs.get("col")
    return column if isinstance(column, int) else 0
