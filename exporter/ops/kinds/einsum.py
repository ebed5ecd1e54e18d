"""Einstein sums."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY
from itertools import combinations
from typing import NamedTuple

from exporter.ir import Category, Dim, Formula, Shape, dims
from exporter.ops.kind import OpKind
from exporter.ops.op import Op, Operand, Setting

_MOST_SEARCHED = 4
"""More operands than this are multiplied from left to right."""
_MOST_OPERANDS = 64

_Labels = frozenset[str]


class _Axis(NamedTuple):
    size: Dim
    term: Formula


class Einsum(OpKind, category=Category.EINSUM, keeps_axes=True):
    """A sum of products that an equation describes, such as `bij,bjk->bik`."""

    equation: Setting[str]
    operands: Setting[Sequence[Operand]] | None = None
    """Those that the equation is about, if not all."""
    _: KW_ONLY
    reorders: Setting[bool] = True
    """Whether the cheapest order is looked for. If not, it goes from left to right."""

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Give each label of the result its size."""
        _, axes, result = self._parse(op)
        return [tuple(axes[label].size for label in result)]

    def macs(self, op: Op) -> Formula:
        """Count the operands' products, two at a time."""
        for each in self._operands(op):
            if op.rank(each) is None:
                return op.formula_name(each)  # Which is unknown, and is reported as that.
        terms, axes, result = self._parse(op)
        search = len(terms) <= _MOST_SEARCHED and op.get(self.reorders)
        orders = {
            " + ".join(" * ".join(axes[label].term for label in sorted(step)) for step in steps)
            or "0"
            for steps in _orders(terms, frozenset(result), search)
        }
        return f"min({', '.join(sorted(orders))})" if len(orders) > 1 else orders.pop()

    def _operands(self, op: Op) -> Sequence[Operand]:
        operands = op.given() if self.operands is None else op.listed(self.operands)
        if len(operands) > _MOST_OPERANDS:
            raise ValueError("too many operands")
        return operands

    def _parse(self, op: Op) -> tuple[list[_Labels], dict[str, _Axis], list[str]]:
        """Return each operand's labels, the axis that best tells each label, and the result."""
        given, arrow, result = op.text(self.equation).replace(" ", "").partition("->")
        terms: list[_Labels] = []
        axes: dict[str, _Axis] = {}
        for each, term in zip(self._operands(op), given.split(","), strict=True):
            shape = op.shape(each)
            labels = _labels(term, len(shape))
            for axis, (label, size) in enumerate(zip(labels, shape, strict=True)):
                if label not in axes or _doubt(size) < _doubt(axes[label].size):
                    axes[label] = _Axis(size, f"{op.formula_name(each)}[{axis}]")
            terms.append(frozenset(labels))
        hidden = sum(label.startswith(".") for label in axes)
        if not arrow:
            result = "..." + "".join(sorted(x for x in axes if given.count(x) == 1))
        return terms, axes, _labels(result, len(result) - len("...") + hidden)


def _labels(term: str, rank: int) -> list[str]:
    """Label each axis. Those of an ellipsis are numbered from the right, as they broadcast."""
    before, ellipsis, after = term.partition("...")
    hidden = rank - len(before) - len(after) if ellipsis else 0
    return [*before, *(f".{number}" for number in range(hidden, 0, -1)), *after]


def _doubt(dim: Dim) -> int:
    """Rank the sizes that operands give one label. A 1 may be broadcast."""
    return 3 if dim == 1 else 2 if dims.is_unknown(dim) else int(isinstance(dim, str))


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
