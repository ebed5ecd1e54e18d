"""`Loop` and `TensorIterator`. A body's input or result with an `axis` is a part of a whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from exporter import ops
from exporter.ir import Dim, Formula, Node, Tensor, dims
from exporter.ops import UNKNOWN, Counters, Op, attr, known, operand, replaced


def _trip_formula(op: Op) -> Formula | None:
    trips = _trips(op, lambda at, axis: f"in{at}[{axis}]")
    return None if trips is None else str(trips)


class _Loop(ops.Loop):
    """Cuts parts from its operands along any axis, and joins those of its results."""

    def slice_of(self, tensor: Tensor, formal: Node) -> Tensor:
        """Return one part."""
        with suppress(ValueError):
            return _resized(tensor, formal, lambda _: _whole(formal, "part_size", 1))
        return UNKNOWN

    def results(self, op: Op) -> Sequence[Tensor]:
        """Return the last trip's results, or those of all trips joined."""
        trips, results = None, list(op.results[0])
        with suppress(ValueError):
            trips = _trips(op, lambda at, axis: op.shape(at)[axis])
        for at, node in enumerate(op.node.bodies[0].graph.outputs):
            if "axis" in node.attrs:
                part, results[at] = results[at], UNKNOWN
                with suppress(ValueError):
                    results[at] = _resized(part, node, lambda size: dims.multiply(size, trips))
        return results


LOOP = _Loop(_trip_formula)


def _whole(node: Node, name: str, default: int | None = None) -> int:
    found = node.attrs.get(name, default)
    if not isinstance(found, int):
        raise ValueError("a setting is not a whole number")
    return found


def _resized(tensor: Tensor, port: Node, size: Callable[[Dim], Dim]) -> Tensor:
    shape = known(tensor.shape)
    if not -len(shape) <= (axis := _whole(port, "axis")) < len(shape):
        raise ValueError(f"there is no axis {axis} among {len(shape)}")
    axis %= len(shape)
    return Tensor(tensor.dtype, replaced(shape, axis, size(shape[axis])))


def _trips(op: Op, length: Callable[[int, int], Dim]) -> Dim:
    """Return how often a loop runs, unless a test may end it sooner."""
    (body,) = op.node.bodies
    count: Dim = -1
    if op.node.op == "Loop":
        test = Counters(op, body, body).result(body, op.whole(attr("execution_condition")))
        if not (test and op.known(test).values == (True,) and op.flag(operand(1))):
            return None
        count = op.size(operand(0))
    for binding, formal in zip(body.bindings, body.graph.inputs, strict=True):
        if binding.sliced:
            whole = length(known(binding.operand), _whole(formal, "axis"))
            bounds = _whole(formal, "start", 0), _whole(formal, "end", -1)
            first, last = (dims.add(whole, each + 1) if each < 0 else each for each in bounds)
            stride = _whole(formal, "stride", 1)
            span = dims.subtract(last, first) if stride > 0 else dims.subtract(first, last)
            parts = dims.floor_divide(span, abs(stride))
            return dims.minimum(count, parts) if isinstance(count, int) and count >= 0 else parts
    return None if isinstance(count, int) and count < 0 else count
