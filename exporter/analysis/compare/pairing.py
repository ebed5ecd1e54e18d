"""Pairs the tensors of two runs by their values.

Samples propose the nearest tensors of the same size, and all the elements then decide.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from exporter.analysis.compare.distance import Distance, distance, nearest, transpositions
from exporter.analysis.compare.run import RecordedTensor, Run, ancestors
from exporter.ir import Category
from exporter.ir.work import MULTIPLYING

_UNRELATED = 0.5
"""Tensors are no pair if their difference is more than this share of their spread."""
_UNRELATED_IF_COARSE = 0.8
"""Clipping can take that much. Such tensors are a pair only if each is nearest to the other."""
_FEW_ELEMENTS, _UNRELATED_IF_FEW = 32, 0.05
_ROUNDING = 1e-6
_NOISY = 0.01
"""From this error on, a bias can be lost in the noise, so a name decides between near equals."""
_MOST_TRIED = 3
_ROWS_AT_A_TIME = 256


class Pair(NamedTuple):
    """A tensor's counterpart in the other run."""

    partner: RecordedTensor
    distance: Distance


class Pairing:
    """The pairs of two runs. `pairs` has the steps of both."""

    def __init__(self, a: Run, b: Run, is_coarse: bool = False) -> None:
        self.a, self.b = a, b
        self._unrelated = _UNRELATED_IF_COARSE if is_coarse else _UNRELATED
        self._known: dict[tuple[Any, ...], Distance] = {}
        found: dict[RecordedTensor, Pair] = {}
        groups_a, groups_b = _by_size(a), _by_size(b)
        for size in groups_a.keys() & groups_b.keys():
            found.update(self._nearest(groups_a[size], groups_b[size], is_from_a=True))
            found.update(self._nearest(groups_b[size], groups_a[size], is_from_a=False))
        if is_coarse:  # Clipping narrows a tensor so that only the wider one finds the other.
            for step, pair in sorted(found.items(), key=lambda each: each[1].distance.relative):
                found.setdefault(pair.partner, Pair(step, pair.distance))
        # A product before its bias is near the other model's sum, which has a better partner.
        self.pairs = {
            step: pair
            for step, pair in found.items()
            if pair.distance.relative
            <= _leeway(step, pair) * found.get(pair.partner, pair).distance.relative + _ROUNDING
        }
        for run in (a, b):
            self._drop_stalled(run)
            self._drop_folded(run)

    def _drop_folded(self, run: Run) -> None:
        """Unpair a product that is like a folded one only as its batch norm changes little."""
        for step in run.steps:
            if step.node.category is Category.NORMALIZATION and (partner := self.partner(step)):
                for operand in step.operands:
                    is_product = {x.node.category for x in (operand, partner)} <= MULTIPLYING
                    if is_product and self.partner(operand) is partner:
                        del self.pairs[operand]

    def _drop_stalled(self, run: Run) -> None:
        """Unpair a sum to which a dead branch adds nothing: it only seems to agree, as `x` does."""
        stalled: dict[RecordedTensor, int | None] = {}
        for step in run.steps:
            if step not in self.pairs:
                continue
            partner = self.pairs[step].partner.tensor.offset
            operands = [each for each in step.operands if each.is_activation]
            before = [self.pairs[x].partner.tensor.offset for x in operands if x in self.pairs]
            if partner in map(stalled.get, operands) or (operands[1:] and partner in before):
                stalled[step] = partner
        for step in stalled:
            del self.pairs[step]

    def error(self, step: RecordedTensor) -> float | None:
        """Return the relative error of a tensor that has a partner."""
        return self.pairs[step].distance.relative if step in self.pairs else None

    def partner(self, step: RecordedTensor) -> RecordedTensor | None:
        """Return a tensor's counterpart, if it has one."""
        return self.pairs[step].partner if step in self.pairs else None

    def before(self, step: RecordedTensor) -> Distance:
        """Return the largest difference among the last tensors with partners that lead to one."""
        found = ancestors(step.operands, lambda x: x.is_activation and x not in self.pairs)
        distances = (self.pairs[x].distance for x in found if x in self.pairs)
        return max(distances, default=Distance(0.0, 0.0, 0.0))

    def until_paired(self, step: RecordedTensor) -> list[RecordedTensor]:
        """Return a tensor and those after it, as far as the first that have partners."""
        found, pending = {step}, [step]
        for each in pending:  # The list grows as we go.
            if each is step or each.is_copy or each not in self.pairs:
                fresh = [reader for reader in each.readers if reader not in found]
                found.update(fresh)
                pending += fresh
        return pending

    def errors(self, run: Run) -> Iterator[tuple[RecordedTensor, float, float]]:
        """Yield each computed float that has a partner, with its operands' error and its own."""
        errors: dict[RecordedTensor, float] = {}
        for step in run.steps:
            before = errors[step] = max((errors[each] for each in step.operands), default=0.0)
            after = self.error(step)
            if after is not None and step.is_activation and step.is_float and not step.is_copy:
                errors[step] = after
                yield step, before, after

    def like(self, step: RecordedTensor, other: RecordedTensor) -> Any:
        """Return the elements of the other run's tensor, laid out as those of `step` are."""
        own, theirs = (self.a, self.b) if step in self.a else (self.b, self.a)
        first = own.read(step)
        return nearest(first, transpositions(theirs.read(other), first.shape)).reshape(first.shape)

    def distance(self, a: RecordedTensor, b: RecordedTensor) -> Distance:
        """Compare two tensors of one size, in the layout in which they are most alike."""
        is_flat = _gap(a.tensor.sample, b.tensor.sample) < _ROUNDING * 100
        key = a.tensor.offset, b.tensor.offset, is_flat or (a.tensor.shape, b.tensor.shape)
        if key not in self._known:
            first = self.a.read(a)
            second = nearest(first, transpositions(self.b.read(b), first.shape))
            self._known[key] = distance(first, second)
        return self._known[key]

    def _nearest(
        self, own: list[RecordedTensor], others: list[RecordedTensor], is_from_a: bool
    ) -> Iterator[tuple[RecordedTensor, Pair]]:
        limit = self._unrelated if own[0].tensor.size >= _FEW_ELEMENTS else _UNRELATED_IF_FEW
        named = {each.value.name: each for each in others if each.value.name}

        def pair(step: RecordedTensor, other: RecordedTensor) -> Pair:
            return Pair(other, self.distance(*((step, other) if is_from_a else (other, step))))

        for step, gaps in zip(own, _gaps(own, others), strict=True):
            best: Pair | None = None
            sample = step.tensor.sample
            spread = sample.std() + _ROUNDING * 100 * np.abs(sample).max()
            for index in np.argsort(gaps, kind="stable")[:_MOST_TRIED]:
                if gaps[index] > limit:
                    break
                other, found = pair(step, others[index])
                is_near = found.rms <= limit * spread or found.relative <= _ROUNDING * 100
                if is_near and (best is None or found.relative < best.distance.relative):
                    best = Pair(other, found)
                if best and best.distance.relative <= 2 * gaps[index] + _ROUNDING:
                    break  # The sample did not mislead.
            if best and best.distance.relative > _NOISY and step.value.name in named:
                namesake = pair(step, named[step.value.name])
                best = (
                    namesake if namesake.distance.relative < 1.2 * best.distance.relative else best
                )
            if best:
                yield step, best


