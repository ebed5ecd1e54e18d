"""The tolerances that follow from two models' dtypes, and the error that each layer adds."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from exporter.analysis.compare.pairing import Pairing
from exporter.analysis.compare.run import RecordedTensor, Run, ancestors
from exporter.ir import Node, NodeKind

_EPSILONS = {
    "float64": 2.0**-52,
    "complex128": 2.0**-52,
    "float32": 2.0**-23,
    "complex64": 2.0**-23,
    "float16": 2.0**-10,
    "bfloat16": 2.0**-7,
}
_QUANTISED = re.compile(r"q?u?int([248])|float([48])")
_QUANTISED_EPSILON = 2.0**-7


class Tolerance(NamedTuple):
    """How far apart two outputs may be."""

    dtype: str
    """The coarsest in which either model computes."""
    epsilon: float
    rtol: float
    atol: float | None
    """`None` stands for `rtol` times the root mean square of the output."""
    is_default: bool

    @property
    def is_coarse(self) -> bool:
        """Tell half precision and quantisation, in which everything differs a little."""
        return self.epsilon > _EPSILONS["float32"]


@dataclass(frozen=True, slots=True)
class LayerError:
    """What one op adds to the relative error, taking errors to add as their squares do."""

    node_a: Node
    node_b: Node
    added: float
    before: float
    after: float

    @property
    def path_a(self) -> str:
        """Return the op's path in the first model."""
        return self.node_a.path

    @property
    def path_b(self) -> str:
        """Return its path in the second."""
        return self.node_b.path


def tolerance_of(a: Run, b: Run, rtol: float | None, atol: float | None) -> Tolerance:
    """Unless the user says otherwise, ask for half the digits of the coarsest dtype."""
    found = (_precision(x) for run in (a, b) for step in run.steps for x in _dtypes(step))
    epsilon, dtype = max(filter(None, found), default=(_EPSILONS["float32"], "float32"))
    is_default = rtol is None and atol is None
    if rtol is None:
        rtol = math.sqrt(epsilon)
    return Tolerance(dtype, epsilon, rtol, atol, is_default)


def _dtypes(step: RecordedTensor) -> list[str]:
    """Return the dtypes of an op's real result and of its weights, which may be packed."""
    values = [x for x in step.node.inputs if x and x.producer.kind is NodeKind.PARAMETER]
    values += [step.value] if step.is_activation and step.is_float else []
    return [value.dtype for value in values if value.dtype]


def _precision(dtype: str) -> tuple[float, str] | None:
    epsilon = _QUANTISED_EPSILON if _QUANTISED.match(dtype) else _EPSILONS.get(dtype)
    return (epsilon, dtype) if epsilon else None


def rank_layers(pairing: Pairing) -> list[LayerError]:
    """Return the coarse ops after which the error is larger than before, the worst first."""
    errors: dict[RecordedTensor, float] = {}
    layers: dict[Node, LayerError] = {}
    for step in pairing.a.steps:
        before = errors[step] = max((errors[each] for each in step.operands), default=0.0)
        after = pairing.error(step)
        if after is None or not (step.is_activation and step.is_float) or step.is_copy:
            continue
        errors[step] = after
        added = math.sqrt(max(after**2 - before**2, 0.0))
        known, partner = layers.get(step.node), pairing.pairs[step].partner
        is_worse = step.node.kind is NodeKind.OP and added > (known.added if known else 0.0)
        if is_worse and (_rounds(step, pairing) or _rounds(partner, pairing)):
            layers[step.node] = LayerError(step.node, partner.node, added, before, after)
    return sorted(layers.values(), key=lambda layer: -layer.added)


def _rounds(step: RecordedTensor, pairing: Pairing) -> bool:
    """Tell whether a coarse dtype is used since the last pair. Other ops only pass error on."""
    found = ancestors([step], lambda each: each is step or each not in pairing.pairs)
    own = (x for x in found if x is step or x not in pairing.pairs)
    dtypes = (dtype for x in own for dtype in (x.value.dtype or "", *_dtypes(x)))
    return any(_QUANTISED.match(dtype) or dtype.endswith("float16") for dtype in dtypes)
