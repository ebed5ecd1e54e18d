"""Whether a step fits in so much memory, and the largest batch that does."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from exporter.analysis.memory.usage import Usage
from exporter.errors import ExportError
from exporter.ir.memory_timeline import Part

_LARGEST_BATCH = 1 << 30
_GUESSES = 8
"""After so many steps along a straight line, the search halves its interval."""
_FIXED = (Part.WEIGHTS, Part.OPTIMIZER, Part.GRADIENTS, Part.GATHERED)


class Fit(NamedTuple):
    """The answer for one limit. `None` is unknown."""

    limit: int
    fits: bool | None
    largest_batch: int | None
    """0 if not even one example fits."""
    obstacle: str = ""
    """Why the largest batch is unknown."""


def fit(usage: Usage, limit: int, peak_at: Callable[[int], int]) -> Fit:
    """Compare a step with a limit. `peak_at` measures it at another batch."""
    fits, batch = usage.peak_bytes <= limit, usage.timeline.batch
    if usage.timeline.left_out:
        return Fit(limit, None if fits else False, None, "some sizes are unknown")
    if not fits and usage.lightest and usage.lightest.peak_bytes <= limit:
        return Fit(limit, None, None, "the values of tensors choose what runs")
    if not batch:
        return Fit(limit, fits, None, "the model's inputs have no batch that can vary")
    if sum(each.bytes for each in usage.at_peak if each.part in _FIXED) > limit:
        return Fit(limit, fits, 0)
    try:
        largest = _largest_batch({batch: usage.peak_bytes}, limit, peak_at)
    except ExportError as error:
        return Fit(limit, fits, None, f"at another size, {str(error).splitlines()[0].rstrip('.')}")
    if largest == _LARGEST_BATCH:
        return Fit(limit, fits, None, "the peak does not grow with it")
    return Fit(limit, fits, largest)


def _largest_batch(peaks: dict[int, int], limit: int, peak_at: Callable[[int], int]) -> int:
    """Search by the secant method. The peak is the highest of straight lines, so few runs do."""
    while True:
        high = min((b for b, peak in peaks.items() if peak > limit), default=_LARGEST_BATCH + 1)
        low = max((b for b, peak in peaks.items() if peak <= limit and b < high), default=0)
        if high - low == 1:
            return low
        # Small batches may all have the peak of the optimizer's step, which tells no slope.
        heights = list(peaks.values())
        sloped = [(batch, peak) for batch, peak in peaks.items() if heights.count(peak) == 1]
        if high in peaks and heights.count(peaks[high]) > 1:
            guess = low + 1
        elif sloped and len(peaks) <= _GUESSES:
            (first, first_peak), (last, last_peak) = [(0, 0), *sloped][-2:]
            guess = last + (limit - last_peak) * (last - first) // (last_peak - first_peak or 1)
        else:
            guess = min(8 * low or high, (low + high) // 2)
        guess = max(low + 1, min(guess, high - 1))
        peaks[guess] = peak_at(guess)
