"""Ops that hold sub-graphs: what each body is given, and what the op then returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnx import GraphProto, TensorProto

from exporter.ir import Binding, Body, BodyKind, Dim, Graph
from exporter.readers.onnx import dims
from exporter.readers.onnx.facts import UNKNOWN, Fact, either, from_type
from exporter.readers.onnx.inference import Op
from exporter.readers.onnx.protos import graphs_in

_MOST_GUESSES = 3
_DEEPEST_GUESS = 3
"""Each guess reads a loop's body again, so loops nested deeper than this start from nothing."""


class Opened(NamedTuple):
    """A sub-graph, read for certain inputs."""

    graph: Graph
    results: list[Fact]


class Site(NamedTuple):
    """An op that holds sub-graphs, and the means to read them."""

    op: Op
    open: Callable[[GraphProto, Sequence[Fact]], Opened]
    """Given fewer facts than the body has inputs, this takes the rest as they are declared."""
    depth: int


Outcome = tuple[list[Body], list[Fact]]


def read_bodies(site: Site) -> Outcome:
    """Return an op's bodies, and facts for its first outputs."""
    rule = None if site.op.domain else _RULES.get(site.op.type)
    return (rule and rule(site)) or _unknown(site)


def _unknown(site: Site) -> Outcome:
    """Show the bodies of an op whose way of running them we do not know."""
    bodies = [
        Body(BodyKind.BODY, site.open(proto, ()).graph, (Binding(),) * len(_formals(proto)), name)
        for name, attribute in site.op.attributes.items()
        for proto in graphs_in(attribute)
    ]
    return bodies, []


def _formals(proto: GraphProto) -> list[str]:
    stored = {each.name for each in proto.initializer}
    return [each.name for each in proto.input if each.name not in stored]


def _body(op: Op, name: str, inputs: int, results: int) -> GraphProto | None:
    """Return a sub-graph, if it has the inputs and at least the results that its op implies."""
    graphs = graphs_in(op.attributes[name]) if name in op.attributes else []
    fits = graphs and len(_formals(graphs[0])) == inputs and len(graphs[0].output) >= results
    return graphs[0] if fits else None


def _if(site: Site) -> Outcome | None:
    protos = [_body(site.op, name, 0, 0) for name in ("then_branch", "else_branch")]
    branches = [site.open(proto, ()) for proto in protos if proto is not None]
    if len(branches) < 2:
        return None
    true, false = branches
    bodies = [Body(BodyKind.TRUE, true.graph), Body(BodyKind.FALSE, false.graph)]
    match site.op.operand(0).values:
        case (bool(condition),):
            return bodies, (true if condition else false).results
    return bodies, list(map(either, true.results, false.results))


def _settle(
    site: Site, proto: GraphProto, before: list[Fact], state: list[Fact], after: list[Fact]
) -> tuple[Opened, list[Fact]]:
    """Read a loop's body with the types of its variables that hold in every iteration.

    The body's inputs are `before`, `state` and `after`. A `Loop`'s results start with one more,
    its condition.
    """
    state = [fact.type_only() for fact in state]
    for _ in range(_MOST_GUESSES if site.depth < _DEEPEST_GUESS else 0):
        opened = site.open(proto, [*before, *state, *after])
        following = opened.results[1:] if before else opened.results
        wider = [fact.type_only() for fact in map(either, state, following)]
        if wider == state:
            return opened, state
        state = wider
    state = [fact._replace(shape=None) for fact in state]
    return site.open(proto, [*before, *state, *after]), state


