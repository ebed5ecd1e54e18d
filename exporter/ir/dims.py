"""Arithmetic on sizes that may be symbolic, such as `batch*seq` or `(height + 1)//2`.

A symbolic size is its text. Each result is simplified to one spelling, and `None` in gives `None`
out. Texts come from files, so they are parsed and never run. One that is not arithmetic, such as
`batch size`, is a symbol as a whole. A symbol is never negative, but a result may be.
"""

from __future__ import annotations

import ast
import keyword
import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from typing import NamedTuple, TypeAlias

Dim: TypeAlias = int | str | None
"""A size, a symbol such as `batch`, arithmetic on symbols, or unknown."""

LARGEST = 10**40
"""Only a damaged model has a figure beyond this."""

_MOST_TERMS, _HIGHEST_DEGREE, _LONGEST_TEXT = 32, 8, 1000
_ARITHMETIC = re.compile(r"(?:[\w .,:+\-*/%^()\[\]]|'[^'\\\n]*'){1,20000}")
_HYPHENATED = re.compile(r"[^\W\d]\w*(-[^\W\d]\w*)+")
_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*(\[[-\d:]+\])?", re.ASCII)
_NOT_ARITHMETIC = (ArithmeticError, SyntaxError, ValueError, MemoryError, RecursionError)
"""`MemoryError` is the parser's word for too much nesting."""


def add(*dims: Dim) -> Dim:
    """Return a sum."""
    return _apply(operator.add, (0, *dims))


def subtract(first: Dim, second: Dim) -> Dim:
    """Return a difference."""
    return _apply(operator.sub, (first, second))


def multiply(*dims: Dim) -> Dim:
    """Return a product."""
    return _apply(operator.mul, (1, *dims))


def floor_divide(above: Dim, below: Dim) -> Dim:
    """Return a quotient, rounded down."""
    return _apply(operator.floordiv, (above, below))


def ceil_divide(above: Dim, below: Dim) -> Dim:
    """Return a quotient by a positive size, rounded up."""
    return floor_divide(add(above, below, -1), below)


def remainder(above: Dim, below: Dim) -> Dim:
    """Return what `floor_divide` leaves over."""
    return _apply(operator.mod, (above, below))


def maximum(*dims: Dim) -> Dim:
    """Return the largest."""
    return _apply(_larger, dims)


def minimum(*dims: Dim) -> Dim:
    """Return the smallest."""
    return _apply(_smaller, dims)


def quotient(above: Iterable[Dim], below: Iterable[Dim]) -> Dim:
    """Return one product of sizes over another, cancelling the factors that they share."""
    top, bottom = Counter(above), Counter(below)
    if None in top or None in bottom or 0 in bottom:
        return None
    return floor_divide(multiply(*(top - bottom).elements()), multiply(*(bottom - top).elements()))


def is_at_least(first: Dim, second: Dim, smallest: int = 0) -> bool:
    """Tell whether `first >= second` is certain, if no symbol is below `smallest`."""
    if first is None or second is None:
        return False
    try:
        return _is_at_least(_parse(first), _parse(second), smallest)
    except ArithmeticError:
        return False


def as_size(dim: Dim) -> Dim:
    """Return a result as a dimension: unknown, if no axis can be that long."""
    return None if isinstance(dim, int) and not 0 <= dim < 1 << 63 else dim


def as_whole(number: Dim | float) -> Dim:
    """Return a size that a format computes or stores as a float, rounded towards zero."""
    if isinstance(number, float):
        return int(number) if math.isfinite(number) else None
    return number


def symbols(dim: Dim) -> frozenset[str]:
    """Return the names in a size."""
    return _parse(dim).symbols() if isinstance(dim, str) else frozenset()


