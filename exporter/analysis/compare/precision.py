"""The tolerances that follow from two models' dtypes."""

from __future__ import annotations

import math
from typing import NamedTuple

from exporter.analysis.compare.run import Run


class Tolerance(NamedTuple):
    """How far apart two outputs may be."""

    dtype: str
    """The coarsest in which either model computes."""
    epsilon: float
    is_coarse: bool
    rtol: float
    atol: float | None
    """`None` stands for `rtol` times the root mean square of the output."""
    is_default: bool


def tolerance_of(a: Run, b: Run, rtol: float | None, atol: float | None) -> Tolerance:
    """Unless the user says otherwise, ask for half the digits of the coarsest dtype."""
    found = max(a.precision, b.precision)
    is_default = rtol is None and atol is None
    if rtol is None:
        rtol = math.sqrt(found.epsilon)
    return Tolerance(found.dtype, found.epsilon, found.is_coarse, rtol, atol, is_default)
