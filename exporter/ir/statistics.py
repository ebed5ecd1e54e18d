"""What is kept of a tensor's elements after a run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Statistics:
    """Counts of a tensor's elements, and figures of the finite ones: zero if there are none."""

    elements: int
    minimum: float = 0.0
    maximum: float = 0.0
    mean: float = 0.0
    std: float = 0.0
    """Of the whole population, as NumPy's is."""
    zeros: int = 0
    nans: int = 0
    infinities: int = 0
    minus_infinities: int = 0
    histogram: tuple[int, ...] = ()
    """Where one was asked for, the counts in equal buckets from the minimum to the maximum."""
    units: tuple[tuple[int, int], ...] = field(default=(), compare=False)
    """If it is mostly zeros: for its second and last axes, their sizes and how many are not all
    zeros. A log does not keep this."""

    @property
    def finite(self) -> int:
        """Return how many elements are finite."""
        return self.elements - self.nans - self.infinities - self.minus_infinities

    @property
    def zero_share(self) -> float:
        """Return the share of zeros, from 0 to 1."""
        return self.zeros / max(self.elements, 1)

    @property
    def non_finite_share(self) -> float:
        """Return the share of NaNs and infinities, from 0 to 1."""
        return (self.elements - self.finite) / max(self.elements, 1)

    @property
    def magnitude(self) -> float:
        """Return the largest absolute value."""
        return max(-self.minimum, self.maximum) + 0.0

    @property
    def rms(self) -> float:
        """Return the root of the mean square."""
        return math.hypot(self.mean, self.std)

    @property
    def norm(self) -> float:
        """Return the Euclidean norm."""
        return self.rms * math.sqrt(self.finite)


def is_floating(dtype: str | None) -> bool:
    """Tell the dtype of a signal from that of an index or a mask."""
    return "float" in (dtype or "")


def pooled(parts: Sequence[Statistics]) -> Statistics:
    """Return the statistics of several tensors taken as one."""
    if len(parts) == 1:
        return parts[0]
    finite = sum(each.finite for each in parts)
    shares = [(each, each.finite / finite) for each in parts if each.finite]
    mean = sum((each.mean * share for each, share in shares), 0.0)
    spreads = (math.hypot(x.std, x.mean - mean) * math.sqrt(share) for x, share in shares)
    return Statistics(
        elements=sum(each.elements for each in parts),
        minimum=min((each.minimum for each, _ in shares), default=0.0),
        maximum=max((each.maximum for each, _ in shares), default=0.0),
        mean=mean,
        std=math.hypot(*spreads),
        zeros=sum(each.zeros for each in parts),
        nans=sum(each.nans for each in parts),
        infinities=sum(each.infinities for each in parts),
        minus_infinities=sum(each.minus_infinities for each in parts),
    )