def bind(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """Return a size with some of its symbols replaced."""
    if not isinstance(dim, str):
        return dim
    if dim in sizes:
        return sizes[dim]
    if symbols(dim).isdisjoint(sizes):
        return dim
    return evaluate(dim, lambda name: sizes.get(name, name))


def evaluate(text: str, size_of: Callable[[str], Dim]) -> Dim:
    """Return the value of some arithmetic, given that of each name in it."""

    def look_up(name: str) -> _Sum:
        if (size := size_of(name)) is None:
            raise ValueError(f"{name} is unknown")
        return _symbol(name) if size == name else _parse(size)

    try:
        return _value(_syntax(text), look_up).as_dim()
    except _NOT_ARITHMETIC:
        return None


def anonymous(label: object) -> str:
    """Return a symbol for a size that has no name, so that it can cancel out later."""
    return f"?{label}"


def is_unknown(dim: Dim) -> bool:
    """Tell a size that is `None`, or depends on an anonymous symbol."""
    return dim is None or (isinstance(dim, str) and "?" in dim)


class _Factor(NamedTuple):
    """A symbol, or a function of sums that does not simplify."""

    text: str
    function: str
    """`//`, `min` or `max`, and empty for a symbol."""
    arguments: tuple[_Sum, ...] = ()
    name: str = ""


_Term: TypeAlias = tuple[_Factor, ...]


class _Sum:
    """A polynomial: a whole coefficient for each sorted product of factors."""

    __slots__ = ("terms", "text")

    def __init__(self, terms: Iterable[tuple[_Term, int]]) -> None:
        merged: dict[_Term, int] = {}
        for term, coefficient in terms:
            merged[term] = merged.get(term, 0) + coefficient
        self.terms = {term: coefficient for term, coefficient in merged.items() if coefficient}
        if len(self.terms) > _MOST_TERMS or any(
            len(term) > _HIGHEST_DEGREE or abs(coefficient) > LARGEST
            for term, coefficient in self.terms.items()
        ):
            raise OverflowError("a size is too large")
        self.text = self._spell()
        if len(self.text) > _LONGEST_TEXT:
            raise OverflowError("a size is too intricate")

    def _spell(self) -> str:
        text = ""
        order = sorted(self.terms.items(), key=lambda item: (item[1] < 0, not item[0], item[0]))
        for term, coefficient in order:
            is_bare = len(term) == 1 and abs(coefficient) == 1 and (text or coefficient > 0)
            parts = [f"({f.text})" if f.function == "//" and not is_bare else f.text for f in term]
            number = [str(abs(coefficient))] if abs(coefficient) != 1 or not term else []
            sign = (" - " if text else "-") if coefficient < 0 else " + " if text else ""
            text += sign + "*".join(number + parts)
        return text or "0"

    @property
    def number(self) -> int | None:
        return None if self.terms.keys() - {()} else self.terms.get((), 0)

    @property
    def factor(self) -> _Factor | None:
        match list(self.terms.items()):
            case [((only,), 1)]:
                return only
        return None

    def as_dim(self) -> int | str:
        if self.number is not None:
            return self.number
        return (self.factor and self.factor.name) or self.text

    def symbols(self) -> frozenset[str]:
        factors = {factor for term in self.terms for factor in term}
        inner = (each.symbols() for factor in factors for each in factor.arguments)
        return frozenset(factor.name for factor in factors if not factor.function).union(*inner)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Sum) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __add__(self, other: _Sum) -> _Sum:
        return _Sum([*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: _Sum) -> _Sum:
        return self + other * _number(-1)

    def __mul__(self, other: _Sum) -> _Sum:
        return _Sum(
            (tuple(sorted(left + right)), first * second)
            for left, first in self.terms.items()
            for right, second in other.terms.items()
        )

    def __floordiv__(self, other: _Sum) -> _Sum:
        if not self.terms:
            return self  # An empty tensor gives 0 // 0.
        if other.number is not None:
            return self._over(other.number)
        return self._exact_quotient(other) or _floor(self, other)

    def __mod__(self, other: _Sum) -> _Sum:
        return self - other * (self // other)

    def _over(self, divisor: int) -> _Sum:
        if divisor < 0:
            return (self * _number(-1))._over(-divisor)
        whole = _Sum((t, c // divisor) for t, c in self.terms.items() if not (t and c % divisor))
        rest = self - whole * _number(divisor)
        if rest.number is not None:
            return whole
        if (common := math.gcd(divisor, *(c for t, c in rest.terms.items() if t))) > 1:
            reduced = _Sum((term, each // common) for term, each in rest.terms.items())
            return whole + reduced._over(divisor // common)
        for term, coefficient in rest.terms.items():
            if len(term) == 1 and coefficient == 1 and term[0].function == "//":
                above, below = term[0].arguments
                if below.number:  # (a//b + c)//d is (a + b*c)//(b*d).
                    others = rest - _Sum([(term, 1)])
                    return whole + (above + others * below)._over(below.number * divisor)
        return whole + _floor(rest, _number(divisor))

    def _exact_quotient(self, divisor: _Sum) -> _Sum | None:
        """Divide at length, if nothing remains."""

        def leading(polynomial: _Sum) -> tuple[Counter[_Factor], int]:
            term = max(polynomial.terms, key=lambda each: (len(each), each))
            return Counter(term), polynomial.terms[term]

        result, rest = _number(0), self
        below, scale = leading(divisor)
        while rest.terms:
            above, coefficient = leading(rest)
            if below - above or coefficient % scale:
                return None
            step = _Sum([(tuple(sorted((above - below).elements())), coefficient // scale)])
            result, rest = result + step, rest - step * divisor
        return result


def _number(value: int) -> _Sum:
    return _Sum([((), value)])


def _single(factor: _Factor) -> _Sum:
    return _Sum([((factor,), 1)])


def _symbol(name: str) -> _Sum:
    is_plain = _PLAIN_NAME.fullmatch(name) and not keyword.iskeyword(name)
    text = name if is_plain else repr(name[: _LONGEST_TEXT - 2].replace("'", "_"))
    return _single(_Factor(text[:_LONGEST_TEXT], "", name=name))


def _floor(above: _Sum, below: _Sum) -> _Sum:
    top = above.text if len(above.terms) == 1 else f"({above.text})"
    is_bare = below.number or (below.factor and below.factor.function != "//")
    bottom = below.text if is_bare else f"({below.text})"
    return _single(_Factor(f"{top}//{bottom}", "//", (above, below)))


def _larger(first: _Sum, second: _Sum) -> _Sum:
    return _extreme("max", first, second)


def _smaller(first: _Sum, second: _Sum) -> _Sum:
    return _extreme("min", first, second)


def _extreme(function: str, first: _Sum, second: _Sum) -> _Sum:
    def beats(one: _Sum, other: _Sum) -> bool:
        return _is_at_least(one, other, 0) if function == "max" else _is_at_least(other, one, 0)

    kept: list[_Sum] = []
    for each in (*_arguments(function, first), *_arguments(function, second)):
        if not any(beats(other, each) for other in kept):
            kept = [*(other for other in kept if not beats(each, other)), each]
    if len(kept) == 1:
        return kept[0]
    kept.sort(key=lambda each: (each.number is not None, each.text))
    text = f"{function}({', '.join(each.text for each in kept)})"
    return _single(_Factor(text, function, tuple(kept)))


def _arguments(function: str, size: _Sum) -> tuple[_Sum, ...]:
    return size.factor.arguments if size.factor and size.factor.function == function else (size,)


def _is_at_least(first: _Sum, second: _Sum, smallest: int) -> bool:
    pairs = ((a, b) for a in _arguments("max", first) for b in _arguments("min", second))
    lowest = (_lowest(a - b, smallest) for a, b in ((first, second), *pairs))
    return any(each is not None and each >= 0 for each in lowest)


def _lowest(size: _Sum, smallest: int) -> int | None:
    """Return a lower bound, if the size cannot shrink as its symbols grow."""
    total = 0
    for term, coefficient in size.terms.items():
        bounds = [_lowest_factor(factor, smallest) for factor in term]
        known = [each for each in bounds if each is not None and (each >= 0 or len(term) == 1)]
        if len(known) < len(term) or (term and coefficient < 0):
            return None
        total += coefficient * math.prod(known)
    return total


def _lowest_factor(factor: _Factor, smallest: int) -> int | None:
    if not factor.function:
        return smallest
    bounds = [_lowest(each, smallest) for each in factor.arguments]
    known = [each for each in bounds if each is not None]
    if factor.function == "max":
        return max(known, default=None)
    if len(known) < len(bounds):
        return None
    if factor.function == "min":
        return min(known)
    divisor = factor.arguments[1].number
    return known[0] // divisor if divisor else 0 if min(known) >= 0 else None


_Operator: TypeAlias = Callable[[_Sum, _Sum], _Sum]
_OPERATORS: dict[type[ast.operator], _Operator] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, _Operator] = {
    "min": _smaller,
    "max": _larger,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
}


@lru_cache(maxsize=1 << 14)
def _apply(function: _Operator, dims: tuple[Dim, ...]) -> Dim:
    try:
        sizes = [_parse(dim) for dim in dims if dim is not None]
        return reduce(function, sizes).as_dim() if len(sizes) == len(dims) else None
    except ArithmeticError:
        return None


@lru_cache(maxsize=4096)
def _parse(dim: int | str) -> _Sum:
    if isinstance(dim, int):
        return _number(int(dim))
    try:
        return _value(_syntax(dim), _symbol)
    except _NOT_ARITHMETIC:
        return _symbol(dim)


@lru_cache(maxsize=4096)
def _syntax(text: str) -> ast.expr:
    if _HYPHENATED.fullmatch(text) or not _ARITHMETIC.fullmatch(text) or not _has_words_apart(text):
        return ast.Constant(text)
    try:
        return ast.parse(text.strip().replace("^", "**"), mode="eval").body
    except _NOT_ARITHMETIC:
        return ast.Constant(text)


def _has_words_apart(text: str) -> bool:
    """Tell whether no number runs into a word, of which Python's parser would warn."""
    return not re.search(r"\b\d+[^\W\d]", re.sub(r"'[^']*'", "", text))


def _value(syntax: ast.expr, look_up: Callable[[str], _Sum]) -> _Sum:
    match syntax:
        case ast.Constant(value=int(number)) if not isinstance(number, bool):
            return _number(number)
        case ast.Constant(value=str(name)) | ast.Name(id=name):
            return look_up(name)
        case ast.Attribute() | ast.Subscript():
            return look_up(ast.unparse(syntax))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _number(0) - _value(operand, look_up)
        case ast.BinOp(left, ast.Pow(), ast.Constant(value=int(power))) if power <= _HIGHEST_DEGREE:
            return reduce(operator.mul, [_value(left, look_up)] * power, _number(1))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(left, look_up), _value(right, look_up))
        case ast.Call(func=ast.Name(id=name), args=[_, *_] as given) if name.lower() in _FUNCTIONS:
            return reduce(_FUNCTIONS[name.lower()], (_value(each, look_up) for each in given))
    raise ValueError("this is not arithmetic")
