"""What a name stands for while a program is read. Only what an op reads becomes an edge."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from exporter import limits
from exporter.ir import Attr, Node, Value
from exporter.readers.mindir.program import Function


class Monad(Enum):
    """The token that MindSpore threads through a program to order its side effects."""

    STATE = "state"


@dataclass(frozen=True, slots=True)
class Literal:
    """A constant, which gets a node beside each op that reads it."""

    value: Attr


@dataclass(frozen=True, slots=True)
class Ordered:
    """A value whose reader must wait for some nodes, such as the last write to a weight."""

    value: Value
    after: tuple[Node, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Pack:
    """Terms held together by `MakeTuple`, `Partial`, `Switch` or `SwitchLayer`."""

    op: str
    items: tuple[AbstractValue, ...]
    domain: str
    size: int
    depth: int


AbstractValue: TypeAlias = Value | Ordered | Literal | Monad | Function | Pack

PACKING_OPS = ("MakeTuple", "Partial", "Switch", "SwitchLayer")


def pack(items: Iterable[AbstractValue], op: str = "MakeTuple", domain: str = "") -> Pack:
    """Hold terms together, unless that would be too much to unpack."""
    held = tuple(items)
    inner = [item for item in held if isinstance(item, Pack)]
    size = len(held) + sum(each.size for each in inner)
    depth = 1 + max((each.depth for each in inner), default=0)
    limits.NODES.check(size)
    limits.NESTING.check(depth)
    return Pack(op, held, domain, size, depth)


def items_of(term: AbstractValue) -> tuple[AbstractValue, ...] | None:
    """Return a tuple's items, or `None` for any other term."""
    if isinstance(term, Literal) and isinstance(term.value, tuple):
        return tuple(map(Literal, term.value))
    return term.items if isinstance(term, Pack) and term.op == "MakeTuple" else None


def leaves(term: AbstractValue) -> Iterator[AbstractValue]:
    """Yield in order all that a term holds, apart from monads."""
    pending = [term]
    while pending:
        each = pending.pop()
        if isinstance(each, Pack):
            pending += reversed(each.items)
        elif each is not Monad.STATE:
            yield each


def values_in(term: AbstractValue) -> Iterator[Value]:
    """Yield the tensors that a term holds."""
    for leaf in leaves(term):
        if isinstance(leaf, Value | Ordered):
            yield leaf if isinstance(leaf, Value) else leaf.value


def ordered_after(term: AbstractValue, nodes: tuple[Node, ...]) -> AbstractValue:
    """Return a term whose readers wait for these nodes too."""
    match term:
        case Value():
            return Ordered(term, nodes)
        case Ordered(value, after):
            return Ordered(value, tuple(dict.fromkeys(after + nodes)))
        case Pack("MakeTuple", items) if nodes:
            return pack(ordered_after(item, nodes) for item in items)
    return term


def closure(term: AbstractValue) -> tuple[Function, tuple[AbstractValue, ...]] | None:
    """Return the one function that a term calls, with the arguments that it has been given."""
    bound: tuple[AbstractValue, ...] = ()
    while isinstance(term, Pack) and term.op == "Partial" and term.items:
        bound = term.items[1:] + bound
        term = term.items[0]
    return (term, bound) if isinstance(term, Function) else None
