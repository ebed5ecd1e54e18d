"""The ways in which a stretch of a routine can end, and how they are brought together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from exporter.ir import Category, Node, Tensor, Value
from exporter.readers.mindir.attributes import UNKNOWN, as_tensor
from exporter.readers.mindir.canvas import Canvas
from exporter.readers.mindir.program import Function
from exporter.readers.mindir.terms import Literal, Monad, Ordered, Pack, Term, pack


class Exit(NamedTuple):
    """The arguments of a jump, or the result of a routine."""

    term: Term
    ways: int = 1
    """How many of the program's jumps this stands for."""


Exits: TypeAlias = dict[Function | None, Exit]
"""By the function jumped to. `None` is the routine's return."""

Port: TypeAlias = Callable[[Sequence[Term], Tensor], Value]
"""Makes the value that is one of several terms."""


def leave_bodies(holder: Node, outer: Canvas, bodies: Sequence[tuple[Canvas, Exits]]) -> Exits:
    """Return the exits of a holder's bodies as the graph around it sees them."""
    ways: dict[Function | None, list[tuple[Canvas, Exit]]] = {}
    for canvas, exits in bodies:
        outer.writers.update(dict.fromkeys(canvas.writers.maps[0], holder))
        for target, exit in exits.items():
            ways.setdefault(target, []).append((canvas, exit))

    def leave(arrivals: list[tuple[Canvas, Exit]]) -> Exit:
        def port(terms: Sequence[Term], type: Tensor) -> Value:
            for (canvas, _), term in zip(arrivals, terms, strict=True):
                canvas.result(term)
            return holder.add_output(type.dtype, type.shape)

        terms = [exit.term for _, exit in arrivals]
        return Exit(_unite(terms, outer, port), sum(exit.ways for _, exit in arrivals))

    return {target: leave(arrivals) for target, arrivals in ways.items()}


def join(exits: Exits, more: Exits, canvas: Canvas) -> None:
    """Add exits to others of the same graph. Values that reach one target meet in a `Merge`."""

    def port(terms: Sequence[Term], type: Tensor) -> Value:
        node = canvas.node("Merge", (), terms)
        node.category = Category.CONTROL
        return node.add_output(type.dtype, type.shape)

    for target, exit in more.items():
        if earlier := exits.get(target):
            exit = Exit(_unite([earlier.term, exit.term], canvas, port), earlier.ways + exit.ways)
        exits[target] = exit


def _unite(terms: Sequence[Term], canvas: Canvas, port: Port) -> Term:
    """Return one term for alternatives, with a port for each tensor in which they differ."""
    first = terms[0]
    if Monad.STATE in terms:
        return Monad.STATE
    if all(term == first for term in terms) and canvas.sees(first):
        return first
    packs = [term for term in terms if isinstance(term, Pack) and term.op == "MakeTuple"]
    if len(packs) == len(terms) and len({len(each.items) for each in packs}) == 1:
        columns = zip(*(each.items for each in packs), strict=True)
        return pack([_unite(column, canvas, port) for column in columns])
    return port(terms, _common_type([_type(term) for term in terms]))


def _type(term: Term) -> Tensor:
    value = term.value if isinstance(term, Ordered) else term
    if isinstance(value, Value):
        return Tensor(value.dtype, value.shape)
    return as_tensor(term.value) if isinstance(term, Literal) else UNKNOWN


def _common_type(types: list[Tensor]) -> Tensor:
    dtype = types[0].dtype if len({each.dtype for each in types}) == 1 else None
    shapes = [each.shape for each in types if each.shape is not None]
    if len(shapes) < len(types) or len(set(map(len, shapes))) > 1:
        return Tensor(dtype, None)
    columns = zip(*shapes, strict=True)
    return Tensor(dtype, tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in columns))
