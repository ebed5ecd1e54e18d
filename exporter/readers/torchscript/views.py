"""Which tensors are views of which, and so which writes in place each has missed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from exporter.ir import Value


class _Stretch(NamedTuple):
    """What a view takes of its base, along an axis or among the results of one op."""

    along: object
    start: float
    stop: float


class Views:
    """A file stores no strides. Two views overlap, unless they are different parts of one base."""

    def __init__(self) -> None:
        self.bases: dict[Value, Value] = {}
        self._stretches: dict[Value, _Stretch] = {}
        self._written: dict[Value, list[Value]] = defaultdict(list)
        """For each tensor that is no view, those that it was written through."""
        self._seen: dict[Value, int] = {}

    def add(self, views: list[Value], base: Value, op: str, settings: Mapping[str, Any]) -> None:
        """Note the results of an op that makes views."""
        for view in views:
            self.bases[view] = base
            self.catch_up(view)
            if len(views) > 1:
                self._stretches[view] = _Stretch(view.producer, view.port, view.port + 1)
            elif stretch := _stretch(op, settings):
                self._stretches[view] = stretch

    def wrote(self, target: Value) -> None:
        """Note a write through a tensor."""
        self._written[self.chain(target)[0]].append(target)

    def catch_up(self, view: Value) -> None:
        """Note that a view has all the writes so far."""
        self._seen[view] = len(self._written.get(self.chain(view)[0], ()))

    def is_stale(self, view: Value) -> bool:
        """Tell whether a write has reached a view other than through it."""
        chain = self.chain(view)
        later = map(self.chain, self._written.get(chain[0], [])[self._seen[view] :])
        return any(view not in other and self._overlap(chain, other) for other in later)

    def chain(self, tensor: Value) -> list[Value]:
        """Return the views that lead from a storage's own tensor to this one."""
        chain = [tensor]
        while base := self.bases.get(chain[-1]):
            chain.append(base)
        return chain[::-1]

    def _overlap(self, first: list[Value], second: list[Value]) -> bool:
        for pair in zip(first, second, strict=False):
            if pair[0] is pair[1]:
                continue
            a, b = map(self._stretches.get, pair)
            if not (a and b and a.along == b.along):
                break
            if a.stop <= b.start or b.stop <= a.start:
                return False
            if a != b or pair[0].producer.op != pair[1].producer.op:  # Their axes differ now.
                break
        return True


def _stretch(op: str, settings: Mapping[str, Any]) -> _Stretch | None:
    if op == "select" and type(index := settings.get("index")) is int:
        start, stop = index, index + 1
    elif op == "slice" and settings.get("step", 1) == 1:
        start, stop = settings.get("start") or 0, settings.get("end", math.inf)
    else:
        return None
    axis = settings.get("dim", 0)
    if type(axis) is not int or not all(type(x) in (int, float) and x >= 0 for x in (start, stop)):
        return None
    return _Stretch(axis, start, stop)
