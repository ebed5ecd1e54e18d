"""Ops that read a shape, or make a tensor from one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from exporter.ir import Category, Dim, Shape, dims
from exporter.ir.tensors import element_count
from exporter.ops import elements
from exporter.ops.kind import UNSTATED, OpKind, Other
from exporter.ops.op import Op, Setting


class ShapeOf(OpKind, category=Category.SHAPE, dtype="int64"):
    """Gives the data's shape as a vector, or the part of it from `start` to `end`."""

    start: Setting[int] = 0
    end: Setting[int] = 1 << 31

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Count the axes."""
        return [(None if op.rank(self.data) is None else len(self.output_values(op, ())[0]),)]

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Return the sizes."""
        return [op.shape(self.data)[op.whole(self.start) : op.whole(self.end)]]


class SizeOf(OpKind, category=Category.SHAPE, dtype="int64"):
    """Gives the length of one axis of the data or, without an axis, the number of its elements."""

    axis: Setting[int] | None = None

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Return a scalar's."""
        return [()]

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Return the size."""
        shape = op.shape(self.data)
        return [[dims.multiply(*shape) if self.axis is None else shape[op.whole(self.axis)]]]


class Assignment(Other):
    """Writes the variable in `data`, or saves or checks some. None of that is a use of a weight."""

    updates: Setting[bool] = True
    """Whether the op is part of a run, and not of setting up or saving."""


class Fill(OpKind, dtype=UNSTATED):
    """Makes a tensor of a given shape, with one `value` throughout or with others, as at random."""

    target: Setting[Sequence[Dim]] | None = None
    value: Setting[float] | None = None

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Return the target."""
        return [op.sizes(self.target)]

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Repeat the value."""
        return [op.listed(self.value) * (element_count(shapes[0]) or 0)]


class Range(OpKind):
    """Counts from `start` up to `end`."""

    start: Setting[Any] = 0
    end: Setting[Any] = None
    step: Setting[Any] = 1

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Count the steps."""
        (start,), (end,), (step,) = map(op.listed, (self.start, self.end, self.step))
        span = elements.apply("subtract", [end, start])
        if isinstance(span, int) and isinstance(step, int) and step:
            return [(max(-(-span // step), 0),)]
        if isinstance(span, int | float) and isinstance(step, int | float):
            if not step or not math.isfinite(steps := span / step):
                raise ValueError("the range has no end")
            # So near to a whole number, the runtime's precision decides.
            is_close = steps != round(steps) and math.isclose(steps, round(steps), rel_tol=1e-6)
            return [(None if is_close else max(math.ceil(steps), 0),)]
        steps = elements.apply("ceil", [elements.apply("divide", [span, step])])
        return [(steps if dims.is_at_least(steps, 0, smallest=1) else dims.maximum(steps, 0),)]

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Count, in whole numbers."""
        return [op.listed(range(*map(op.whole, (self.start, self.end, self.step))))]


class OneHot(OpKind, category=Category.MOVEMENT, dtype=UNSTATED):
    """Turns each index into a vector of `depth` elements, along a new axis."""

    depth: Setting[Dim] = None
    axis: Setting[int] = -1

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Insert the axis."""
        shape = op.shape(self.data)
        axis = op.axis(self.axis, len(shape) + 1)
        return [(*shape[:axis], op.size(self.depth), *shape[axis:])]