def _leeway(step: RecordedTensor, pair: Pair) -> float:
    """Return how many times further a tensor may be from its partner than the nearest is."""
    is_loose = pair.distance.relative > _ROUNDING * 100
    return 1 if is_loose and pair.distance.rms > _UNRELATED * step.tensor.sample.std() else 3


def _by_size(run: Run) -> dict[int, list[RecordedTensor]]:
    groups = defaultdict(list)
    for step in run.steps:
        if step.depends_on_input and step.tensor.size:
            groups[step.tensor.size].append(step)
    return groups


def _gaps(own: list[RecordedTensor], others: list[RecordedTensor]) -> Iterator[Any]:
    """Yield, for each tensor, how far its samples are from those of each of the others."""
    flat = np.array([step.tensor.sample for step in others])
    diagonal = np.array([step.tensor.transposed_sample for step in others])
    for start in range(0, len(own), _ROWS_AT_A_TIME):
        tensors = [step.tensor for step in own[start : start + _ROWS_AT_A_TIME]]
        as_they_are = _all_gaps(np.array([each.sample for each in tensors]), flat)
        transposed = _all_gaps(np.array([each.transposed_sample for each in tensors]), diagonal)
        yield from np.minimum(as_they_are, 1.5 * transposed + _ROUNDING)


def _all_gaps(rows: Any, others: Any) -> Any:
    own, theirs = (rows**2).sum(1)[:, None], (others**2).sum(1)[None]
    squares = np.maximum(own + theirs - 2 * rows @ others.T, 0)
    return np.sqrt(squares / np.maximum(np.maximum(own, theirs), 1e-300))


def _gap(a: Any, b: Any) -> float:
    """Return the relative difference of two samples, or 1 if they say nothing."""
    return float(np.linalg.norm(a - b) / np.linalg.norm(a)) if a.std() else 1.0
