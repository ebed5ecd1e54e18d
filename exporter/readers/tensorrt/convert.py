"""From an engine's layers to the graph."""

from __future__ import annotations

import math
import re
from collections import defaultdict

from exporter.ir import Graph, GraphBuilder, Node, NodeKind, Scope, Shape, Tensor, Value
from exporter.ir.tensors import element_count
from exporter.ops import classify_stored
from exporter.readers.tensorrt.ops import PART, TABLE
from exporter.readers.tensorrt.parse import Layer, Region, parse
from exporter.readers.toolkit import ModelFile, Request, infer_shapes, split_path

_WORD = re.compile(r"[^\s(),+|\[\]\x1e\x1f]+")


def read(file: ModelFile, request: Request) -> Graph:
    """Read the description of an engine."""
    layers, ends = parse(file)
    engine = _Engine(file.name, ends)
    for layer in layers:
        engine.add(layer)
    graph = engine.finish()
    infer_shapes(graph, TABLE, request)
    for value, stored in engine.flat.items():
        if element_count(value.shape) != element_count(stored.shape):
            value.shape = stored.shape
    classify_stored(graph, TABLE)
    return graph


class _Engine:
    """Follows tensors by name. Layers may write one again, or each write a part of it."""

    def __init__(self, name: str, ends: list[str]) -> None:
        self.flat: dict[Value, Tensor] = {}
        """The weights whose shapes are left to their layers' rules."""
        self._builder = GraphBuilder(name)
        self._ends = dict.fromkeys(ends)
        self._written: defaultdict[str, list[Value]] = defaultdict(list)
        self._read: set[Value] = set()

    def add(self, layer: Layer) -> None:
        """Add a layer, after those that run before it."""
        scope, name = _place(layer)
        operands = [self._sources(region, scope) for region in layer.inputs]
        ports = [("input", parts[0]) for parts in operands]
        ports += [(PART, value) for parts in operands for value in parts[1:]]
        for key, stored in layer.weights.items():
            value = self._builder.parameter(split_path(key)[1], stored.dtype, None, scope)
            self.flat[value] = stored
            ports.append((key, value))
        values = [value for _, value in ports]
        node = self._builder.node(layer.type, name, scope, values, attrs=layer.settings)
        node.input_names = tuple(key for key, _ in ports)
        node.original_name = None if node.path == layer.name else layer.name
        _describe(node, layer)
        for region in layer.outputs:
            value = node.add_output(region.dtype, region.shape, name=region.name)
            self._written[region.name].append(value)

    def finish(self) -> Graph:
        """Add the outputs: the ends that layers write or, without a list, all that is unread."""
        for name in self._ends or self._written:
            values = [each for each in self._written[name] if each.producer.kind is NodeKind.OP]
            unread = [each for each in values if each not in self._read]
            if self._ends and not unread:
                unread = values[-1:]
            for value in unread:
                self._builder.output(name, value)
        return self._builder.graph

    def _sources(self, region: Region, scope: Scope) -> list[Value]:
        """Return the last writes that fill a region: a concatenation is no layer of its own."""
        writes = self._written[region.name]
        if not writes:
            name, dtype, shape, _ = region
            if name in self._ends or not self._ends:
                writes.append(self._builder.input(name, dtype, shape))
            else:
                writes.append(self._builder.constant(name, Tensor(dtype, shape), scope))
        found: list[Value] = []
        missing = _volume(region.shape)
        for value in reversed(writes):
            if found and missing <= 0 and (missing < 0 or value in self._read):
                break
            found.append(value)
            missing -= _volume(value.shape)
        self._read.update(found)
        return found[::-1]


def _volume(shape: Shape) -> int:
    return math.prod(size for size in shape or () if isinstance(size, int))


def _describe(node: Node, layer: Layer) -> None:
    """Add the precision, which is that of the first input, and how the outputs lie in memory."""
    if dtype := next((each.dtype for each in (*layer.inputs, *layer.outputs)), None):
        node.attrs.setdefault("Precision", dtype)
    if formats := [each.format for each in layer.outputs if each.format]:
        node.attrs["OutputFormat"] = "; ".join(dict.fromkeys(formats))


def _place(layer: Layer) -> tuple[Scope, str]:
    """Put a fused layer in the scope of the first layer that went into it."""
    words = _WORD.findall(f"{layer.settings.get('Metadata', '')!s} {layer.name}")
    scope = split_path(next((word for word in words if "/" in word), ""))[0]
    name = _WORD.sub(lambda word: word[0].rpartition("/")[2], layer.name)
    return scope, re.sub("[\x1e\x1f]", " + ", name)
