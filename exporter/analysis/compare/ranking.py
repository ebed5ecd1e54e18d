"""Ranks the layers of a quantised or half-precision copy by what each does to the outputs.

A layer's own error is its result less that of the float layer on the same operands. One run of the
float model finds all of those, with each layer's result replaced by the copy's. Each error is then
added alone to the float model, and what arrives at the outputs is the layer's effect.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from exporter.analysis.compare.channels import output_error
from exporter.analysis.compare.distance import comparable
from exporter.analysis.compare.dtypes import coarsest
from exporter.analysis.compare.pairing import Pairing
from exporter.analysis.compare.run import RecordedTensor, Run, ancestors, in_order
from exporter.errors import ModelRunError
from exporter.ir import Category, Node, NodeKind
from exporter.ir.dtypes import is_quantised
from exporter.ir.work import MULTIPLYING
from exporter.running import CONVERTED
from exporter.running.runs import Change

Track = Callable[[Sequence[Any], str], Iterable[Any]]
"""Goes through some items, and shows how far it is."""

_WEIGHING = MULTIPLYING | {Category.EMBEDDING}
_MOST_IN_HALF = 24
"""In half precision every op rounds, so only those that add the most get a run of their own."""
_FEWEST_KEPT = 3


@dataclass(frozen=True, slots=True)
class LayerError:
    """What one op does to the relative error."""

    node_a: Node
    node_b: Node
    names: tuple[str, ...]
    """What the tool that made the copy calls it, or its parts."""
    added: float
    """To that of its own result, taking errors to add as their squares do."""
    before: float
    after: float
    effect: float | None = None
    """The error of the outputs if this op alone were coarse, where that was measured."""

    @property
    def path_a(self) -> str:
        """Return the op's path in the first model."""
        return self.node_a.path

    @property
    def path_b(self) -> str:
        """Return its path in the second."""
        return self.node_b.path


_Results = dict[RecordedTensor, RecordedTensor]
"""From results of the finer model to those of the copy."""


def rank_layers(pairing: Pairing, track: Track) -> list[LayerError]:
    """Return the coarse ops, the worst first."""
    fine, coarse = sorted((pairing.a, pairing.b), key=lambda run: run.precision.epsilon)
    layers: dict[Node, LayerError] = {}
    results: dict[Node, _Results] = {}
    for step, partner, before, after in _coarse_results(pairing, fine):
        added = math.sqrt(max(after**2 - before**2, 0.0))
        results.setdefault(step.node, {})[step] = _requantised(pairing, step, partner)
        if step.node not in layers or added > layers[step.node].added:
            a, b = (step, partner) if fine is pairing.a else (partner, step)
            names = _names(pairing, fine, coarse, step, partner)
            layers[step.node] = LayerError(a.node, b.node, names, added, before, after)
    ranked = sorted(layers, key=lambda node: -layers[node].added)
    if fine.reruns.with_changes and fine.precision.epsilon < coarse.precision.epsilon and ranked:
        measured = ranked if is_quantised(coarse.precision.dtype) else ranked[:_MOST_IN_HALF]
        with suppress(ModelRunError):
            effects = _effects(pairing, fine, results, measured, track)
            found = (replace(layers[node], effect=x) for node, x in effects.items() if x)
            if by_effect := sorted(found, key=lambda layer: -(layer.effect or 0.0)):
                return by_effect
    return [layers[node] for node in ranked if layers[node].added]


def keep_in_float(layers: Sequence[LayerError], rtol: float) -> list[str]:
    """Return the worst layers, and as many more as leave the rest within the tolerance."""
    errors = [each.added if each.effect is None else each.effect for each in layers]
    names: dict[str, None] = {}
    for place, layer in enumerate(layers):
        if len(names) >= _FEWEST_KEPT and math.hypot(*errors[place:]) <= rtol:
            break
        names |= dict.fromkeys(layer.names)
    return list(names)


