"""The invariants that passes and writers rely on."""

from __future__ import annotations

from collections.abc import Iterator

from exporter.errors import DamagedModelError
from exporter.ir.attrs import DTypeAttr, FunctionAttr, ShapeAttr
from exporter.ir.graph import Body, Graph, Node
from exporter.ir.tensors import Scalar, Shape, Tensor, element_count, is_small
from exporter.ir.vocabulary import BodyKind, NodeKind


def validate(graph: Graph) -> None:
    """Raise `DamagedModelError`, naming the node, at the first broken invariant."""
    graphs = graph.graphs()
    owners: dict[Node, Graph] = {}
    callers: dict[Graph, set[Graph]] = {each: set() for each in graphs}
    for each in graphs:
        for node in each.nodes:
            if node in owners:
                raise _invalid(node, "is listed twice")
            owners[node] = each
            for body in node.bodies:
                callers[body.graph].add(each)
    for each in graphs:
        visible = _enclosing(each, callers)
        for node in each.nodes:
            for producer in node.producers():
                if owners.get(producer) not in visible:
                    raise _invalid(node, f"reads {producer.path!r}, which it cannot see")
            for problem in _problems(node):
                raise _invalid(node, problem)


def _invalid(node: Node, problem: str) -> DamagedModelError:
    return DamagedModelError(
        f"The graph is invalid: node {node.path!r} {problem}. "
        "Save the model again from its framework."
    )


def _enclosing(graph: Graph, callers: dict[Graph, set[Graph]]) -> set[Graph]:
    found, pending = {graph}, [graph]
    while pending:
        outer = callers[pending.pop()] - found
        found |= outer
        pending.extend(outer)
    return found


def _problems(node: Node) -> Iterator[str]:
    yield from _form_problems(node)
    yield from _content_problems(node)
    for body in node.bodies:
        yield from _body_problems(node, body)


def _form_problems(node: Node) -> Iterator[str]:
    if not all(isinstance(text, str) for text in (node.op, node.name, *node.scope, *node.attrs)):
        yield "has a name that is not text"
    if not node.op:
        yield "has no op type"
    if node.kind is NodeKind.INPUT and node.inputs:
        yield "is an input but has operands"
    if node.kind is NodeKind.OUTPUT and (len(node.inputs) != 1 or not node.inputs[0]):
        yield "is an output but does not read exactly one value"
    if node.kind is NodeKind.OUTPUT and node.outputs:
        yield "is an output but produces a value"
    if node.kind is NodeKind.INPUT and not node.outputs:
        yield "is an input but produces no value"
    if node.input_names and len(node.input_names) != len(node.inputs):
        yield "does not have one port name for each input"


def _content_problems(node: Node) -> Iterator[str]:
    for value in node.inputs:
        if value and value.producer.outputs[value.port : value.port + 1] != [value]:
            yield f"reads a value that {value.producer.path!r} does not produce"
    for port, value in enumerate(node.outputs):
        if value.producer is not node or value.port != port:
            yield f"has a foreign value on port {port}"
        if not _is_shape(value.shape):
            yield f"has the malformed shape {value.shape!r}"
    for key, attr in node.attrs.items():
        if not _is_attr(attr):
            yield f"has the malformed attribute {key!r}"


def _body_problems(node: Node, body: Body) -> Iterator[str]:
    if len(body.bindings) != len(body.graph.inputs):
        yield f"does not bind each input of its {body.kind}"
    if body.kind is BodyKind.CALL:
        if len(node.bodies) > 1:
            yield "is a call with several bodies"
        if len(node.outputs) > len(body.graph.outputs):
            yield "has more outputs than the function it calls"
    loop = next((each for each in node.bodies if each.kind is BodyKind.BODY), None)
    results = len(loop.graph.outputs) if loop else 0
    for binding in body.bindings:
        if binding.operand is not None and not 0 <= binding.operand < len(node.inputs):
            yield f"passes its {body.kind} an operand that it does not have"
        if binding.feedback is not None and not 0 <= binding.feedback < results:
            yield "feeds back a result that its body does not have"


def _is_shape(shape: Shape) -> bool:
    return shape is None or (
        type(shape) is tuple
        and all(
            dim is None or type(dim) is str or (type(dim) is int and 0 <= dim < 1 << 63)
            for dim in shape
        )
    )


def _is_attr(attr: object) -> bool:
    if isinstance(attr, tuple):
        return all(map(_is_attr, attr))
    if isinstance(attr, Tensor) and attr.values is not None:
        return is_small(attr.shape) and len(attr.values) == element_count(attr.shape)
    if isinstance(attr, Tensor | ShapeAttr):
        return _is_shape(attr.shape)
    return attr is None or isinstance(attr, Scalar | DTypeAttr | FunctionAttr)
