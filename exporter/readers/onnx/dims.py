"""Arithmetic on symbolic dimensions. A symbol stands for a size, so it is never negative.

A size that has no name gets a private symbol, which lets it cancel out of a later `Reshape`.
Private symbols hold a `?`, and are shown as unknown.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable

from exporter.ir import Dim, Shape

LARGEST_SIZE = (1 << 63) - 1
LARGEST_RANK = 64

_MOST_FACTORS = 8
_FREE = "?free"
_FACTOR = re.compile(r"\??[\w.]+")
# What onnx, PyTorch, onnxruntime and Paddle call a size that they do not know.
_GENERATED = re.compile(r"unk_+\d+|\w\S*_dim_\d+|.*_o\d+_+d\d+|.*DynamicDimension\.\d+|None|-\d+|")


def declared(symbol: str) -> Dim:
    """Return the dimension that a model's `dim_param` stands for."""
    if re.fullmatch(r"[0-9]{1,18}", symbol):
        return int(symbol)
    return None if "?" in symbol or _GENERATED.fullmatch(symbol) else symbol


def private(number: int, free: bool = False) -> str:
    """Return a private symbol. A `free` one is a size that the model's caller chooses."""
    return f"{_FREE if free else '?'}{number}"


def is_private(dim: Dim) -> bool:
    """Tell whether a dimension is shown as unknown."""
    return dim is None or (isinstance(dim, str) and "?" in dim)


def varies(dim: Dim) -> bool:
    """Tell whether a dimension is known not to be one fixed number."""
    return isinstance(dim, str) and (_FREE in dim or "?" not in dim)


def public(shape: Shape) -> Shape:
    """Return a shape without private symbols."""
    if shape is None or not any(map(is_private, shape)):
        return shape
    return tuple(None if is_private(dim) else dim for dim in shape)


def size(number: object) -> Dim:
    """Return a number or symbol as a dimension: unknown unless it can be a size."""
    is_size = type(number) is int and 0 <= number <= LARGEST_SIZE
    return number if isinstance(number, int | str) and (is_size or type(number) is str) else None


def quotient(above: Iterable[Dim], below: Iterable[Dim] = ()) -> Dim:
    """Return the product of some sizes over that of others, if it divides for all their values."""
    top, bottom = Counter(above), Counter(below)
    if None in top or None in bottom:
        return None
    top, bottom = top - bottom, bottom - top
    if not bottom and len(kept := [dim for dim in top.elements() if dim != 1]) == 1:
        return kept[0]
    (number, symbols), (divisor, divisors) = _factors(top), _factors(bottom)
    if number < 0 or divisor <= 0 or number % divisor or divisors - symbols:
        return None
    number, names = number // divisor, sorted((symbols - divisors).elements())
    if not names or not number:
        return size(number)
    if len(names) > _MOST_FACTORS or size(number) is None or not all(map(_FACTOR.fullmatch, names)):
        return None
    return "*".join(names if number == 1 else [str(number), *names])


def _factors(sizes: Counter[Dim]) -> tuple[int, Counter[str]]:
    numbers: list[int] = []
    symbols: Counter[str] = Counter()
    for dim in sizes.elements():
        if isinstance(dim, str):
            parts = dim.split("*")
            for part in parts if all(map(_FACTOR.fullmatch, parts)) else [dim]:
                if part.isdecimal() and len(part) < 20:
                    numbers.append(int(part))
                else:
                    symbols[part] += 1
        elif dim is not None:
            numbers.append(dim)
    return math.prod(numbers), symbols


def smaller(symbol: str, number: int) -> Dim:
    """Return the size of a slice that ends at a symbol, on an axis of a fixed size."""
    return f"min({symbol}, {number})" if number and len(symbol) < 100 else None


def broadcast(shapes: Iterable[Shape]) -> Shape:
    """Return the shape to which these broadcast. Raises `ValueError` if they cannot."""
    result: tuple[Dim, ...] = ()
    for shape in shapes:
        if shape is None:
            return None
        rank = max(len(result), len(shape))
        padded = ((1,) * (rank - len(each)) + each for each in (result, shape))
        result = tuple(map(_broadcast, *padded))
    return result


def _broadcast(first: Dim, second: Dim) -> Dim:
    if first == second or second == 1:
        return first
    if first == 1:
        return second
    if isinstance(first, int) and isinstance(second, int):
        raise ValueError(f"sizes {first} and {second} do not broadcast")
    for dim, other in ((first, second), (second, first)):
        if isinstance(dim, int) or (dim and str(other).startswith(f"min({dim}, ")):
            return dim
    return None
