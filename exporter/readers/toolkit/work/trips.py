"""The trip count of a loop that steps a counter from one constant to another."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from exporter.ir import Binding, Body, BodyKind, Node, NodeKind, Tensor, Value
from exporter.ir.tensors import Scalar
from exporter.ir.work import Formula

# Op names in lower case, without a dialect, underscores or a version.
_HANDS_ON = ("identity", "assign", "squeeze", "reshape")
_LESS = ("less", "lt", "lessthan")
_COMPARISONS = {  # The counter's direction as the left operand, and whether it meets the limit.
    **dict.fromkeys(_LESS, (1, False)),
    **dict.fromkeys(("lessequal", "le", "lessorequal"), (1, True)),
    **dict.fromkeys(("greater", "gt", "greaterthan"), (-1, False)),
    **dict.fromkeys(("greaterequal", "ge", "greaterorequal"), (-1, True)),
}
_BOTH = ("and", "logicaland")
_ADD = ("add", "elementwiseadd")
_SUBTRACT = ("sub", "subtract", "elementwisesub")
_LONGEST_CHAIN = 16


def behind_identities(value: Value | None) -> Value | None:
    """Return the value that a chain of ops only hands on."""
    for _ in range(_LONGEST_CHAIN):
        if not (value and _op(value) in _HANDS_ON and value.producer.inputs):
            break
        value = value.producer.inputs[0]
    return value


def constant_values(value: Value | None) -> tuple[Scalar, ...]:
    """Return the elements of a small constant, and none for any other value."""
    value = behind_identities(value)
    is_constant = value and value.producer.kind is NodeKind.CONSTANT
    tensor = value.producer.attrs.get("value") if value and is_constant else None
    return tensor.values or () if isinstance(tensor, Tensor) else ()


def sliced_trips(holder: Node) -> Formula | None:
    """Return the trips of a loop that takes one slice at a time from an operand's first axis."""
    sliced = (each.operand for body in holder.bodies for each in body.bindings if each.sliced)
    return next((f"in{operand}[0]" for operand in sliced), None)


def counted_trips(holder: Node) -> Formula | None:
    """Return the trips of a loop that goes on while counters are short of their limits."""
    bodies = {body.kind: body for body in holder.bodies}
    if bodies.keys() != {BodyKind.CONDITION, BodyKind.BODY}:
        return None
    condition = bodies[BodyKind.CONDITION]
    trips = _Loop(holder, bodies[BodyKind.BODY], condition).trips(_result(condition, 0), 0)
    return None if trips is None else str(trips)


def repeated_test_trips(holder: Node, increment: Callable[[Node], int | None]) -> Formula | None:
    """Return the trips of a loop whose first operand is a test, which its body makes again.

    `increment` gives what an op adds to its first operand, if its settings say.
    """
    (body,) = holder.bodies
    carried = {binding.feedback: binding for binding in body.bindings}
    results = [_result(body, index) for index in range(len(body.graph.outputs))]
    (again,) = (each for index, each in enumerate(results) if index not in carried)
    tests = behind_identities(holder.inputs[0]), again
    if body.kind is not BodyKind.BODY or not all(each and _op(each) in _LESS for each in tests):
        return None
    (start, limit), (stepped, next_limit) = (each.producer.inputs for each in tests if each)
    stepped, loop = behind_identities(stepped), _Loop(holder, body, body)
    counter, first, end = carried[results.index(stepped)], _number(start), _number(limit)
    if not stepped or (first, end) != (loop.initial(counter), loop.fixed(next_limit, body)):
        return None
    is_own = _binding(stepped.producer.inputs[0], body) == counter
    trips = _steps(first, end, (is_own and increment(stepped.producer)) or loop.step(counter))
    return None if trips is None else str(trips)


@dataclass(frozen=True, slots=True)
class _Loop:
    holder: Node
    body: Body
    condition: Body

    def trips(self, test: Value | None, depth: int) -> int | None:
        test = behind_identities(test)
        if not test or len(test.producer.inputs) != 2 or depth > 2:
            return None
        first, second = test.producer.inputs
        if _op(test) in _BOTH:
            counts = [self.trips(each, depth + 1) for each in (first, second)]
            return None if None in counts else min(each or 0 for each in counts)
        if _op(test) not in _COMPARISONS:
            return None
        direction, meets = _COMPARISONS[_op(test)]
        for own, other, sign in ((first, second, direction), (second, first, -direction)):
            if counter := _binding(own, self.condition):
                start, step = self.initial(counter), self.step(counter)
                limit = self.fixed(other, self.condition)
                if start is not None and limit is not None and step is not None:
                    return _steps(sign * start, sign * limit + meets, sign * step)
        return None

    def initial(self, binding: Binding) -> int | None:
        return None if binding.operand is None else _number(self.holder.inputs[binding.operand])

    def fixed(self, value: Value | None, within: Body) -> int | None:
        """Return a number that is the same in every trip."""
        binding = _binding(value, within)
        if binding is None:
            return _number(value)
        following = None if binding.feedback is None else _result(self.body, binding.feedback)
        is_fixed = binding.feedback is None or _binding(following, self.body) == binding
        return self.initial(binding) if is_fixed else None

    def step(self, counter: Binding) -> int | None:
        following = None if counter.feedback is None else _result(self.body, counter.feedback)
        if not following or len(following.producer.inputs) != 2:
            return None
        first, second = following.producer.inputs
        if _op(following) in _SUBTRACT and _binding(first, self.body) == counter:
            taken = self.fixed(second, self.body)
            return taken and -taken
        if _op(following) in _ADD:
            for own, other in ((first, second), (second, first)):
                if _binding(own, self.body) == counter:
                    return self.fixed(other, self.body)
        return None


def _steps(start: int | None, limit: int | None, step: int | None) -> int | None:
    if start is None or limit is None or step is None or step <= 0:
        return None
    return max(0, -((start - limit) // step))


def _op(value: Value) -> str:
    return re.sub(r".*\.|_|v\d$", "", value.producer.op.lower())


def _number(value: Value | None) -> int | None:
    values = constant_values(value)
    return values[0] if len(values) == 1 and type(values[0]) is int else None


def _result(body: Body, index: int) -> Value | None:
    return behind_identities(body.graph.outputs[index].inputs[0])


def _binding(value: Value | None, body: Body) -> Binding | None:
    """Return the binding of a value that is one of a body's formal inputs."""
    value = behind_identities(value)
    if not value or value.producer.kind is not NodeKind.INPUT:
        return None
    return dict(zip(body.graph.inputs, body.bindings, strict=True)).get(value.producer)
