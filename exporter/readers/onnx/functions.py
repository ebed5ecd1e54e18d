"""A model's local functions. Calls that agree in their types and attributes share one graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto

from exporter.readers.onnx.control import Opened
from exporter.readers.onnx.facts import UNKNOWN, Fact
from exporter.readers.onnx.inference import Op
from exporter.readers.onnx.protos import domain_of, text

_MOST_SPECIALISED_NODES = 200_000
"""Past this, the remaining calls of a function share a graph that assumes nothing about them."""

_SHAPE_DTYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)


class Signature(NamedTuple):
    """All that a function's graph assumes about its call."""

    key: Hashable
    operands: tuple[Fact | None, ...]
    arguments: Mapping[str, AttributeProto] | None


class Functions:
    """The functions of one model, and the graphs made of them so far."""

    def __init__(self, protos: Iterable[FunctionProto]) -> None:
        self.opened: dict[Hashable, Opened] = {}
        self.nodes_read = 0
        """How many nodes have been read inside functions, counting each time."""
        self._protos = {(domain_of(f.domain), text(f.name), f.overload): f for f in protos}

    def called_by(self, node: NodeProto, op: Op) -> FunctionProto | None:
        """Return the function that a node calls, if it is a call."""
        return self._protos.get((op.domain, op.type, node.overload)) if self._protos else None

    def signature(self, function: FunctionProto, op: Op, is_settled: bool) -> Signature:
        """Return a call's signature. It `is_settled` if all its attributes are known."""
        operands = tuple(
            _passed(op.operand(index)) if op.has(index) else None
            for index in range(len(function.input))
        )
        arguments = {text(each.name): each for each in function.attribute_proto} | {**op.attributes}
        settings = frozenset((name, each.SerializeToString()) for name, each in arguments.items())
        key = (id(function), operands, settings)
        if is_settled and (key in self.opened or self.nodes_read < _MOST_SPECIALISED_NODES):
            return Signature(key, operands, arguments)
        return Signature(id(function), (UNKNOWN,) * len(operands), None)


def _passed(fact: Fact) -> Fact:
    """Keep only the elements that could decide a shape, so that other calls can match."""
    return (fact if fact.dtype in _SHAPE_DTYPES else fact.type_only()).shareable()
