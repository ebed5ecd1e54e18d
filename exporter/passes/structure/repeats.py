"""Finds equal blocks in a row, which a table or a drawing shows once."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Hashable, Iterator, Sequence

from exporter.ir import Node, NodeKind, Value
from exporter.ir.dtypes import is_quantised
from exporter.ir.tensors import is_small
from exporter.ir.work import MULTIPLYING
from exporter.passes.boxes.tree import Box, flow_order
from exporter.passes.structure.verbs import is_quantiser

Run = list[list[Box]]
"""Equal blocks in a row. Most are one box each."""

STEP = "step"
CALL = re.compile(r"_call\d+$")
"""What ends the name of a module's later calls."""

_NUMBERED = re.compile(r"(.*?)(\d+)", re.DOTALL)
_OP, _CONSTANT = NodeKind.OP, NodeKind.CONSTANT
_LONGEST_PERIOD = 64
_PERIODS_TRIED = 8


def find_runs(
    forms: Sequence[Hashable], accepts: Callable[[int, int], bool] = lambda *_: True
) -> Iterator[tuple[int, int, int]]:
    """Yield the start, period and count of the longest run at each place, and go on after it."""
    following, latest = [len(forms)] * len(forms), dict[Hashable, int]()
    for index in reversed(range(len(forms))):
        following[index], latest[forms[index]] = latest.get(forms[index], len(forms)), index
    start = 0
    while start < len(forms):
        again, best, covered = start, 0, 0
        for _ in range(_PERIODS_TRIED):
            again = following[again]
            period = again - start
            if again + period > len(forms) or period > _LONGEST_PERIOD:
                break
            if covered >= 2 * period and period % best == 0:
                continue
            pattern, end = forms[start:again], again
            if forms[end : end + period] == pattern and accepts(start, period):
                while forms[end : end + period] == pattern:
                    end += period
                if end - start > covered:
                    best, covered = period, end - start
        if best:
            yield start, best, covered // best
        start += covered or 1


def run_name(run: Run) -> str:
    """Name a run after its scopes, as `layer.0-11`. One of mere ops is named after the first."""
    boxes = [box for block in run for box in block]
    names = [box.name for box in boxes if box.children]
    if not names:
        return boxes[0].name or boxes[0].leaves()[0].op if len(run[0]) == 1 else "block"
    if first := _NUMBERED.fullmatch(names[0]):
        numbers = (_NUMBERED.fullmatch(name) for name in reversed(names))
        last = next(each[2] for each in numbers if each and each[1] == first[1])
        if last != first[2]:
            return f"{names[0]}-{last}"
    return names[0] if CALL.sub("", names[-1]) == names[0] else f"{names[0]} … {names[-1]}"


class Forms:
    """Numbers boxes, so that equal ones have one number.

    Names, side work and quantisers make no difference.
    A marked node is like no other. In the steps of a loop, sizes and settings may change.
    """

    def __init__(self, main: Container[Node]) -> None:
        self._main = main
        self._numbers: dict[Hashable, int] = {(): 0}
        self._known: tuple[dict[Box, int], dict[Box, int]] = {}, {}

    def of(self, box: Box, is_exact: bool = True) -> int:
        """Return a box's number, which is 0 if it has nothing of the main flow."""
        known = self._known[is_exact]
        if box not in known:
            form: Hashable = ()
            if node := box.node:
                if node.mark:
                    form = node
                elif node in self._main and node.kind is _OP and not is_quantiser(node):
                    form = _signature(node) if is_exact else node.op
            else:
                is_exact = is_exact and box.role != STEP
                form = tuple(filter(None, [self.of(each, is_exact) for each in box.children]))
            known[box] = self._numbers.setdefault(form, len(self._numbers))
        return known[box]

    def is_main(self, box: Box) -> bool:
        """Tell a box that counts towards the form of the scope around it."""
        return any(known.get(box) for known in self._known) or bool(self.of(box, False))

    def runs(self, scope: Box) -> list[Run]:
        """Return the runs among a scope's children."""
        calls = {CALL.sub("", box.name) for box in scope.children if "_call" in box.name}
        row, forms = [], []
        for box in flow_order(scope.children):
            is_call = calls and box.children and CALL.sub("", box.name) in calls
            if form := self.of(box, not is_call):
                row.append(box)
                forms.append(form)
        return [
            [row[at : at + period] for at in range(start, start + period * count, period)]
            for start, period, count in find_runs(forms)
        ]


def _signature(node: Node) -> Hashable:
    # Not the settings themselves, because 1 == 1.0 == True.
    settings = [repr(item) for item in node.attrs.items() if not item[0].startswith("_")]
    if node.attrs.get("training") is False and "dropout" in node.op:
        settings.clear()  # It does nothing, at a rate that often grows from block to block.
    first = node.inputs[0] if node.inputs else None
    has_scales = node.category in MULTIPLYING or (first is not None and is_quantised(first.dtype))
    operands = [value and _operand(value, has_scales) for value in node.inputs]
    results = [(value.dtype, value.shape) for value in node.outputs]
    return node.op, node.device, *settings, *operands, *results


def _operand(value: Value, may_be_scale: bool) -> Hashable:
    """Return what is known of an operand: its type as it is stored, and a literal's value."""
    source = value.producer
    if source.inputs and is_quantiser(source):
        value = source.inputs[0] or value
    elif source.kind is _CONSTANT and not may_be_scale and is_small(value.shape):
        return None if source.work and source.work.stores else repr(source.attrs.get("value"))
    return value.dtype, value.shape, source.attrs.get("trainable")
