"""How far apart two tensors are."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import islice, permutations
from typing import Any, NamedTuple

import numpy as np

from exporter.running.recording import MASKED, sample_of

_MOST_LAYOUTS = 24
_HIGHEST_RANK = 7
_LOWEST_FLOAT = -1e30
"""Masks use minus infinity and a dtype's least number alike."""
_SAFE_TO_SQUARE = (1e-12, 1e12)


class Distance(NamedTuple):
    """The difference of two tensors. It is infinite if only one has NaN or infinity somewhere."""

    relative: float
    """Its norm, over the larger of their norms."""
    largest: float
    rms: float


FAR = Distance(math.inf, math.inf, math.inf)


def distance(a: Any, b: Any) -> Distance:
    """Compare two arrays of one size, element by element."""
    a, b = comparable(a, b)
    scale = float(
        np.max([a.max(initial=0), -a.min(initial=0), b.max(initial=0), -b.min(initial=0)])
    )
    if not math.isfinite(scale):
        return FAR
    if not scale:
        return Distance(0.0, 0.0, 0.0)
    if _SAFE_TO_SQUARE[0] < scale < _SAFE_TO_SQUARE[1]:
        scale = 1.0
    else:
        a, b = a.astype(float) / scale, b.astype(float) / scale
    difference = a - b
    norm = float(np.linalg.norm(difference))
    return Distance(
        norm / float(max(np.linalg.norm(a), np.linalg.norm(b))),
        scale * abs(float(max(difference.max(), -difference.min()))),
        scale * norm / math.sqrt(a.size),
    )


def comparable(a: Any, b: Any) -> tuple[Any, Any]:
    """Return two real vectors, with zeros where both hold the same NaN, infinity or mask."""
    dtype = np.result_type(a, b, np.float32)
    a, b = (each.astype(dtype, copy=False).ravel() for each in (a, b))
    if dtype.kind == "c":
        a, b = (each.view(each.real.dtype) for each in (a, b))
    if a.min(initial=0) > MASKED and a.max(initial=0) < math.inf:
        return a, b
    with np.errstate(all="ignore"):
        is_alike = np.isclose(a, b, rtol=1e-5, atol=0, equal_nan=True)
        is_same = is_alike & ~((a > MASKED) & (a < math.inf))
        is_same |= (a < _LOWEST_FLOAT) & (b < _LOWEST_FLOAT)
    return np.where(is_same, 0, a), np.where(is_same, 0, b)


def nearest(a: Any, layouts: Iterable[Any]) -> Any:
    """Return the layout of another array that is most like `a`, or the first of equals."""
    sample = sample_of(a)
    return min(layouts, key=lambda each: float(np.linalg.norm(sample - sample_of(each))))


def transpositions(b: Any, shape: tuple[int, ...]) -> Iterator[Any]:
    """Yield an array, and then its transpositions that have this shape, but for axes of one."""
    yield b
    b, wanted = b.squeeze(), tuple(size for size in shape if size != 1)
    if sorted(b.shape) == sorted(wanted) and b.ndim <= _HIGHEST_RANK:
        views = map(b.transpose, permutations(range(b.ndim)))
        yield from islice((view for view in views if view.shape == wanted), _MOST_LAYOUTS)


def is_reordering(a: Any, b: Any, tolerance: float) -> bool:
    """Tell whether two arrays differ, but would not if both were sorted."""
    if a.size != b.size or distance(a, b).relative <= tolerance:
        return False
    apart = distance(np.sort(a, axis=None), np.sort(b, axis=None)).relative
    return apart <= min(tolerance, distance(a, b).relative / 1000)
