"""Ops that join, split, select, repeat or pad their data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

from exporter.ir import Category, Dim, Shape, dims
from exporter.ops import elements
from exporter.ops.kind import OpKind
from exporter.ops.kinds.elementwise import broadcast
from exporter.ops.op import Op, Operand, Setting, Sizes, known, per_axis, replaced

END = (1 << 31) - 1
"""A bound of a slice that is this far from 0, or farther, lies beyond any symbolic axis."""

_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")


class Movement(OpKind, category=Category.MOVEMENT):
    """Copies elements of the data. By itself, it says nothing of the output's shape."""


class Concat(Movement):
    """Joins operands along an axis."""

    axis: Setting[int] | None = None
    parts: slice | None = None
    """Which of the operands are joined, if not all."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Add up the axis."""
        return [
            concatenated([op.tensor(each).shape for each in self._parts(op)], op.whole(self.axis))
        ]

    def output_dtype(self, op: Op) -> str | None:
        """Return that of the parts."""
        return next(filter(None, (op.tensor(each).dtype for each in self._parts(op))), None)

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Take from each part in turn."""
        shape = known(shapes[0])
        rows = op.whole(dims.multiply(*shape[: op.axis(self.axis, len(shape))]))
        parts = [elements.of(op.tensor(each)) for each in self._parts(op)]
        pieces = (
            part[row * len(part) // rows : (row + 1) * len(part) // rows]
            for row in range(rows)
            for part in parts
        )
        return [list(chain.from_iterable(pieces))]

    def _parts(self, op: Op) -> list[int]:
        return op.given()[self.parts or slice(None)]


class Stack(Concat):
    """Joins operands along a new axis."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Insert the number of parts."""
        parts = self._parts(op)
        shape = tuple(map(_agreed, zip(*map(op.shape, known(parts or None)), strict=True)))
        axis = op.axis(self.axis, len(shape) + 1)
        return [(*shape[:axis], len(parts), *shape[axis:])]


def concatenated(shapes: Sequence[Shape], axis: int) -> Sizes:
    """Return the shape of tensors that are joined along an axis."""
    columns = list(zip(*(shape for shape in shapes if shape is not None), strict=True))
    if not -len(columns) <= axis < len(columns):
        raise ValueError(f"the parts have no axis {axis}")
    axis %= len(columns)
    length = None if None in shapes else dims.add(*columns[axis])
    return tuple(length if at == axis else _agreed(each) for at, each in enumerate(columns))


def _agreed(sizes: Sequence[Dim]) -> Dim:
    """Return the plainest spelling of sizes that must be equal."""
    if len({size for size in sizes if isinstance(size, int)}) > 1:
        raise ValueError("sizes that must be equal differ")
    return min(
        sizes, key=lambda s: (s is None, dims.is_unknown(s), isinstance(s, str), len(str(s)))
    )


