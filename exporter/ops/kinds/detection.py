"""The layers of object detectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY

from exporter.ir import Category, Dim, Shape, dims
from exporter.ops.kind import OpKind
from exporter.ops.kinds.spatial import Spatial
from exporter.ops.op import Op, Operand, Setting, per_axis

_MOST_RATIOS = 100


class RegionPooling(Spatial, category=Category.POOLING):
    """Pools each of some regions of an image to a height and a width."""

    size: Setting[int | Sequence[int]]
    channels: Setting[Dim] = None
    """Those of the output, where each of its positions pools channels of its own."""
    regions: Operand | None = 1
    """The operand whose first axis counts them. `None` is one region, which has no axis."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Put the regions in the place of the batch."""
        channels = op.get(self.channels) or self.split(op, op.shape(self.data))[1]
        count = () if self.regions is None else op.shape(self.regions)[:1]
        return [self.join(op, count, op.size([channels]), per_axis(op.sizes(self.size), 2))]


class PriorBoxes(OpKind):
    """Gives four numbers for each of some boxes around every pixel, as in SSD."""

    leading: Sequence[int]
    """The output's axes before the boxes. One of size 2 holds the boxes and their variances."""
    sizes: Setting[Sequence[float]] = ()
    larger_sizes: Setting[Sequence[float]] = ()
    """Each of these gives one more square."""
    ratios: Setting[Sequence[float]] = ()
    flips: Setting[bool] = False
    """Whether each ratio comes with its inverse."""
    _: KW_ONLY
    scales_all: Setting[bool] = True
    """Whether each size takes each ratio. If not, only the first size does."""
    merges_ratios: bool = True
    """Whether the ratios are made distinct, and 1 is added to them. If not, they count as given."""
    is_flat: bool = True
    """Whether the four numbers lie along the axis of the boxes, and not along one of their own."""
    count: Setting[Dim] = None
    """The boxes of one pixel, where they are listed in another way."""
    pixels: Setting[Sequence[Dim]] | None = None
    """The sizes of the image, if they are not the data's last two."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Count the boxes."""
        pixels = op.shape(self.data)[-2:] if self.pixels is None else op.sizes(self.pixels)
        count = op.size([op.get(self.count) or self._boxes(op)])
        boxes = dims.multiply(count, *pixels)
        return [
            (*self.leading, dims.multiply(boxes, 4)) if self.is_flat else (*self.leading, boxes, 4)
        ]

    def _boxes(self, op: Op) -> int:
        sizes, given = len(op.listed(self.sizes)), op.listed(self.ratios)
        if len(given) > _MOST_RATIOS or not all(isinstance(x, int | float) and x for x in given):
            raise ValueError("these are not aspect ratios")
        ratios = [1.0] if self.merges_ratios or op.flag(self.scales_all) else []
        for ratio in given:
            if not self.merges_ratios or all(abs(ratio - other) >= 1e-6 for other in ratios):
                ratios += [ratio, 1 / ratio] if op.flag(self.flips) else [ratio]
        if op.flag(self.scales_all):
            return sizes * len(ratios) + len(op.listed(self.larger_sizes))
        return sizes + len(ratios) - 1
