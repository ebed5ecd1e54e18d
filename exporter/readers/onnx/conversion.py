"""From ONNX's graphs, sub-graphs and functions to the IR. Nodes keep their full names here."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import Graph, GraphBuilder, Node, NodeKind, Tensor, Value, dims
from exporter.ir.tensors import without_anonymous
from exporter.ops import UNKNOWN, Op
from exporter.readers.onnx import control, onnx_schemas, protos
from exporter.readers.onnx.control import Opened
from exporter.readers.onnx.declared import FREE, Trust
from exporter.readers.onnx.functions import Functions, Signature
from exporter.readers.onnx.inference import Inference
from exporter.readers.onnx.inputs import Inputs
from exporter.readers.onnx.metadata import Origin, origin_of
from exporter.readers.onnx.ops import TABLE
from exporter.readers.onnx.ordering import in_order
from exporter.readers.onnx.protos import domain_of, text
from exporter.readers.onnx.types import from_type, is_container, shareable

UNDEFINED = "Undefined"
"""The op of a node that stands for a value that the model reads but never defines."""


@dataclass(slots=True)
class _Frame:
    """One graph being read."""

    builder: GraphBuilder
    opsets: Mapping[str, int]
    names: ChainMap[str, Value | None] = field(default_factory=ChainMap)
    """`None` for an input of a function that this call omits."""
    declared: dict[str, Tensor] = field(default_factory=dict)
    arguments: Mapping[str, AttributeProto] | None = None
    """The attributes of the call that this graph is in. `None` if they are not known."""
    callers: tuple[FunctionProto, ...] = ()
    depth: int = 0


class Conversion:
    """One pass over a model, in the order of its data flow, working out types as it goes."""

    def __init__(self, model: ModelProto, inputs: Inputs, trust: Trust) -> None:
        self.origins: dict[Node, Origin] = {}
        self.unsolved: set[Node] = set()
        """Ops that we do not know, or that cannot be right."""
        self._opsets, self._inputs, self._trust = protos.opsets(model), inputs, trust
        self._functions = Functions(model.functions)
        self._inference = Inference()
        self._known: dict[Value, Tensor] = {}
        self._symbols = itertools.count()
        self.graph = self._main(model.graph)

    def _main(self, proto: GraphProto) -> Graph:
        frame = _Frame(GraphBuilder(text(proto.name)), self._opsets)
        for name, tensor in self._inputs.types.items():
            node = frame.builder.node("Placeholder", text(name), kind=NodeKind.INPUT)
            if name in self._inputs.defaults:
                node.attrs["default"] = self._inputs.defaults[name]
            self._define(frame, node.add_output(name=text(name) or None), name, tensor, FREE)
        return self._contents(frame, proto).graph

    def _sub_graph(self, outer: _Frame, proto: GraphProto, given: Sequence[Tensor]) -> Opened:
        builder, names = GraphBuilder(text(proto.name)), outer.names.new_child()
        frame = replace(outer, builder=builder, names=names, depth=outer.depth + 1)
        stored = {each.name for each in proto.initializer}
        formals = [each for each in proto.input if each.name not in stored]
        for formal, tensor in itertools.zip_longest(formals, given):
            if tensor is None or not tensor.dtype:
                tensor = from_type(formal.type)
                tensor = replace(tensor, shape=None) if given else self._inputs.bind(tensor)
            self._add(frame, "Placeholder", NodeKind.INPUT, formal.name, tensor)
        return self._contents(frame, proto)

    def _contents(self, frame: _Frame, proto: GraphProto) -> Opened:
        frame.declared = self._declared([*proto.value_info, *proto.output])
        fed = set(frame.names.maps[0])
        for name, tensor in protos.initializers(proto):
            if name not in fed:
                node = self._add(frame, "Parameter", NodeKind.PARAMETER, name, tensor)
                node.attrs["value"] = protos.preview(tensor)
        return self._body(frame, proto.node, [each.name for each in proto.output])

    def _function(self, caller: _Frame, proto: FunctionProto, signature: Signature) -> Opened:
        opsets = {**self._opsets, **{domain_of(o.domain): o.version for o in proto.opset_import}}
        frame = _Frame(GraphBuilder(text(proto.name)), opsets, depth=caller.depth + 1)
        frame.declared, frame.arguments = self._declared(proto.value_info), signature.arguments
        frame.callers = (*caller.callers, proto)
        for name, tensor in zip(proto.input, signature.operands, strict=True):
            self._add(frame, "Placeholder", NodeKind.INPUT, name, tensor or UNKNOWN)
            if tensor is None:
                frame.names[name] = None
        return self._body(frame, proto.node, proto.output)

    def _body(self, frame: _Frame, nodes: Sequence[NodeProto], results: Iterable[str]) -> Opened:
        limits.NESTING.check(frame.depth)
        limits.NODES.check(len(nodes))
        if frame.callers:
            self._functions.nodes_read += len(nodes)
        for proto in in_order(nodes):
            self._node(frame, proto)
        tensors = []
        for name in results:
            if (value := self._look_up(frame, name)) is None:
                raise MalformedError(f"a function returns {name!r}, which its caller omits")
            frame.builder.output(text(name), value)
            tensors.append(self._known[value])
        return Opened(frame.builder.graph, tensors)

    def _node(self, frame: _Frame, proto: NodeProto) -> None:
        op_type, domain = text(proto.op_type), domain_of(proto.domain)
        if not op_type:
            raise MalformedError(f"node {proto.name!r} has no op type")
        operands = [self._look_up(frame, name) if name else None for name in proto.input]
        node = frame.builder.node(op_type, text(proto.name), inputs=operands)
        names = list(proto.output)
        for name in names:
            node.add_output(name=text(name) or None)
        if proto.metadata_props:
            self.origins[node] = origin_of(proto)
        attributes, unknown = _resolve(proto.attribute, frame.arguments)
        op = Op(node, TABLE, self._known.__getitem__)
        results: Sequence[Tensor]
        if (function := self._functions.called_by(proto)) is not None:
            _set_attrs(node, domain, attributes)
            results = self._call(frame, op, function, None if unknown else attributes)
        elif op_type == "Constant" and not domain and not operands:
            results = [protos.constant_tensor(attributes.values())]
            node.kind, node.attrs["value"] = NodeKind.CONSTANT, protos.preview(results[0])
        else:
            results = self._operator(frame, op, domain, attributes, is_settled=not unknown)
        node.attrs.update(unknown)
        for value, name in zip(node.outputs, names, strict=True):
            tensor = results[value.port] if value.port < len(results) else UNKNOWN
            if name in frame.declared:
                tensor = self._trust.complete(tensor, frame.declared[name])
            self._define(frame, value, name, tensor)

    def _operator(
        self,
        frame: _Frame,
        op: Op,
        domain: str,
        attributes: Mapping[str, AttributeProto],
        is_settled: bool,
    ) -> Sequence[Tensor]:
        node, version = op.node, frame.opsets.get(domain, 0)
        node.input_names = onnx_schemas.port_names(domain, node.op, version, len(node.inputs))
        holds_graphs = _set_attrs(node, domain, attributes)
        kind = TABLE.categorise(node)
        if holds_graphs:
            read, depth = partial(self._sub_graph, frame), frame.depth - len(frame.callers)
            return control.read_bodies(control.Site(op, attributes, read, version, depth))
        schema = onnx_schemas.schema_of(domain, node.op, version)
        results = self._inference.outputs(op, kind, schema, attributes) if is_settled else ()
        if results is None:
            self.unsolved.add(node)
        return results or ()

    def _call(
        self,
        frame: _Frame,
        op: Op,
        function: FunctionProto,
        attributes: Mapping[str, AttributeProto] | None,
    ) -> list[Tensor]:
        node = op.node
        if any(caller is function for caller in frame.callers):
            raise MalformedError(f"function {node.op!r} calls itself")
        if len(node.inputs) > len(function.input) or len(node.outputs) > len(function.output):
            raise MalformedError(f"a call of {node.op!r} does not fit that function")
        signature = self._functions.signature(function, op, attributes)
        opened = self._functions.opened.get(signature.key)
        if opened is None:
            opened = self._function(frame, function, signature)
            self._functions.opened[signature.key] = opened
        node.inputs += [None] * (len(function.input) - len(node.inputs))
        node.input_names = tuple(map(text, function.input))
        frame.builder.call(node, opened.graph, range(len(node.inputs)))
        return list(map(shareable, opened.results))

    def _add(self, frame: _Frame, op: str, kind: NodeKind, name: str, tensor: Tensor) -> Node:
        """Add a node that reads nothing."""
        node = frame.builder.node(op, text(name), kind=kind)
        self._define(frame, node.add_output(name=text(name) or None), name, tensor)
        return node

    def _define(
        self, frame: _Frame, value: Value, name: str, tensor: Tensor, label: str = ""
    ) -> None:
        """Give a value its type, with an anonymous symbol for each unknown size."""
        value.dtype = tensor.dtype
        if tensor.shape is not None and not is_container(tensor.dtype):
            value.shape = without_anonymous(tensor.shape)
            if None in tensor.shape:
                sizes = (
                    dims.anonymous(f"{label}{next(self._symbols)}") if size is None else size
                    for size in tensor.shape
                )
                tensor = Tensor(tensor.dtype, tuple(sizes), tensor.values)
        frame.names[name], self._known[value] = value, tensor

    def _look_up(self, frame: _Frame, name: str) -> Value | None:
        try:
            return frame.names[name]
        except KeyError:
            self._add(frame, UNDEFINED, NodeKind.OP, name, frame.declared.get(name, UNKNOWN))
            return frame.names[name]

    def _declared(self, infos: Iterable[ValueInfoProto]) -> dict[str, Tensor]:
        return {each.name: self._inputs.bind(from_type(each.type)) for each in infos if each.name}


def _resolve(
    attributes: Iterable[AttributeProto], arguments: Mapping[str, AttributeProto] | None
) -> tuple[dict[str, AttributeProto], dict[str, str]]:
    """Return a node's attributes, and apart those that refer to a call that is not known."""
    known, unknown = {}, {}
    for proto in attributes:
        name, reference = text(proto.name), text(proto.ref_attr_name)
        if not reference:
            known[name] = proto
        elif arguments is None:
            unknown[name] = f"@{reference}"
        elif reference in arguments:
            known[name] = arguments[reference]
    return known, unknown


def _set_attrs(node: Node, domain: str, attributes: Mapping[str, AttributeProto]) -> bool:
    """Copy an op's settings to its node, and tell whether it holds sub-graphs as well."""
    holds_graphs = False
    if domain:
        node.attrs["domain"] = domain
    for name, proto in attributes.items():
        if protos.graphs_in(proto):
            holds_graphs = True
        else:
            node.attrs[name] = protos.attribute(proto, name)
    return holds_graphs