def _coarse_results(
    pairing: Pairing, fine: Run
) -> Iterator[tuple[RecordedTensor, RecordedTensor, float, float]]:
    """Yield each result since whose operands something was rounded, with their errors and its."""
    for step, before, after in pairing.errors(fine):
        partner = pairing.pairs[step].partner
        since = [*_since_pair(pairing, step), *_since_pair(pairing, partner)]
        since.append(_requantised(pairing, step, partner).source)
        dtypes = (dtype for x in since for dtype in (x.value.dtype, *x.dtypes))
        if step.node.kind is NodeKind.OP and coarsest(dtypes).is_coarse:
            yield step, partner, before, after


def _since_pair(pairing: Pairing, step: RecordedTensor) -> list[RecordedTensor]:
    """Return a tensor, and those that lead to it from the last that have partners."""
    found = ancestors([step], lambda each: each is step or each not in pairing.pairs)
    return in_order(x for x in found if x is step or x not in pairing.pairs)


def _requantised(pairing: Pairing, step: RecordedTensor, partner: RecordedTensor) -> RecordedTensor:
    """Return a result as its readers get it: an op's range is part of the op."""
    reader = partner.readers[0] if len(partner.readers) == 1 else partner
    others = (pairing.partner(each) for each in step.readers if not each.is_copy)
    is_folded_op = any(each and each.source is reader for each in others)  # A ReLU is just a range.
    return reader if reader.quantised_from is partner and not is_folded_op else partner


def _effects(
    pairing: Pairing, fine: Run, results: dict[Node, _Results], nodes: list[Node], track: Track
) -> dict[Node, float]:
    theirs = {x: pairing.like(x, y) for each in results.values() for x, y in each.items()}
    ends = [step for _, step in fine.outputs if step.is_float]
    outputs, effects = [step.tensor.site for step in ends], {}
    with fine.changing([*theirs, *ends]) as rerun:
        base = rerun({}, outputs)
        forced = {x.tensor.site: Change(array, replaces=True) for x, array in theirs.items()}
        own = rerun(forced, [x.tensor.site for node in nodes for x in results[node]])
        for node in track(nodes, "Measuring each layer's effect"):
            changes = {}
            for step in results[node]:
                result = own.get(step.tensor.site)
                if result is not None and result.shape == step.tensor.shape:
                    error = np.subtract(*comparable(theirs[step], result)).reshape(result.shape)
                    if error.any() and error.dtype.kind == "f":
                        changes[step.tensor.site] = Change(error)
            if changes:
                moved = rerun(changes, outputs)
                errors = (_error(x, moved.get(site), changes.get(site)) for site, x in base.items())
                effects[node] = max(errors, default=0.0)
    return effects


def _error(base: Any, moved: Any, change: Change | None) -> float:
    """Return an output's error, which is at most that of one with nothing in common."""
    if moved is None or moved.shape != base.shape:
        return 1.0
    return min(output_error(base, moved + change.array if change else moved), 2.0)


def _names(
    pairing: Pairing, fine: Run, coarse: Run, step: RecordedTensor, partner: RecordedTensor
) -> tuple[str, ...]:
    """Name the ops with the weights, in the float file if there is one, or else in the copy."""
    own, theirs = (_weighing(pairing, each) for each in (step, partner))
    copied = [name_in_file(node).removesuffix("_quant") for node in theirs]
    if fine.graph.format in CONVERTED:  # Dynamic quantisation first turns a Gemm into a MatMul.
        names = map(name_in_file, own)
        return tuple(f"{x}_MatMul" if f"{x}_MatMul" in copied else x for x in names)
    if coarse.graph.format in CONVERTED:
        return tuple(copied)
    return tuple(".".join(node.scope) or node.path for node in own)


def name_in_file(node: Node) -> str:
    """Return what a file calls a node."""
    return node.original_name or node.path


def _weighing(pairing: Pairing, step: RecordedTensor) -> list[Node]:
    step = step.quantised_from or step
    since = (x.node for x in _since_pair(pairing, step) if x.depends_on_input)
    return [node for node in since if node.category in _WEIGHING] or [step.node]
