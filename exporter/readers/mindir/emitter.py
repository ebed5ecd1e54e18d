"""Turns terms into nodes and edges, in the main graph or in one body."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Sequence

from exporter.errors import MalformedError
from exporter.ir import Attr, FunctionAttr, GraphBuilder, Node, NodeKind, Scope, Tensor, Value
from exporter.ir.graph import common_scope
from exporter.readers.mindir import ops
from exporter.readers.mindir.abstract_values import (
    AbstractValue,
    Literal,
    Monad,
    Ordered,
    leaves,
    pack,
    values_in,
)
from exporter.readers.mindir.attributes import UNKNOWN, Type, as_tensor
from exporter.readers.mindir.program import Function, Instruction


class Emitter:
    """One graph in the making. Scopes are passed in full, and stored relative to the body's."""

    def __init__(self, name: str = "", parent: Emitter | None = None, base: Scope = ()) -> None:
        self.builder = GraphBuilder(name)
        self.parent = parent
        self._base = base
        self.depth: int = parent.depth + 2 if parent else 0
        """The caller and its body each open a scope."""
        self.homes: dict[Node, Emitter] = parent.homes if parent else {}
        """Where each node of the model was made."""
        self.writers: ChainMap[Value | None, Node]
        """The last op with a side effect on each value. `None` stands for the outside world."""
        self.writers = parent.writers.new_child() if parent else ChainMap()
        self._visible: set[Emitter] = {self, *(parent._visible if parent else ())}

    def node(
        self, op: str, scope: Scope, operands: Iterable[AbstractValue] = (), name: str = ""
    ) -> Node:
        """Add a node that reads the operands, and waits for what they wait for."""
        scope = scope[len(common_scope([scope, self._base])) :]
        inputs: list[Value | None] = []
        after: dict[Node, None] = {}
        for leaf in leaves(pack(operands)):
            inputs.append(self._value(leaf, scope))
            after.update(dict.fromkeys(self.awaited(leaf)))
        node = self.builder.node(op, name, scope, inputs)
        producers = set(node.producers())
        node.control_inputs = tuple(each for each in after if each not in producers)
        if any(self.homes[each] not in self._visible for each in node.producers()):
            raise MalformedError(f"{node.path!r} reads a value of a branch that has ended")
        self.homes[node] = self
        return node

    def primitive(
        self, step: Instruction, scope: Scope, operands: Sequence[AbstractValue]
    ) -> AbstractValue:
        """Add an op, with the operands that are its settings as attributes."""
        given = [each for each in operands if each is not Monad.STATE]
        settings, data = dict(step.settings), []
        for name, operand in zip(ops.setting_names(step.op, len(given)), given, strict=True):
            if name and isinstance(operand, Literal):
                settings[name] = operand.value
            else:
                data.append(operand)
        node = self.node(step.op, scope, data)
        node.attrs, node.original_name = settings, step.domain or None
        if len(given) < len(operands):
            self._record_effect(node, data)
        return add_outputs(node, step.type)

    def result(self, term: AbstractValue, name: str = "") -> None:
        """Add a result of the graph for each tensor in a term."""
        found = [each for each in leaves(term) if each != Literal(None)]
        for number, leaf in enumerate(found):
            node = self.node("Output", (), [leaf], f"{name}_{number}" if len(found) > 1 else name)
            node.kind = NodeKind.OUTPUT

    def awaited(self, leaf: AbstractValue) -> tuple[Node, ...]:
        """Return the nodes that a reader of this term must wait for."""
        if isinstance(leaf, Ordered):
            return leaf.after
        return (self.writers[leaf],) if isinstance(leaf, Value) and leaf in self.writers else ()

    def sees(self, term: AbstractValue) -> bool:
        """Tell whether all that a term needs was made here or in an enclosing graph."""
        nodes = [value.producer for value in values_in(term)]
        nodes += (node for leaf in leaves(term) if isinstance(leaf, Ordered) for node in leaf.after)
        return all(self.homes[node] in self._visible for node in nodes)

    def _record_effect(self, node: Node, operands: Sequence[AbstractValue]) -> None:
        """Note what an op that takes a monad may write: weights that it got without a `Load`."""
        written: list[Value | None] = [
            each
            for each in leaves(pack(operands))
            if isinstance(each, Value) and each.producer.kind.is_weight
        ]
        if node.op.startswith(("Inplace", "Assign")):
            written = [*values_in(pack(operands[:1]))]
        if not written and None in self.writers:
            node.control_inputs = tuple(dict.fromkeys([*node.control_inputs, self.writers[None]]))
        self.writers.update(dict.fromkeys(written or [None], node))

    def _value(self, leaf: AbstractValue, scope: Scope) -> Value | None:
        match leaf:
            case Value():
                return leaf
            case Ordered(value):
                return value
            case Function(name):
                return self._constant(FunctionAttr(name), scope)
            case Literal(literal) if literal is not None:
                return self._constant(literal, scope)
        return None

    def _constant(self, literal: Attr, scope: Scope) -> Value:
        tensor = as_tensor(literal)
        value = self.builder.constant("", tensor, scope)
        if tensor is UNKNOWN:
            value.producer.attrs["value"] = literal
        self.homes[value.producer] = self
        return value


def add_outputs(node: Node, type: Type) -> AbstractValue:
    """Give a node one port for each tensor of a type."""
    if isinstance(type, Tensor):
        return node.add_output(type.dtype, type.shape)
    return pack(add_outputs(node, each) for each in type)
