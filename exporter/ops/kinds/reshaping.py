"""Ops that keep every element of their data, and change only its shape, order or dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from exporter.ir import Category, Dim, Shape, Tensor, dims
from exporter.ops import elements
from exporter.ops.kind import UNSTATED, OpKind
from exporter.ops.op import UNKNOWN, Op, Setting, Sizes


def reshaped(shape: Shape, target: Sequence[Dim]) -> Sizes:
    """Return the target of a reshape, with its one `-1` or unknown size worked out if possible."""
    sizes = [dims.as_size(size) for size in target]
    if shape is not None and sizes.count(None) == 1:
        others = [size for size in sizes if size is not None]
        sizes[sizes.index(None)] = dims.quotient(shape, others)
    if shape is not None:
        counts = dims.multiply(*shape), dims.multiply(*sizes)
        if all(isinstance(each, int) for each in counts) and counts[0] != counts[1]:
            raise ValueError("the target does not hold the elements")
    return tuple(sizes)


class Rearrangement(OpKind, category=Category.MOVEMENT):
    """Keeps the data's elements. By itself, it says nothing of their new shape."""

    keeps_elements = True


class View(Rearrangement):
    """Also keeps the elements in their order."""

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Hand the elements on."""
        return [elements.of(op.tensor(self.data))]


class Identity(View):
    """Hands the data on, to each of its outputs."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Return the data's shape."""
        return [op.shape(self.data)] * len(op.node.outputs)


class Bundle(View):
    """Hands each operand on to the output at its own place, as a tuple does."""

    def infer(self, op: Op) -> list[Tensor]:
        """Return the operands."""
        ports = range(len(op.node.outputs))
        return [op.tensor(port) if op.has(port) else UNKNOWN for port in ports]


class Cast(Identity, dtype=UNSTATED):
    """Converts the data to `dtype`."""


class Reshape(View):
    """Gives the data a new shape, in which one size may be `-1`."""

    target: Setting[Sequence[Dim]] | None = None
    zero_copies: Setting[bool] = False
    """Whether a size of 0 stands for that of the data's axis at the same place."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Work out the open size."""
        shape, target = op.tensor(self.data).shape, op.sizes(self.target)
        if op.flag(self.zero_copies):
            old = (None,) * len(target) if shape is None else op.shape(self.data)
            target = tuple(old[axis] if size == 0 else size for axis, size in enumerate(target))
        return [reshaped(shape, target)]


class Flatten(View):
    """Merges the axes from `first` to `last` into one."""

    first: Setting[int] | None = None
    last: Setting[int] = -1

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Multiply the merged sizes."""
        shape = op.shape(self.data) or (1,)
        first, last = op.axis(self.first, len(shape) + 1), op.axis(self.last, len(shape))
        if op.whole(self.first) < 0:
            first -= 1
        return [(*shape[:first], dims.multiply(*shape[first : last + 1]), *shape[last + 1 :])]


class Squeeze(View):
    """Removes axes of size 1: those that are listed or, if the list is empty, all."""

    axes: Setting[int | Sequence[int]] | None = None
    checks: bool = False
    """Whether a listed axis stays if its size is not 1, as in PyTorch."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Drop the axes, unless the rank depends on a size that is not known."""
        shape = op.shape(self.data)
        axes = op.axes(self.axes, len(shape))
        if self.checks or not axes:
            axes = axes or list(range(len(shape)))
            if not all(isinstance(shape[axis], int) for axis in axes):
                return ()
            axes = [axis for axis in axes if shape[axis] == 1]
        return [tuple(size for axis, size in enumerate(shape) if axis not in axes)]


class Unsqueeze(View):
    """Adds axes of size 1, at these places of the output."""

    axes: Setting[int | Sequence[int]] | None = None

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Insert the axes."""
        shape = list(op.shape(self.data))
        for axis in sorted(op.axes(self.axes, len(shape) + len(op.wholes(self.axes)))):
            shape.insert(axis, 1)
        return [tuple(shape)]


class Transpose(Rearrangement):
    """Puts the axes in a new order. An empty one reverses them."""

    order: Setting[Sequence[int]] | None = None
    swaps: Setting[Sequence[int]] | None = None
    """Two axes that change places, in the place of an order."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Reorder the sizes."""
        shape = op.shape(self.data)
        return [tuple(shape[axis] for axis in self._order(op, len(shape)))]

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Reorder the elements."""
        data = op.tensor(self.data)
        axes = elements.whole_axes(data)
        return [elements.pick(data, axes, self._order(op, len(axes)))]

    def _order(self, op: Op, rank: int) -> list[int]:
        order = list(range(rank))
        if self.swaps is not None:
            first, second = op.axes(self.swaps, rank)
            order[first], order[second] = second, first
            return order
        given = op.axes(self.order, rank) or order[::-1]
        if sorted(given) != order:
            raise ValueError("the order does not have each axis once")
        return given
