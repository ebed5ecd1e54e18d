"""What every kind of op can say of a node, and the kinds for ops that fit no other."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import lru_cache
from typing import Any, ClassVar, TypeVar, dataclass_transform

from exporter.ir import Category, DTypeAttr, Formula, Node, Shape, Tensor, Work, dims
from exporter.ir.tensors import HIGHEST_RANK, element_count
from exporter.ops import elements
from exporter.ops.op import Op, Operand, Setting

K = TypeVar("K")


UNSTATED = ""
"""The `dtype` of a kind whose outputs need not have that of the data."""

_settings = dataclass(eq=False, repr=False, match_args=False)  # Less to make, for a quick import.


@dataclass_transform(eq_default=False)
class _Kind:
    def __init_subclass__(cls, **defaults: Any) -> None:
        """Make a kind's fields its settings. Keywords of the class replace common defaults."""
        for name, default in defaults.items():
            cls.__annotations__[name] = "Any"
            setattr(cls, name, field(default=default, kw_only=True))
        _settings(cls)


class OpKind(_Kind):
    """The base of all kinds. Each adds a shape rule, a cost or both.

    A format that states its shapes may leave out the settings that only the shape rule needs.
    Those sizes are then unknown, never guessed.
    """

    _: KW_ONLY
    category: Category = Category.OTHER
    data: Setting[Operand] = 0
    """The main operand."""
    dtype: Setting[str | Sequence[str | None] | None] = None
    """That of the outputs, or one for each. Without it, the kind's own rule holds."""
    shapes: Callable[[Op], Sequence[Shape]] | None = None
    """A rule in the place of the kind's own, for outputs that only one format has."""
    weights: Callable[[Op], Mapping[Operand, Shape]] | None = None
    """Likewise for the shapes of weights, in a format that does not store them."""
    settings: Sequence[Operand] = ()
    """The operands that are never learned, such as a quantiser's scale or the bounds of a clip."""
    statistics: Sequence[Setting[Operand]] = ()
    """The operands that are running statistics, or an optimizer's state."""
    packed: Callable[[Op], Mapping[Operand, int]] | None = None
    """How many values each weight holds that has several in one stored element."""
    precision: Setting[str | None] = None
    """The dtype in which it multiplies, where it quantises its operands itself."""
    keeps_axes: bool = False
    """Whether an output's unknown axis is as long as an operand's, where no rule tells."""

    keeps_elements: ClassVar[bool] = False
    """Whether the output has the elements of `data`, in some shape and order."""

    def __repr__(self) -> str:
        own = ((each, getattr(self, each.name)) for each in fields(self))
        given = (f"{each.name}={value!r}" for each, value in own if value != each.default)
        return f"{type(self).__name__}({', '.join(given)})"

    def output_shapes(self, op: Op) -> Sequence[Shape]:
        """Return the shapes of the first outputs."""
        return ()

    def output_dtype(self, op: Op) -> str | None:
        """Return the dtype of the outputs."""
        return op.tensor(self.data).dtype

    def output_values(self, op: Op, shapes: Sequence[Shape]) -> Sequence[Sequence[Any]]:
        """Return the elements of small outputs, so that arithmetic on shapes can be followed."""
        return ()

    def weight_shapes(self, op: Op) -> Mapping[Operand, Shape]:
        """Return the shapes that the settings and the data demand of the weights."""
        return {}

    def macs(self, op: Op) -> Formula | None:
        """Return the multiply-accumulates of one run, or `None` for an op that has none."""
        return None

    def work(self, op: Op) -> Work | None:
        """Return how a summary is to count the node."""
        if (formula := self.macs(op)) is None:
            return None
        if "{" in formula:
            formula = re.sub(r"{(.*?)}", lambda name: op.formula_name(name[1]), formula)
        return _amended(None, macs=formula, precision=op.get(self.precision))

    def known_shapes(self, op: Op) -> list[Shape]:
        """Return the shapes by the table's rule or the kind's own, or none if that does not fit."""
        try:
            return list(map(_checked, (self.shapes or self.output_shapes)(op)))
        except ValueError:
            return []

    def infer(self, op: Op) -> list[Tensor]:
        """Return what is known of each output. Where a rule does not fit the node, that is less."""
        count, shapes = len(op.node.outputs), self.known_shapes(op)
        dtypes: Sequence[str | None] = ()
        with suppress(ValueError):
            dtypes = self._dtypes(op, count)
        found = zip(op.node.outputs, _padded(dtypes, count), _padded(shapes, count), strict=True)
        results = [Tensor(dtype or value.dtype, shape) for value, dtype, shape in found]
        if results and all(map(elements.is_followed, results)):
            with suppress(ValueError):
                for port, values in enumerate(self.output_values(op, shapes)[:count]):
                    result = results[port]
                    if len(values) == element_count(result.shape):
                        stored = tuple(elements.stored(each, result.dtype) for each in values)
                        results[port] = Tensor(result.dtype, result.shape, stored)
        return results

    def _dtypes(self, op: Op, count: int) -> list[str | None]:
        given = op.get(self.dtype)
        names = []
        for each in given if isinstance(given, tuple | list) else [given] * count:
            name = each.dtype if isinstance(each, DTypeAttr) else each
            names.append(self.output_dtype(op) if name is None else op.text(name) or None)
        return names


class Other(OpKind, dtype=UNSTATED):
    """Multiplies nothing. Its outputs are unknown, unless it is given `shapes` and a `dtype`."""


class Product(OpKind, category=Category.MATMUL, keeps_axes=True):
    """Multiplies in a way that only one format has. In the formula, `{name}` is a named operand."""

    formula: Setting[Formula]

    def macs(self, op: Op) -> Formula:
        """Return the format's own formula."""
        return op.text(self.formula)


class Uncounted(Other):
    """An op that multiplies, but for which we have no formula. Totals leave it out, and say so."""

    reason: str = "{op} has no formula"
    hidden_weights: str | None = None
    """Why its weights are missing from the graph too, if they are."""

    def work(self, op: Op) -> Work:
        """Give the reason."""
        return uncounted(self.reason.format(op=op.node.op), self.hidden_weights)


def uncounted(reason: str, hidden_weights: str | None = None) -> Work:
    """Return the work of an op that is left out of the total."""
    return _amended(None, uncounted=reason, hidden_weights=hidden_weights)


def amend(node: Node, **changes: Any) -> None:
    """Change some fields of a node's work."""
    node.work = _amended(node.work, **changes)


@lru_cache(maxsize=4096)  # Many nodes have the same work.
def _amended(work: Work | None, **changes: Any) -> Work:
    return replace(work or Work(), **changes)


def _checked(shape: Shape) -> Shape:
    if shape is None or len(shape) > HIGHEST_RANK:
        return None
    return tuple(map(dims.as_size, shape))


def _padded(items: Sequence[K | None], count: int) -> list[K | None]:
    return [*items[:count], *[None] * (count - len(items))]