def _loop(site: Site) -> Outcome | None:
    op, count = site.op, len(site.op.operands)
    proto = _body(op, "body", max(count, 2), max(count - 1, 1))
    if proto is None:
        return None
    # Runtimes pass the counter and the condition as scalars, unless declared as vectors.
    counter, condition = (
        (1,) if from_type(each.type, declared=True).shape else () for each in proto.input[:2]
    )
    before = [Fact(TensorProto.INT64, counter), Fact(TensorProto.BOOL, condition, (True,))]
    state = [op.operand(index) for index in range(2, count)]
    opened, state = _settle(site, proto, before, state, [])
    trips = None
    starts = not op.has(1) or op.operand(1).values == (True,)
    if starts and opened.results[0].values == (True,):
        trips = dims.size((op.operand(0).values or (None,))[0])
    variables = [Binding(i if op.has(i) else None, i - 1) for i in range(1, max(count, 2))]
    stacked = [_with_axis(fact, 0, trips) for fact in opened.results[1 + len(state) :]]
    return [Body(BodyKind.BODY, opened.graph, (Binding(), *variables))], state + stacked


def _scan(site: Site) -> Outcome | None:
    op, scanned = site.op, site.op.setting("num_scan_inputs")
    is_batched = op.version < 9  # It then starts with the sequences' lengths.
    indices = range(int(is_batched), len(op.operands))
    if not isinstance(scanned, int) or not 0 < scanned <= len(indices):
        return None
    carried = len(indices) - scanned
    proto = _body(op, "body", len(indices), carried)
    if proto is None:
        return None
    facts = [op.operand(index) for index in indices]
    batch = _size(facts[-1], 0)
    if is_batched:
        facts = [_without_axis(fact, 0) for fact in facts]
    axes = _axes(op, "scan_input_axes", scanned)
    slices = list(map(_without_axis, facts[carried:], axes))
    opened, state = _settle(site, proto, [], facts[:carried], slices)
    length, rows = _size(facts[carried], axes[0]), opened.results[carried:]
    axes = _axes(op, "scan_output_axes", len(rows))
    results = state + [_with_axis(row, axis, length) for row, axis in zip(rows, axes, strict=True)]
    if is_batched:
        results = [_with_axis(fact, 0, batch) for fact in results]
    bindings = tuple(
        Binding(index, place) if place < carried else Binding(index, sliced=True)
        for place, index in enumerate(indices)
    )
    return [Body(BodyKind.BODY, opened.graph, bindings)], results


def _sequence_map(site: Site) -> Outcome | None:
    facts = [fact or UNKNOWN for fact in site.op.operands]
    proto = _body(site.op, "body", len(facts), 0)
    if proto is None:
        return None
    items = [Fact(fact.dtype, fact.shape, None, fact.containers[1:]) for fact in facts]
    opened = site.open(proto, items)
    bindings = tuple(
        Binding(index, sliced=bool(fact.containers) or not fact.dtype)
        for index, fact in enumerate(facts)
    )
    results = [
        Fact(fact.dtype, dims.public(fact.shape), None, ("sequence", *fact.containers))
        for fact in opened.results
    ]
    return [Body(BodyKind.BODY, opened.graph, bindings)], results


def _axes(op: Op, name: str, count: int) -> list[int]:
    given = list(op.attributes[name].ints) if name in op.attributes else []
    return (given + [0] * count)[:count]


def _size(fact: Fact, axis: int) -> Dim:
    return fact.shape[axis] if fact.shape and -len(fact.shape) <= axis < len(fact.shape) else None


def _without_axis(fact: Fact, axis: int) -> Fact:
    if not fact.shape or not -len(fact.shape) <= axis < len(fact.shape):
        return Fact(fact.dtype)
    axis %= len(fact.shape)
    return Fact(fact.dtype, fact.shape[:axis] + fact.shape[axis + 1 :])


def _with_axis(fact: Fact, axis: int, size: Dim) -> Fact:
    if fact.shape is None or not -len(fact.shape) - 1 <= axis <= len(fact.shape):
        return Fact(fact.dtype)
    axis %= len(fact.shape) + 1
    return Fact(fact.dtype, (*fact.shape[:axis], size, *fact.shape[axis:]))


_RULES: dict[str, Callable[[Site], Outcome | None]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
