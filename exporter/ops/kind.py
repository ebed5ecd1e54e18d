"""What every kind of op can say of a node, and the kinds for ops that fit no other."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, ClassVar, TypeVar, dataclass_transform

from exporter.ir import Category, DTypeAttr, Shape, Tensor, Work, dims
from exporter.ir.tensors import element_count
from exporter.ir.work import Formula
from exporter.ops import elements
from exporter.ops.op import HIGHEST_RANK, MISFITS, Op, Operand, Setting

K = TypeVar("K")


@dataclass_transform(eq_default=False)
def kind(cls: type[K]) -> type[K]:
    """Make a dataclass with only a constructor, which keeps the import quick."""
    return dataclass(eq=False, repr=False, match_args=False)(cls)


@kind
class OpKind:
    """The base of all kinds. Each adds a shape rule, a cost or both.

    A setting that only the shape rule needs may
    be left out by a format that states its shapes: those sizes are then unknown, never guessed.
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
    statistics: Sequence[Operand] = ()
    """The operands that are running statistics."""
    packed: Callable[[Op], Mapping[Operand, int]] | None = None
    """How many values each weight holds that has several in one stored element."""
    keeps_axes: bool = False
    """Whether an output's unknown axis is as long as an operand's, whatever the settings."""

    keeps_elements: ClassVar[bool] = False
    """Whether the output has the elements of `data`, in some shape and order."""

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
        formula = self.macs(op)
        return None if formula is None else _counted(formula, op.node.input_names)

    def infer(self, op: Op) -> list[Tensor]:
        """Return what is known of each output. Where a rule does not fit the node, that is less."""
        count = len(op.node.outputs)
        shapes: Sequence[Shape] = ()
        dtypes: Sequence[str | None] = ()
        with suppress(*MISFITS):
            shapes = [_checked(each) for each in (self.shapes or self.output_shapes)(op)]
        with suppress(*MISFITS):
            dtypes = self._dtypes(op, count)
        results = [
            Tensor(dtype, shape)
            for dtype, shape in zip(_padded(dtypes, count), _padded(shapes, count), strict=True)
        ]
        if results and all(map(elements.is_followed, results)):
            with suppress(*MISFITS):
                for port, values in enumerate(self.output_values(op, shapes)):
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
            names.append(self.output_dtype(op) if name is None else op.text(name))
        return names


@kind
class Other(OpKind):
    """Multiplies nothing. Its outputs are unknown, unless it is given `shapes` and a `dtype`."""

    def output_dtype(self, op: Op) -> str | None:
        """Leave the dtype to the table."""
        return None


@kind
class Product(OpKind):
    """Multiplies in a way that only one format has. In the formula, `{name}` is a named operand."""

    formula: Setting[Formula]
    _: KW_ONLY
    category: Category = Category.MATMUL
    keeps_axes: bool = True

    def macs(self, op: Op) -> Formula:
        """Return the format's own formula."""
        return op.text(self.formula)


@kind
class Uncounted(Other):
    """An op that multiplies, but for which we have no formula. Totals leave it out, and say so."""

    reason: str = "{op} has no formula"
    hidden_weights: str | None = None
    """Why its weights are missing from the graph too, if they are."""

    def work(self, op: Op) -> Work:
        """Give the reason."""
        return uncounted(self.reason.format(op=op.node.op), self.hidden_weights)


@lru_cache(maxsize=1024)
def uncounted(reason: str, hidden_weights: str | None = None) -> Work:
    """Return the work of an op that is left out of the total."""
    return Work(uncounted=reason, hidden_weights=hidden_weights)


@lru_cache(maxsize=4096)
def _counted(formula: Formula, names: tuple[str, ...]) -> Work:
    return Work(formula.format_map({name: f"in{index}" for index, name in enumerate(names)}))


def _checked(shape: Shape) -> Shape:
    if shape is None or len(shape) > HIGHEST_RANK:
        return None
    return tuple(map(dims.as_size, shape))


def _padded(items: Sequence[K | None], count: int) -> list[K | None]:
    return [*items[:count], *[None] * (count - len(items))]
