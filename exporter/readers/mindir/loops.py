"""The variables of a loop: the arguments with which its head is entered, and entered again."""

from __future__ import annotations

from collections.abc import Iterator

from exporter.errors import MalformedError
from exporter.ir import Category, Node, NodeKind, Scope, Tensor, Value
from exporter.readers.mindir.abstract_values import (
    AbstractValue,
    Literal,
    Monad,
    Ordered,
    Pack,
    items_of,
    pack,
)
from exporter.readers.mindir.attributes import UNKNOWN, Type
from exporter.readers.mindir.emitter import Emitter
from exporter.readers.mindir.program import Formal, Function

_LOOP_MARK = "\N{CYRILLIC SMALL LETTER EF}"
"""MindSpore's prefix for the name of a variable that a loop changes."""


class Loop:
    """One loop in the making."""

    def __init__(self, outer: Emitter, scope: Scope, formals: list[Formal], first: Pack) -> None:
        self.emitter = Emitter(parent=outer, base=scope)
        self._outer, self._scope = outer, scope
        self._initial: dict[Value, AbstractValue] = {}
        self.arguments = pack(
            self._variable(term, formal.type, formal.label.removeprefix(_LOOP_MARK))
            for term, formal in zip(first.items, formals, strict=True)
        )
        """What the head is called with, on any iteration."""
        self.constant: dict[Value, Value] = {}
        """For each variable that turned out never to change, its value outside the loop."""

    def close(self, again: AbstractValue | None) -> Node:
        """Add the loop's node, given the arguments of the jump back to its head."""
        following = dict(_pairs(self.arguments, again)) if again else {}
        operands: list[AbstractValue] = []
        for variable, initial in self._initial.items():
            successor = following.get(variable, variable)
            outside = initial.value if isinstance(initial, Ordered) else initial
            if successor is variable and isinstance(outside, Value):
                self.constant[variable] = outside
            else:
                operands.append(initial)
                self.emitter.node("Output", (), [successor]).kind = NodeKind.OUTPUT
        graph = self.emitter.builder.graph
        dropped = {variable.producer for variable in self.constant}
        graph.nodes = [node for node in graph.nodes if node not in dropped]
        for node in graph.walk():
            node.inputs = [each and self.constant.get(each, each) for each in node.inputs]
        caller = self._outer.node("While", self._scope, operands)
        caller.category = Category.CONTROL
        self._outer.builder.loop(caller, graph, label="")
        return caller

    def outside(self, term: AbstractValue) -> AbstractValue:
        """Return a term without the variables that never change."""
        match term:
            case Value():
                return self.constant.get(term, term)
            case Ordered(value, after):
                return Ordered(self.constant.get(value, value), after)
            case Pack(op, items, domain):
                return pack(map(self.outside, items), op, domain)
        return term

    def _variable(self, initial: AbstractValue, type: Type, name: str) -> AbstractValue:
        items = items_of(initial)
        if items is not None:
            fits = isinstance(type, tuple) and len(type) == len(items)
            types = type if isinstance(type, tuple) and fits else (UNKNOWN,) * len(items)
            return pack(self._variable(*each, name) for each in zip(items, types, strict=True))
        if isinstance(initial, Monad | Function | Pack) or initial == Literal(None):
            return initial
        known = type if isinstance(type, Tensor) else UNKNOWN
        variable = self.emitter.builder.input(name, known.dtype, known.shape)
        self.emitter.homes[variable.producer] = self.emitter
        self._initial[variable] = initial
        return variable


def _pairs(variables: AbstractValue, again: AbstractValue) -> Iterator[tuple[Value, AbstractValue]]:
    """Pair each variable with its next value."""
    if isinstance(variables, Value):
        if not isinstance(again, Value | Ordered | Literal) or again == Literal(None):
            raise MalformedError("a loop variable changes its type")
        yield variables, again
    elif inner := items_of(variables):
        items = items_of(again)
        if items is None or len(items) != len(inner):
            items = (again,) * len(inner)
        for variable, item in zip(inner, items, strict=True):
            yield from _pairs(variable, item)
