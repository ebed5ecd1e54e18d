"""Ops that hold sub-graphs: what each body is given, and what the op then returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx import AttributeProto, GraphProto

from exporter.ir import BodyKind, Dim, Formula, Graph, GraphBuilder, Tensor, dims
from exporter.ir.tensors import without_anonymous
from exporter.ops import Op, join, known, replaced
from exporter.readers.onnx.protos import graphs_in
from exporter.readers.onnx.types import from_type, is_container, item_of

_MOST_GUESSES = 3
_DEEPEST_GUESS = 3
"""Each guess reads a loop's body again, so loops nested deeper than this start from nothing."""


class Opened(NamedTuple):
    """A sub-graph, read for certain inputs."""

    graph: Graph
    results: list[Tensor]


class Site(NamedTuple):
    """An op that holds sub-graphs, and the means to read them."""

    op: Op
    attributes: Mapping[str, AttributeProto]
    open: Callable[[GraphProto, Sequence[Tensor]], Opened]
    """Given fewer types than the body has inputs, this takes the rest as they are declared."""
    version: int
    depth: int


def read_bodies(site: Site) -> list[Tensor]:
    """Give an op its bodies, and return what is known of its first outputs."""
    node = site.op.node
    rule = None if "domain" in node.attrs else _RULES.get(node.op)
    if rule and (results := rule(site)) is not None:
        return results
    for name, attribute in site.attributes.items():  # We do not know how the op runs them.
        for proto in graphs_in(attribute):
            body = site.open(proto, ()).graph
            GraphBuilder.loop(node, body, [None] * len(body.inputs), carried={}, label=name)
    return []


def loop_trips(op: Op) -> Formula | None:
    """Return how often a `Loop` runs, unless it may stop early."""
    node, body = op.node, op.node.bodies[0].graph
    stacked = max(len(node.inputs) - 2, 0)
    if any(each.shape and each.shape[0] is not None for each in node.outputs[stacked:][:1]):
        return f"out{stacked}[0]"
    if op.has(1):  # Without a condition among the operands, the body's is ignored.
        if not (body.outputs and body.inputs[1:]):
            raise ValueError("its body has no condition")
        again = op.table.source_of(known(body.outputs[0].inputs[0]))
        is_true = op.table.declared_type(again).values == (True,)
        goes_on = is_true or again.producer is body.inputs[1]
        if not (goes_on and op.values(1) == (True,)):
            return None
    return str(max(op.whole(op.values(0)), 0))


def scan_trips(op: Op) -> Formula:
    """Return the length of what a `Scan` goes through, times the batch in its first opset."""
    bindings = op.node.bodies[0].bindings
    first = min(each.operand or 0 for each in bindings if each.sliced)
    return f"in{first}[{':2' if bindings[0].operand == 1 else _axes(op, 'scan_input_axes', 1)[0]}]"


def _body(site: Site, name: str, inputs: int, results: int) -> GraphProto | None:
    """Return a sub-graph, if it has the inputs and at least the results that its op implies."""
    if name not in site.attributes:
        return None
    for graph in graphs_in(site.attributes[name])[:1]:
        stored = {each.name for each in graph.initializer}
        formals = [each for each in graph.input if each.name not in stored]
        if len(formals) == inputs and len(graph.output) >= results:
            return graph
    return None


def _operands(op: Op) -> list[Tensor]:
    return [op.tensor(index) for index in range(len(op.node.inputs))]


def _if(site: Site) -> list[Tensor] | None:
    protos = [_body(site, name, 0, 0) for name in ("then_branch", "else_branch")]
    branches = [site.open(proto, ()) for proto in protos if proto is not None]
    if len(branches) < 2:
        return None
    true, false = branches
    GraphBuilder.branch(site.op.node, BodyKind.TRUE, true.graph)
    GraphBuilder.branch(site.op.node, BodyKind.FALSE, false.graph)
    match _operands(site.op):
        case [Tensor(values=(bool(condition),))]:
            return (true if condition else false).results
    return list(map(_either, true.results, false.results))


def _either(first: Tensor, second: Tensor) -> Tensor:
    """Join two types whose dtypes ONNX demands to be alike, but for being optional."""
    dtype = max(first.dtype or "", second.dtype or "", key=len) or None
    return join(replace(first, dtype=dtype), replace(second, dtype=dtype))


