"""Ops on images and signals, which have a batch, channels and some axes of space."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction

from exporter.ir import Category, Dim, Formula, Shape, dims
from exporter.ir.dtypes import rounded_to
from exporter.ops.kind import OpKind, Uncounted
from exporter.ops.kinds.indexing import both_ends
from exporter.ops.op import Op, Operand, Setting, Sizes, choice, known, per_axis

_LEAST_ROUNDING = 2**-25
"""A product in `float32` that is this near to a whole number, relatively, is rounded to it."""


@dataclass(frozen=True)
class Window:
    """How a kernel moves through space. Each setting is given once, or for each axis."""

    size: Setting[int | Sequence[int]] | None = None
    """A convolution can take this from its weights."""
    strides: Setting[int | Sequence[int]] = 1
    padding: Setting[str | int | Sequence[int]] = 0
    """`valid`, `same` or `full`. Or amounts: for both ends alike, or for each as in `Pad`."""
    dilations: Setting[int | Sequence[int]] = 1
    rounding: Setting[str] = "floor"
    """`ceil` adds a last window that overhangs, unless it would start beyond the data.

    `ceil_always` adds it even then.
    """
    paired: bool = False
    """As for `Pad`."""
    output_padding: Setting[int | Sequence[int]] = 0
    """What a transposed convolution adds to the end of each axis."""
    only_crops: bool = False
    """Whether a transposed `same` stays short where the window is smaller than the stride."""

    def slide(self, op: Op, space: Sizes, size: Sizes | None = None) -> Sizes:
        """Return how many positions the window takes on each axis."""
        rounding = op.text(self.rounding)
        result = []
        for length, (reach, stride, ends) in zip(space, self._axes(op, space, size), strict=True):
            if ends is None:
                # A window that is narrower than its stride may leave a rest, and needs no padding.
                rest = (
                    dims.maximum(dims.subtract(stride, reach), 0)
                    if rounding == "ceil_always"
                    else 0
                )
                result.append(dims.ceil_divide(dims.add(length, rest), stride))
                continue
            before, after = ends
            overhang = dims.add(dims.subtract(after, reach), stride)
            if rounding == "ceil":
                overhang = dims.minimum(overhang, 0)
            divide = dims.floor_divide if rounding == "floor" else dims.ceil_divide
            positions = divide(dims.add(length, before, overhang), stride)
            result.append(None if positions == 0 and length != 0 else positions)
        return tuple(result)

    def spread(self, op: Op, space: Sizes, size: Sizes | None = None) -> Sizes:
        """Return the sizes that a transposed convolution gives."""
        extras = per_axis(op.wholes(self.output_padding), len(space))
        axes = zip(space, extras, self._axes(op, space, size), strict=True)
        result = []
        for length, extra, (reach, stride, ends) in axes:
            overhang = dims.subtract(dims.add(reach, extra), dims.add(stride, *(ends or ())))
            if ends is None:
                overhang = dims.minimum(overhang, 0) if self.only_crops else 0
            result.append(dims.add(dims.multiply(length, stride), overhang))
        return tuple(result)

    def _axes(
        self, op: Op, space: Sizes, size: Sizes | None
    ) -> list[tuple[Dim, int, tuple[Dim, Dim] | None]]:
        """Return each axis's dilated size, its stride, and its padding unless that is `same`."""
        rank = len(space)
        sizes = per_axis(known(size) if self.size is None else op.sizes(self.size), rank)
        strides = per_axis(op.wholes(self.strides), rank)
        dilations = per_axis(op.wholes(self.dilations), rank)
        if min([*strides, *dilations], default=1) < 1 or any(dims.is_at_least(0, s) for s in sizes):
            raise ValueError("a window must be at least one element wide, and must move")
        gaps = [dims.multiply(dims.add(k, -1), d) for k, d in zip(sizes, dilations, strict=True)]
        padding = op.get(self.padding)
        ends: Sequence[tuple[Dim, Dim] | None]
        if isinstance(padding, str | bytes):
            name = op.text(padding).lower()
            ends = [choice(name, {"same": None, "valid": (0, 0), "full": (x, x)})(op) for x in gaps]
        elif len(amounts := op.sizes(padding)) == 2 * rank:
            ends = both_ends(amounts, self.paired)
        else:
            ends = [(amount, amount) for amount in per_axis(amounts, rank)]
        return list(zip((dims.add(gap, 1) for gap in gaps), strides, ends, strict=True))


class Spatial(OpKind):
    """Works through space. By itself, it says nothing of the output's shape."""

    _: KW_ONLY
    channel_axis: Setting[int] = 1
    """Space comes after it, or else, for `-1`, between it and the batch."""

    def split(self, op: Op, shape: Sizes) -> tuple[Sizes, Dim, Sizes]:
        """Return the batch axes, the channels and the space."""
        axis, shape = op.whole(self.channel_axis), op.sizes(shape)
        if axis == -1:
            return shape[:1], shape[-1], shape[1:-1]
        return shape[:axis], shape[axis], shape[axis + 1 :]

    def join(self, op: Op, batch: Sizes, channels: Dim, space: Sequence[Dim]) -> Sizes:
        """Undo `split`."""
        is_last = op.whole(self.channel_axis) == -1
        return (*batch, *space, channels) if is_last else (*batch, channels, *space)


