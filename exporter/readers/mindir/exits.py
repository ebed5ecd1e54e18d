"""The ways in which a stretch of a routine can end, and how they are brought together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

from exporter import ops
from exporter.ir import Category, Node, Tensor, Value
from exporter.readers.mindir.abstract_values import (
    AbstractValue,
    Literal,
    Monad,
    Ordered,
    Pack,
    pack,
)
from exporter.readers.mindir.attributes import UNKNOWN, as_tensor
from exporter.readers.mindir.emitter import Emitter
from exporter.readers.mindir.program import Function


class Exit(NamedTuple):
    """The arguments of a jump, or the result of a routine."""

    term: AbstractValue
    ways: int = 1
    """How many of the program's jumps this stands for."""


Exits: TypeAlias = dict[Function | None, Exit]
"""By the function jumped to. `None` is the routine's return."""

Port: TypeAlias = Callable[[Sequence[AbstractValue], Tensor], Value]
"""Makes the value that is one of several terms."""


def leave_bodies(caller: Node, outer: Emitter, bodies: Sequence[tuple[Emitter, Exits]]) -> Exits:
    """Return the exits of a caller's bodies as the graph around it sees them."""
    ways: dict[Function | None, list[tuple[Emitter, Exit]]] = {}
    for emitter, exits in bodies:
        outer.writers.update(dict.fromkeys(emitter.writers.maps[0], caller))
        for target, exit in exits.items():
            ways.setdefault(target, []).append((emitter, exit))

    def leave(arrivals: list[tuple[Emitter, Exit]]) -> Exit:
        def port(terms: Sequence[AbstractValue], type: Tensor) -> Value:
            for (emitter, _), term in zip(arrivals, terms, strict=True):
                emitter.result(term)
            return caller.add_output(type.dtype, type.shape)

        terms = [exit.term for _, exit in arrivals]
        return Exit(_unite(terms, outer, port), sum(exit.ways for _, exit in arrivals))

    return {target: leave(arrivals) for target, arrivals in ways.items()}


def join(exits: Exits, more: Exits, emitter: Emitter) -> None:
    """Add exits to others of the same graph. Values that reach one target meet in a `Merge`."""

    def port(terms: Sequence[AbstractValue], type: Tensor) -> Value:
        node = emitter.node("Merge", (), terms)
        node.category = Category.CONTROL
        return node.add_output(type.dtype, type.shape)

    for target, exit in more.items():
        if earlier := exits.get(target):
            exit = Exit(_unite([earlier.term, exit.term], emitter, port), earlier.ways + exit.ways)
        exits[target] = exit


def _unite(terms: Sequence[AbstractValue], emitter: Emitter, port: Port) -> AbstractValue:
    """Return one term for alternatives, with a port for each tensor in which they differ."""
    first = terms[0]
    if Monad.STATE in terms:
        return Monad.STATE
    if all(term == first for term in terms) and emitter.sees(first):
        return first
    packs = [term for term in terms if isinstance(term, Pack) and term.op == "MakeTuple"]
    if len(packs) == len(terms) and len({len(each.items) for each in packs}) == 1:
        columns = zip(*(each.items for each in packs), strict=True)
        return pack([_unite(column, emitter, port) for column in columns])
    return port(terms, reduce(ops.join, map(_type, terms)))


def _type(term: AbstractValue) -> Tensor:
    value = term.value if isinstance(term, Ordered) else term
    if isinstance(value, Value):
        return Tensor(value.dtype, value.shape)
    return as_tensor(term.value) if isinstance(term, Literal) else UNKNOWN