class Split(Movement):
    """Cuts an axis into one part for each output. Equal parts leave the last one what remains."""

    axis: Setting[int] | None = None
    sizes: Setting[Sequence[Dim]] | None = ()
    """The lengths of the parts, of which one may be `-1`. An empty list makes them equal."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Share out the axis."""
        shape = op.shape(self.data)
        axis, count = op.axis(self.axis, len(shape)), len(op.node.outputs)
        sizes = list((None,) * count if self.sizes is None else op.sizes(self.sizes))
        if not sizes:
            sizes = [*[dims.ceil_divide(shape[axis], count)] * (count - 1), -1]
        if -1 in sizes:
            sizes[sizes.index(-1)] = dims.subtract(shape[axis], dims.add(*sizes, 1))
        return [replaced(shape, axis, size) for size in sizes]

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Take each part."""
        data = op.tensor(self.data)
        axes = elements.whole_axes(data)
        axis = op.axis(self.axis, len(axes))
        ends = [0, *accumulate(op.whole(known(shape)[axis]) for shape in shapes)]
        return [
            elements.pick(data, [*axes[:axis], range(*ends[at : at + 2]), *axes[axis + 1 :]])
            for at in range(len(shapes))
        ]


class Unstack(Movement):
    """Gives one output for each index of an axis."""

    axis: Setting[int] | None = None

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Drop the axis."""
        shape = op.shape(self.data)
        return [replaced(shape, op.axis(self.axis, len(shape)))] * len(op.node.outputs)

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Take a vector apart."""
        return [[each] for each in elements.of(op.tensor(self.data))] if shapes[0] == () else ()


class Slice(Movement):
    """Takes `start:end:step` of some axes, as Python does. `END` and `-END` are open bounds."""

    starts: Setting[Dim | Sequence[Dim]] | None = None
    ends: Setting[Dim | Sequence[Dim]] | None = None
    steps: Setting[int | Sequence[int]] = 1
    axes: Setting[int | Sequence[int]] = ()
    """An empty list stands for the first axes."""
    lengths: Setting[Sequence[Dim]] | None = None
    """In the place of `ends`. `-1` runs to the end."""
    dropped: Setting[Sequence[int]] = ()
    """The axes of which only the start is taken, and which the output lacks."""
    inserted: Setting[Sequence[int]] = ()
    """The places in the output of new axes of size 1."""
    clamps_start: bool = False
    """Whether a backward slice that starts before the axis starts at its first element."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Count what is left of each axis."""
        shape = list(op.shape(self.data))
        for axis, start, end, step in self._bounds(op, len(shape)):
            if self.lengths is None:
                shape[axis] = sliced(shape[axis], start, end, step)
            else:
                shape[axis] = dims.subtract(shape[axis], start) if end == -1 else end
        dropped = op.axes(self.dropped, len(shape))
        shape = [size for axis, size in enumerate(shape) if axis not in dropped]
        for axis in sorted(op.wholes(self.inserted)):
            shape.insert(axis, 1)
        return [tuple(shape)]

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Take the elements."""
        data = op.tensor(self.data)
        axes = elements.whole_axes(data)
        for axis, *bounds in self._bounds(op, len(axes)):
            start, end, step = op.wholes(bounds)
            if axis in op.axes(self.dropped, len(axes)):
                axes[axis] = [start]
            elif self.lengths is None:
                axes[axis] = axes[axis][start:end:step]
            else:
                axes[axis] = axes[axis][start:][: None if end == -1 else end]
        return [elements.pick(data, axes)]

    def _bounds(self, op: Op, rank: int) -> Iterator[tuple[int, Dim, Dim, Dim]]:
        starts = op.sizes(self.starts)
        ends = op.sizes(self.ends if self.lengths is None else self.lengths)
        axes = op.axes(op.wholes(self.axes) or range(len(starts)), rank)
        steps = per_axis(op.sizes(self.steps), len(starts))
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            if self.clamps_start and dims.is_at_least(-1, step) and dims.is_at_least(-2, start):
                start = dims.maximum(dims.add(op.shape(self.data)[axis], start), 0)
            yield axis, start, end, step


class StridedSlice(Movement):
    """Takes an index that is written as in NumPy. Each mask has one bit for each of its entries."""

    starts: Setting[Sequence[Dim]]
    ends: Setting[Sequence[Dim]]
    steps: Setting[Sequence[int]]
    masks: Setting[Sequence[int]] | None = None
    """In the order of `_MASKS`. Without them, the attributes `begin_mask` and so on."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Slice each axis that an entry stands for."""
        return self._plain(op).output_shapes(op)

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Take the elements."""
        return self._plain(op).output_values(op, shapes)

    def _plain(self, op: Op) -> Slice:
        masks = op.wholes(self.masks or [op.node.attrs.get(f"{x}_mask", 0) for x in _MASKS])
        steps, rank = op.wholes(self.steps), len(op.shape(self.data))
        bits = [[mask >> at & 1 for mask in masks] for at in range(len(steps))]
        passed_over = rank - sum(
            not (is_ellipsis or is_new) for _, _, is_ellipsis, is_new, _ in bits
        )
        bounds: list[tuple[Dim, Dim, int]] = []
        dropped: list[int] = []
        inserted: list[int] = []
        entries = zip(op.sizes(self.starts), op.sizes(self.ends), steps, bits, strict=True)
        for start, end, step, (from_edge, to_edge, is_ellipsis, is_new, is_dropped) in entries:
            edge = END if step > 0 else -END
            if is_ellipsis:
                bounds += [(0, END, 1)] * passed_over
            elif is_new:
                inserted.append(len(bounds) - len(dropped) + len(inserted))
            else:
                if is_dropped:
                    dropped.append(len(bounds))
                first = (0 if step > 0 else -1) if from_edge else start
                bounds.append((first, edge if to_edge or is_dropped else end, step))
        bounds += [(0, END, 1)] * (rank - len(bounds))
        starts, ends, strides = zip(*bounds, strict=True)
        return Slice(starts, ends, strides, dropped=dropped, inserted=inserted, data=self.data)


def sliced(size: Dim, start: Dim, end: Dim, step: Dim = 1) -> Dim:
    """Return the length of `start:end:step` on an axis. A symbolic one is taken as not empty."""
    if not isinstance(step, int):
        return None
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(range(size)[start:end:step])
    if step < 0:  # Mirror the axis.
        start, end = dims.subtract(-1, start), dims.subtract(-1, end)
    length = dims.subtract(_position(size, end), _position(size, start))
    if not dims.is_at_least(length, 0, smallest=1):
        length = dims.maximum(length, 0)
    return dims.ceil_divide(length, abs(step))


def _position(size: Dim, bound: Dim) -> Dim:
    """Return where a bound falls on an axis. A symbolic one keeps the sign that it has if large."""
    if isinstance(bound, int) and abs(bound) >= END - 1:
        return size if bound > 0 else 0
    if dims.is_at_least(bound, 0, smallest=1):
        return bound if dims.is_at_least(size, bound, smallest=1) else dims.minimum(size, bound)
    if dims.is_at_least(-1, bound, smallest=1):
        position = dims.add(size, bound)
        return position if dims.is_at_least(position, 0, smallest=1) else dims.maximum(position, 0)
    return None


class Gather(Movement):
    """Takes slices of an axis by their indices."""

    axis: Setting[int] | None = None
    indices: Operand = 1
    batch_axes: Setting[int] = 0
    """How many leading axes the indices share with the data."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Put the shape of the indices in the place of the axis."""
        shape, indices = op.shape(self.data), op.shape(self.indices)
        return [
            replaced(shape, op.axis(self.axis, len(shape)), *indices[op.whole(self.batch_axes) :])
        ]

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Take the elements."""
        data = op.tensor(self.data)
        axes = elements.whole_axes(data)
        axes[op.axis(self.axis, len(axes))] = op.wholes(elements.of(op.tensor(self.indices)))
        return () if op.whole(self.batch_axes) else [elements.pick(data, axes)]


class GatherND(Movement):
    """Takes slices by rows of indices, each with an index for several leading axes."""

    batch_axes: Setting[int] = 0

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Put the rows in the place of those axes."""
        *rows, depth = op.shape(1)
        return [(*rows, *op.shape(self.data)[op.whole(self.batch_axes) + op.whole(depth) :])]