class Convolution(Spatial, category=Category.CONVOLUTION):
    """A convolution: plain, grouped, depthwise or transposed."""

    window: Window | None = None
    _: KW_ONLY
    weight: Setting[Operand] = 1
    bias: Operand | None = 2
    kernel: Setting[str] = "OI*"
    """The weight's axes: `O` for outputs, `I` for inputs and `*` for all of space.

    `I` is for one group, but in a transposed convolution `O` is. With a `G` for the groups, both
    are. So a depthwise kernel of TensorFlow is `*GO`.
    """
    groups: Setting[Dim] = 1
    filters: Setting[Dim] = None
    """The number of output channels, where the weight's shape is not stored."""
    transposed: Setting[bool] = False
    output_space: Setting[Sequence[Dim]] = ()
    """The output's sizes, where a transposed convolution is told them."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Slide the window, and give one channel for each filter."""
        filters, size = op.get(self.filters), None
        shape = op.tensor(self.data).shape
        if op.rank(self.weight) is not None:
            axes, size = self._kernel(op)
            groups = op.size(self.groups) if op.flag(self.transposed) else 1
            filters = filters or dims.multiply(axes["O"], axes.get("G", groups))
            shape = shape or (None,) * (len(size) + (op.whole(self.channel_axis) != 0) + 1)
        batch, _, space = self.split(op, known(shape))
        try:
            window = known(self.window)
            move = window.spread if op.flag(self.transposed) else window.slide
            space = op.sizes(self.output_space)[-len(space) :] or move(op, space, size)
        except ValueError:
            space = (None,) * len(space)
        return [self.join(op, batch, op.size([filters]), space)]

    def weight_shapes(self, op: Op) -> Mapping[Operand, Shape]:
        """Lay out the kernel, and give the bias one value for each filter."""
        _, channels, space = self.split(op, op.shape(self.data))
        filters, groups, layout = op.size(self.filters), op.size(self.groups), op.text(self.kernel)
        is_transposed, has_groups = op.flag(self.transposed), "G" in layout
        axes = {
            "*": per_axis(op.sizes(known(self.window).size), len(space)),
            "G": [groups],
            "I": [dims.floor_divide(channels, groups if has_groups or not is_transposed else 1)],
            "O": [dims.floor_divide(filters, groups if has_groups or is_transposed else 1)],
        }
        kernel = tuple(size for letter in layout for size in axes[letter])
        return {op.position(self.weight): kernel} | _bias(self.bias, filters)

    def macs(self, op: Op) -> Formula:
        """Let each element of the output meet one filter: of the input, if transposed.

        So the zeros between the elements of a transposed convolution's input cost nothing.
        """
        layout, kernel = op.text(self.kernel), op.formula_name(self.weight)
        features, letters = (
            (op.formula_name(self.data), "IG") if op.flag(self.transposed) else ("out0", "OG")
        )
        axes = [_place(layout, letter) for letter in letters if letter in layout]
        return f"{features} * {kernel}" + "".join(f" // {kernel}[{axis}]" for axis in axes)

    def _kernel(self, op: Op) -> tuple[dict[str, Dim], Sizes]:
        layout, shape = op.text(self.kernel), op.shape(self.weight)
        before, after = map(len, layout.split("*"))
        axes = {letter: shape[_place(layout, letter)] for letter in layout if letter != "*"}
        return axes, shape[before : len(shape) - after]


def _place(layout: str, letter: str) -> int:
    place = layout.index(letter)
    return place if place < layout.index("*") else place - len(layout)


def _bias(bias: Operand | None, size: Dim) -> dict[Operand, Shape]:
    return {} if bias is None else {bias: (size,)}


class Pooling(Spatial, category=Category.POOLING):
    """Reduces each position of a window. Each output has that shape."""

    window: Window | None = None
    transposed: bool = False
    """Whether it undoes a pooling."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Slide the window."""
        batch, channels, space = self.split(op, op.shape(self.data))
        try:
            window = known(self.window)
            space = window.spread(op, space) if self.transposed else window.slide(op, space)
        except ValueError:
            space = (None,) * len(space)
        return [self.join(op, batch, channels, space)] * len(op.node.outputs)


