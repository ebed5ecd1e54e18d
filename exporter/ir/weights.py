"""The values of a model's weights, which are read in pieces and never kept in a graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias


class Weight(NamedTuple):
    """One stored tensor."""

    dtype: str
    shape: tuple[int, ...]
    read: Callable[[int, int], Any]
    """Returns the elements from a start up to an end, in row-major order, as a NumPy vector."""


Weights: TypeAlias = dict[str, Weight]
"""By the names that the model gives them. Tied weights are the same `Weight` under each name."""
