"""Ops that run sub-graphs, or that steer the flow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from exporter.ir import BodyKind, Category, Formula, Node, Tensor, Work
from exporter.ops.kind import Other, uncounted
from exporter.ops.kinds.trips import counted_trips, sliced_trips
from exporter.ops.op import UNKNOWN, Op, Setting

EMPTY_LIST = Tensor("empty list", None)
"""The content of a list to which nothing has been written yet."""


def join(first: Tensor, second: Tensor) -> Tensor:
    """Return what holds for a tensor that may be the one or the other."""
    if second in (first, EMPTY_LIST):
        return first
    if first == EMPTY_LIST:
        return second
    one, other, shape = first.shape, second.shape, None
    if one is not None and other is not None and len(one) == len(other):
        shape = tuple(a if a == b else None for a, b in zip(one, other, strict=True))
    return Tensor(first.dtype if first.dtype == second.dtype else None, shape)


class Control(Other, category=Category.CONTROL, keeps_axes=True):
    """Steers the flow, and computes nothing: a switch, a merge, a signal."""


class Call(Control):
    """Runs a body once, and gives its results."""

    def infer(self, op: Op) -> list[Tensor]:
        """Return the results."""
        count = len(op.node.outputs)
        if self.shapes or not op.results:
            return super().infer(op)
        return [*self.results(op)[:count], *[UNKNOWN] * count][:count]

    def results(self, op: Op) -> Sequence[Tensor]:
        """Return what the outputs are, given what the bodies return."""
        return op.results[0]

    def work(self, op: Op) -> Work | None:
        """Leave the count to the bodies, if they are there."""
        return None if op.node.bodies else uncounted(f"what {op.node.op} runs is not in the graph")


class Branch(Call):
    """Runs one of its bodies."""

    def results(self, op: Op) -> Sequence[Tensor]:
        """Return what the branches agree on."""
        return [reduce(join, each) for each in zip(*op.results, strict=False)]


class Loop(Call):
    """Runs its `BODY` again and again."""

    trips: Callable[[Op], Formula | None] | None = None
    """How often. Without it: once for each slice of an operand, or as a counter says."""
    first_result: Setting[int] = 0
    """The result of the body that is the first output."""
    unstacks: bool = False
    """Whether a slice is one index of the first axis. If not, the body must state its type."""

    def slice_of(self, tensor: Tensor, formal: Node) -> Tensor:
        """Return what one trip sees of an operand that is sliced, as this input of the body."""
        return Tensor(tensor.dtype, tensor.shape and tensor.shape[1:]) if self.unstacks else UNKNOWN

    def results(self, op: Op) -> Sequence[Tensor]:
        """Return the loop variables. How a format stacks any other results is its own affair."""
        for body, results in zip(op.node.bodies, op.results, strict=True):
            if body.kind is BodyKind.BODY:
                carried = {binding.feedback for binding in body.bindings}
                found = [each if at in carried else UNKNOWN for at, each in enumerate(results)]
                return found[op.whole(self.first_result) :]
        return ()

    def work(self, op: Op) -> Work | None:
        """Give the number of trips, if that is known."""
        if not op.node.bodies:
            return super().work(op)
        try:
            trips = self.trips(op) if self.trips else sliced_trips(op) or counted_trips(op)
        except ValueError:
            return None
        return Work(trips=trips) if trips else None
