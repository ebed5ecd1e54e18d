"""The elements of small tensors, which is where models compute with shapes.

An element is a number, a symbolic size, a `Ratio`, or `None` if it is unknown.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from exporter.ir import Dim, Tensor, dims
from exporter.ir.dtypes import rounded_to
from exporter.ir.tensors import MOST_FOLLOWED, element_count

_INTEGER_BITS = {"int64": 63, "int32": 31}
_FOLLOWED = (*_INTEGER_BITS, "bool", "float16", "float32", "float64")
_LARGEST_DENOMINATOR = 1 << 10


class Ratio(NamedTuple):
    """A symbolic size over a number, before it is rounded."""

    above: Dim
    below: int


def is_followed(tensor: Tensor) -> bool:
    """Tell whether a tensor is one whose elements may come to decide a shape."""
    if tensor.dtype not in _FOLLOWED:
        return False
    count = element_count(tensor.shape)
    return count is not None and count <= MOST_FOLLOWED


def stored(element: Any, dtype: str | None) -> Any:
    """Return an element as a tensor of a followed dtype holds it."""
    if not isinstance(element, int | float):
        if dtype in _INTEGER_BITS and isinstance(element, Ratio):
            return _truncate(*element)
        return None if dtype == "bool" else element
    if dtype in _INTEGER_BITS:
        bound = 1 << _INTEGER_BITS[dtype]
        return int(element) if -bound <= element < bound else None
    if dtype == "bool":
        return bool(element)
    return rounded_to(dtype, element)


def of(tensor: Tensor) -> tuple[Any, ...]:
    """Return a small tensor's elements in row-major order."""
    if not is_followed(tensor):
        raise ValueError("the tensor is not followed")
    return tensor.values or (None,) * (element_count(tensor.shape) or 0)


def pick(
    tensor: Tensor, indices: Sequence[Sequence[int]], order: Sequence[int] | None = None
) -> list[Any]:
    """Return the elements at these indices of each axis, going through the axes in some order."""
    values = of(tensor)
    sizes: Any = tensor.shape
    if any(
        not -size <= x < size for size, chosen in zip(sizes, indices, strict=True) for x in chosen
    ):
        raise ValueError("an index lies outside its axis")
    offsets = [
        [index % size * math.prod(sizes[axis + 1 :]) for index in chosen]
        for axis, (size, chosen) in enumerate(zip(sizes, indices, strict=True))
    ]
    ordered = offsets if order is None else [offsets[axis] for axis in order]
    return [values[sum(each)] for each in itertools.product(*ordered)]


def whole_axes(tensor: Tensor) -> list[Sequence[int]]:
    """Return all indices of each axis of a small tensor."""
    of(tensor)
    return [range(size) for size in tensor.shape or () if isinstance(size, int)]


def broadcast_to(tensor: Tensor, shape: Any) -> list[Any]:
    """Return a tensor's elements, repeated to fill a small shape."""
    own = (*(1,) * (len(shape) - len(tensor.shape or ())), *(tensor.shape or ()))
    if 0 in shape:
        return []
    indices = [[0] * new if old == 1 else range(new) for old, new in zip(own, shape, strict=True)]
    return pick(Tensor(tensor.dtype, own, of(tensor)), indices)


def apply(function: str, operands: Sequence[Any]) -> Any:
    """Return the result of one of `FUNCTIONS` for single elements."""
    if function == "select":
        condition, first, second = operands
        return (first if condition else second) if condition is not None else None
    if None in operands:
        return None
    rule, arity = FUNCTIONS.get(function, (bool, 0))
    if len(operands) != arity and not (arity == 2 and function in _ASSOCIATIVE):
        raise ValueError("the operands do not fit the function")
    try:
        return reduce(rule, operands) if arity == 2 else rule(*operands)
    except ArithmeticError:  # The model divides by zero, or rounds infinity.
        return None


def _ratio(element: Any) -> Ratio:
    if isinstance(element, float):
        ratio = Ratio(*element.as_integer_ratio())
        return ratio if ratio.below <= _LARGEST_DENOMINATOR else Ratio(None, 1)
    return element if isinstance(element, Ratio) else Ratio(element, 1)


def _element(above: Dim, below: Dim) -> Any:
    if above is None or not isinstance(below, int) or below <= 0:
        return None
    return above if below == 1 else Ratio(above, below)


def _are_numbers(*elements: Any) -> bool:
    return all(isinstance(each, int | float) for each in elements)


