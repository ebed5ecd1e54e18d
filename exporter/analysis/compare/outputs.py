"""Which outputs of two models belong together, and whether they are close."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from exporter.analysis.compare.channels import SmallChannels, worst_small_channels
from exporter.analysis.compare.distance import (
    FAR,
    Distance,
    comparable,
    distance,
    nearest,
)
from exporter.analysis.compare.precision import Tolerance
from exporter.analysis.compare.run import RecordedTensor, Run
from exporter.ir import Category
from exporter.running import CONVERTED
from exporter.running.layouts import channel_moves
from exporter.running.recording import sample_of

_MOST_IN_SMALL_CHANNELS = 0.3
_OUTLIERS = 4
"""In a coarse dtype, one element may be this many times further out than the whole output."""


class Agreement(NamedTuple):
    """Sums over the elements of two outputs, in one batch or in several."""

    norm_a: float
    norm_b: float
    norm_apart: float
    largest: float
    size: int
    rows: int
    """Of class scores. Other outputs have none."""
    rows_agreeing: int

    def plus(self, other: Agreement) -> Agreement:
        """Return the sums over both batches."""
        a, b, apart = map(math.hypot, self[:3], other[:3])
        size, rows, agreeing = (int(x + y) for x, y in zip(self[4:], other[4:], strict=True))
        return Agreement(a, b, apart, max(self.largest, other.largest), size, rows, agreeing)

    @property
    def distance(self) -> Distance:
        """Return how far apart the outputs are."""
        if not math.isfinite(self.largest):
            return FAR
        relative = self.norm_apart and self.norm_apart / max(self.norm_a, self.norm_b)
        return Distance(relative, self.largest, self.norm_apart / math.sqrt(self.size or 1))

    @property
    def cosine(self) -> float | None:
        """Return that of the angle between the outputs, if both have a direction."""
        a, b, apart, *_ = self
        if not (a and b and math.isfinite(self.largest)):
            return None
        return max(-1.0, min(1.0, 1 - (apart / a * (apart / b) - (a - b) / a * ((a - b) / b)) / 2))

    @property
    def decibels(self) -> float | None:
        """Return the ratio of A's signal to the difference, if there are both."""
        has_both = self.norm_a and self.norm_apart and math.isfinite(self.largest)
        return 20 * math.log10(self.norm_a / self.norm_apart) if has_both else None

    @property
    def top1(self) -> float | None:
        """Return the share of rows of class scores whose highest is the same."""
        return self.rows_agreeing / self.rows if self.rows else None


@dataclass(frozen=True, slots=True)
class OutputPair:
    """One output of each model, as the run that a user makes gives it."""

    name_a: str
    name_b: str
    a: RecordedTensor
    b: RecordedTensor
    agreement: Agreement | None = None
    """`None` if their sizes differ."""
    close: bool = False
    is_close_as_recorded: bool = False
    small_fault: SmallChannels | None = None
    """Small channels that are wrong, however close the whole is."""
    is_magnified: bool = False
    """Whether it is close only because each model's own rounding moves it as much."""

    @property
    def distance(self) -> Distance | None:
        """Return how far apart they are."""
        return self.agreement.distance if self.agreement else None

    def plus(self, other: OutputPair) -> OutputPair:
        """Return the pair over this batch and another."""
        own, theirs = self.agreement, other.agreement
        return replace(
            self,
            agreement=own.plus(theirs) if own and theirs else None,
            close=self.close and other.close,
            small_fault=self.small_fault or other.small_fault,
        )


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
        pair = OutputPair(name_a, name_b, x, y)
        first, second = _result(a, x, tolerance), _result(b, y, tolerance)
        if first.size == second.size and x.tensor.size == y.tensor.size:
            second = _laid_out(second, first, moves_channels)
            close, small = _judged(first, second, tolerance)
            recorded = a.read(x), _laid_out(b.read(y), a.read(x), moves_channels)
            pair = replace(
                pair,
                agreement=_agreement(first, second, _are_scores(x) or _are_scores(y)),
                close=close,
                is_close_as_recorded=close or _judged(*recorded, tolerance)[0],
                small_fault=small,
            )
        pairs.append(pair)
    return pairs


def _result(run: Run, step: RecordedTensor, tolerance: Tolerance) -> Any:
    """Return a plain run's output, unless that was found right for a dtype of the runtime's own."""
    is_judged = run.plain_dtype and not run.departure and tolerance.is_default
    return run.read(step) if is_judged or step not in run.plain else run.plain[step]


def _agreement(a: Any, b: Any, are_scores: bool) -> Agreement:
    rows = agreeing = 0
    if are_scores and a.size and (classes := a.squeeze().shape[-1:]):
        best_a, best_b = (each.reshape(-1, *classes).argmax(1) for each in (a, b))
        rows, agreeing = len(best_a), int((best_a == best_b).sum())
    a, b = comparable(a, b)
    apart, zeros = distance(a, b), np.zeros_like(a)
    own, theirs, gap = (
        x.rms * math.sqrt(a.size) for x in (distance(a, zeros), distance(b, zeros), apart)
    )
    return Agreement(own, theirs, gap, apart.largest, a.size, rows, agreeing)


def _are_scores(step: RecordedTensor) -> bool:
    """Tell the rows that a dense layer or a softmax makes, as a classifier's last does."""
    shape = step.tensor.shape
    if not step.is_float or shape[-1:] in ((), (1,)):
        return False
    while step.node.category in (Category.ELEMENTWISE, Category.MOVEMENT) or step.is_copy:
        fed = [each for each in step.operands if each.is_activation]
        if len(fed) != 1 or "softmax" in step.node.op.lower():
            break
        (step,) = fed
    is_last = step.node.category is Category.MATMUL or "softmax" in step.node.op.lower()
    return is_last and step.tensor.shape[-1:] == shape[-1:] and len(shape) <= 3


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


def _judged(a: Any, b: Any, tolerance: Tolerance) -> tuple[bool, SmallChannels | None]:
    """Tell whether two outputs are close, and return any small channels that are not."""
    if a.dtype.kind in "biu" and b.dtype.kind in "biu" and tolerance.is_default:
        return bool(np.array_equal(a.ravel(), b.ravel())), None
    rtol, atol, small = tolerance.rtol, tolerance.atol, None
    if atol is None and (small := worst_small_channels(a, b)):
        is_wrong = small.relative > max(min(10 * rtol, _MOST_IN_SMALL_CHANNELS), rtol)
        small = small if is_wrong and math.isfinite(small.relative) else None
    a, b = comparable(a, b)
    rms = distance(a, np.zeros_like(a)).rms
    if small or not math.isfinite(rms):
        return False, small
    if tolerance.is_coarse and tolerance.is_default:
        if distance(a, b).relative > rtol:
            return False, None
        rtol *= _OUTLIERS
    return bool(np.allclose(b, a, rtol, rtol * rms if atol is None else atol)), None
