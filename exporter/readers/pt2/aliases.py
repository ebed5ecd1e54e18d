"""The values of one exported graph by name, through views and in-place writes.

`torch.export` keeps `y[0] = z` as a `copy_` into a view, and later nodes still name `y`.
"""

from __future__ import annotations

import math

from exporter.ir import GraphBuilder, Node, Value
from exporter.readers.aten.aliasing import Region, Write, WriteLog, join_writes
from exporter.readers.aten.vocabulary import VIEWS, words
from exporter.readers.pt2.schema import Json, region_in

_VIEWS_IF_POSSIBLE = words("reshape reshape_as flatten ravel")
_START_OF = {"slice": "start", "narrow": "start", "select": "index"}
_COPIES_IF_NEEDED = words("to type_as contiguous")


class Names:
    """Maps names to values."""

    def __init__(self, builder: GraphBuilder, graph: Json) -> None:
        self._builder, self._graph = builder, graph
        self._values: dict[str, tuple[Value, int]] = {}
        self._bases: dict[str, str] = {}
        self._writes: dict[str, WriteLog] = {}
        self._time = 0
        regions = (region_in(graph, name) for name in graph["tensor_values"])
        self._has_starts = any(each and each.start for each in regions)
        self._starts: dict[str, int | None] = {}
        """Where each view begins. Older versions of PyTorch store a zero for all of them."""

    def bind(self, name: str, value: Value) -> None:
        """Say that a name holds a value now."""
        self._values[name] = (value, self._time)

    def read(self, name: str) -> Value:
        """Return a name's value, with any writes through other views."""
        value, time = self._values[name]
        if writes := self._writes.get(self._bases.get(name, name)):
            missed = writes.reaching(self._region(name), time)
            value = join_writes(self._builder, value, missed)
            self.bind(name, value)
        return value

    def bind_result(self, name: str, value: Value, first_operand: str | None) -> None:
        """Say that a name holds an op's result, which may be a view of its first operand."""
        op = value.producer.op
        if first_operand is not None:
            writes = op.endswith("_") and op not in VIEWS
            if writes or self._is_view(op, first_operand, name):
                self._bases[name] = self._bases.get(first_operand, first_operand)
                if not self._has_starts:
                    self._starts[name] = self._start_of(value.producer, first_operand, name)
            if writes:
                self.write(first_operand, value)
        self.bind(name, value)

    def write(self, name: str, value: Value) -> None:
        """Say that a name holds a value because its elements were changed."""
        self._time += 1
        write = Write(self._time, self._region(name), value)
        self._writes.setdefault(self._bases.get(name, name), WriteLog()).add(write)
        self.bind(name, value)

    def _region(self, name: str) -> Region | None:
        region = region_in(self._graph, name)
        if region is None or name not in self._starts:
            return region
        return None if (start := self._starts[name]) is None else region._replace(start=start)

    def _start_of(self, node: Node, operand: str, result: str) -> int | None:
        before, after = self._region(operand), region_in(self._graph, result)
        if not before or not after or node.op.startswith("as_strided"):
            return None
        if node.op not in _START_OF:
            return before.start if math.prod(after.shape) >= math.prod(before.shape) else None
        axis, index = node.attrs.get("dim", 0), node.attrs.get(_START_OF[node.op], 0)
        rank = len(before.shape)
        if len(node.inputs) > 1 or not isinstance(index, int) or axis not in range(-rank, rank):
            return None
        assert isinstance(axis, int)
        return (
            before.start + slice(index, None).indices(before.shape[axis])[0] * before.strides[axis]
        )

    def _is_view(self, op: str, operand: str, result: str) -> bool:
        if op in _VIEWS_IF_POSSIBLE:
            before, after = region_in(self._graph, operand), region_in(self._graph, result)
            return not before or not after or _is_contiguous(before) or not _is_contiguous(after)
        if op in _COPIES_IF_NEEDED:
            types = self._graph["tensor_values"]
            return bool(types.get(operand) == types.get(result))
        return op in VIEWS


def _is_contiguous(region: Region) -> bool:
    return all(
        size == 1 or stride == math.prod(region.shape[axis + 1 :])
        for axis, (size, stride) in enumerate(zip(region.shape, region.strides, strict=True))
    )
