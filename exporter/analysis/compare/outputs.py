"""Which outputs of two models belong together, and whether they are close."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from exporter.analysis.compare.distance import (
    Distance,
    comparable,
    distance,
    nearest,
)
from exporter.analysis.compare.precision import Tolerance
from exporter.analysis.compare.run import RecordedTensor, Run
from exporter.running import CONVERTED
from exporter.running.layouts import channel_moves
from exporter.running.recording import sample_of


@dataclass(frozen=True, slots=True)
class OutputPair:
    """One output of each model."""

    name_a: str
    name_b: str
    a: RecordedTensor
    b: RecordedTensor
    distance: Distance | None
    """`None` if their sizes differ."""
    close: bool


def pair_outputs(a: Run, b: Run, tolerance: Tolerance, moves_channels: bool) -> list[OutputPair]:
    """Pair by name, then the most alike, since converters reorder outputs, and then by position.

    A name that ends in a number was made up, and binds only where no converter came between.
    """
    names_a, names_b = ([name for name, _ in run.outputs] for run in (a, b))
    is_direct = a.graph.format == b.graph.format not in CONVERTED and names_a == names_b
    binding = {name for name in names_a if is_direct or not name[-1:].isdigit()} - {"output"}
    candidates = sorted(
        (not (name_a == name_b and name_a in binding), _gap(x, y), abs(i - j), i, j)
        for i, (name_a, x) in enumerate(a.outputs)
        for j, (name_b, y) in enumerate(b.outputs)
    )
    partners: dict[int, int] = {}
    for *_, i, j in candidates:
        if i not in partners and j not in partners.values():
            partners[i] = j
    pairs = []
    for i, j in sorted(partners.items()):
        (name_a, x), (name_b, y) = a.outputs[i], b.outputs[j]
        apart, close = None, False
        if x.tensor.size == y.tensor.size:
            first = a.read(x)
            second = _laid_out(b.read(y), first, moves_channels)
            apart, close = distance(first, second), _is_close(first, second, tolerance)
        pairs.append(OutputPair(name_a, name_b, x, y, apart, close))
    return pairs


def _gap(a: RecordedTensor, b: RecordedTensor) -> float:
    """Return how unlike two tensors' samples are: at most 1, or 2 for different sizes."""
    x, y = a.tensor, b.tensor
    if x.size != y.size:
        return 2.0
    samples = (x.sample, y.sample), (x.transposed_sample, y.transposed_sample)
    flat, diagonal = (distance(*each).relative for each in samples)
    return min(flat, diagonal + 1e-3, 1.0)


def _laid_out(b: Any, a: Any, moves_channels: bool) -> Any:
    """Allow for NCHW against NHWC, where the shapes or the inputs show that. No other order."""
    if (b.shape == a.shape and not moves_channels) or not len(sample_of(a)):
        return b
    return nearest(a, [b, *(each for each in channel_moves(b) if each.shape == a.shape)])


def _is_close(a: Any, b: Any, tolerance: Tolerance) -> bool:
    if a.dtype.kind in "biu" and b.dtype.kind in "biu" and tolerance.is_default:
        return bool(np.array_equal(a.ravel(), b.ravel()))
    a, b = comparable(a, b)
    rms = distance(a, np.zeros_like(a)).rms
    atol = tolerance.rtol * rms if tolerance.atol is None else tolerance.atol
    return math.isfinite(rms) and bool(np.allclose(b, a, tolerance.rtol, atol))
