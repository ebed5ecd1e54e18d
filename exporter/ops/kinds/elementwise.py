"""Ops whose outputs have the shape of their operands."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from exporter.ir import Category, Dim, Shape, dims
from exporter.ops import elements
from exporter.ops.kind import UNSTATED, OpKind
from exporter.ops.op import Op, Operand, Setting, Sizes, known, replaced


def broadcast(shapes: Iterable[Sizes]) -> Sizes:
    """Return the shape to which these broadcast, as in NumPy."""
    result: Sizes = ()
    for shape in shapes:
        rank = max(len(result), len(shape))
        padded = ((1,) * (rank - len(each)) + each for each in (result, shape))
        result = shape if shape == result else tuple(map(_common_size, *padded))
    return result


def _common_size(first: Dim, second: Dim) -> Dim:
    if first == second or second == 1:
        return first
    if first == 1:
        return second
    if isinstance(first, int) and isinstance(second, int):
        raise ValueError(f"sizes {first} and {second} do not broadcast")
    numbers = [dim for dim in (first, second) if isinstance(dim, int)]
    return numbers[0] if numbers else dims.maximum(first, second)


class SameShape(OpKind, category=Category.ELEMENTWISE, keeps_axes=True):
    """Each output has the shape of the data, whatever the other operands: dropout, a scatter."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Return the data's shape."""
        return [op.shape(self.data)] * len(op.node.outputs)


class Activation(SameShape, category=Category.ACTIVATION):
    """A nonlinearity, softmax included."""


class GatedActivation(OpKind, category=Category.ACTIVATION):
    """One half of an axis gates the other, as in a GLU."""

    axis: Setting[int] | None = None

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Halve the axis."""
        shape = op.shape(self.data)
        axis = op.axis(self.axis, len(shape))
        return [replaced(shape, axis, dims.floor_divide(shape[axis], 2))]


class Normalization(SameShape, category=Category.NORMALIZATION):
    """Batch, layer, group or instance normalization, or a scaling of each channel."""

    axes: Setting[int | Sequence[int]] | None = None
    """Those along which the weights and statistics lie."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Return the data's shape. Further outputs are statistics, laid out in many ways."""
        return [op.shape(self.data)]

    def weight_shapes(self, op: Op) -> Mapping[Operand, Shape]:
        """Give every other operand one value for each channel."""
        shape = op.shape(self.data)
        channels = tuple(shape[axis] for axis in op.axes(self.axes, len(shape)))
        return {each: channels for each in op.given() if each != op.position(self.data)}


class Quantization(SameShape, dtype=UNSTATED):
    """Quantises or dequantises the data. All other operands are the quantiser's settings."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Return the data's shape."""
        return [op.shape(self.data)]


class Elementwise(OpKind, category=Category.ELEMENTWISE, keeps_axes=True):
    """A function of operands that are broadcast together."""

    function: Setting[str] | None = None
    """One of `elements.FUNCTIONS`, by which shape arithmetic and loop counters are followed."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Broadcast the operands."""
        return [broadcast(map(op.shape, known(op.given() or None)))]

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Apply the function."""
        function = op.text(self.function)
        columns = [elements.broadcast_to(op.tensor(each), shapes[0]) for each in op.given()]
        return [[elements.apply(function, row) for row in zip(*columns, strict=True)]]


class Comparison(Elementwise, dtype="bool"):
    """An elementwise test."""


class Select(Elementwise):
    """Takes each element from the second operand or the third, as the first says."""

    function: Setting[str] | None = "select"

    def output_dtype(self, op: Op) -> str | None:
        """Return that of the choices."""
        return op.tensor(1).dtype or op.tensor(2).dtype
