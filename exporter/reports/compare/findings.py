"""What a comparison has found, in words."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from exporter.analysis.compare.distance import Distance
from exporter.analysis.compare.outputs import OutputPair
from exporter.analysis.compare.ranking import LayerError
from exporter.analysis.compare.verdict import Divergence, Verdict
from exporter.ir.tensors import format_shape
from exporter.reports.findings import Finding
from exporter.reports.wording import counted

_UNRECORDED = {"runtime", "overflow", "scale"}
"""The causes of which the recorded tensors' errors say nothing."""
_MOST_LAYERS = 10


def verdict_line(first: Divergence | None, outputs: Sequence[OutputPair]) -> str:
    """Return the sentence that opens the report."""
    if first is None:
        return "The models are close."
    if all(pair.close for pair in outputs):
        if any(cause.kind == "overflow" for cause in first.causes):
            return "The outputs are close on this CPU, but in their own dtypes, the models part at:"
        return "The outputs are close on these inputs, but inside, the models part at:"
    if first.is_sudden or first.causes:
        return "The models differ. They first part at:"
    if first.distance and first.distance.relative > first.error_before:
        return "The models differ, by an error that no one op makes. It grows most at:"
    return "The models differ, though no op inside them adds an error. The outputs come from:"


def findings_of(
    verdict: Verdict, outputs: Sequence[OutputPair], layers: Sequence[LayerError]
) -> Iterator[Finding]:
    """Yield where the models part and why, what else is wrong, and then the worst layers."""
    said = set()
    if first := verdict.first:
        if _UNRECORDED.isdisjoint(cause.kind for cause in first.causes):
            yield Finding(first.node_a, "divergence", _growth(first))
        for cause in first.causes:
            said.add(cause.text)
            yield Finding(first.node_a, cause.kind, cause.text)
    for side, run in zip("AB", (verdict.pairing.a, verdict.pairing.b), strict=True):
        if run.departure and (text := f"In {side}: {run.departure.text}") not in said:
            yield Finding(verdict.both(run.step_of(run.departure.node))[0].node, "runtime", text)
    results = {node.name: node for node in verdict.pairing.a.graph.outputs}
    for pair in outputs:
        if not pair.close:
            yield Finding(results.get(pair.name_a), "output", output_text(pair))
    for misfit in verdict.misfits:
        if misfit.text not in said:
            yield Finding(verdict.both(misfit.step)[0].node, misfit.kind, misfit.text)
    for layer in layers[:_MOST_LAYERS]:
        text = f"It adds {layer.added:.2g} to the relative error."
        if layer.effect is not None:
            text = f"Its effect on the outputs is a relative error of {layer.effect:.2g}."
        yield Finding(layer.node_a, "layer", text)


def output_text(pair: OutputPair) -> str:
    """Name an output, and say how well the models agree on it."""
    name = " / ".join(dict.fromkeys((pair.name_a, pair.name_b)))
    shapes = " / ".join(dict.fromkeys(format_shape(x.tensor.shape) for x in (pair.a, pair.b)))
    if (found := pair.agreement) is None:
        return f"{name} ({shapes}): the sizes are not the same"
    parts = [_error(found.distance)]
    if found.cosine is not None and found.decibels is not None:
        parts.append(f"cosine {found.cosine:.4f}, signal to noise {found.decibels:.1f} dB")
    if found.rows:
        parts.append(f"top-1 agrees in {found.rows_agreeing:,} of {found.rows:,}")
    if small := pair.small_fault:
        channels = f"{counted(small.channels, 'small channel')} of axis {small.axis}"
        parts.append(f"but relative error {small.relative:.2g} in the {channels}")
    return f"{name} ({shapes}): {'; '.join(parts)}"


def _growth(first: Divergence) -> str:
    if first.distance is None:
        return f"The results are {' and '.join(map(format_shape, first.shapes))}."
    return f"After it: {_error(first.distance)}. Before it: {first.error_before:.2g}."


def _error(distance: Distance) -> str:
    if not math.isfinite(distance.largest):
        return "NaN or infinity in only one of them"
    return f"relative error {distance.relative:.2g}, at most {distance.largest:.2g} in one element"
