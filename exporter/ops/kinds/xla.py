"""The products of XLA, which JAX's primitives, StableHLO and HLO share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

from exporter.ir import Category, Dim, Formula, Shape, dims
from exporter.ops.kind import OpKind
from exporter.ops.kinds.spatial import Window
from exporter.ops.op import Op, Operand, Setting, Sizes, per_axis


def window_positions(
    op: Op,
    lengths: Sequence[Dim],
    size: Sequence[Dim],
    strides: Setting[Sequence[int]] | None,
    padding: Setting[Sequence[Sequence[Dim]]],
    input_dilations: Setting[Sequence[int]],
    dilations: Setting[Sequence[int]],
) -> Sizes:
    """Return how many positions a window takes on each axis. An empty setting is the default."""
    steps = per_axis(op.wholes(input_dilations) or [1], len(lengths))
    spread = tuple(
        dims.add(dims.multiply(length, step), 1 - step)
        for length, step in zip(lengths, steps, strict=True)
    )
    ends = [amount for pair in op.listed(padding) for amount in op.sizes(pair)]
    amounts: Any = ends or 0
    window = Window(None, op.wholes(strides) or 1, amounts, op.wholes(dilations) or 1, paired=True)
    return window.slide(op, spread, tuple(size))


class GeneralConvolution(OpKind, category=Category.CONVOLUTION):
    """One op for a convolution, a transposed convolution, and the gradients of both.

    Each is counted as `Convolution` counts the layer that it stands for: a kernel's taps, times
    the positions on the layer's shorter side. So the zeros between the elements of a dilated
    input cost nothing, and nor does the padding that makes a convolution a transposed one.
    """

    input_axes: Setting[Sequence[int]]
    """Those of the batch, the channels and then space. The same goes for `output_axes`."""
    kernel_axes: Setting[Sequence[int]]
    """Those of the outputs, the inputs and then space."""
    output_axes: Setting[Sequence[int]]
    padding: Setting[Sequence[Sequence[Dim]]] = ()
    """The amounts before and after, for each axis of space. An empty list is the default."""
    input_dilations: Setting[Sequence[int]] = ()
    kernel_dilations: Setting[Sequence[int]] = ()
    is_plain: Setting[bool] = False
    """Whether the op is known to be neither transposed nor a gradient, however it is padded."""
    _: KW_ONLY
    strides: Setting[Sequence[int]] | None = None
    batch_groups: Setting[int] | None = None

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Slide the kernel over the dilated input."""
        batch, _, *space = (op.shape(0)[axis] for axis in op.wholes(self.input_axes))
        filters, _, *size = (op.shape(1)[axis] for axis in op.wholes(self.kernel_axes))
        settings = self.strides, self.padding, self.input_dilations, self.kernel_dilations
        positions = window_positions(op, space, size, *settings)
        sizes = dims.floor_divide(batch, op.whole(self.batch_groups)), filters, *positions
        placed = dict(zip(op.wholes(self.output_axes), sizes, strict=True))
        return [tuple(placed[axis] for axis in range(len(placed)))]

    def macs(self, op: Op) -> Formula:
        """Multiply the batch, the channels of a group, the filters and each axis's products."""
        batch, channels, *space = op.wholes(self.input_axes)
        _, inputs, *taps = op.wholes(self.kernel_axes)
        examples, filters, *positions = op.wholes(self.output_axes)
        factors = [f"out0[{examples}]", f"out0[{filters}]", f"in1[{inputs}]"]
        for index, (axis, tap, position) in enumerate(zip(space, taps, positions, strict=True)):
            data, kernel, output = f"in0[{axis}]", f"in1[{tap}]", f"out0[{position}]"
            if self._is_plain(op, index, tap):
                factors += [kernel, output]
            elif batch > channels:  # A kernel's gradient: the batch is summed, the output is taps.
                factors += [output, f"min({data}, {kernel})"]
            else:
                factors += [kernel, f"min({data}, {output})"]
        return " * ".join(factors)

    def _is_plain(self, op: Op, index: int, tap: int) -> bool:
        """Tell an axis that is not transposed: that never pads further than the kernel reaches."""

        def setting(values: Setting[Sequence[int]]) -> int:
            return (op.wholes(values)[index : index + 1] or (1,))[0]

        if setting(self.input_dilations) > 1:
            return False
        size, ends = op.shape(1)[tap], op.listed(self.padding)[index : index + 1]
        amounts = [each for pair in ends for each in op.sizes(pair) if isinstance(each, int)]
        return op.flag(self.is_plain) or (
            isinstance(size, int)
            and min(amounts, default=0) > (size - 1) * setting(self.kernel_dilations)
        )


class StoredContraction(OpKind, category=Category.MATMUL, keeps_axes=True):
    """A sparse or ragged product: each stored element of `data` meets one row of `right`."""

    used: Setting[Sequence[int]]
    """The axes of `right` that pick the row: those that are summed, and those of batch or group."""
    right: Operand = 1

    def macs(self, op: Op) -> Formula:
        """Multiply the stored elements by the free axes on the right."""
        rank = len(op.shape(self.right))
        used = op.axes(self.used, rank)
        free = (
            f"{op.formula_name(self.right)}[{axis}]" for axis in range(rank) if axis not in used
        )
        return " * ".join([op.formula_name(self.data), *free])
