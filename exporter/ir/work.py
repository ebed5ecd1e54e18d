"""What a node costs, in terms that need no knowledge of its op."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from exporter.ir.dims import evaluate, symbols
from exporter.ir.tensors import Shape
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

BATCH = "batch"
"""The name for the first axis of an input, where that is unknown. A formula may use it."""

COSTLIEST_BRANCH = (
    "Multiply-accumulates count only the costliest branch of each choice: an upper bound."
)

TERM = re.compile(r"(in|out)(\d{1,9})(?:\[(-?\d{1,9})\]|\[(-?\d{1,9})?:(-?\d{1,9})?\])?")


@dataclass(frozen=True, slots=True)
class Work:
    """How to count one node. Without one, only an op of a `MULTIPLYING` kind is left out."""

    macs: Formula | None = None
    """The multiply-accumulates of one run."""
    uncounted: str | None = None
    """Why there is no formula, for an op that may multiply."""
    trips: Formula | None = None
    """How often a caller runs its `BODY`, where that is known."""
    elements: Formula | None = None
    """The size of the first output, where its shape hides that: by an unknown axis, or padding."""
    stores: NodeKind | None = None
    """What a constant counts as, in a format that keeps weights as constants."""
    resizes: bool = False
    """Whether an output's unknown axis may not be as long as that of an operand."""
    hidden_weights: str | None = None
    """Why weights that the op reads are not among the graph's parameters."""
    precision: str | None = None
    """The dtype in which the op multiplies, where those of its operands do not tell."""
    note: str | None = None
    """What a summary must say of how the node is counted, as a sentence."""


def evaluate_formula(
    formula: Formula, operands: Sequence[Shape], outputs: Sequence[Shape], batch: int | None = None
) -> int | frozenset[str]:
    """Return a formula's value for these shapes or else the symbols that it lacks, if any."""
    unbound: set[str] = set()

    def size(name: str) -> int | None:
        if not (term := TERM.fullmatch(name)):
            return batch if name == BATCH else None
        shapes, port = operands if term[1] == "in" else outputs, int(term[2])
        sizes = selected(term, shapes[port]) if port < len(shapes) else None
        if sizes is None or None in sizes:
            return None
        unbound.update(*(symbols(each) or [each] for each in sizes if isinstance(each, str)))
        return math.prod(each for each in sizes if isinstance(each, int))

    result = evaluate(formula, size)
    if unbound and result is not None:
        return frozenset(unbound)
    return result if isinstance(result, int) and result >= 0 else frozenset()


def selected(term: re.Match[str], shape: Shape) -> Shape:
    """Return the sizes that a term takes from its tensor's shape, if that has them."""
    axis, start, stop = (None if each is None else int(each) for each in term.groups()[2:])
    if shape is None or axis is None:
        return shape and shape[start:stop]
    return (shape[axis],) if -len(shape) <= axis < len(shape) else None
