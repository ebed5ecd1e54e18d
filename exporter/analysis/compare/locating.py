"""Finds the ops at which two runs part.

We walk back from the tensors that differ, as far as those that agree. What lies between is
suspect, except for the inner tensors of a split op, which have no partner but lead to one that
agrees. The first suspects on both sides that read the same tensors are the fault.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from exporter.analysis.compare.distance import Distance
from exporter.analysis.compare.pairing import Pairing
from exporter.analysis.compare.precision import Tolerance
from exporter.analysis.compare.run import RecordedTensor, Run, ancestors, in_order
from exporter.ir import Category, NodeKind
from exporter.ir.work import MULTIPLYING
from exporter.running.layouts import channel_moves

SUDDEN = 30
"""Rounding alone does not make the error this many times larger in one op."""

_LAYERS = MULTIPLYING | {Category.NORMALIZATION}
_AMPLIFIERS = (Category.ATTENTION, Category.RECURRENT)
"""Ops that hide a softmax or many steps, and so can multiply the error of rounding."""
_LONGEST_STRETCH = 24
_UNRELATED = 0.7


@dataclass(frozen=True, slots=True)
class Fault:
    """A stretch of each run. Their operands agree, and their last tensors do not."""

    a: list[RecordedTensor]
    b: list[RecordedTensor]
    before: Distance
    """The largest difference between their operands."""
    after: Distance | None
    """`None` if the results have different sizes."""
    folded_in: str | None = None
    """The model whose product is right, but for the normalisation that it has folded into it."""

    def growth(self, epsilon: float) -> float:
        """Return how many times larger the relative error becomes."""
        after = min(self.after.relative, 1.0) if self.after else 1.0
        return after / max(self.before.relative, epsilon)


def locate(
    pairing: Pairing, tolerance: Tolerance, ends: Sequence[tuple[RecordedTensor, RecordedTensor]]
) -> Fault:
    """Return the fault behind pairs of tensors that differ.

    A small fault can pass the tolerance only many layers on. So we try several levels of what
    counts as agreement, and take the place where the error grows most.
    """
    levels = [min(max(tolerance.rtol, 8 * tolerance.epsilon), 0.25)]
    while levels[-1] / 4 >= 4 * tolerance.epsilon:
        levels.append(levels[-1] / 4)
    faults = [_Search(pairing, level, ends).fault() for level in levels]
    return max(faults, key=lambda fault: fault.growth(tolerance.epsilon))


def largest_growth(pairing: Pairing) -> Fault | None:
    """Return the op that adds the most to the relative error, if any adds to it."""
    growths = {step: after - before for step, before, after in pairing.errors(pairing.a)}
    step = max(growths, key=growths.__getitem__, default=None)
    if step is None or growths[step] <= 0:
        return None
    partner, after = pairing.pairs[step]
    return Fault([step], [partner], Distance(after.relative - growths[step], 0, 0), after)


def hidden_fault(
    pairing: Pairing,
    tolerance: Tolerance,
    is_rounding: Callable[[RecordedTensor, RecordedTensor, Distance], bool],
) -> Fault | None:
    """Return the first sudden error inside the models, however little of it reaches an output."""
    worst = 3 * tolerance.epsilon
    for step in pairing.a.steps:
        if step not in pairing.pairs or not (step.is_activation and step.is_float):
            continue
        partner, apart = pairing.pairs[step]
        kinds = {step.node.category, partner.node.category}
        if kinds.isdisjoint(_LAYERS) or step.tensor.size < 16:
            continue
        if apart.relative > SUDDEN * worst:
            if _is_undone(pairing, step, apart):
                continue
            fault = locate(pairing, tolerance, [(step, partner)])
            if _is_beyond_rounding(fault, tolerance) and not is_rounding(step, partner, apart):
                return fault
        worst = max(worst, apart.relative)
    return None


def _is_undone(pairing: Pairing, step: RecordedTensor, apart: Distance) -> bool:
    """Tell a difference that the next ops take away, as when a bias has moved into them."""
    later = pairing.until_paired(step)[1:]
    paired = [each for each in later if each in pairing.pairs and not each.is_copy]
    left = (pairing.pairs[each].distance for each in paired)
    is_gone = all(
        x.relative * SUDDEN <= apart.relative and x.rms * SUDDEN <= apart.rms for x in left
    )
    reaches_output = any(not each.readers for each in later if each not in paired)
    return is_gone and not reaches_output and any(map(_is_proof, paired))


def _is_beyond_rounding(fault: Fault, tolerance: Tolerance) -> bool:
    """Subtraction raises the relative error, and scaling the absolute one. A fault raises both."""
    if fault.after is None or fault.growth(tolerance.epsilon) < SUDDEN:
        return False
    if any(step.node.category in _AMPLIFIERS for step in (*fault.a, *fault.b)):
        return fault.after.relative > tolerance.rtol
    return fault.after.relative > tolerance.rtol or fault.after.rms > SUDDEN * fault.before.rms


class _Search:
    """The search with one level of agreement."""

    def __init__(
        self, pairing: Pairing, level: float, ends: Sequence[tuple[RecordedTensor, RecordedTensor]]
    ) -> None:
        self._pairing, self._ends = pairing, ends
        self._agreeing = {x for x, pair in pairing.pairs.items() if pair.distance.relative <= level}
        self._suspects: set[RecordedTensor] = set()
        self._roots_a = self._roots(pairing.a, [a for a, _ in ends])
        self._roots_b = self._roots(pairing.b, [b for _, b in ends])

    def fault(self) -> Fault:
        """Return the first suspects that read the same tensors."""
        end_a, end_b = self._ends[0]
        partners = self._pairing.pairs
        read_a = {a: {x.source for x in self._agreed_operands(a)} for a in self._roots_a}
        read_b = {
            b: {partners[each].partner.source for each in self._agreed_operands(b)}
            for b in self._roots_b
        }
        root_a, root_b = min(
            ((a, b) for a in read_a or [end_a] for b in read_b or [end_b]),
            key=lambda x: (-_overlap(read_a.get(x[0]), read_b.get(x[1])), x[0].time, x[1].time),
        )
        a, b, after = self._results(self._stretch(root_a), self._stretch(root_b))
        folded_in = None
        if len(a) > 1 and self._is_folded(self._pairing.a, a, self._pairing.b, b):
            a, folded_in = a[1:], "B"
        elif len(b) > 1 and self._is_folded(self._pairing.b, b, self._pairing.a, a):
            b, folded_in = b[1:], "A"
        operands = [each for root in (root_a, root_b) for each in self._agreed_operands(root)]
        before = max((partners[each].distance for each in operands), default=Distance(0, 0, 0))
        return Fault(a, b, before, after, folded_in)

    def _roots(self, run: Run, ends: list[RecordedTensor]) -> list[RecordedTensor]:
        """Note a run's suspects, and return the first of them, which read no other."""
        differing = ancestors(ends, lambda step: step not in self._agreeing) - self._agreeing
        last = max(step.time for step in ends)
        proofs = [x for x in run.steps if x in self._agreeing and x.time <= last and _is_proof(x)]
        cleared = ancestors(proofs, lambda step: not _is_part(step)) - self._pairing.pairs.keys()
        tainted: set[RecordedTensor] = set()
        roots = []
        for step in in_order(differing - cleared):
            if not tainted.isdisjoint(step.operands):
                tainted.add(step)
            elif step.is_activation and step.tensor.size and not step.is_copy:
                tainted.add(step)
                roots.append(step)
        self._suspects |= tainted
        return roots[:_LONGEST_STRETCH]

    def _agreed_operands(self, step: RecordedTensor) -> list[RecordedTensor]:
        found = ancestors(step.operands, lambda x: x.depends_on_input and x not in self._agreeing)
        agreed = in_order(found & self._agreeing)
        return [each for each in agreed if each.is_activation] or agreed

    def _stretch(self, root: RecordedTensor) -> list[RecordedTensor]:
        """Return a suspect and those after it, up to the next layer that multiplies by weights."""
        stretch, has_weights = [root], _applies_weights(root)
        for step in stretch:  # The list grows as we go.
            for reader in step.readers:
                is_next_layer = has_weights and _applies_weights(reader)
                if reader in self._suspects and reader not in stretch and not is_next_layer:
                    stretch.append(reader)
                    has_weights |= _applies_weights(reader)
            if len(stretch) >= _LONGEST_STRETCH:
                break
        return in_order(stretch)

    def _results(
        self, a: list[RecordedTensor], b: list[RecordedTensor]
    ) -> tuple[list[RecordedTensor], list[RecordedTensor], Any]:
        """End both stretches at the tensors that stand for each other: one op may be several."""
        direct = [(a[0], y) for y in b] + [(x, b[0]) for x in a[1:]]
        paired = [(x, pair.partner) for x in a if (pair := self._pairing.pairs.get(x))]
        paired = [(x, y) for x, y in paired if y in b and (x, y) in direct]
        alike = [(x, y) for x, y in direct if x.tensor.size == y.tensor.size]
        best = next(iter(paired), None) or min(alike[:8], key=self._unlikeness, default=None)
        unlike = self._unlikeness(best) if best else _UNRELATED
        further = self._further(a[0], b[0], tries_all=unlike == _UNRELATED)
        if later := min(further, key=self._unlikeness, default=None):
            gap = self._unlikeness(later)
            if 2 * gap < unlike or gap < unlike == _UNRELATED:
                best = later
                a = b = list(self._suspects)
        if best is None:
            return a[:1], b[:1], None
        return _leading_to(best[0], a), _leading_to(best[1], b), self._pairing.distance(*best)

    def _further(
        self, a: RecordedTensor, b: RecordedTensor, tries_all: bool
    ) -> Iterator[tuple[RecordedTensor, RecordedTensor]]:
        """Yield pairs of one suspect and a later one: an LSTM may be a whole stack of others."""
        for own, other in ((a, b), (b, a)):
            after, partner = [other], self._pairing.partner(own)
            seen = {other}
            for step in after:  # The list grows as we go.
                fresh = [x for x in step.readers if x in self._suspects and x not in seen]
                seen.update(fresh)
                after += fresh
            alike = [x for x in after if x.tensor.size == own.tensor.size] if tries_all else []
            for step in [partner] if partner and partner in seen else alike[:_LONGEST_STRETCH]:
                yield (a, step) if own is a else (step, b)

    def _unlikeness(self, pair: tuple[RecordedTensor, RecordedTensor]) -> float:
        return min(self._pairing.distance(*pair).relative, _UNRELATED)

    def _is_folded(
        self, run: Run, split: list[RecordedTensor], other: Run, fused: list[RecordedTensor]
    ) -> bool:
        """Tell whether a product is right, and only the normalisation folded into it is not."""
        product, norm = split[:2]
        if norm.node.category is not Category.NORMALIZATION or not _applies_weights(product):
            return False
        own, theirs = run.read(product), other.read(fused[-1])
        layouts = [each for each in (theirs, *channel_moves(theirs)) if each.shape == own.shape]
        return any(_is_scaled(own, each, axis) for each in layouts for axis in _channel_axes(own))


