"""The figures of a node or a scope."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from exporter.ir import Shape
from exporter.ir.dims import LARGEST
from exporter.ir.dtypes import element_bits
from exporter.ir.tensors import element_count

MEASURES = ("parameters", "weight_bytes", "macs", "activation_bytes")
"""The figures that every model has."""

NODE_MEASURES = (*MEASURES, "saved_bytes")
"""The figures that exports and drawings show."""


class Cost(NamedTuple):
    """Figures that add up. Each `unknown_` field counts the nodes that its figure leaves out."""

    parameters: int = 0
    trainable: int = 0
    frozen: int = 0
    """A parameter is neither trainable nor frozen where the format does not say."""
    buffers: int = 0
    weight_bytes: int = 0
    macs: int = 0
    activation_bytes: int = 0
    saved_bytes: int = 0
    """Measured on real tensors, for all of a graph's ops or for none."""
    unknown_parameters: int = 0
    unknown_weight_bytes: int = 0
    unknown_macs: int = 0
    unknown_activation_bytes: int = 0

    def figure(self, measure: str) -> tuple[int, bool]:
        """Return one of `NODE_MEASURES`, and whether it leaves nothing out."""
        return getattr(self, measure), not getattr(self, f"unknown_{measure}", 0)


def total(costs: Iterable[Cost]) -> Cost:
    """Add up costs, of which few are distinct."""
    scaled = ([count * figure for figure in cost] for cost, count in Counter(costs).items())
    return Cost(*map(sum, zip(*scaled, strict=True)))


@lru_cache(maxsize=4096)
def size_of(dtype: str | None, shape: Shape) -> tuple[int | None, int | None]:
    """Return a tensor's elements and bytes, as far as they are known."""
    count = element_count(shape)
    if count is None or count > LARGEST:
        return None, None
    bits = element_bits(dtype)
    return count, -(-count * bits // 8) if bits else None