class Tile(Movement):
    """Repeats the data along each axis."""

    repeats: Setting[Sequence[Dim]] | None = None

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Multiply each size."""
        shape, repeats = op.shape(self.data), op.sizes(self.repeats)
        rank = max(len(shape), len(repeats))
        padded = ((1,) * (rank - len(each)) + each for each in (shape, repeats))
        return [tuple(map(dims.multiply, *padded))]


class Expand(Movement):
    """Broadcasts the data with a shape, in which `-1` keeps a size."""

    target: Setting[Sequence[Dim]] | None = None

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Broadcast the two."""
        target = tuple(1 if size == -1 else size for size in op.sizes(self.target))
        return [broadcast([op.shape(self.data), target])]

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Repeat the elements."""
        return [elements.broadcast_to(op.tensor(self.data), known(shapes[0]))]


class Pad(Movement):
    """Adds elements at both ends of some axes, or crops them where an amount is negative."""

    amounts: Setting[Sequence[Dim]] | None = None
    """Those before each axis, and then those after."""
    axes: Setting[Sequence[int]] = ()
    """An empty list stands for all."""
    paired: bool = False
    """Whether the amounts are instead before and after one axis, and then the next."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Add the amounts."""
        shape = list(op.shape(self.data))
        axes = op.axes(self.axes, len(shape)) or range(len(shape))
        for axis, ends in zip(axes, both_ends(op.sizes(self.amounts), self.paired), strict=True):
            shape[axis] = dims.add(shape[axis], *ends)
        return [tuple(shape)]


def both_ends(amounts: Sizes, paired: bool) -> list[tuple[Dim, Dim]]:
    """Return the padding before and after each axis."""
    half = len(amounts) // 2
    before, after = (amounts[::2], amounts[1::2]) if paired else (amounts[:half], amounts[half:])
    return list(zip(before, after, strict=True))
