"""Finds the small channels of an output, whose error its large ones would hide.

A detector's scores lie beside its boxes in pixels. A tolerance for each channel would fail healthy
models, so the channels below a jump in size are judged together.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from exporter.analysis.compare.distance import comparable, distance

_JUMP = 10
_FEW_ELEMENTS = 4
"""Channels with fewer differ in size by chance, so their jump must be the square of the usual."""
_LEAST_SHARE = 0.1
"""Fewer small channels than this are nearly dead units, unless they look like scores."""
_LEAST_SCORE = 0.1
_NOISE = 2.0**-19
"""What `float32` leaves where large values cancel, as a share of those."""


class SmallChannels(NamedTuple):
    """The channels of one axis that are far smaller than the others."""

    axis: int
    channels: int
    relative: float
    """Their relative error."""
    rms: float
    """That of their difference."""


def worst_small_channels(a: Any, b: Any) -> SmallChannels | None:
    """Return the small channels of `a` that `b` has least right, if it has any."""
    if a.dtype.kind != "f" or b.dtype.kind == "c" or not a.size:
        return None
    a, b = (each.reshape(a.shape) for each in comparable(a, b))
    with np.errstate(all="ignore"):
        found = [_along(a, b, axis) for axis in range(a.ndim) if a.shape[axis] > 1]
    return max(filter(None, found), key=lambda each: each.relative, default=None)


def _along(a: Any, b: Any, axis: int) -> SmallChannels | None:
    others = tuple(each for each in range(a.ndim) if each != axis)
    sizes = np.sqrt(np.square(a).mean(others, dtype=float))
    order = np.argsort(-sizes)[: np.count_nonzero(sizes)]
    is_few = a.size < _FEW_ELEMENTS * len(sizes)
    jumps = np.flatnonzero(sizes[order[:-1]] > _JUMP ** (1 + is_few) * sizes[order[1:]])
    if not len(jumps):
        return None
    small, floor = order[jumps[0] + 1 :], _NOISE * sizes[order[0]]
    own = a.take(small, axis)
    are_scores = (a if is_few else own).min() > 0 and _LEAST_SCORE < own.max() <= 1
    is_chance = len(small) < max(_LEAST_SHARE * len(order), 1 + is_few) and not are_scores
    if is_chance or _are_probabilities(a):
        return None
    apart = distance(own, b.take(small, axis))
    if min(apart.rms, sizes[small[0]]) <= floor:
        return None
    return SmallChannels(axis, len(small), apart.relative, apart.rms)


def _are_probabilities(a: Any) -> bool:
    """Tell a softmax, whose unlikely classes are small, and rightly count for little."""
    sums = (a.sum(axis) for axis in range(a.ndim))
    return bool(a.min() >= 0) and any(np.allclose(each, 1, atol=0.02) for each in sums)


def output_error(a: Any, b: Any) -> float:
    """Return the relative error of a whole output or, if that is worse, of its small channels."""
    small = worst_small_channels(a, b)
    return max(distance(a, b).relative, small.relative if small else 0.0)
