"""From the IR's records to the graph."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar

from exporter.errors import MalformedError, ModelNotFoundError, UnknownShapeWarning
from exporter.ir import BodyKind, Graph, GraphBuilder, Node, NodeKind, Scope, Tensor, Value
from exporter.ir.tensors import element_count
from exporter.ops import classify_stored
from exporter.readers.openvino.ops import TABLE
from exporter.readers.openvino.parse import Blob, End, Layer, Link, Net, parse
from exporter.readers.toolkit import ModelFile, Request, infer_shapes, split_path
from exporter.readers.toolkit.literals import packed_tensor
from exporter.readers.toolkit.scopes import move_stored_to_readers, scope_by_neighbours

K = TypeVar("K")
V = TypeVar("V")

_KINDS = {"Parameter": NodeKind.INPUT, "Input": NodeKind.INPUT, "Const": NodeKind.CONSTANT}
_BRANCHES = {"then_body": BodyKind.TRUE, "else_body": BodyKind.FALSE}
_RANK_DEPENDS_ON_SIZES = ("Squeeze", "Reshape", "Broadcast", "If", "Loop")
_TORCH_OP = re.compile(r"(?:__module\.?([^/]*)/)?(?:\w+::\w+/)+([^/]+)")
_MADE_UP = re.compile(r"[A-Za-z]+_\d+")
_BLOB_BITS = {"float16": 16, "int16": 16, "int8": 8, "uint8": 8, "uint1": 1}


def read(file: ModelFile, request: Request) -> Graph:
    """Read a model. Its `.bin` file, if there is one, gives only the small constants."""
    net = parse(file.text())
    with ModelFile(os.path.splitext(file.location)[0] + ".bin") as weights:
        data: bytes | mmap.mmap = b""
        with suppress(ModelNotFoundError):
            data = b"" if weights.location == file.location else weights.data
        has_constants = bool(data)
        blobs: dict[Value, int] = {}
        graph = _Converter(net, data, blobs).model()
    infer_shapes(graph, TABLE, request)
    for value, count in blobs.items():
        if element_count(value.shape) != count:
            value.shape = (count,)
    classify_stored(graph, TABLE)
    for each in graph.graphs():
        _place_rewritten(each)
        move_stored_to_readers(each)
    is_open = any(None in (v.shape or ()) for node in graph.walk() for v in node.outputs)
    if is_open and not has_constants and (request.inputs is not None or request.kwargs):
        message = f"Some sizes depend on constants in {weights}. Put that file beside the model."
        request.warn(UnknownShapeWarning(message))
    if request.observe:
        from exporter.readers.openvino.values import observe_run

        observe_run(graph, file, request)
    if request.options.get("profile"):
        from exporter.readers.openvino.profiling import profile

        profile(graph, file, request)
    return graph


def _place_rewritten(graph: Graph) -> None:
    """Give a scope to the ops that the converter has made, which it names like `Multiply_5599`."""
    ops = [node for node in graph.nodes if node.kind is NodeKind.OP]
    loose = [x for x in ops if not (x.scope or x.original_name) and _MADE_UP.fullmatch(x.name)]
    if loose and any(node.scope for node in ops):
        stored = {node for node in graph.nodes if node.kind.is_stored}
        for node in ops:  # What prepares a weight is no neighbour: it moves to its reader.
            if stored.issuperset(node.producers()):
                stored.add(node)
        scope_by_neighbours(graph, loose, set(ops).difference(loose, stored))
        for node in loose:
            node.original_name = node.name if node.scope else None


class _Converter:
    """Converts the model, or one body."""

    def __init__(self, net: Net, data: bytes | mmap.mmap, blobs: dict[Value, int]) -> None:
        self._net, self._data, self._blobs = net, data, blobs
        self._builder = GraphBuilder(net.name)
        self._values: dict[End, Value] = {}
        self._sources = dict(net.sources)
        self._nodes = {
            key: self._node(key, layer)
            for key, layer in net.layers.items()
            if layer.type != "Result"
        }

    def model(self) -> Graph:
        """Return the main graph. Before version 10, its results are the unread ports."""
        self._connect()
        results = [key for key in self._net.layers if key not in self._nodes]
        for key in results:
            self._output((key, None))
        if all("version" not in layer.settings for layer in self._net.layers.values()):
            read = set(self._sources.values())
            for end, value in () if results else self._values.items():
                if end not in read and value.producer.kind is NodeKind.OP:
                    self._output(end)
        return self._builder.graph

    def _node(self, key: int, layer: Layer) -> Node:
        kind = _KINDS.get(layer.type, NodeKind.OP)
        scope, name = ((), layer.name) if kind is NodeKind.INPUT else _place(layer.name)
        node = self._builder.node(layer.type, name, scope, kind=kind, attrs=layer.settings)
        node.original_name = None if node.path == layer.name else layer.name
        for port, (dtype, shape, tensor) in layer.outputs.items():
            is_unranked = "..." in (layer.settings.get(x) for x in ("shape", "variable_shape"))
            value = node.add_output(dtype, None if is_unranked else shape, name=tensor)
            self._values[key, port] = value
        if kind is not NodeKind.OP and (layer.inputs or len(node.outputs) != 1):
            raise MalformedError(f"layer {layer.name!r} must have one output and no inputs")
        if kind is NodeKind.CONSTANT:
            node.attrs = {"value": self._constant(node.outputs[0], layer)}
        return node

    def _constant(self, value: Value, layer: Layer) -> Tensor:
        _, start, size = next(iter(layer.blobs.values()), Blob(None, 0, -1))
        if not 0 <= start <= len(self._data) - size:
            return Tensor(value.dtype, value.shape)
        return packed_tensor(
            value.dtype, value.shape, size, lambda: self._data[start : start + size]
        )

    def _connect(self) -> None:
        for key, node in self._nodes.items():
            layer = self._net.layers[key]
            node.inputs = [self._operand(key, port) for port in layer.inputs]
            if node.kind is not NodeKind.OP:
                continue
            shapes = [value.shape for value in node.inputs if value]
            is_open = node.op in _RANK_DEPENDS_ON_SIZES and any(None in (s or ()) for s in shapes)
            if is_open or None in shapes:
                for value in node.outputs:
                    value.shape = value.shape or None
            for name in sorted(layer.blobs, key=lambda name: (name != "weights", name)):
                node.inputs.append(self._weight(name, layer.blobs[name], node.scope))
            for tag, net in sorted(layer.bodies.items(), reverse=True):
                _Converter(net, self._data, self._blobs).attach(node, layer, tag)

    def _operand(self, key: int, port: int) -> Value:
        where = f"input {port} of {self._net.layers[key].name!r}"
        source = _found(self._sources, (key, port), f"an edge to {where}")
        return _found(self._values, source, f"the source of {where}")

    def _weight(self, name: str, blob: Blob, scope: Scope) -> Value:
        """Add a weight of an old layer, of which the file has only the number of bytes."""
        value = self._builder.parameter(name, blob.dtype or "float32", None, scope)
        self._blobs[value] = max(blob.size, 0) * 8 // _BLOB_BITS.get(blob.dtype or "", 32)
        return value

    def _output(self, end: End) -> None:
        key, port = end
        layer = _found(self._net.layers, key, f"layer {key}")
        if key in self._nodes:
            self._builder.output(layer.name, _found(self._values, end, f"port {port} of {key}"))
        else:
            value = self._operand(key, min(layer.inputs, default=0))
            self._builder.output(layer.name, value).op = layer.type

    def attach(self, holder: Node, layer: Layer, tag: str) -> None:
        """Make this net a body of a node, with the node's outputs as its first results."""
        net, graph = self._net, self._builder.graph
        links = {self._formal(link): link for link in net.inputs}
        self._connect()
        outputs = sorted((x for x in net.outputs if x.port >= 0), key=lambda link: link.port)
        results = [link.inner for link in outputs]
        whole = {x.inner: at for at, x in enumerate(outputs) if "axis" not in x.settings}
        tests = [x.inner for x in net.outputs if x.settings.get("purpose") == "execution_condition"]
        for end in (*net.back_edges.values(), *tests):
            if whole.setdefault(end, len(results)) == len(results):
                results.append(end)
        for end in results:
            self._output(end)
        formals = [links.get(node, Link(-1, (-1, None), {})) for node in graph.inputs]
        for node, link in zip([*graph.inputs, *graph.outputs], [*formals, *outputs], strict=False):
            node.attrs |= link.settings
        places = {-1: None} | {port: at for at, port in enumerate(layer.inputs)}
        operands = [_found(places, x.port, f"input {x.port} of {layer.name!r}") for x in formals]
        if tag in _BRANCHES:
            self._builder.branch(holder, _BRANCHES[tag], graph, operands)
            return
        fed = ((at, net.back_edges.get(link.inner)) for at, link in enumerate(formals))
        sliced = [at for at, link in enumerate(formals) if "axis" in link.settings]
        carried = {at: whole[end] for at, end in fed if end}
        self._builder.loop(holder, graph, operands, carried=carried, sliced=set(sliced))
        if tests:
            holder.attrs["execution_condition"] = whole[tests[0]]

    def _formal(self, link: Link) -> Node:
        """Return the input that a link leads to. An old body has none, and is fed at its ports."""
        key, port = link.inner
        node = _found(self._nodes, key, f"layer {key} of a body")
        if port is None or node.kind is NodeKind.INPUT:
            return node
        source = (-1, len(self._values))
        value = self._values[source] = self._builder.input(f"{node.name}_input")
        self._sources[link.inner] = source
        return value.producer


def _found(items: Mapping[K, V], key: K, what: str) -> V:
    if key not in items:
        raise MalformedError(f"{what} is missing")
    return items[key]


def _place(name: str) -> tuple[Scope, str]:
    """Split a name. One from PyTorch is like `__module.layers.0.proj/aten::linear/MatMul`."""
    if torch_op := _TORCH_OP.fullmatch(name):
        return tuple(filter(None, (torch_op[1] or "").split("."))), torch_op[2]
    if name.startswith("self."):
        return split_path(name.removeprefix("self.").replace("/", "_"), ".")
    return split_path(name)
