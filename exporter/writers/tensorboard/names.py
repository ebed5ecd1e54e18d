"""The name of each node on the dashboard: clean, unique, and in scopes that it can draw."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby

from anyascii import anyascii

from exporter.ir import Node, NodeKind
from exporter.passes.boxes.tree import Box, flow_order

# The dashboard keeps names and op types as keys of plain JavaScript objects.
RESERVED = frozenset(
    """constructor length toString toLocaleString valueOf hasOwnProperty isPrototypeOf
    propertyIsEnumerable __proto__ __defineGetter__ __defineSetter__ __lookupGetter__
    __lookupSetter__ __root__""".split()  # noqa: SIM905
)
_LIBRARY_PREFIX = "__function_library__"
_LONGEST_SEGMENT = 200
_UNSAFE = re.compile(r"[^A-Za-z0-9_.\-]+")
_NUMBERED = re.compile(r"(\D*)(\d+)")
_SERIES = 5
"""The dashboard collapses this many ops of one type, numbered in a row, into one node."""


def assign_names(root: Box, native: bool) -> dict[Node, str]:
    """Return the full name of each node in a tree of boxes."""
    for child in root.children:
        if child.name in RESERVED or child.name.startswith(_LIBRARY_PREFIX):
            child.name = f"x{child.name}" if child.name.startswith("__") else f"{child.name}_"
    return dict(_full_names(root, native))


def number_unnamed_ops(root: Box) -> None:
    """Give every box a clean name, in place. An op without one is named after its type."""
    for scope in root.scopes():
        _name_children(scope)


def clean(text: str) -> str:
    """Return text as one segment of a name: ASCII, and without the characters that mean more."""
    if _UNSAFE.search(text):
        text = "_".join(filter(None, _UNSAFE.split(anyascii(text))))
    return text[:_LONGEST_SEGMENT]


def _name_children(scope: Box) -> None:
    unnamed = [(box, box.node.op) for box in scope.children if box.node and not box.node.name]
    counts = Counter(op for _, op in unnamed)
    taken = {box.name for box in scope.children}
    # One counter for all ops, so that a row of numbers is always a stretch of the data flow.
    for number, (box, op) in enumerate(unnamed, 1):
        box.name = op if counts[op] == 1 and op not in taken else f"{op}_{number}"
    for box in scope.children:
        box.name = clean(box.name) or (box.node and clean(box.node.op)) or "unnamed"


def _full_names(root: Box, native: bool) -> Iterator[tuple[Node, str]]:
    pending = [(root, "")]
    while pending:
        scope, path = pending.pop()
        _make_unique(scope)
        if not native:
            _break_false_series(scope)
        for box in scope.children:
            name = f"{path}/{box.name}" if path else box.name
            if box.node:
                yield box.node, path if box.is_namesake else name
            else:
                pending.append((box, name))


def _make_unique(scope: Box) -> None:
    """Tell repeated names apart. Inputs have the first claim, then scopes, then outputs."""
    named = [box for box in scope.children if not box.is_namesake]
    taken = {box.name for box in named}
    if len(taken) == len(named):
        return
    uses: Counter[str] = Counter()
    claims = {NodeKind.INPUT: 0, None: 1, NodeKind.OUTPUT: 2}
    for box in sorted(named, key=lambda box: claims.get(box.kind, 3)):
        name = box.name
        uses[name] += 1
        if uses[name] > 1:
            while (candidate := f"{name}_{uses[name]}") in taken:
                uses[name] += 1
            box.name = candidate
            taken.add(candidate)


def _break_false_series(scope: Box) -> None:
    """Mark numbered ops that would collapse although other ops lie between them.

    `conv_1, relu_1, conv_2, relu_2, ...` would draw as two nodes in a cycle. A trailing
    underscore hides the number from the dashboard and leaves it for the user.
    """
    if len(scope.children) <= _SERIES:
        return
    ordered = [box for box in flow_order(scope.children) if box.kind in (NodeKind.OP, None)]
    series: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
    for position, box in enumerate(ordered):
        if box.node and (match := _NUMBERED.fullmatch(box.name)):
            series[box.node.op, match[1]].append((int(match[2]), position))
        elif box.node:  # The dashboard reads a name without a number as number 0.
            series[box.node.op, box.name].append((0, position))
    taken = {box.name for box in scope.children}
    for members in series.values():
        for _, row in groupby(enumerate(sorted(members)), lambda each: each[1][0] - each[0]):
            positions = [position for _, (_, position) in row]
            if _SERIES <= len(positions) <= max(positions) - min(positions):
                for box in (ordered[position] for position in positions):
                    while box.name in taken:
                        box.name += "_"
                    taken.add(box.name)
