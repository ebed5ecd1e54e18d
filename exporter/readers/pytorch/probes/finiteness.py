"""Finds where a NaN or an infinity comes from.

Healthy models hold both: in attention masks, in `torch.empty`, in a branch of `where` that is not
chosen. So each one is followed through the graph, and one that reaches an output comes first.
"""

from __future__ import annotations

import math
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import torch

from exporter.errors import ExportWarning
from exporter.ir import Attr, Category, GraphBuilder, Mark, Node, NodeKind, Value
from exporter.readers.pytorch.aliasing import VIEW_WRITE
from exporter.readers.pytorch.probes.probe import Probe
from exporter.readers.pytorch.vocabulary import UNINITIALISED
from exporter.reporting import Warn


class _Worst(IntEnum):
    """The worst that a tensor holds. Minus infinity is the mildest, because masks are of it."""

    FINITE = 0
    MINUS_INFINITY = 1
    INFINITY = 2
    NAN = 3


_SPELLED = {_Worst.MINUS_INFINITY: "-infinity", _Worst.INFINITY: "infinity", _Worst.NAN: "NaN"}
_WEIGHING = (Category.MATMUL, Category.CONVOLUTION, Category.RECURRENT, Category.NORMALIZATION)
_TAKE_MASKS = ("baddbmm", "addmm", "softmax", "log_softmax")


class _Taint(NamedTuple):
    worst: _Worst
    origin: Node | None
    """`None` if it is there on purpose."""


class NanFinder(Probe):
    """Marks the node at which the model's numbers first go wrong."""

    def __init__(self) -> None:
        self._worst: dict[Value, _Worst] = {}

    def holds(self, tensor: torch.Tensor, value: Value) -> None:
        """Look at a value's elements. Those of a `view_write` may have changed since."""
        if value not in self._worst and value.producer.op != VIEW_WRITE:
            with suppress(RuntimeError):  # Some layouts and dtypes cannot be searched.
                self._worst[value] = _worst_in(tensor.detach())

    def finish(self, builder: GraphBuilder, warn: Warn) -> None:
        """Mark the culprit, if there is one, and warn of it."""
        nodes = builder.graph.nodes
        taints, origins = self._follow(nodes)
        ends = [node for node in nodes if node.kind is NodeKind.OUTPUT or node.mark is Mark.FAILED]
        reaching = {taints[value].origin for end in ends for value in _read(end) if value in taints}
        culprits = [node for node in origins if node in reaching] or [
            node for node, worst in origins.items() if _is_suspect(node, worst)
        ]
        if culprits:
            node = culprits[0]
            node.mark = Mark.NOT_FINITE
            warn(ExportWarning(_message(node, origins[node], node in reaching)))

    def _follow(self, nodes: list[Node]) -> tuple[dict[Value, _Taint], dict[Node, _Worst]]:
        """Return the values that are not finite and, in order, the nodes that began it."""
        taints: dict[Value, _Taint] = {}
        origins: dict[Node, _Worst] = {}
        weighed = self._weighed(nodes)
        order = {node: position for position, node in enumerate(nodes)}

        def blame(taint: _Taint) -> tuple[int, ...]:
            origin = taint.origin
            return (origin.op not in UNINITIALISED, taint.worst, -order[origin]) if origin else ()

        for node in nodes:
            given = [taints[value] for value in node.inputs if value in taints]
            passed_on = max((each.worst for each in given), default=_Worst.FINITE)
            for value in node.outputs:
                if worst := self._worst.get(value, passed_on):
                    origin = max(given, key=blame).origin if given else None
                    if origin is None and worst > max(passed_on, _meant(node, value in weighed)):
                        origin, origins[node] = node, worst
                    taints[value] = _Taint(worst, origin)
        return taints, origins

    def _weighed(self, nodes: list[Node]) -> set[Value]:
        """Return the values whose minus infinity is no mask, for a layer computes with it."""
        found: set[Value] = set()
        for node in reversed(nodes):
            weighs = node.category in _WEIGHING and node.op not in _TAKE_MASKS
            if weighs or not found.isdisjoint(node.outputs):
                given = filter(None, node.inputs)
                found.update(x for x in given if self._worst.get(x) is _Worst.MINUS_INFINITY)
        return found


def _worst_in(tensor: torch.Tensor) -> _Worst:
    if not (tensor.is_floating_point() or tensor.is_complex()) or tensor.isfinite().all():
        return _Worst.FINITE
    if tensor.isnan().any():
        return _Worst.NAN
    is_positive = tensor.is_complex() or tensor.isposinf().any()
    return _Worst.INFINITY if is_positive else _Worst.MINUS_INFINITY


def _read(node: Node) -> list[Value | None]:
    return [*node.inputs, *(value for each in node.control_inputs for value in each.outputs)]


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


def _is_suspect(node: Node, worst: _Worst) -> bool:
    """Tell what is worth a warning even though the model's outputs do not show it."""
    is_computed = node.kind is NodeKind.OP and node.op not in UNINITIALISED
    return (is_computed or node.kind is NodeKind.PARAMETER) and worst > _Worst.MINUS_INFINITY


def _message(node: Node, worst: _Worst, reaches_output: bool) -> str:
    where = f" ({node.source})" if node.source else ""
    if node.kind is not NodeKind.OP:
        found = f"The {node.kind} {node.path!r}{where} holds {_SPELLED[worst]} from the start."
    elif node.op in UNINITIALISED:
        found = f"{node.path!r}{where} is not filled in whole, and holds {_SPELLED[worst]}."
    else:
        found = f"{node.path!r}{where} is the first op to produce {_SPELLED[worst]}."
    effect = "" if reaches_output else " The outputs do not show it, but gradients may."
    return f"{found}{effect} Its node is marked {Mark.NOT_FINITE.value!r}."