def _channel_axes(array: Any) -> Iterator[int]:
    return (
        axis
        for axis in {1, array.ndim - 1}
        if array.ndim > 1 and array.size > 2 * array.shape[axis]
    )


def _is_scaled(a: Any, b: Any, axis: int) -> bool:
    """Tell whether each channel of one array is that of another, scaled and shifted."""
    rows = (np.moveaxis(x, axis, 0).reshape(a.shape[axis], -1).astype(float) for x in (a, b))
    x, y = (each - each.mean(1, keepdims=True) for each in rows)
    with np.errstate(all="ignore"):
        return bool(((x * y).sum(1) ** 2 / (x * x).sum(1) / (y * y).sum(1) > 1 - 1e-8).all())


def _leading_to(end: RecordedTensor, stretch: list[RecordedTensor]) -> list[RecordedTensor]:
    among = set(stretch)
    return in_order(ancestors([end], among.__contains__) & among)


def _overlap(a: set[RecordedTensor] | None, b: set[RecordedTensor] | None) -> float:
    return len(a & b) / len(a | b) if a and b else 0.0


def _is_proof(step: RecordedTensor) -> bool:
    """Tell whether a tensor would be unlikely to agree if one before it were wrong."""
    return step.is_float and step.tensor.size > 2 and bool(step.tensor.sample.std())


def _is_part(step: RecordedTensor) -> bool:
    is_smaller = any(each.tensor.size > step.tensor.size for each in step.operands)
    return step.node.category is Category.MOVEMENT and is_smaller


def _applies_weights(step: RecordedTensor) -> bool:
    is_stored = (
        not x.depends_on_input and (x.depends_on_floats or x.node.kind is NodeKind.CONSTANT)
        for x in step.operands
    )
    return step.node.category in MULTIPLYING and any(is_stored)
