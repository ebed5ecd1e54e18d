"""Tells rounding that an op has magnified from a fault, by running each model against itself.

`cdist`, `acos` and a norm with a large mean turn the last digit into the third. A model then
differs as much from itself, once its inputs are moved by their last digit, as from a right copy.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from exporter.analysis.compare.distance import distance
from exporter.analysis.compare.run import RecordedTensor, Run
from exporter.errors import ModelRunError
from exporter.running.runs import Change

_STEPS = 4
"""How many of its dtype's smallest steps a number is moved by, at most."""
_MARGIN = 10


def is_rounding(ends: list[tuple[Run, RecordedTensor]], rms: float, epsilon: float) -> bool:
    """Tell whether a difference of this size is no more than either tensor's own noise."""
    return any(rms <= _MARGIN * _noise(run, step, epsilon) for run, step in ends)


def _noise(run: Run, step: RecordedTensor, epsilon: float) -> float:
    own, site, jitter = run.read(step), step.tensor.site, partial(_jittered, epsilon)
    first = [x for x in run.steps if x.is_activation and x.is_float]
    first = [x for x in first if not any(each.is_activation for each in x.operands)]
    other = None
    with suppress(ModelRunError):
        if run.reruns.with_inputs and any(not x.operands for x in first):
            other = run.reruns.with_inputs(jitter, [site]).get(site)
        if run.reruns.with_changes and (other is None or np.array_equal(own, other)):
            changes = {x.tensor.site: Change(jitter(run.read(x)), replaces=True) for x in first}
            with run.changing([*first, step]) as rerun:  # Token ids have no last digit.
                other = rerun(changes, [site]).get(site)
    if other is None or other.shape != own.shape:
        return 0.0
    is_finite = np.isfinite(own) & np.isfinite(other)
    return distance(own[is_finite], other[is_finite]).rms


def _jittered(epsilon: float, array: Any) -> Any:
    """Leave whole numbers alone, which may be indices or masks."""
    if array.dtype.kind != "f":
        return array
    steps = np.random.default_rng(0).uniform(-_STEPS, _STEPS, array.shape)
    moved = np.where(array == np.rint(array), array, array * (1 + epsilon * steps))
    return moved.astype(array.dtype)
