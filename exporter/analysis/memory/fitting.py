"""Whether a step fits in so much memory, and the largest batch and context that do."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from exporter.analysis.memory.usage import Usage
from exporter.errors import ExportError
from exporter.ir.gpus import Gpu
from exporter.ir.memory_timeline import Part, Resized

CONTEXT_BYTES = 600_000_000
"""Room for the CUDA context and the driver's own use, which vary with the GPU and the release."""
FRAGMENTATION = 0.05
"""Room for the blocks that the allocator holds and cannot use, as a share of the peak."""

_CLOSE = 0.1
_LARGEST = 1 << 30
_GUESSES = 8
"""After so many steps along a straight line, the search halves its interval."""
_FIXED = (Part.WEIGHTS, Part.OPTIMIZER, Part.GRADIENTS, Part.GATHERED)


class Fit(NamedTuple):
    """The answer for one limit. `None` is unknown."""

    limit: int
    """The highest peak that fits."""
    gpu: Gpu | None
    """The GPU that leaves so much for tensors, if the limit is one's."""
    fits: bool | None
    is_close: bool = False
    largest_batch: int | None = None
    """0 if not even one example fits."""
    longest_context: int | None = None
    obstacle: str = ""
    """Why those are unknown."""


def fit(usage: Usage, limit: int | Gpu, peak_at: Callable[[Resized], int]) -> Fit:
    """Compare a step with a limit. `peak_at` measures it at other sizes."""
    gpu, peak, timeline = None, usage.peak_bytes, usage.timeline
    if isinstance(limit, Gpu):
        gpu, limit = limit, int((limit.bytes - CONTEXT_BYTES) / (1 + FRAGMENTATION))
    is_close = (gpu is not None or timeline.device == "cuda") and abs(peak / limit - 1) <= _CLOSE
    found = Fit(limit, gpu, peak <= limit, is_close)
    if timeline.left_out:
        return found._replace(fits=None if found.fits else False, obstacle="the peak is a bound")
    if not found.fits and usage.lightest and usage.lightest.peak_bytes <= limit:
        return found._replace(fits=None, obstacle="the peak is that of the heaviest case")
    if not timeline.batch:
        return found._replace(obstacle="the model's inputs have no batch that can vary")
    if (fixed := sum(each.bytes for each in usage.at_peak if each.part in _FIXED)) > limit:
        return found._replace(largest_batch=0, longest_context=timeline.context and 0)
    try:
        batch = _largest(
            {0: fixed, timeline.batch: peak}, limit, lambda size: peak_at(Resized(batch=size))
        )
        if batch == _LARGEST:
            return found._replace(obstacle="the peak does not grow with it")
        found = found._replace(largest_batch=batch)
        if timeline.context:
            found = found._replace(longest_context=_longest_context(usage, limit, peak_at))
    except ExportError as error:
        return found._replace(obstacle=f"at another size, {str(error).splitlines()[0].rstrip('.')}")
    return found


def _longest_context(usage: Usage, limit: int, peak_at: Callable[[Resized], int]) -> int:
    """Lengthen or shorten the prompt, but not past the model's positions."""
    timeline = usage.timeline
    rest, most = timeline.shortest_context - 1, timeline.longest_context or _LARGEST
    known = {(timeline.context or 0) - rest: usage.peak_bytes}
    prompt = _largest(known, limit, lambda size: peak_at(Resized(context=rest + size)), most - rest)
    return min(rest + prompt, most) if prompt else 0


def _largest(
    peaks: dict[int, int], limit: int, peak_at: Callable[[int], int], most: int = _LARGEST
) -> int:
    """Search by the secant method. The peak is the highest of straight lines, so few runs do."""
    while True:
        high = min((b for b, peak in peaks.items() if peak > limit), default=most + 1)
        low = max((b for b, peak in peaks.items() if peak <= limit and b < high), default=0)
        if high - low <= 1 or low >= most:
            return low
        # Small batches may all have the peak of the optimizer's step, which tells no slope.
        heights = list(peaks.values())
        sloped = [(batch, peak) for batch, peak in peaks.items() if heights.count(peak) == 1]
        is_early = len(peaks) <= _GUESSES
        if is_early and high in peaks and heights.count(peaks[high]) > 1:
            guess = low + 1
        elif is_early and sloped:
            (first, first_peak), (last, last_peak) = [(0, 0), *sloped][-2:]
            guess = last + (limit - last_peak) * (last - first) // (last_peak - first_peak or 1)
        else:
            guess = min(8 * low or high, (low + high) // 2)
        guess = max(low + 1, min(guess, high - 1))
        peaks[guess] = peak_at(guess)
