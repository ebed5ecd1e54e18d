"""From ONNX's graphs, sub-graphs and functions to the IR. Nodes keep their full names here."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import Binding, Body, BodyKind, Graph, GraphBuilder, Node, NodeKind, Value
from exporter.readers.onnx import control, dims, protos
from exporter.readers.onnx.categories import CATEGORIES
from exporter.readers.onnx.control import Opened
from exporter.readers.onnx.declared import Trust
from exporter.readers.onnx.facts import UNKNOWN, Fact, from_type
from exporter.readers.onnx.functions import Functions, Signature
from exporter.readers.onnx.inference import Op, infer
from exporter.readers.onnx.inference.library import port_names
from exporter.readers.onnx.metadata import Origin, origin_of
from exporter.readers.onnx.ordering import in_order
from exporter.readers.onnx.protos import domain_of, text
from exporter.readers.toolkit.categories import categorise

UNDEFINED = "Undefined"
"""The op of a node that stands for a value that the model reads but never defines."""


class _Named(NamedTuple):
    value: Value
    fact: Fact | None
    """`None` for an input of a function that this call omits."""


@dataclass(slots=True)
class _Frame:
    """One graph being read."""

    builder: GraphBuilder
    opsets: Mapping[str, int]
    names: ChainMap[str, _Named] = field(default_factory=ChainMap)
    declared: dict[str, Fact] = field(default_factory=dict)
    arguments: Mapping[str, AttributeProto] | None = None
    """The attributes of the call that this graph is in. `None` if they are not known."""
    callers: tuple[FunctionProto, ...] = ()
    depth: int = 0


class Conversion:
    """One pass over a model, in the order of its data flow, working out types as it goes."""

    def __init__(self, model: ModelProto, opsets: Mapping[str, int], trust: Trust) -> None:
        self.origins: dict[Node, Origin] = {}
        self.unsolved: set[Node] = set()
        """Ops that we do not know, or that cannot be right."""
        self._opsets, self._trust = opsets, trust
        self._functions = Functions(model.functions)
        self._symbols = itertools.count()
        self.graph: Graph = self._graph(None, model.graph, ()).graph

    def _graph(self, outer: _Frame | None, proto: GraphProto, given: Sequence[Fact]) -> Opened:
        builder = GraphBuilder(text(proto.name))
        if outer is None:
            frame = _Frame(builder, self._opsets)
        else:
            names = outer.names.new_child()
            frame = replace(outer, builder=builder, names=names, depth=outer.depth + 1)
        frame.declared = _declared([*proto.value_info, *proto.output])
        stored = [(each.name, protos.tensor_fact(each)) for each in proto.initializer]
        stored += [
            (each.values.name, protos.tensor_fact(each)) for each in proto.sparse_initializer
        ]
        defaults = {each.name for each in proto.initializer}
        if outer is None:
            defaults.update(name for name, _ in stored)
        inputs = [each for each in proto.input if each.name not in defaults]
        for formal, fact in itertools.zip_longest(inputs, given):
            if fact is None or not fact.dtype:
                fact = from_type(formal.type, declared=True)
                fact = fact._replace(shape=None) if given else fact
            node = builder.node("Placeholder", text(formal.name), kind=NodeKind.INPUT)
            self._define(frame, node, formal.name, fact, free=outer is None)
        for name, fact in stored:
            attrs = {"value": protos.preview(fact)}
            node = builder.node("Parameter", text(name), kind=NodeKind.PARAMETER, attrs=attrs)
            self._define(frame, node, name, fact)
        return self._body(frame, proto.node, [each.name for each in proto.output])

    def _function(self, caller: _Frame, proto: FunctionProto, signature: Signature) -> Opened:
        opsets = {**self._opsets, **{domain_of(o.domain): o.version for o in proto.opset_import}}
        frame = _Frame(GraphBuilder(text(proto.name)), opsets, depth=caller.depth + 1)
        frame.declared, frame.arguments = _declared(proto.value_info), signature.arguments
        frame.callers = (*caller.callers, proto)
        for name, fact in zip(proto.input, signature.operands, strict=True):
            node = frame.builder.node("Placeholder", text(name), kind=NodeKind.INPUT)
            self._define(frame, node, name, fact or UNKNOWN)
            if fact is None:
                frame.names[name] = _Named(node.outputs[0], None)
        return self._body(frame, proto.node, proto.output)

    def _body(self, frame: _Frame, nodes: Sequence[NodeProto], results: Iterable[str]) -> Opened:
        limits.NESTING.check(frame.depth)
        limits.NODES.check(len(nodes))
        if frame.callers:
            self._functions.nodes_read += len(nodes)
        for proto in in_order(nodes):
            self._node(frame, proto)
        facts = []
        for name in results:
            value, fact = self._look_up(frame, name)
            if fact is None:
                raise MalformedError(f"a function returns {name!r}, which its caller omits")
            frame.builder.output(text(name), value)
            facts.append(fact)
        return Opened(frame.builder.graph, facts)

    def _node(self, frame: _Frame, proto: NodeProto) -> None:
        op_type, domain = text(proto.op_type), domain_of(proto.domain)
        if not op_type:
            raise MalformedError(f"node {proto.name!r} has no op type")
        operands = [self._look_up(frame, name) if name else None for name in proto.input]
        node = frame.builder.node(
            op_type,
            text(proto.name),
            inputs=[each and each.value for each in operands],
            category=categorise(op_type, CATEGORIES),
            attrs={"domain": domain} if domain else None,
        )
        if proto.metadata_props:
            self.origins[node] = origin_of(proto)
        attributes, unknown = _resolve(proto.attribute, frame.arguments)
        outputs = list(proto.output)
        op = Op(
            domain,
            op_type,
            frame.opsets.get(domain, 0),
            attributes,
            [each and each.fact for each in operands],
            [bool(name) for name in outputs],
        )
        node.input_names = port_names(domain, op_type, op.version, len(operands))
        function = self._functions.called_by(proto, op)
        if function is not None:
            facts = self._call(frame, node, function, op, is_settled=not unknown)
        else:
            facts = self._operator(frame, node, op, is_settled=not unknown)
        node.attrs.update(unknown)
        for name, fact in zip(
            outputs, itertools.chain(facts, itertools.repeat(UNKNOWN)), strict=False
        ):
            if name in frame.declared:
                fact = self._trust.complete(fact, frame.declared[name])
            self._define(frame, node, name, fact)

    def _operator(self, frame: _Frame, node: Node, op: Op, is_settled: bool) -> list[Fact]:
        if (op.domain, op.type) == ("", "Constant") and not node.inputs:
            fact = protos.constant_fact(op.attributes.values())
            node.kind, node.attrs["value"] = NodeKind.CONSTANT, protos.preview(fact)
            return [fact]
        if _set_attrs(node, op):
            site = control.Site(op, partial(self._graph, frame), frame.depth - len(frame.callers))
            bodies, results = control.read_bodies(site)
            node.bodies = tuple(bodies)
            return results
        facts = infer(op) if is_settled else []
        if facts is None:
            self.unsolved.add(node)
        return facts or []

    def _call(
        self, frame: _Frame, node: Node, function: FunctionProto, op: Op, is_settled: bool
    ) -> list[Fact]:
        if any(caller is function for caller in frame.callers):
            raise MalformedError(f"function {node.op!r} calls itself")
        if len(op.operands) > len(function.input) or len(op.outputs) > len(function.output):
            raise MalformedError(f"a call of {node.op!r} does not fit that function")
        _set_attrs(node, op)
        signature = self._functions.signature(function, op, is_settled)
        opened = self._functions.opened.get(signature.key)
        if opened is None:
            opened = self._function(frame, function, signature)
            self._functions.opened[signature.key] = opened
        node.inputs += [None] * (len(function.input) - len(node.inputs))
        node.input_names = tuple(map(text, function.input))
        bindings = tuple(map(Binding, range(len(node.inputs))))
        node.bodies = (Body(BodyKind.CALL, opened.graph, bindings),)
        return [fact.shareable() for fact in opened.results]

    def _define(self, frame: _Frame, node: Node, name: str, fact: Fact, free: bool = False) -> None:
        """Give a node its next output, with a private symbol for each unknown size."""
        dtype, shape = fact.shown()
        value = node.add_output(dtype, shape, name=text(name) or None)
        if fact.shape and None in fact.shape and not fact.containers:
            named = (
                dims.private(next(self._symbols), free) if dim is None else dim
                for dim in fact.shape
            )
            fact = fact._replace(shape=tuple(named))
        frame.names[name] = _Named(value, fact)

    def _look_up(self, frame: _Frame, name: str) -> _Named:
        try:
            return frame.names[name]
        except KeyError:
            node = frame.builder.node(UNDEFINED, text(name))
            self._define(frame, node, name, frame.declared.get(name, UNKNOWN))
            return frame.names[name]


def _declared(infos: Iterable[ValueInfoProto]) -> dict[str, Fact]:
    return {info.name: from_type(info.type, declared=True) for info in infos if info.name}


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


def _set_attrs(node: Node, op: Op) -> bool:
    """Copy an op's settings to its node, and tell whether it holds sub-graphs as well."""
    holds_graphs = False
    for name, proto in op.attributes.items():
        if protos.graphs_in(proto):
            holds_graphs = True
        else:
            node.attrs[name] = protos.attribute(proto, name)
    return holds_graphs
