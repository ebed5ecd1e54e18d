"""Collapses each run of identical blocks, chained one into the next, to its first block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from exporter.ir import Node, NodeKind, Value
from exporter.passes.boxes.tree import Box, enclose, flow_order
from exporter.passes.folding.skeleton import TERMINALS, Skeleton, Use

_LONGEST_PERIOD = 256
"""The most siblings in one block. Only a graph without scopes has many."""
_PERIODS_TRIED = 8

_Block = dict[Node, int]
"""The position of each node in a block."""


@dataclass(frozen=True, slots=True)
class _Wiring:
    """Where a block's edges come from, by their number among all its edges."""

    inner: dict[int, tuple[int, int]]
    """A position and port in the block itself."""
    carried: dict[int, tuple[int, int]]
    """A position and port in the block before."""
    outer: dict[int, Value | Node]


def collapse_repeats(root: Box, skeleton: Skeleton) -> tuple[dict[Box, int], dict[Box, list[Node]]]:
    """Collapse runs in a tree and its skeleton, in place.

    Return, for each new box, its count of blocks and the weights of those that were dropped.

    Blocks are identical when their ops, settings, shapes, dtypes and wiring are, and none is
    marked. Besides the block before, each may read only what all read, or its own entry in a
    list of inputs. Besides the block after, only a list of outputs may read any but the last.
    """
    finder = _Finder(root, skeleton)
    counts: dict[Box, int] = {}
    dropped: dict[Box, list[Node]] = {}
    for scope in root.scopes():
        if scope in counts and len(scope.children) == 1:
            continue
        runs = {Box(_name(run), children=list(chain(*run))): run for run in finder.runs(scope)}
        enclose(scope, list(runs))
        for box, run in runs.items():
            blocks = [_positions(block) for block in run]
            dropped[box] = [
                each for n in chain(*blocks[1:]) for each in skeleton.contents[n].stored
            ]
            finder.collapse(blocks)
            box.children, counts[box] = run[0], len(run)
    finder.finish()
    return counts, dropped


def leaves(box: Box) -> Iterator[Node]:
    """Yield the nodes in a box, in an order that depends only on the tree's form."""
    if box.node:
        yield box.node
        return
    for scope in box.scopes():
        yield from (child.node for child in scope.children if child.node)


def _is_read(block: list[Box], after: list[Box]) -> bool:
    members = set(block)
    return any(not members.isdisjoint(box.reads) for box in after)


def _positions(boxes: list[Box]) -> _Block:
    return {node: index for index, node in enumerate(n for box in boxes for n in leaves(box))}


def _name(run: list[list[Box]]) -> str:
    first, last = run[0][0].name, run[-1][-1].name
    return first if first == last else f"{first} … {last}"


def _sources(block: _Block) -> Iterator[tuple[Value | Node, Node, int]]:
    """Yield each edge into a block's nodes: what it carries, its producer and its port."""
    for node in block:
        yield from ((value, value.producer, value.port) for value in node.inputs if value)
        yield from ((producer, producer, -1) for producer in node.control_inputs)


def _wiring(block: _Block, before: _Block) -> _Wiring:
    wiring = _Wiring({}, {}, {})
    for edge, (source, producer, port) in enumerate(_sources(block)):
        if producer in block:
            wiring.inner[edge] = block[producer], port
        elif producer in before:
            wiring.carried[edge] = before[producer], port
        else:
            wiring.outer[edge] = producer if producer.kind is NodeKind.INPUT else source
    return wiring


def _starts(first: _Block, wiring: _Wiring) -> bool:
    """Tell whether a block is wired like those after it, with one entry for each carried value."""
    own = _wiring(first, {})
    if own.inner != wiring.inner or not wiring.outer.items() <= own.outer.items():
        return False
    sources = [source for source, _, _ in _sources(first)]
    entries = {(place, sources[edge]) for edge, place in wiring.carried.items()}
    return len(entries) == len(set(wiring.carried.values())) > 0


