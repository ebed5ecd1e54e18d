"""Finds where a NaN or an infinity comes from.

Healthy models hold both: in attention masks, in `torch.empty`, in a branch of `where` that is not
chosen. So each one is followed through the graph, and one that reaches an output comes first.
"""

from __future__ import annotations

import math
from enum import IntEnum
from typing import NamedTuple

from exporter.analysis.diagnosis.flow import Finding, Flow
from exporter.ir import Attr, Category, Mark, Node, NodeKind, Statistics, Value
from exporter.ir.work import MULTIPLYING


class _Worst(IntEnum):
    """The worst that a tensor holds. Minus infinity is the mildest, because masks are of it."""

    FINITE = 0
    MINUS_INFINITY = 1
    INFINITY = 2
    NAN = 3


_SPELLED = {_Worst.MINUS_INFINITY: "-infinity", _Worst.INFINITY: "infinity", _Worst.NAN: "NaN"}
_WEIGHING = (Category.MATMUL, Category.CONVOLUTION, Category.RECURRENT, Category.NORMALIZATION)
_TAKE_MASKS = ("baddbmm", "addmm", "softmax", "log_softmax")
_UNINITIALISED = ("empty", "new_empty")


class _Taint(NamedTuple):
    worst: _Worst
    origin: Node | None
    """`None` if it is there on purpose."""


def first_not_finite(flow: Flow, searches_backward: bool) -> list[Finding]:
    """Return the node at which the model's numbers first go wrong, if there is one."""
    nodes = flow.nodes if searches_backward else flow.forward
    taints, origins = _follow(flow, nodes)
    outputs = [value for end in flow.ends for value in _read(end)]
    read = {value for node in nodes for value in node.inputs}
    gradients = [v for node in nodes if node.is_backward for v in node.outputs if v not in read]
    for ends, effect in ((outputs, ""), (gradients, " It spoils the weights' gradients.")):
        reaching = {taints[each].origin for each in ends if each in taints and _is_shown(each)}
        if node := next((each for each in origins if each in reaching), None):
            node = _forward_origin(flow, node, taints) or node
            return [_finding(flow, node, origins[node], effect)]
    if searches_backward and not gradients and (found := _in_gradients(flow)):
        return found
    for node, worst in origins.items():
        is_computed = node.kind is NodeKind.OP and not _is_uninitialised(node)
        if (is_computed or node.kind is NodeKind.PARAMETER) and worst > _Worst.MINUS_INFINITY:
            unseen = " The outputs do not show it, but gradients may."
            unseen = " The weights' gradients do not show it." if node.is_backward else unseen
            return [_finding(flow, node, worst, unseen)]
        is_statistic = any(x.category is Category.NORMALIZATION for x in flow.readers[node])
        if node.kind is NodeKind.BUFFER and is_statistic:
            unseen = " The outputs do not show it now, but evaluation mode uses it."
            return [_finding(flow, node, worst, unseen)]
    return []


def _forward_origin(flow: Flow, step: Node, taints: dict[Value, _Taint]) -> Node | None:
    """Return where the NaN began that a backward step finds inside the op that it belongs to."""
    if not step.is_backward:
        return None
    ops = (x for x in flow.forward if (x.scope, x.source) == (step.scope[1:], step.source))
    found = (taints.get(value) for node in ops for value in node.outputs)
    return next((each.origin for each in found if each and each.worst is _Worst.NAN), None)


def _follow(flow: Flow, nodes: list[Node]) -> tuple[dict[Value, _Taint], dict[Node, _Worst]]:
    """Return the values that are not finite and, in order, the nodes that began it."""
    taints: dict[Value, _Taint] = {}
    origins: dict[Node, _Worst] = {}
    weighed = _weighed(flow)
    order = {node: position for position, node in enumerate(nodes)}

    def blame(taint: _Taint) -> tuple[int, ...]:
        origin = taint.origin
        return (not _is_uninitialised(origin), taint.worst, -order[origin]) if origin else ()

    for node in nodes:
        given = [taints[value] for value in flow.reads[node] if value in taints]
        passed_on = max((each.worst for each in given), default=_Worst.FINITE)
        for value in node.outputs:
            if worst := _worst_in(value.statistics) if value.statistics else passed_on:
                origin = max(given, key=blame).origin if given else None
                if origin is None and worst > max(passed_on, _meant(node, value in weighed)):
                    origin, origins[node] = node, worst
                taints[value] = _Taint(worst, origin)
    return taints, origins


