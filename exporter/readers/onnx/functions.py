"""A model's local functions. Calls that agree in their types and attributes share one graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from onnx import AttributeProto, FunctionProto, NodeProto

from exporter.ir import Tensor
from exporter.ops import UNKNOWN, Op
from exporter.readers.onnx.control import Opened
from exporter.readers.onnx.protos import domain_of, text
from exporter.readers.onnx.types import shareable

_MOST_SPECIALISED_NODES = 200_000
"""Past this, the remaining calls of a function share a graph that assumes nothing about them."""

_SHAPE_DTYPES = ("int64", "int32", "bool")


class Signature(NamedTuple):
    """All that a function's graph assumes about its call."""

    key: Hashable
    operands: tuple[Tensor | None, ...]
    arguments: Mapping[str, AttributeProto] | None


class Functions:
    """The functions of one model, and the graphs made of them so far."""

    def __init__(self, protos: Iterable[FunctionProto]) -> None:
        self.opened: dict[Hashable, Opened] = {}
        self.nodes_read = 0
        """How many nodes have been read inside functions, counting each time."""
        self._protos = {(domain_of(f.domain), text(f.name), f.overload): f for f in protos}

    def called_by(self, node: NodeProto) -> FunctionProto | None:
        """Return the function that a node calls, if it is a call."""
        if not self._protos:
            return None
        return self._protos.get((domain_of(node.domain), text(node.op_type), node.overload))

    def signature(
        self, function: FunctionProto, op: Op, given: Mapping[str, AttributeProto] | None
    ) -> Signature:
        """Return a call's signature. `given` has its attributes, if all of them are known."""
        operands = tuple(
            _passed(op.tensor(index)) if op.has(index) else None
            for index in range(len(function.input))
        )
        arguments = {text(each.name): each for each in function.attribute_proto}
        arguments.update(given or {})
        settings = frozenset((name, each.SerializeToString()) for name, each in arguments.items())
        key = (id(function), operands, settings)
        has_room = self.nodes_read < _MOST_SPECIALISED_NODES
        if given is not None and (has_room or key in self.opened):
            return Signature(key, operands, arguments)
        return Signature(id(function), (UNKNOWN,) * len(operands), None)


def _passed(tensor: Tensor) -> Tensor:
    """Keep only the elements that could decide a shape, so that other calls can match."""
    return shareable(
        tensor if tensor.dtype in _SHAPE_DTYPES else Tensor(tensor.dtype, tensor.shape)
    )
