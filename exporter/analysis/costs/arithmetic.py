"""Evaluates formulas and symbolic dimensions. They come from files, so they are never run."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

from exporter.ir import Dim, Shape
from exporter.ir.work import Formula

LARGEST = 10**40
"""Only a damaged model has a figure beyond this."""

_ARITHMETIC = re.compile(r"[\w .,:+\-*/%^()\[\]]{1,20000}")
_PORT = re.compile(r"(in|out)(\d{1,9})")
_HIGHEST_POWER = 8


class UnknownSizeError(Exception):
    """A figure depends on these unbound symbols or, if there are none, on a size with no name."""

    def __init__(self, symbols: Iterable[str] = ()) -> None:
        self.symbols = frozenset(symbols)


def _quotient(above: int, below: int) -> int:
    return above and above // below  # An empty tensor gives 0 // 0.


def _power(base: int, exponent: int) -> int:
    if not 0 <= exponent <= _HIGHEST_POWER:
        raise UnknownSizeError
    return int(base**exponent)


_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: _quotient,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
_FUNCTIONS: dict[str, Callable[..., int]] = {
    "min": min,
    "max": max,
    "floordiv": _quotient,
    "mod": operator.mod,
}


def evaluate_formula(formula: Formula, operands: Sequence[Shape], outputs: Sequence[Shape]) -> int:
    """Return a formula's value for a node with these shapes. Raises `UnknownSizeError`."""
    unbound: set[str] = set()

    def size(term: ast.expr) -> int:
        port = _PORT.fullmatch(ast.unparse(getattr(term, "value", term)))
        shape = port and (operands if port[1] == "in" else outputs)[int(port[2])]
        if shape is None:
            raise UnknownSizeError
        dims = _axes(shape, term.slice) if isinstance(term, ast.Subscript) else shape
        if None in dims:
            raise UnknownSizeError
        unbound.update(*(symbols_in(dim) for dim in dims if isinstance(dim, str)))
        return math.prod(dim for dim in dims if isinstance(dim, int))

    result = _evaluate(formula, size)
    if unbound:
        raise UnknownSizeError(unbound)
    return result


def bind(dim: Dim, sizes: Mapping[str, int]) -> Dim:
    """Return a dimension such as `min(batch*seq, 512)` as a number if possible, else as it is."""
    if not isinstance(dim, str):
        return dim
    try:
        return sizes[dim] if dim in sizes else _evaluate(dim, lambda term: sizes[ast.unparse(term)])
    except UnknownSizeError:
        return dim


@lru_cache(maxsize=4096)
def symbols_in(dim: str) -> frozenset[str]:
    """Return the names in a dimension. One that is not arithmetic is a name as a whole."""
    found: set[str] = set()

    def note(term: ast.expr) -> int:
        found.add(ast.unparse(term))
        return 2

    try:
        _value(_parse(dim), note)
    except (UnknownSizeError, ArithmeticError, TypeError, RecursionError):
        return frozenset([dim])
    return frozenset(found or [dim])


def _evaluate(text: str, look_up: Callable[[ast.expr], int]) -> int:
    try:
        result = _value(_parse(text), look_up)
    except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise UnknownSizeError from error
    if result < 0:
        raise UnknownSizeError
    return result


@lru_cache(maxsize=4096)
def _parse(text: str) -> ast.expr:
    if not _ARITHMETIC.fullmatch(text):
        raise UnknownSizeError
    try:
        return ast.parse(text.strip().replace("^", "**"), mode="eval").body
    except (SyntaxError, MemoryError) as error:  # The parser's word for too much nesting.
        raise UnknownSizeError from error


def _value(term: ast.expr, look_up: Callable[[ast.expr], int]) -> int:
    match term:
        case ast.Constant(value=int(number)):
            result = number
        case ast.Name() | ast.Attribute() | ast.Subscript():
            result = look_up(term)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            result = -_value(operand, look_up)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            result = _OPERATORS[type(op)](_value(left, look_up), _value(right, look_up))
        case ast.Call(func=ast.Name(id=name), args=args) if name.lower() in _FUNCTIONS:
            result = _FUNCTIONS[name.lower()](*(_value(each, look_up) for each in args))
        case _:
            raise UnknownSizeError
    if abs(result) > LARGEST:
        raise UnknownSizeError
    return result


def _axes(shape: tuple[Dim, ...], index: ast.expr) -> tuple[Dim, ...]:
    if isinstance(index, ast.Slice):
        bounds = (ast.literal_eval(each) if each else None for each in (index.lower, index.upper))
        return shape[slice(*bounds)]
    return (shape[ast.literal_eval(index)],)