def _weighed(flow: Flow) -> set[Value]:
    """Return the values whose minus infinity is no mask, for a layer computes with it."""
    found: set[Value] = set()
    for node in reversed(flow.forward):
        weighs = node.category in _WEIGHING and node.op not in _TAKE_MASKS
        if weighs or not found.isdisjoint(node.outputs):
            given = flow.reads[node]
            found.update(x for x in given if _worst_in(x.statistics) is _Worst.MINUS_INFINITY)
    return found


def _in_gradients(flow: Flow) -> list[Finding]:
    """Search a backward pass that has no nodes. A tensor's gradient sums those of its readers."""
    spoilt = {node for node in flow.forward if any(_worst_in(x.gradient) for x in node.outputs)}
    for node in reversed(flow.forward):
        if node in spoilt and spoilt.isdisjoint(flow.readers[node]):
            readers = [x for x in flow.readers[node] if any(y.gradient for y in x.outputs)]
            if readers:
                worst = max(_worst_in(value.gradient) for value in node.outputs)
                culprit = min(readers, key=lambda each: (_is_linear(each), len(each.inputs)))
                text = f"{flow.name(culprit)} is the first op whose gradient is {_SPELLED[worst]}."
                return [Finding(culprit, Mark.NOT_FINITE, text)]
    return []


def _is_linear(node: Node) -> bool:
    return node.category in MULTIPLYING or node.category is Category.MOVEMENT


def _worst_in(found: Statistics | None) -> _Worst:
    if found is None or found.finite == found.elements:
        return _Worst.FINITE
    if found.nans:
        return _Worst.NAN
    return _Worst.INFINITY if found.infinities else _Worst.MINUS_INFINITY


def _is_shown(value: Value) -> bool:
    """Tell all but a gradient that was not measured."""
    return value.statistics is not None or not value.producer.is_backward


def _is_uninitialised(node: Node) -> bool:
    return node.op.startswith(_UNINITIALISED)


def _read(node: Node) -> list[Value]:
    waited_for = (value for each in node.control_inputs for value in each.outputs)
    return [*filter(None, node.inputs), *waited_for]


def _meant(node: Node, is_weighed: bool) -> _Worst:
    """Return the worst that a node may hold on purpose: as a mask, a bound or a literal."""
    if node.kind is NodeKind.INPUT:
        return _Worst.MINUS_INFINITY
    if node.kind is NodeKind.BUFFER:
        return _Worst.FINITE if is_weighed else _Worst.MINUS_INFINITY
    if node.kind is NodeKind.CONSTANT:
        return _Worst.INFINITY
    # An infinite setting of `norm` or `clamp` chooses what the op does, and is never written.
    settings = [attr for name, attr in node.attrs.items() if name not in ("p", "ord", "min", "max")]
    return max(map(_worst_literal, settings), default=_Worst.FINITE)


def _worst_literal(attr: Attr) -> _Worst:
    if not isinstance(attr, float) or math.isfinite(attr):
        return _Worst.FINITE
    return _Worst.NAN if math.isnan(attr) else _Worst.INFINITY


def _finding(flow: Flow, node: Node, worst: _Worst, effect: str) -> Finding:
    if node.kind is not NodeKind.OP:
        is_updated = flow.is_training and node.kind.is_weight
        found = (
            f"holds {_SPELLED[worst]} {'as the step begins' if is_updated else 'from the start'}."
        )
    elif _is_uninitialised(node):
        found = f"is not filled in whole, and holds {_SPELLED[worst]}."
    elif node.is_backward and node.category is Category.SHAPE:
        found = f"is given {_SPELLED[worst]} by the loss, which is outside the model."
    else:
        found = f"is the first op to produce {_SPELLED[worst]}."
    return Finding(node, Mark.NOT_FINITE, f"{flow.name(node)} {found}{effect}")
