"""What may explain a fault: randomness, or settings, weights and operands that differ."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from exporter.analysis.compare.distance import is_reordering
from exporter.analysis.compare.locating import Fault
from exporter.analysis.compare.pairing import Pairing
from exporter.analysis.compare.run import RecordedTensor, Run, ancestors, in_order
from exporter.analysis.diff.settings import differing_settings, differing_shared_settings
from exporter.ir import Category, Node, NodeKind, Statistics
from exporter.ir.statistics import pooled
from exporter.ir.tensors import format_shape
from exporter.ir.work import MULTIPLYING

_RANDOM = re.compile(
    r"dropout|drop_?path|rand|bernoulli|multinomial|noise|gumbel|rrelu|poisson|threefry"
    r"|(^|[^a-z])(normal|uniform|exponential)_?$",
    re.IGNORECASE,
)
_SAME_WEIGHT = 1e-5


@dataclass(frozen=True, slots=True)
class Cause:
    """One finding."""

    kind: str
    """Such as `randomness`, `setting`, `weight`, `operands`, `order`, `runtime` or `clipping`."""
    text: str


def explain(pairing: Pairing, fault: Fault, tolerance: float) -> tuple[Node, Node, list[Cause]]:
    """Return the node to blame in each model, and the findings."""
    a, b = _chief(fault.a), _chief(fault.b)
    if random := [*_random("A", fault.a), *_random("B", fault.b)]:
        return a.node, b.node, random
    causes = list(_settings(pairing, fault))
    for x, y, text in _weights(pairing, fault, max(_SAME_WEIGHT, tolerance)):
        if not causes:  # A table of positions is read before the sum in which it shows.
            a, b = _layer_of(x, a, fault.a), _layer_of(y, b, fault.b)
        causes.append(Cause("weight", text))
    if not causes and any(tables := (_odd_table(fault.a, fault.b), _odd_table(fault.b, fault.a))):
        text = "What it looks up has no equal in the other model."
        return (tables[0] or a).node, (tables[1] or b).node, [Cause("weight", text)]
    if not causes and (moved := _reordered(pairing, fault, tolerance)):
        a, b = moved
        order = Cause("order", "They hold the same values in another order.")
        return a.node, b.node, [order, *_operands(pairing, a, b)]
    if not causes and fault.folded_in:
        text = (
            f"{fault.folded_in} has folded this normalisation into the product before it, with "
            "another scale or shift. Look at its epsilon, its statistics and its weights."
        )
        causes.append(Cause("weight", text))
    return a.node, b.node, causes or list(_operands(pairing, a, b))


def _chief(stretch: list[RecordedTensor]) -> RecordedTensor:
    """Pass over the slicing, padding or quantising that prepares an op's operands."""
    first = stretch[0]
    if first.node.category is not Category.MOVEMENT and first.is_float:
        return first
    products = (step for step in stretch if step.node.category in MULTIPLYING)
    others = (step for step in stretch if step.node.category is not Category.MOVEMENT)
    return next(chain(products, others), first)


def _random(side: str, stretch: list[RecordedTensor]) -> Iterator[Cause]:
    for step in in_order(ancestors(stretch, lambda x: x in stretch or not x.is_activation)):
        node = step.node
        is_own = step in stretch or not step.is_activation
        draws = _RANDOM.search(node.op) or node.attrs.get("dropout_p")
        draws = draws or (node.attrs.get("dropout") and node.attrs.get("train"))
        if is_own and draws and node.kind is NodeKind.OP and not step.is_copy:
            yield Cause(
                "randomness",
                f"{node.path} in {side} draws random numbers. If it is dropout, put "
                "the model in evaluation mode, as model.eval() does.",
            )
            return


def _settings(pairing: Pairing, fault: Fault) -> Iterator[Cause]:
    a, b = _chief(fault.a).node, _chief(fault.b).node
    if pairing.a.graph.format == pairing.b.graph.format and a.op == b.op:
        found = differing_settings(a, b)
    else:
        found = differing_shared_settings(a, b)
    for name, *values in found:
        if not name.startswith("cudnn"):  # It only chooses a kernel.
            first, second = (each or "not set" for each in values)
            yield Cause("setting", f"{name} is {first} in A and {second} in B.")


def _fixed(stretch: list[RecordedTensor]) -> list[RecordedTensor]:
    """Return what a stretch reads that depends on no input, and all that this is made from."""
    found = ancestors(stretch, lambda step: step in stretch or not step.depends_on_input)
    return [each for each in in_order(found) if not each.depends_on_input]


def _stored(stretch: list[RecordedTensor]) -> list[RecordedTensor]:
    return [x for x in _fixed(stretch) if x.node.kind.is_stored and x.is_float and x.tensor.size]


