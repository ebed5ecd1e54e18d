"""How often a loop runs."""

from __future__ import annotations

from dataclasses import dataclass

from exporter.ir import Binding, Body, BodyKind, Formula, NodeKind, Value
from exporter.ops.kinds.elementwise import Elementwise
from exporter.ops.op import Op

_COMPARISONS = {  # The counter's direction as the left operand, and whether it meets the limit.
    "less": (1, False),
    "less_equal": (1, True),
    "greater": (-1, False),
    "greater_equal": (-1, True),
}
_MOST_TESTS_JOINED = 2


def sliced_trips(op: Op) -> Formula | None:
    """Return the trips of a loop that takes one slice at a time from an operand's first axis."""
    sliced = (each.operand for body in op.node.bodies for each in body.bindings if each.sliced)
    return next((f"in{operand}[0]" for operand in sliced), None)


def counted_trips(op: Op) -> Formula | None:
    """Return the trips of a loop that goes on while counters are short of their limits."""
    bodies = {body.kind: body for body in op.node.bodies}
    if bodies.keys() != {BodyKind.CONDITION, BodyKind.BODY}:
        return None
    loop = Counters(op, bodies[BodyKind.BODY], bodies[BodyKind.CONDITION])
    trips = loop.trips(loop.result(loop.condition, 0))
    return None if trips is None else str(trips)


def steps_between(start: int | None, limit: int | None, step: int | None) -> int | None:
    """Return how many steps upwards reach a limit."""
    if start is None or limit is None or step is None or step <= 0:
        return None
    return max(0, -((start - limit) // step))


@dataclass(frozen=True, slots=True)
class Counters:
    """Finds the variables of a loop that step from one constant to another."""

    op: Op
    body: Body
    condition: Body

    def trips(self, test: Value | None, depth: int = 0) -> int | None:
        """Return how often a test in the condition holds."""
        function, operands = self.arithmetic(test)
        if len(operands) != 2 or depth > _MOST_TESTS_JOINED:
            return None
        if function == "and":
            counts = [self.trips(each, depth + 1) for each in operands]
            return None if None in counts else min(each or 0 for each in counts)
        if function not in _COMPARISONS:
            return None
        direction, meets = _COMPARISONS[function]
        for (own, other), sign in ((operands, direction), (operands[::-1], -direction)):
            if counter := self.binding(own, self.condition):
                start, step = self.initial(counter), self.step(counter)
                limit = self.fixed(other, self.condition)
                if start is not None and limit is not None and step is not None:
                    return steps_between(sign * start, sign * limit + meets, sign * step)
        return None

    def initial(self, binding: Binding) -> int | None:
        """Return the number at which a variable starts."""
        return (
            None if binding.operand is None else self.number(self.op.node.inputs[binding.operand])
        )

    def fixed(self, value: Value | None, within: Body) -> int | None:
        """Return a number that is the same in every trip."""
        binding = self.binding(value, within)
        if binding is None:
            return self.number(value)
        is_fixed = (
            binding.feedback is None or self.binding(self.next(binding), self.body) == binding
        )
        return self.initial(binding) if is_fixed else None

    def step(self, counter: Binding) -> int | None:
        """Return what each trip adds to a variable."""
        function, operands = self.arithmetic(self.next(counter))
        if len(operands) != 2:
            return None
        if function == "subtract" and self.binding(operands[0], self.body) == counter:
            taken = self.fixed(operands[1], self.body)
            return taken and -taken
        for own, other in (operands, operands[::-1]):
            if function == "add" and self.binding(own, self.body) == counter:
                return self.fixed(other, self.body)
        return None

    def next(self, binding: Binding) -> Value | None:
        """Return a variable's value for the next trip."""
        return None if binding.feedback is None else self.result(self.body, binding.feedback)

    def result(self, body: Body, index: int) -> Value | None:
        """Return what a body returns."""
        if not 0 <= index < len(body.graph.outputs):
            raise ValueError(f"a body has no result {index}")
        value = body.graph.outputs[index].inputs[0]
        return value and self.op.table.source_of(value)

    def arithmetic(self, value: Value | None) -> tuple[str | None, list[Value | None]]:
        """Return the elementwise function that gives a value, and its operands."""
        node = value and self.op.table.source_of(value).producer
        if node and isinstance(kind := self.op.table.kind_of(node), Elementwise):
            return Op(node, self.op.table).get(kind.function), node.inputs
        return None, []

    def number(self, value: Value | None) -> int | None:
        """Return the whole number in a constant, or one that follows from stated shapes."""
        values = (value and self.op.known(value).values) or ()
        return values[0] if len(values) == 1 and type(values[0]) is int else None

    def binding(self, value: Value | None, body: Body) -> Binding | None:
        """Return the binding of a value that is one of a body's formal inputs."""
        node = value and self.op.table.source_of(value).producer
        if not node or node.kind is not NodeKind.INPUT:
            return None
        return dict(zip(body.graph.inputs, body.bindings, strict=True)).get(node)
