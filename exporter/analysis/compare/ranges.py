"""Values that do not fit their dtype: quantised ranges that clip or lie idle, and overflows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from exporter.analysis.compare.pairing import Pairing
from exporter.analysis.compare.run import RecordedTensor, Run
from exporter.ir import Category, NodeKind
from exporter.ir.dtypes import LARGEST_HALF, element_bits, is_quantised
from exporter.ir.work import MULTIPLYING

_LEAST_CLIPPED = 0.03
"""The relative error from which clipping counts. A calibrator clips outliers on purpose."""
_FEW_LEVELS, _LEAST_ELEMENTS = 32, 64
_SUMMING = MULTIPLYING | {Category.REDUCTION, Category.NORMALIZATION, Category.POOLING}


class Misfit(NamedTuple):
    """A tensor whose range is wrong."""

    step: RecordedTensor
    kind: str
    """`clipping`, `range` or `overflow`."""
    text: str
    error: float


def range_misfits(pairing: Pairing) -> list[Misfit]:
    """Return the quantised tensors whose values exceed their range or use little of it."""
    found: list[Misfit] = []
    for side, run in zip("AB", (pairing.a, pairing.b), strict=True):
        for step in run.steps:
            is_narrow = is_quantised(step.value.dtype) and element_bits(step.value.dtype) == 8
            is_result = is_narrow and step.is_activation and step.is_float and not step.is_copy
            if is_result and (meant := _meant(pairing, run, step)) is not None:
                found += _misfits(step, side, run.read(step), meant)
    return sorted(found, key=lambda each: -each.error)


def _meant(pairing: Pairing, run: Run, step: RecordedTensor) -> Any:
    """Return what was quantised. A range that starts at zero may stand in for a ReLU."""
    source = step.quantised_from
    partner = pairing.partner(step)
    if partner and (source is None or partner is not pairing.partner(source)):
        return pairing.like(step, partner)
    if source is None:
        return None
    return run.read(source) if run.read(step).min() else np.maximum(run.read(source), 0)


def _misfits(step: RecordedTensor, side: str, held: Any, meant: Any) -> Iterator[Misfit]:
    if not (np.isfinite(meant).all() and (norm := np.linalg.norm(meant))):
        return
    meant, (low, high) = meant.reshape(held.shape), (held.min(), held.max())
    error, excess = (np.linalg.norm(meant - x) / norm for x in (held, meant.clip(low, high)))
    levels = np.unique(held)
    used = 1 + round((high - low) / np.diff(levels).min()) if len(levels) > 1 else 1
    span = f"from {meant.min():.3g} to {meant.max():.3g}"
    if used <= _FEW_LEVELS and held.size >= _LEAST_ELEMENTS and excess**2 < error**2 / 2:
        if len(np.unique(meant)) > 4 * used:
            text = f"Its values, {span}, use only {used} of the 256 levels of {side}'s range."
            yield Misfit(step, "range", text, float(error))
    elif excess > _LEAST_CLIPPED and excess**2 > error**2 / 2:
        outside = (meant < low) | (meant > high)
        if np.isin(held[outside], (low, high)).mean() > 0.5:
            text = (
                f"{side} clips {step.node.path} to the range from {low:.3g} to {high:.3g}, but "
                f"its values run {span}. That alone is a relative error of {excess:.2g}."
            )
            yield Misfit(step, "clipping", text, float(excess))


def overflow(run: Run, side: str) -> Misfit | None:
    """Return the first `float16` tensor to overflow, of those that are then summed or cancelled.

    A CPU may compute such ops in `float32`, so that the outputs show nothing.
    """
    origins: dict[RecordedTensor, RecordedTensor] = {}
    for step in run.steps:
        if step.value.dtype != "float16" or step.node.kind is not NodeKind.OP:
            continue
        origin = next((origins[x] for x in step.operands if x in origins), None)
        is_infinite = step.is_activation and bool(np.isposinf(run.read(step)).any())
        if is_infinite and origin is None and all(_is_finite(run, x) for x in step.operands):
            origin = step
        op, infinite = step.node.op.lower(), sum(x in origins for x in step.operands)
        cancels = "softmax" in op or (op.startswith(("div", "sub")) and infinite > 1)
        is_summed = (step.node.category in _SUMMING or cancels) and origin is not step
        if origin and (is_summed or step.node.category is Category.REDUCTION):
            text = (
                f"In {side} its values pass {LARGEST_HALF:,.0f}, where float16 ends, so a device "
                "that computes in float16 gets infinity. Keep this part in float32."
            )
            return Misfit(origin, "overflow", text, np.inf)
        if origin and is_infinite:
            origins[step] = origin
    return None


def _is_finite(run: Run, step: RecordedTensor) -> bool:
    return step.tensor.offset is None or bool(np.isfinite(run.read(step)).all())
