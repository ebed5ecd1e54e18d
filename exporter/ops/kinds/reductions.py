"""Ops that sum up an axis, or keep the best of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from exporter.ir import Category, Dim, Shape
from exporter.ops import elements
from exporter.ops.kind import OpKind
from exporter.ops.op import Op, Setting, replaced


class Reduction(OpKind, category=Category.REDUCTION, keeps_axes=True):
    """Reduces the listed axes or, if the list is empty, all."""

    axes: Setting[int | Sequence[int]] | None = None
    keeps_rank: Setting[bool] = False
    function: str | None = None
    """As for `Elementwise`."""
    empty_keeps_all: Setting[bool] = False
    """Whether an empty list of axes instead reduces none."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Drop the axes, or leave a 1 for each."""
        shape = op.shape(self.data)
        axes = op.axes(self.axes, max(len(shape), 1))
        if not axes and not op.flag(self.empty_keeps_all):
            axes = list(range(len(shape)))
        left = [1] if op.flag(self.keeps_rank) else []
        sizes = (left if axis in axes else [size] for axis, size in enumerate(shape))
        return [tuple(size for each in sizes for size in each)] * len(op.node.outputs)

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Reduce all elements to one."""
        values = elements.of(op.tensor(self.data))
        return [[elements.apply(op.text(self.function), values)]] if values else ()


class TopK(OpKind, category=Category.REDUCTION):
    """Keeps `count` elements of an axis. Each output has that shape."""

    count: Setting[Dim] = None
    axis: Setting[int] | None = None

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Shorten the axis."""
        shape, count = op.shape(self.data), op.size(self.count)
        return [replaced(shape, op.axis(self.axis, len(shape)), count)] * len(op.node.outputs)
