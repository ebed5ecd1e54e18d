"""Whether two runs are close and, if they are not, where they part."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from exporter.analysis.compare.causes import Cause, explain
from exporter.analysis.compare.distance import Distance
from exporter.analysis.compare.locating import SUDDEN, Fault, hidden_fault, largest_growth, locate
from exporter.analysis.compare.node_pair import NodePair
from exporter.analysis.compare.noise import is_rounding
from exporter.analysis.compare.outputs import OutputPair, pair_outputs
from exporter.analysis.compare.pairing import Pairing
from exporter.analysis.compare.precision import tolerance_of
from exporter.analysis.compare.ranges import overflow, range_misfits
from exporter.analysis.compare.ranking import name_in_file
from exporter.analysis.compare.run import RecordedTensor, Run
from exporter.ir import Node
from exporter.ir.dtypes import element_bits, is_quantised

_MOST_EXCUSED = 0.01
"""Outputs that are further apart differ, even if rounding alone has done it."""


@dataclass(frozen=True, slots=True)
class Divergence(NodePair):
    """The first nodes whose values part."""

    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    distance: Distance | None
    """Between their results, unless those have different sizes."""
    error_before: float
    """The relative error of their operands."""
    is_sudden: bool
    """Whether the error grows there by more than rounding explains."""
    causes: tuple[Cause, ...]
    later_a: tuple[Node, ...]
    """The ops after `node_a` that the other model does in one, and so may be at fault as well."""
    later_b: tuple[Node, ...]


class Verdict:
    """The judgement of one run of each model."""

    def __init__(
        self, a: Run, b: Run, rtol: float | None, atol: float | None, moves_channels: bool
    ) -> None:
        self.moves_channels = moves_channels
        self.tolerance = tolerance = tolerance_of(a, b, rtol, atol)
        self.pairing = Pairing(a, b, tolerance.is_coarse)
        self._is_strict = tolerance.is_default and not tolerance.is_coarse
        self.outputs = list(map(self._excused, pair_outputs(a, b, tolerance, moves_channels)))
        self.misfits = range_misfits(self.pairing) if tolerance.is_coarse else []
        """The tensors of either model whose range is wrong, the worst first."""
        self.culprits: list[str] = []
        """The names of the ops whose values do not fit their coarse dtype."""
        self.first = self._first()

    @property
    def badness(self) -> tuple[bool, float]:
        """Return what orders the verdicts on several batches."""
        errors = (pair.distance.relative if pair.distance else 2.0 for pair in self.outputs)
        return self.first is not None, max(errors, default=0.0)

    def both(self, step: RecordedTensor) -> tuple[RecordedTensor, RecordedTensor]:
        """Return a tensor and the nearest that stands for it in the other model, A's first."""
        near, pairing = [step], self.pairing
        for each in near:  # The list grows as we go.
            if partner := pairing.partner(each):
                if each is not step:
                    readers = (x for x in partner.readers if x not in pairing.pairs)
                    partner = next(
                        (x for x in readers if x.tensor.size == step.tensor.size), partner
                    )
                return (step, partner) if step in pairing.a else (partner, step)
            near += [x for x in each.operands if x.depends_on_input and x not in near]
        end = self.outputs[0]
        return (step, end.b) if step in pairing.a else (end.a, step)

    def _excused(self, pair: OutputPair) -> OutputPair:
        apart = pair.distance
        is_slight = apart and apart.relative <= _MOST_EXCUSED and pair.a.is_float
        if pair.close or not (apart and is_slight and self._is_strict) or pair.small_fault:
            return pair
        if self._is_rounding(pair.a, pair.b, apart):
            return replace(pair, close=True, is_magnified=True)
        return pair

    def _is_rounding(self, a: RecordedTensor, b: RecordedTensor, apart: Distance) -> bool:
        ends = [(self.pairing.a, a), (self.pairing.b, b)]
        return is_rounding(ends, apart.rms, self.tolerance.epsilon)

    def _first(self) -> Divergence | None:
        pairing, tolerance = self.pairing, self.tolerance
        differing = [pair for pair in self.outputs if not pair.close]
        overflows = overflow(pairing.a, "A"), overflow(pairing.b, "B")
        if tolerance.atol is None and overflows.count(None) == 1:
            found = next(filter(None, overflows))
            if differing or tolerance.is_default:
                steps = pairing.until_paired(found.step)
                self.culprits = [name_in_file(step.node) for step in steps]
                return self._at(found.step, Cause(found.kind, found.text))
        if differing and all(pair.is_close_as_recorded for pair in differing):
            for side, run in (("B", pairing.b), ("A", pairing.a)):
                if run.departure:
                    step = run.step_of(run.departure.node)
                    return self._at(step, Cause("runtime", f"In {side}: {run.departure.text}"))
        if shared := next(filter(None, map(self._shared_range, differing)), None):
            self.culprits = [name_in_file(shared.node)]
            text = (
                "The output's small channels are quantised with the one scale of its large ones. "
                "Keep this op in float, or make them an output of their own."
            )
            return self._at(shared, Cause("scale", text))
        faults = [locate(pairing, tolerance, [(x.a, x.b) for x in differing])] if differing else []
        if self._is_strict:
            faults += filter(None, [hidden_fault(pairing, tolerance, self._is_rounding)])
        fault = min(faults, key=lambda fault: fault.a[0].time, default=None)
        return self._explained(fault, differing) if fault else None

    def _explained(self, fault: Fault, differing: list[OutputPair]) -> Divergence:
        epsilon = self.tolerance.epsilon
        a, b, causes = explain(self.pairing, fault, 16 * epsilon)
        is_sudden = fault.growth(epsilon) >= (SUDDEN / 3 if self.tolerance.is_coarse else SUDDEN)
        if not (is_sudden or causes):
            end = differing[0] if differing else self.outputs[0]
            last = Fault([end.a], [end.b], end.distance or fault.before, end.distance)
            fault = largest_growth(self.pairing) or last
            a, b = fault.a[0].node, fault.b[0].node
        ends = fault.a[-1], fault.b[-1]
        here = {*fault.a, *fault.b, *(x for end in ends for x in end.readers if x.quantised_from)}
        causes += [Cause(x.kind, x.text) for x in self.misfits if x.step in here]
        return _divergence(a, b, fault, is_sudden, causes)

    def _shared_range(self, pair: OutputPair) -> RecordedTensor | None:
        """Return the op whose quantised steps explain the error of an output's small channels."""
        for run, end in ((self.pairing.b, pair.b), (self.pairing.a, pair.a)):
            step = next((x for x in (end, *end.operands) if is_quantised(x.value.dtype)), None)
            is_output = step and step.is_float and step.tensor.size == end.tensor.size
            if step and is_output and pair.small_fault:
                gap = np.ptp(run.read(step)) / 2 ** element_bits(step.value.dtype)
                if pair.small_fault.rms <= 2 * gap:
                    return step.quantised_from or step
        return None

    def _at(self, step: RecordedTensor, cause: Cause) -> Divergence:
        a, b = self.both(step)
        after = self.pairing.distance(a, b) if a.tensor.size == b.tensor.size else None
        fault = Fault([a], [b], self.pairing.before(step), after)
        return _divergence(a.node, b.node, fault, True, [cause])


def _divergence(a: Node, b: Node, fault: Fault, is_sudden: bool, causes: list[Cause]) -> Divergence:
    later_a, later_b = (
        tuple(dict.fromkeys(x.node for x in stretch if x.node is not node and not x.is_copy))
        for node, stretch in ((a, fault.a), (b, fault.b))
    )
    shapes, before = (fault.a[-1].tensor.shape, fault.b[-1].tensor.shape), fault.before.relative
    return Divergence(a, b, shapes, fault.after, before, is_sudden, tuple(causes), later_a, later_b)