class _Finder:
    def __init__(self, root: Box, skeleton: Skeleton) -> None:
        self._skeleton = skeleton
        self._twins: dict[Node, Node] = {}
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        for node in skeleton.graph.nodes:
            for producer in node.producers():
                self._readers[producer].append(node)
        self._forms: dict[Box, int] = {}
        numbers: dict[object, int] = {}
        for scope in reversed(list(root.scopes())):
            for box in scope.children:
                self._forms[box] = numbers.setdefault(self._form(box), len(numbers))

    def _form(self, box: Box) -> object:
        if not box.node:
            return tuple(self._forms[child] for child in box.children)
        if box.node.mark:
            return box
        contents = self._skeleton.contents[box.node]
        return "node", contents.signature, box.node.input_names, len(box.node.control_inputs)

    def runs(self, scope: Box) -> Iterator[list[list[Box]]]:
        """Yield the longest run that starts at each place in a scope's flow, and go on after it."""
        row = [box for box in flow_order(scope.children) if box.kind not in TERMINALS]
        forms = [self._forms[box] for box in row]
        following, latest = [len(row)] * len(row), dict[int, int]()
        for index in reversed(range(len(row))):
            following[index], latest[forms[index]] = latest.get(forms[index], len(row)), index
        start = 0
        while start < len(row):
            best: list[list[Box]] = []
            again, covered = start, 0
            for _ in range(_PERIODS_TRIED):
                again = following[again]
                period = again - start
                if again + period > len(row) or period > _LONGEST_PERIOD:
                    break
                if covered < 2 * period and _is_read(row[start:again], row[again : again + period]):
                    run = self._run(row, forms, start, period)
                    if len(run) > 1 and len(run) * period > covered:
                        best, covered = run, len(run) * period
            if best:
                yield best
            start += covered or 1

    def _run(self, row: list[Box], forms: list[int], start: int, period: int) -> list[list[Box]]:
        run, pattern = [row[start : start + period]], forms[start : start + period]
        before: _Block = {}
        usual: tuple[_Wiring, set[tuple[int, Node]]] | None = None
        while forms[(start := start + period) : start + period] == pattern:
            before = before or _positions(run[0])
            block = _positions(row[start : start + period])
            wiring, exits = _wiring(block, before), self._exits(before, block)
            if usual is None:
                # A block of several siblings could start anywhere: take the place where it narrows.
                is_narrow = period == 1 or len(set(wiring.carried.values())) == 1
                to_lists = all(len(self._skeleton.contents[node].own) > 1 for _, node in exits)
                if not (is_narrow and to_lists and _starts(before, wiring)):
                    break
                usual = wiring, exits
            if (wiring, exits) != usual or not exits <= self._exits(block, {}):
                break
            run.append(row[start : start + period])
            before = block
        return run

    def _exits(self, block: _Block, after: _Block) -> set[tuple[int, Node]]:
        return {
            (position, reader)
            for node, position in block.items()
            for reader in self._readers[node]
            if reader not in block and reader not in after
        }

    def collapse(self, blocks: list[_Block]) -> None:
        """Let the first block stand for them all."""
        first, contents = list(blocks[0]), self._skeleton.contents
        handed = [
            (node, value)
            for node, twin in zip(first, blocks[1], strict=True)
            for value in twin.inputs
            if value and value.producer in blocks[0]
        ]
        if len({value for _, value in handed}) > 1:  # Then "times N" does not say which goes where.
            for node, value in handed:
                node.inputs.append(value)
                node.input_names += (Use.NEXT,)
                self._readers[value.producer].append(node)
        for block in blocks[1:]:
            for node, twin in zip(first, block, strict=True):
                self._twins[twin] = node
                contents[node].hidden += (*contents[twin].own, *contents[twin].hidden)
        for node, twin in zip(first, blocks[-1], strict=True):
            self._readers[node] += (each for each in self._readers[twin] if each not in blocks[-1])

    def finish(self) -> None:
        """Drop the twins, and let what read them read the nodes that stand for them."""

        def standing_for(node: Node) -> Node:
            while node in self._twins:
                node = self._twins[node]
            return node

        if not self._twins:
            return
        graph = self._skeleton.graph
        graph.nodes = [node for node in graph.nodes if node not in self._twins]
        for node in graph.nodes:
            node.inputs = [v and standing_for(v.producer).outputs[v.port] for v in node.inputs]
            node.control_inputs = tuple(map(standing_for, node.control_inputs))
