"""Collapses each of the structure's runs to its first block, as far as the wiring allows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from exporter.ir import Node, NodeKind, Value
from exporter.passes.boxes.tree import Box, enclose
from exporter.passes.folding.skeleton import Skeleton, Use
from exporter.passes.structure.repeats import Forms, Run, run_name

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


def collapse_repeats(
    root: Box, skeleton: Skeleton, origins: Mapping[Box, Box], forms: Forms, kept: Container[Box]
) -> tuple[dict[Box, int], dict[Box, list[Node]]]:
    """Collapse runs in a tree and its skeleton, in place. `origins` has the structure's boxes.

    Return, for each new box, its count of blocks and the weights of those that were dropped.

    Besides the block before, each may read only what all read, or its own entry in a list of
    inputs. Besides the block after, only a list of outputs may read any but the last. In a loop,
    whose steps hand on whole caches, the first block gets the edges of all instead.
    """
    finder = _Finder(skeleton)
    counts: dict[Box, int] = {}
    dropped: dict[Box, list[Node]] = {}
    looped: set[Box] = set()
    for scope in root.scopes():
        origin, runs = origins.get(scope), dict[Box, Run]()
        is_loop = origin is not None and origin.role == "loop"
        if is_loop or scope in looped:
            looped.update(scope.children)
        boxes = {origins.get(box): box for box in scope.children}
        for found in forms.runs(origin) if origin else []:
            blocks = [[boxes[each] for each in block if each in boxes] for block in found]
            for run in finder.runs(blocks, kept, is_loop or scope in looped):
                runs[Box(run_name(run), children=list(chain(*run)))] = run
        enclose(scope, list(runs))
        for box, run in runs.items():
            nodes = [_positions(block) for block in run]
            dropped[box] = [each for n in chain(*nodes[1:]) for each in skeleton.contents[n].stored]
            finder.collapse(nodes, is_loop, is_loop or scope in looped)
            box.children, counts[box] = run[0], len(run)
    finder.finish()
    return counts, dropped


def _is_read(block: list[Box], after: list[Box]) -> bool:
    members = set(block)
    return any(not members.isdisjoint(box.reads) for box in after)


def _positions(boxes: list[Box]) -> _Block:
    return {node: index for index, node in enumerate(n for box in boxes for n in box.leaves())}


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
    def __init__(self, skeleton: Skeleton) -> None:
        self._skeleton = skeleton
        self._twins: dict[Node, Node] = {}
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        for node in skeleton.graph.nodes:
            for producer in node.producers():
                self._readers[producer].append(node)

    def runs(self, blocks: Run, kept: Container[Box], is_looped: bool) -> Iterator[Run]:
        """Yield the stretches of equal blocks that can be drawn as one."""
        start = 0
        while start < len(blocks):
            end = self._end(blocks, start, kept, is_looped)
            if end - start > 1:
                yield blocks[start:end]
            start = end

    def _end(self, blocks: Run, start: int, kept: Container[Box], is_looped: bool) -> int:
        before, contents = _positions(blocks[start]), self._skeleton.contents
        usual: tuple[_Wiring, set[tuple[int, Node]]] | None = None
        for end in range(start + 1, len(blocks)):
            block, pair = _positions(blocks[end]), blocks[end - 1 : end + 1]
            if any(box in kept for box in chain(*pair)) or not _is_read(*pair):
                return end
            if self._form(before, is_looped) != self._form(block, is_looped):
                return end
            if not is_looped:
                wiring, exits = _wiring(block, before), self._exits(before, block)
                if usual is None:
                    to_lists = all(len(contents[node].own) > 1 for _, node in exits)
                    if not (to_lists and _starts(before, wiring)):
                        return end
                    usual = wiring, exits
                if (wiring, exits) != usual or not exits <= self._exits(block, {}):
                    return end
            before = block
        return len(blocks)

    def _form(self, block: _Block, is_looped: bool) -> list[object]:
        """Return what must agree beyond the main flow: side work that shows, and shared weights."""
        if is_looped:
            return [(node.op, len(node.outputs)) for node in block]
        contents, shared = self._skeleton.contents, self._skeleton.shared
        return [
            (
                node.op,
                node.input_names,
                [value.shape for value in node.outputs],
                [each in shared for each in contents[node].stored if each.kind.is_weight],
            )
            for node in block
        ]

    def _exits(self, block: _Block, after: _Block) -> set[tuple[int, Node]]:
        return {
            (position, reader)
            for node, position in block.items()
            for reader in self._readers[node]
            if reader not in block and reader not in after
        }

    def collapse(self, blocks: list[_Block], is_loop: bool, is_looped: bool) -> None:
        """Let the first block stand for them all."""
        first, contents = list(blocks[0]), self._skeleton.contents
        places = {node: first[at] for block in blocks for node, at in block.items()}
        handed: dict[tuple[Node, Value, str], None] = {}
        outer: dict[tuple[Node, Value, str], None] = {}
        for block in blocks[1:]:
            for node, twin in zip(first, block, strict=True):
                for value, use in zip(twin.inputs, twin.input_names, strict=True):
                    if value and is_looped and value.producer not in places:
                        outer[node, value, use] = None
                    elif value and value.producer in places and value.producer not in block:
                        handed[node, places[value.producer].outputs[value.port], Use.NEXT] = None
        if len({value for _, value, _ in handed}) < 2 and not is_loop:
            handed.clear()  # Then "times N" says which goes where.
        for node, value, use in handed | outer:
            node.inputs.append(value)
            node.input_names += (use,)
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
