"""The formula of an Einstein sum."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

from exporter.ir import Dim, Node
from exporter.ir.work import Formula
from exporter.readers.toolkit.work.kinds import FREE

_MOST_SEARCHED = 4
"""More operands than this are multiplied from left to right."""
_MOST_OPERANDS = 64

_Labels = frozenset[str]


def einsum(node: Node, equation: object, operands: Sequence[int] | None = None) -> Formula:
    """Count the operands' products, two at a time in the cheapest order, as libraries do."""
    text = equation.decode() if isinstance(equation, bytes) else str(equation)
    given, arrow, result = text.replace(" ", "").partition("->")
    indices = range(len(node.inputs)) if operands is None else operands
    if len(indices) > _MOST_OPERANDS:
        raise ValueError("too many operands")
    terms: list[_Labels] = []
    axes: dict[str, tuple[int, str]] = {}
    for index, term in zip(indices, given.split(","), strict=True):
        value = node.inputs[index]
        if value is None or value.shape is None:
            return f"in{index}"  # Which is unknown, and is reported as that.
        labels = _labels(term, len(value.shape))
        for axis, (label, dim) in enumerate(zip(labels, value.shape, strict=True)):
            candidate = _doubt(dim), f"in{index}[{axis}]"
            axes[label] = min(axes.get(label, candidate), candidate)
        terms.append(frozenset(labels))
    named = result if arrow else [label for label in given if given.count(label) == 1]
    kept = frozenset(label for label in axes if label in named or label.startswith("."))
    if arrow and "..." not in result:
        kept = frozenset(result)
    orders = {
        " + ".join(" * ".join(axes[label][1] for label in sorted(step)) for step in steps) or FREE
        for steps in _orders(terms, kept, search=len(terms) <= _MOST_SEARCHED)
    }
    return f"min({', '.join(sorted(orders))})" if len(orders) > 1 else orders.pop()


def _labels(term: str, rank: int) -> list[str]:
    """Label each axis. Those of an ellipsis are numbered from the right, as they broadcast."""
    before, ellipsis, after = term.partition("...")
    hidden = rank - len(before) - len(after) if ellipsis else 0
    return [*before, *(f".{number}" for number in range(hidden, 0, -1)), *after]


def _doubt(dim: Dim) -> int:
    """Rank the sizes that operands give one label. A 1 may be broadcast."""
    return 3 if dim == 1 else 2 if dim is None else int(isinstance(dim, str))


def _orders(terms: list[_Labels], kept: _Labels, search: bool) -> Iterator[list[_Labels]]:
    """Yield, for each order, the labels of each product that sums over an axis."""
    if len(terms) < 2:
        yield []
        return
    pairs = list(combinations(range(len(terms)), 2)) if search else [(0, 1)]
    # A pair that shares nothing makes an outer product: free here, but never the way it is done.
    for first, second in [(a, b) for a, b in pairs if terms[a] & terms[b]] or pairs[:1]:
        rest = [term for index, term in enumerate(terms) if index not in (first, second)]
        shared = terms[first] & terms[second]
        product = (terms[first] | terms[second]) & kept.union(*rest)
        step = [product | shared] if shared - product else []
        for steps in _orders([product, *rest], kept, search):
            yield step + steps
