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
from typing import Any, NamedTuple

import numpy as np

from exporter.analysis.compare.channels import output_error
from exporter.analysis.compare.distance import comparable
from exporter.analysis.compare.dtypes import coarsest
from exporter.analysis.compare.node_pair import NodePair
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
_SAMPLED = 1 << 16


@dataclass(frozen=True, slots=True)
class LayerError(NodePair):
    """What one op does to the relative error."""

    names: tuple[str, ...]
    """What the tool that made the copy calls it, or its parts."""
    added: float
    """To that of its own result, taking errors to add as their squares do."""
    before: float
    after: float
    effect: float | None = None
    """The error of the outputs if this op alone were coarse, where that was measured."""


_Results = dict[RecordedTensor, RecordedTensor]
"""From results of the finer model to those of the copy."""


class Ranking(NamedTuple):
    """The coarse ops, the worst first, and the names of those that are best left in float."""

    layers: list[LayerError]
    keep_in_float: list[str]


def rank_layers(pairing: Pairing, rtol: float, track: Track) -> Ranking:
    """Rank by the effect on the outputs or, where that cannot be measured, by the own error."""
    fine, coarse = sorted((pairing.a, pairing.b), key=lambda run: run.precision.epsilon)
    layers: dict[Node, LayerError] = {}
    results: dict[Node, _Results] = {}
    for step, partner, before, after in _coarse_results(pairing, fine):
        added = math.sqrt(max(after**2 - before**2, 0.0))
        results.setdefault(step.node, {})[step] = _as_read(pairing, step, partner)
        if step.node not in layers or added > layers[step.node].added:
            nodes = step.node, _weighing(pairing, partner)[0]
            a, b = nodes if fine is pairing.a else nodes[::-1]
            names = _names(pairing, fine, coarse, step, partner)
            layers[step.node] = LayerError(a, b, names, added, before, after)
    ranked = sorted(layers, key=lambda node: -layers[node].added)
    if fine.reruns.with_changes and fine.precision.epsilon < coarse.precision.epsilon and ranked:
        measured = ranked if is_quantised(coarse.precision.dtype) else ranked[:_MOST_IN_HALF]
        with suppress(ModelRunError):
            effects = _effects(pairing, fine, results, measured, track)
            if nodes_left := sorted(effects, key=lambda node: -effects[node][0]):
                found = [replace(layers[x], effect=effects[x][0]) for x in nodes_left]
                return Ranking(found, _to_keep(found, [effects[x][1] for x in nodes_left], rtol))
    found = [layers[node] for node in ranked if layers[node].added]
    return Ranking(found, _to_keep(found, np.diag([each.added for each in found]), rtol))


def _to_keep(layers: list[LayerError], moves: Any, rtol: float) -> list[str]:
    """Take layers one by one, each time that without which the least error is left.

    The `moves` of the outputs add up, so a layer counts for more if others push the same way.
    """
    moves = np.array(moves, float).reshape(len(layers), -1 if layers else 0)
    products = moves @ moves.T
    unseen = np.array([(x.effect or 0) ** 2 for x in layers]) - products.diagonal()
    is_left, names = np.ones(len(layers), bool), dict[str, None]()
    while is_left.any():
        shares = products[:, is_left].sum(1)
        left = shares[is_left].sum() + unseen[is_left].clip(0).sum()  # That of small channels.
        if len(names) >= _FEWEST_KEPT and left <= rtol**2:
            break
        gains = 2 * shares - products.diagonal() + unseen.clip(0)
        best = int(np.where(is_left, gains, -np.inf).argmax())
        is_left[best] = False
        names |= dict.fromkeys(layers[best].names)
    return list(names)


def _coarse_results(
    pairing: Pairing, fine: Run
) -> Iterator[tuple[RecordedTensor, RecordedTensor, float, float]]:
    """Yield each result since whose operands something was rounded, with their errors and its."""
    for step, before, after in pairing.errors(fine):
        partner = pairing.pairs[step].partner
        since = [*_since_pair(pairing, step), *_since_pair(pairing, partner)]
        since.append(_as_read(pairing, step, partner).source)
        dtypes = (dtype for x in since for dtype in (x.value.dtype, *x.dtypes))
        if step.node.kind is NodeKind.OP and coarsest(dtypes).is_coarse:
            yield step, partner, before, after


def _since_pair(pairing: Pairing, step: RecordedTensor) -> list[RecordedTensor]:
    """Return a tensor, and those that lead to it from the last that stand for others."""

    def is_own(each: RecordedTensor) -> bool:
        return pairing.partner(each) in (None, pairing.partner(step))

    return in_order(filter(is_own, ancestors([step], is_own)))


def _as_read(pairing: Pairing, step: RecordedTensor, partner: RecordedTensor) -> RecordedTensor:
    """Return a result as the next layer gets it: with its bias, and in its quantised range."""
    later = (pairing.partner(each) for each in step.readers if not each.is_copy)
    claimed = {each.source for each in later if each}  # A ReLU may have become a range.
    while len(partner.readers) == 1 and (reader := partner.readers[0]) not in claimed:
        is_alone = sum(each.is_activation for each in reader.operands) == 1
        is_bias = is_alone and reader.node.category is Category.ELEMENTWISE
        if not (reader.quantised_from or (is_bias and pairing.partner(reader) is step)):
            break
        partner = reader
    return partner


def _effects(
    pairing: Pairing, fine: Run, results: dict[Node, _Results], nodes: list[Node], track: Track
) -> dict[Node, tuple[float, Any]]:
    """Return each layer's effect, and a sample of how it moves the outputs."""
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
            if changes and base:
                moved = rerun(changes, outputs)
                found = [_moved(x, moved.get(site), changes.get(site)) for site, x in base.items()]
                if effect := max(error for error, _ in found):
                    effects[node] = effect, np.concatenate([sample for _, sample in found])
    return effects


def _moved(base: Any, moved: Any, change: Change | None) -> tuple[float, Any]:
    """Return an output's relative error, and a sample of its difference that has that norm."""
    if moved is None or moved.shape != base.shape:
        moved = np.zeros_like(base)
    elif change:
        moved = moved + change.array
    step = -(-base.size // _SAMPLED) | 1
    before, after = (np.nan_to_num(x[::step], posinf=0, neginf=0) for x in comparable(base, moved))
    sample = (after - before).real / (np.linalg.norm(before) or 1)
    return min(output_error(base, moved), 2.0), sample


def _names(
    pairing: Pairing, fine: Run, coarse: Run, step: RecordedTensor, partner: RecordedTensor
) -> tuple[str, ...]:
    """Name the ops with the weights, in the float file if there is one, or else in the copy."""
    own, theirs = (_weighing(pairing, each) for each in (step, partner))
    copied = [name_in_file(node) for node in theirs]
    if fine.graph.format in CONVERTED:  # Dynamic quantisation first turns a Gemm into a MatMul.
        names = map(name_in_file, own)
        return tuple(f"{x}_MatMul" if f"{x}_MatMul" in copied else x for x in names)
    if coarse.graph.format in CONVERTED:
        return tuple(copied)
    return tuple(".".join(node.scope) or node.path for node in own)


def name_in_file(node: Node) -> str:
    """Return what a file calls a node, or called it before onnxruntime quantised it."""
    return (node.original_name or node.path).removesuffix("_quant")


def _weighing(pairing: Pairing, step: RecordedTensor) -> list[Node]:
    since = (each.node for each in _since_pair(pairing, step))
    return [node for node in since if node.category in _WEIGHING] or [step.node]