def _weights(
    pairing: Pairing, fault: Fault, tolerance: float
) -> Iterator[tuple[RecordedTensor, RecordedTensor, str]]:
    own, theirs = _stored(fault.a), _stored(fault.b)
    for x in list(own):
        if y := next((y for y in theirs if _has_same_values(x, y, tolerance)), None):
            own.remove(x)
            theirs.remove(y)
            if (order := _order(x, y)) != (usual := _usual_order(pairing, x, y)) and usual:
                text = f"{y.node.path} in B has the values of {x.node.path} in A {order}"
                yield x, y, f"{text}, where they should be {usual}."
    norms = [
        any(x.node.category is Category.NORMALIZATION for x in stretch)
        or any(re.search("(?i)batch_?norm", x.node.op) for x in stretch[-1].readers)
        for stretch in (fault.a, fault.b)
    ]
    learned = [[x for x in each if x.node.kind is NodeKind.PARAMETER] for each in (own, theirs)]
    sizes = [sorted(x.tensor.size for x in each) for each in learned]
    if sizes[0] != sizes[1] and sum(sizes[0]) == sum(sizes[1]):
        yield from _packed(learned[0], learned[1], tolerance)
        return
    if len({sum(len(x.tensor.shape) > 1 for x in each) for each in learned} - {0}) > 1:
        return  # One op holds the weights of several layers, and sizes do not tell which is which.
    for x in own:
        if y := next((y for y in theirs if _is_counterpart(x, y)), None):
            theirs.remove(y)
            is_zeroed = len(x.tensor.shape) > 1 and x.tensor.sample.any() != y.tensor.sample.any()
            is_folded = norms[0] != norms[1] and not is_zeroed
            if not is_folded and (x.tensor.size > 1 or len(fault.a) == len(fault.b)):
                yield x, y, f"{_described(x, 'A')}, but {_described(y, 'B')}."


def _is_counterpart(a: RecordedTensor, b: RecordedTensor) -> bool:
    is_literal = [each.node.kind is NodeKind.CONSTANT for each in (a, b)]
    is_vector = [each.tensor.size in each.tensor.shape for each in (a, b)]
    is_like = is_literal[0] == is_literal[1] and is_vector[0] == is_vector[1]
    return a.tensor.size == b.tensor.size and (is_like or a.tensor.size == 1)


def _packed(
    a: list[RecordedTensor], b: list[RecordedTensor], tolerance: float
) -> Iterator[tuple[RecordedTensor, RecordedTensor, str]]:
    """Compare as a whole the weights that one side has packed together, as an LSTM's gates are."""
    x, y = (
        pooled([each.value.statistics for each in side if each.value.statistics]) for side in (a, b)
    )
    if not _are_alike(x, y, tolerance):
        own, theirs = (f"{each.std:.4g}, with {each.zero_share:.0%} zeros" for each in (x, y))
        yield a[0], b[0], f"The weights' deviation is {own}, in A, but {theirs}, in B."


def _has_same_values(a: RecordedTensor, b: RecordedTensor, tolerance: float) -> bool:
    x, y = a.value.statistics, b.value.statistics
    return bool(x and y and _are_alike(x, y, tolerance))


def _are_alike(x: Statistics, y: Statistics, tolerance: float) -> bool:
    gaps = x.minimum - y.minimum, x.maximum - y.maximum, x.mean - y.mean, x.std - y.std
    is_as_large = (x.elements, x.finite) == (y.elements, y.finite)
    return is_as_large and max(map(abs, gaps)) <= tolerance * x.rms


def _order(a: RecordedTensor, b: RecordedTensor) -> str | None:
    """Say how two weights with the same values are arranged, if that can be told."""
    x, y = a.tensor, b.tensor
    if not x.sample.std():
        return None
    samples = {"in the same order": y.sample, "transposed": y.transposed_sample}
    alike = (name for name, each in samples.items() if np.allclose(x.sample, each, rtol=0.02))
    return next(alike, "in another order")


def _usual_order(pairing: Pairing, a: RecordedTensor, b: RecordedTensor) -> str | None:
    """Say how other weights are arranged between these two ops: exporters transpose some."""
    if _order(a, b) is None:
        return None
    if pairing.a.graph.format == pairing.b.graph.format and _use(a) == _use(b):
        return "in the same order"
    by_size = defaultdict(list)
    for y in _used_like(b, pairing.b):
        by_size[y.tensor.size].append(y)
    orders = Counter(
        _order(x, y)
        for x in _used_like(a, pairing.a)
        for y in by_size[x.tensor.size]
        if _has_same_values(x, y, _SAME_WEIGHT) and _order(x, y)
    )
    return next(iter(orders)) if len(orders) == 1 else None


