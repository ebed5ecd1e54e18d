"""What a node costs, in terms that need no knowledge of its op."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from exporter.ir.vocabulary import Category, NodeKind

MULTIPLYING = frozenset(
    {Category.MATMUL, Category.CONVOLUTION, Category.ATTENTION, Category.RECURRENT, Category.EINSUM}
)
"""The kinds of op whose multiply-accumulates are counted."""

Formula: TypeAlias = str
"""Whole-number arithmetic on a node's shapes, so that symbols can be bound afterwards.

`in1` is the number of elements of operand 1, and `out0` that of output 0. An index or a slice
takes only some axes. A product of matrices is `out0 * in0[-1]`.
"""


@dataclass(frozen=True, slots=True)
class Work:
    """How to count one node. Without one, only an op of a `MULTIPLYING` kind is left out."""

    macs: Formula | None = None
    """The multiply-accumulates of one run."""
    uncounted: str | None = None
    """Why there is no formula, for an op that may multiply."""
    trips: Formula | None = None
    """How often a holder runs its `BODY`, where that is known."""
    elements: Formula | None = None
    """The size of the first output, where its shape hides that: by an unknown axis, or padding."""
    stores: NodeKind | None = None
    """What a constant counts as, in a format that keeps weights as constants."""
    resizes: bool = False
    """Whether an output's unknown axis may not be as long as that of an operand."""
    hidden_weights: str | None = None
    """Why weights that the op reads are not among the graph's parameters."""