class AdaptivePooling(Spatial, category=Category.POOLING):
    """Pools to a given size, which is 1 for a global pooling. An empty list drops those axes."""

    size: Setting[Dim | Sequence[Dim]] = 1

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Replace the space."""
        batch, channels, space = self.split(op, op.shape(self.data))
        sizes = op.sizes(self.size)
        new = per_axis(sizes, len(space)) if sizes else ()
        return [self.join(op, batch, channels, new)] * len(op.node.outputs)


class Resize(Spatial, category=Category.MOVEMENT):
    """Scales some axes, to `sizes` or, if that list is empty, by `scales`."""

    sizes: Setting[Sequence[Dim]] = ()
    scales: Setting[float | Sequence[float]] | None = None
    axes: Setting[Sequence[int]] | None = None
    """Those of space, unless they are given."""
    single_precision: bool = False
    """Whether the runtime multiplies a size by its scale in `float32`."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Scale the axes, rounding down."""
        shape = list(op.shape(self.data))
        every = tuple(range(len(shape)))
        axes = op.axes(self.split(op, every)[2] if self.axes is None else self.axes, len(shape))
        if sizes := op.sizes(self.sizes):
            new = per_axis(sizes, len(axes))
        else:
            scales = per_axis((None,) if self.scales is None else op.listed(self.scales), len(axes))
            new = [self.scaled(shape[at], scale) for at, scale in zip(axes, scales, strict=True)]
        for axis, size in zip(axes, new, strict=True):
            shape[axis] = size
        return [tuple(shape)]

    def scaled(self, size: Dim, scale: object) -> Dim:
        """Return one axis's new size."""
        if not isinstance(scale, int | float) or not 0 <= scale < 1 << 31:
            return None
        if isinstance(size, int):
            return math.floor(
                rounded_to("float32", size * scale) if self.single_precision else size * scale
            )
        ratio = Fraction(scale).limit_denominator(1000)
        falls_short = self.single_precision and scale < ratio * (1 - _LEAST_ROUNDING)
        if falls_short or not math.isclose(ratio, scale, rel_tol=1e-6):
            return None
        return dims.floor_divide(dims.multiply(size, ratio.numerator), ratio.denominator)


class Unfold(Spatial, category=Category.MOVEMENT):
    """Gives the elements under each position of a window as channels, as `im2col` does."""

    window: Window
    joins_space: bool = True
    """Whether all positions lie along one axis."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Slide the window."""
        batch, channels, space = self.split(op, op.shape(self.data))
        channels = dims.multiply(channels, *per_axis(op.sizes(self.window.size), len(space)))
        space = self.window.slide(op, space)
        return [
            self.join(op, batch, channels, [dims.multiply(*space)] if self.joins_space else space)
        ]


class Fold(OpKind, category=Category.MOVEMENT):
    """Sums such columns, which are the last two axes, into an image. Both settings are 2D."""

    size: Setting[int | Sequence[int]]
    output_space: Setting[Dim | Sequence[Dim]]

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Take the window out of the channels."""
        *batch, channels, _ = op.shape(self.data)
        channels = dims.quotient([channels], per_axis(op.sizes(self.size), 2))
        return [(*batch, channels, *per_axis(op.sizes(self.output_space), 2))]


class Fourier(Uncounted):
    """A Fourier transform. A real signal has half a spectrum along the last of the axes."""

    _: KW_ONLY
    axes: Setting[Sequence[int]]
    sizes: Setting[Sequence[Dim]] = ()
    """Those of the signal, where it is cropped or padded. `-1` leaves an axis to its default."""
    from_real: bool = False
    to_real: bool = False
    paired: bool = False
    """Whether a complex tensor has one more axis, for its two parts."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Resize the axes."""
        shape = list(op.shape(self.data)[: -1 if self.paired and not self.from_real else None])
        axes = op.axes(known(op.wholes(self.axes) or None), len(shape))
        if self.to_real:
            shape[axes[-1]] = dims.multiply(dims.subtract(shape[axes[-1]], 1), 2)
        for axis, size in zip(axes, op.sizes(self.sizes), strict=False):
            shape[axis] = shape[axis] if size == -1 else size
        if self.from_real:
            shape[axes[-1]] = dims.add(dims.floor_divide(shape[axes[-1]], 2), 1)
        return [(*shape, 2) if self.paired and not self.to_real else tuple(shape)]


class DepthToSpace(Spatial, category=Category.MOVEMENT):
    """Spreads channels over blocks of space, as a pixel shuffle does."""

    block: Setting[int | Sequence[int]] | None = None
    inverse: bool = False
    """Whether blocks of space become channels."""
    uses_batch: bool = False
    """Whether it is the batch, not the channels, that trades with space."""
    margins: Setting[Sequence[Dim]] = ()
    """Pairs of amounts for each axis of space: cropped after or, if `inverse`, padded before."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Trade the sizes."""
        batch, channels, space = self.split(op, op.shape(self.data))
        blocks = per_axis(op.wholes(self.block), len(space))
        margins = both_ends(op.sizes(self.margins), paired=True) or [(0, 0)] * len(space)
        axes = list(zip(space, blocks, (dims.add(*ends) for ends in margins), strict=True))
        if self.inverse:
            trade = dims.multiply
            space = tuple(dims.floor_divide(dims.add(size, m), block) for size, block, m in axes)
        else:
            trade = dims.floor_divide  # type: ignore[assignment]
            space = tuple(dims.subtract(dims.multiply(size, block), m) for size, block, m in axes)
        if self.uses_batch:
            return [self.join(op, (trade(batch[0], math.prod(blocks)),), channels, space)]
        return [self.join(op, batch, trade(channels, math.prod(blocks)), space)]