def _use(weight: RecordedTensor) -> tuple[str, int]:
    return weight.readers[0].node.op if weight.readers else "", len(weight.tensor.shape)


def _used_like(weight: RecordedTensor, run: Run) -> list[RecordedTensor]:
    others = (x for x in run.steps if x.node.kind.is_stored and x is not weight)
    return [each for each in others if _use(each) == _use(weight)]


def _described(weight: RecordedTensor, side: str) -> str:
    figures = weight.value.statistics
    assert figures
    if figures.finite < figures.elements:
        content = "holds NaN or infinity"
    elif figures.minimum != figures.maximum:
        content = f"has mean {figures.mean:.4g} and deviation {figures.std:.4g}"
    elif figures.elements > 1:
        content = f"is all {figures.mean:.6g}" if figures.mean else "is all zeros"
    else:
        content = f"is {figures.mean:.6g}"
    return f"{weight.node.path} in {side} ({format_shape(weight.tensor.shape)}) {content}"


def _odd_table(own: list[RecordedTensor], theirs: list[RecordedTensor]) -> RecordedTensor | None:
    """Return a look-up that needs no input, which an exporter may store as its wrong result."""
    stored = [x.tensor for x in _fixed(theirs) if x.is_float]
    for step in _fixed(own):
        sample, size = step.tensor.sample, step.tensor.size
        is_equalled = (x.size == size and np.allclose(x.sample, sample, rtol=0.02) for x in stored)
        if step.node.category is Category.EMBEDDING and step.is_float and not any(is_equalled):
            return step
    return None


def _layer_of(
    weight: RecordedTensor, blamed: RecordedTensor, stretch: list[RecordedTensor]
) -> RecordedTensor:
    layers = (x for x in weight.readers if x in stretch or x.node.category is Category.EMBEDDING)
    is_own = blamed in weight.readers or blamed.node.scope == weight.node.scope
    return blamed if is_own else next(layers, blamed)


def _reordered(
    pairing: Pairing, fault: Fault, tolerance: float
) -> tuple[RecordedTensor, RecordedTensor] | None:
    """Return the first tensors, at the fault or just before it, that differ only in their order."""

    def is_reordered(a: RecordedTensor, b: RecordedTensor) -> bool:
        return is_reordering(pairing.a.read(a), pairing.b.read(b), tolerance)

    def is_other_layout(a: RecordedTensor, b: RecordedTensor) -> bool:
        """Where the sizes are equal, the shapes do not tell NCHW from NHWC."""
        moves = any(x.node.category is Category.MOVEMENT for x in (a, b))
        return not moves and pairing.distance(a, b).relative <= tolerance

    def reordered_operands(
        a: RecordedTensor, b: RecordedTensor
    ) -> tuple[RecordedTensor, RecordedTensor] | None:
        operands = ([x for x in step.operands if x.is_activation] for step in (a, b))
        alike = (x for x in zip(*operands, strict=False) if x[0].tensor.shape == x[1].tensor.shape)
        return next((pair for pair in alike if is_reordered(*pair)), None)

    readers = fault.a[0], fault.b[0]
    trail = [readers]
    while earlier := reordered_operands(*trail[-1]):
        trail.append(earlier)
    while trail[1:] and is_other_layout(*trail[-1]):
        trail.pop()
    if not trail[1:]:
        return readers if is_reordered(fault.a[-1], fault.b[-1]) else None
    readers, (a, b) = trail[-2:]
    if a.is_copy == b.is_copy:
        return a, b
    # The side that moved nothing is shown at the op that reads the tensor.
    return (a, readers[1]) if a.is_copy else (readers[0], b)


def _operands(pairing: Pairing, a: RecordedTensor, b: RecordedTensor) -> Iterator[Cause]:
    own, theirs = ([x for x in step.operands if x.depends_on_input] for step in (a, b))
    if len(own) == len(theirs) == 2:
        straight = _agree(pairing, own[0], theirs[0])
        if not straight and all(map(_agree, [pairing] * 2, own, theirs[::-1])):
            yield Cause("operands", "The two operands are swapped.")
    for side, operands in (("A", own), ("B", theirs)):
        for step in operands:
            if not step.is_activation and step not in pairing.pairs:
                text = (
                    f"It reads {step.node.path} in {side}, which has no equal in the other model."
                )
                yield Cause("operands", text)


def _agree(pairing: Pairing, a: RecordedTensor, b: RecordedTensor) -> bool:
    a, b = a.source, b.source
    return a.tensor.size == b.tensor.size and pairing.distance(a, b).relative < 1e-2
