"""What is known of a tensor: its shape, its dtype and, for a small constant, its values."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from exporter.ir.dims import Dim, is_unknown, symbols

Shape: TypeAlias = tuple[Dim, ...] | None
"""`None` is an unknown rank; `()` is a scalar. No size is negative."""

Scalar: TypeAlias = bool | int | float | complex | str | bytes

PREVIEW_ELEMENTS = 32
"""A constant keeps its values only when it has at most this many."""
MOST_FOLLOWED = 128
"""While shapes are worked out, the elements of tensors up to this size are followed."""
HIGHEST_RANK = 64

_LONGEST_LABEL = 24


@dataclass(frozen=True, slots=True)
class Tensor:
    """A constant. `values` holds every element in row-major order, or `None` when left out."""

    dtype: str | None
    shape: Shape
    values: tuple[Scalar, ...] | None = None


def shape_of(dims: Iterable[Dim] | None) -> Shape:
    """Return a shape from a framework's dimensions, where a negative size means unknown."""
    if dims is None:
        return None
    return tuple(None if isinstance(dim, int) and dim < 0 else dim for dim in dims)


def element_count(shape: Shape) -> int | None:
    """Return the number of elements, or `None` unless every dimension is a number."""
    if shape is None:
        return None
    sizes = [dim for dim in shape if isinstance(dim, int)]
    return math.prod(sizes) if len(sizes) == len(shape) else None


def without_anonymous(shape: Shape) -> Shape:
    """Return a shape in which sizes that depend on anonymous symbols are unknown."""
    if shape is None or not any(map(is_unknown, shape)):
        return shape
    return tuple(None if is_unknown(size) else size for size in shape)


def is_small(shape: Shape) -> bool:
    """Tell whether a constant of this shape keeps its values."""
    count = element_count(shape)
    return count is not None and count <= PREVIEW_ELEMENTS


def format_shape(shape: Shape) -> str:
    """Spell a shape for people: `1x3x?`, `[batch, 3]`, `scalar`, or `?` for an unknown rank."""
    if shape is None:
        return "?"
    if any(isinstance(dim, str) for dim in shape) or shape == (None,):
        return f"[{', '.join(map(format_dim, shape))}]"
    return "x".join(map(format_dim, shape)) or "scalar"


def format_dim(dim: Dim) -> str:
    """Spell a size for people. Long arithmetic shows only what it depends on: `f(height)`."""
    if isinstance(dim, str) and len(dim) > _LONGEST_LABEL:
        brief = f"f({', '.join(sorted(symbols(dim)))})"
        return brief if len(dim) > len(brief) + _LONGEST_LABEL // 2 else dim
    return "?" if dim is None else str(dim)