def _settle(
    site: Site, proto: GraphProto, before: list[Tensor], state: list[Tensor], after: list[Tensor]
) -> tuple[Opened, list[Tensor]]:
    """Read a loop's body with the types of its variables that hold in every iteration.

    The body's inputs are `before`, `state` and `after`. A `Loop`'s results start with one more,
    its condition.
    """
    state = [replace(each, values=None) for each in state]
    for _ in range(_MOST_GUESSES if site.depth < _DEEPEST_GUESS else 0):
        opened = site.open(proto, [*before, *state, *after])
        wider = list(map(_either, state, opened.results[1:] if before else opened.results))
        if wider == state:
            return opened, state
        state = wider
    state = [Tensor(each.dtype, None) for each in state]
    return site.open(proto, [*before, *state, *after]), state


def _loop(site: Site) -> list[Tensor] | None:
    op, operands = site.op, _operands(site.op)
    count = max(len(operands), 2)
    proto = _body(site, "body", count, count - 1)
    if proto is None:
        return None
    # Runtimes pass the counter and the condition as scalars, unless declared as vectors.
    counter, condition = ((1,) if from_type(each.type).shape else () for each in proto.input[:2])
    before = [Tensor("int64", counter), Tensor("bool", condition, (True,))]
    opened, state = _settle(site, proto, before, operands[2:], [])
    trips = None
    starts = not op.has(1) or operands[1].values == (True,)
    if starts and op.has(0) and opened.results[0].values == (True,):
        match operands[0].values:
            case (int(limit) | str(limit),):
                trips = dims.as_size(limit)
    places = [index if index and op.has(index) else None for index in range(count)]
    carried = {index: index - 1 for index in range(1, count)}
    GraphBuilder.loop(op.node, opened.graph, places, carried=carried)
    return state + [_with_axis(each, 0, trips) for each in opened.results[1 + len(state) :]]


def _scan(site: Site) -> list[Tensor] | None:
    op, scanned = site.op, site.op.node.attrs.get("num_scan_inputs")
    is_batched = site.version < 9  # It then starts with the sequences' lengths.
    places = range(int(is_batched), len(op.node.inputs))
    if not isinstance(scanned, int) or not 0 < scanned <= len(places):
        return None
    carried = len(places) - scanned
    proto = _body(site, "body", len(places), carried)
    if proto is None:
        return None
    operands = [op.tensor(index) for index in places]
    batch = _size(operands[-1], 0)
    if is_batched:
        operands = [_without_axis(each, 0) for each in operands]
    axes = _axes(op, "scan_input_axes", scanned)
    slices = list(map(_without_axis, operands[carried:], axes))
    opened, state = _settle(site, proto, [], operands[:carried], slices)
    length, rows = _size(operands[carried], axes[0]), opened.results[carried:]
    axes = _axes(op, "scan_output_axes", len(rows))
    results = state + [_with_axis(row, axis, length) for row, axis in zip(rows, axes, strict=True)]
    variables, sliced = {index: index for index in range(carried)}, range(carried, len(places))
    GraphBuilder.loop(op.node, opened.graph, places, carried=variables, sliced=sliced)
    return [_with_axis(each, 0, batch) for each in results] if is_batched else results


def _sequence_map(site: Site) -> list[Tensor] | None:
    operands = _operands(site.op)
    proto = _body(site, "body", len(operands), 0)
    if proto is None:
        return None
    opened = site.open(proto, list(map(item_of, operands)))
    sliced = [at for at, each in enumerate(operands) if is_container(each.dtype) or not each.dtype]
    GraphBuilder.loop(site.op.node, opened.graph, carried={}, sliced=sliced)
    return [
        Tensor(f"sequence({each.dtype or '?'})", without_anonymous(each.shape))
        for each in opened.results
    ]


def _axes(op: Op, name: str, count: int) -> list[int]:
    given = op.node.attrs.get(name)
    listed = [each for each in given if isinstance(each, int)] if isinstance(given, tuple) else []
    return (listed + [0] * count)[:count]


def _size(tensor: Tensor, axis: int) -> Dim:
    shape = tensor.shape or ()
    return shape[axis] if -len(shape) <= axis < len(shape) else None


def _without_axis(tensor: Tensor, axis: int) -> Tensor:
    shape = tensor.shape or ()
    fits = -len(shape) <= axis < len(shape)
    return Tensor(tensor.dtype, replaced(shape, axis % len(shape)) if fits else None)


def _with_axis(tensor: Tensor, axis: int, size: Dim) -> Tensor:
    shape = tensor.shape
    if shape is None or not -len(shape) - 1 <= axis <= len(shape):
        return Tensor(tensor.dtype, None)
    axis %= len(shape) + 1
    return Tensor(tensor.dtype, (*shape[:axis], size, *shape[axis:]))


_RULES: dict[str, Callable[[Site], list[Tensor] | None]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