def _add(first: Any, second: Any, sign: int = 1) -> Any:
    if _are_numbers(first, second):
        return first + sign * second
    (a, b), (c, d) = _ratio(first), _ratio(second)
    return _element(dims.add(dims.multiply(a, d), dims.multiply(c, b, sign)), b * d)


def _multiply(first: Any, second: Any) -> Any:
    if _are_numbers(first, second):
        return first * second
    (a, b), (c, d) = _ratio(first), _ratio(second)
    return _element(dims.multiply(a, c), b * d)


def _divide(first: Any, second: Any) -> Any:
    """Divide exactly. Storing the result as an integer then rounds it towards zero."""
    if isinstance(first, int) and isinstance(second, int):
        return _truncate(first, second) if first % second == 0 else first / second
    if _are_numbers(first, second):
        return first / second
    (a, b), (c, d) = _ratio(first), _ratio(second)
    above, below = dims.multiply(a, d), dims.multiply(b, c)
    if isinstance(below, str):
        return None if dims.remainder(above, below) != 0 else dims.floor_divide(above, below)
    return _element(above, below)


def _truncate(above: Dim, below: int) -> Dim:
    if isinstance(above, int):
        return abs(above) // abs(below) * (1 if (above < 0) == (below < 0) else -1)
    is_size = dims.is_at_least(above, 0, smallest=1 << 16)
    return dims.floor_divide(above, below) if is_size else None


def _round(rounding: Callable[[float], int], element: Any) -> Any:
    if _are_numbers(element):
        return rounding(element)
    return (dims.floor_divide if rounding is math.floor else dims.ceil_divide)(*_ratio(element))


def _on_sizes(numeric: Callable[..., Any], symbolic: Callable[..., Dim], *elements: Any) -> Any:
    if _are_numbers(*elements):
        return numeric(*elements)
    ratios = [_ratio(each) for each in elements]
    is_whole = all(each.below == 1 for each in ratios)
    return symbolic(*(each.above for each in ratios)) if is_whole else None


def _remainder(first: Any, second: Any) -> Any:
    """Leave out negative numbers, on which frameworks disagree."""
    return first % second if first >= 0 and second > 0 else None


def _compare(test: Callable[[Any, Any], bool], first: Any, second: Any) -> bool | None:
    difference = _add(first, second, -1) if not _are_numbers(first, second) else None
    if difference is None:
        return test(first, second) if _are_numbers(first, second) else None
    above = _ratio(difference).above
    signs = {
        -1: not dims.is_at_least(above, 0),
        0: not (dims.is_at_least(above, 1) or dims.is_at_least(-1, above)),
        1: not dims.is_at_least(0, above),
    }
    outcomes = {test(sign, 0) for sign, is_possible in signs.items() if is_possible}
    return outcomes.pop() if len(outcomes) == 1 else None


def _logical(function: Callable[..., Any], *elements: Any) -> Any:
    return function(*map(bool, elements)) if _are_numbers(*elements) else None


_ASSOCIATIVE = ("add", "multiply", "maximum", "minimum")
FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "add": (_add, 2),
    "subtract": (partial(_add, sign=-1), 2),
    "multiply": (_multiply, 2),
    "divide": (_divide, 2),
    "floor_divide": (partial(_on_sizes, operator.floordiv, dims.floor_divide), 2),
    "remainder": (partial(_on_sizes, _remainder, dims.remainder), 2),
    "maximum": (partial(_on_sizes, max, dims.maximum), 2),
    "minimum": (partial(_on_sizes, min, dims.minimum), 2),
    "negate": (partial(_multiply, -1), 1),
    "abs": (partial(_on_sizes, abs, lambda dim: dims.maximum(dim, dims.subtract(0, dim))), 1),
    "floor": (partial(_round, math.floor), 1),
    "ceil": (partial(_round, math.ceil), 1),
    "equal": (partial(_compare, operator.eq), 2),
    "not_equal": (partial(_compare, operator.ne), 2),
    "less": (partial(_compare, operator.lt), 2),
    "less_equal": (partial(_compare, operator.le), 2),
    "greater": (partial(_compare, operator.gt), 2),
    "greater_equal": (partial(_compare, operator.ge), 2),
    "and": (partial(_logical, operator.and_), 2),
    "or": (partial(_logical, operator.or_), 2),
    "not": (partial(_logical, operator.not_), 1),
}
"""The arithmetic that is followed, each with its number of operands. `select` takes three."""
