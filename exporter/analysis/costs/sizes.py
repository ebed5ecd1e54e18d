"""Puts numbers to symbolic dimensions, and follows a batch that has no name through a graph."""

from __future__ import annotations

import math
import re
from collections import defaultdict, deque
from collections.abc import Mapping

from exporter.errors import UsageError
from exporter.ir import Category, Dim, Graph, Node, NodeKind, Shape, Value
from exporter.ir.dims import as_size, bind, symbols
from exporter.ir.work import BATCH, Formula, evaluate_formula

_BATCH_LIKE = re.compile(r".*batch.*|n|b|bs", re.IGNORECASE)
_GENERATED = re.compile(r"s\d+")
"""What an exporter calls a dimension, whatever name the user gave it."""
_WINDOWED = (Category.CONVOLUTION, Category.POOLING)
_PRODUCTS = (Category.MATMUL, Category.EINSUM, Category.EMBEDDING)


class Sizes:
    """The shapes of a flat graph, with all the numbers that can be put to them."""

    def __init__(self, dims: Mapping[str, int]) -> None:
        self.dims = dict(dims)
        self.assumed: list[str] = []
        """The batch dimensions that the user left open. They are 1, for figures per example."""
        self.names_batch = False
        """Whether some input's first axis is only taken to be the batch."""
        self._aliases: dict[str, int] = {}
        """The generated name of the batch, if it has one, with its size."""
        self._has_input = False
        self._bound: dict[Shape, Shape] = {}
        self._followed: dict[Value, int] = {}
        """The size of the one unknown axis of each tensor that the batch has reached."""
        self._counts: dict[tuple[object, ...], int | frozenset[str]] = {}

    def visit(self, node: Node) -> list[Value]:
        """Learn the sizes of a node's outputs, and return those that the batch now reaches."""
        if not node.inputs and node.kind is NodeKind.INPUT:
            return [value for value in node.outputs if self._add_input(value)]
        if not self._followed:
            return []
        reached = []
        for value in node.outputs:
            is_open = value not in self._followed and _has_one_unknown(value.shape)
            if is_open and (size := self._unknown_size(value)) is not None:
                self._followed[value] = size
                reached.append(value)
        return reached

    def visit_all(self, graph: Graph) -> None:
        """Visit a graph's nodes, in any order, until nothing more is learned."""
        for node in graph.inputs:
            self.visit(node)
        if not self._followed:
            return
        # Most graphs are in the order of their flow, and one pass leaves few nodes waiting.
        unsettled = [node for node in graph.nodes if len(self.visit(node)) < len(node.outputs)]
        unsettled = [n for n in unsettled if any(_has_one_unknown(v.shape) for v in n.outputs)]
        readers: defaultdict[Value | None, list[Node]] = defaultdict(list)
        for node in unsettled:
            for value in dict.fromkeys(node.inputs):
                readers[value].append(node)
        pending, queued = deque(unsettled), set(unsettled)
        while pending:
            queued.remove(node := pending.popleft())
            for value in self.visit(node):
                waiting = [each for each in readers[value] if each not in queued]
                pending += waiting
                queued.update(waiting)

    def shape(self, value: Value | None) -> Shape:
        """Return a value's shape, in which only unbound symbols remain."""
        if value is None:
            return None
        shape = value.shape
        if not self.dims or not shape:
            return shape
        if shape not in self._bound:
            sizes = self.dims | self._aliases
            self._bound[shape] = tuple([as_size(bind(dim, sizes)) for dim in shape])
        shape = self._bound[shape]
        if shape and value in self._followed:
            return tuple([self._followed[value] if dim is None else dim for dim in shape])
        return shape

    def count(self, formula: Formula, node: Node) -> int | frozenset[str]:
        """Return a formula's value or else the symbols that it lacks, which may be none."""
        shapes = tuple(map(self.shape, node.inputs)), tuple(map(self.shape, node.outputs))
        key = (formula, *shapes)
        if key not in self._counts:
            self._counts[key] = evaluate_formula(formula, *shapes, self.dims.get(BATCH))
        return self._counts[key]

    def _add_input(self, value: Value) -> bool:
        if not value.shape:
            return False
        first = value.shape[0]
        # A later input, such as a mask or positions, may well begin with the sequence.
        is_alias = not self._has_input and first not in self.dims and _is_generated(first)
        self._has_input = True
        if not (first is None or is_alias or _is_batch(first)):
            return False
        name = BATCH if first is None or is_alias else str(first)
        if name not in self.dims:
            self.dims[name] = 1
            self.assumed.append(name)
            self._bound.clear()
        if is_alias:
            self.names_batch, self._aliases[str(first)] = True, self.dims[BATCH]
            self._bound.clear()
        elif first is None:
            self.names_batch = True
            if _has_one_unknown(value.shape):
                self._followed[value] = self.dims[BATCH]
        return value in self._followed

    def _unknown_size(self, value: Value) -> int | None:
        """Return the size of an output's one unknown axis, if its op's operands settle that."""
        node = value.producer
        if node.work and node.work.elements and value.port == 0:
            elements = self.count(node.work.elements, node)
            others = [dim for dim in self.shape(value) or () if dim is not None]
            rest = math.prod(dim if isinstance(dim, int) else 0 for dim in others)
            if isinstance(elements, int):
                return elements // rest if rest and elements % rest == 0 else None
        reached = [each for each in node.inputs if each in self._followed and each]
        sizes = {self._followed[each] for each in reached}
        return sizes.pop() if len(sizes) == 1 and self._keeps_batch(value, reached) else None

    def _keeps_batch(self, value: Value, reached: list[Value]) -> bool:
        """Judge an output for which no rule gave a formula. In stored logs, most have none."""
        node = value.producer
        if node.work and node.work.resizes:
            return False
        if node.category in _WINDOWED:  # Windows slide along any axis but the first.
            return all(_axis(each) == 0 for each in (value, *reached))
        if node.category in _PRODUCTS:  # The axis may be that of any operand.
            return all(e in self._followed for e in node.inputs if e and None in (e.shape or ()))
        if node.category is Category.ATTENTION:  # Further outputs may be caches, which grow.
            return node.inputs[0] in reached and (value.port == 0 or _axis(value) == 0)
        if node.category is Category.OTHER:  # An op that selects by value gives indices.
            return not _is_integer(value) and all(_axis(each) == _axis(value) for each in reached)
        if node.category is Category.MOVEMENT:
            # An op that leaves all other axes alone, or has any number of indices, works on it.
            indices = (each for each in node.inputs if each and each not in self._followed)
            return all(each.shape != value.shape for each in reached) and not any(
                _is_integer(each) and None in (each.shape or ()) for each in indices
            )
        return True


def _is_batch(dim: Dim) -> bool:
    return isinstance(dim, str) and bool(_BATCH_LIKE.fullmatch(dim)) and symbols(dim) == {dim}


def _is_generated(dim: Dim) -> bool:
    return isinstance(dim, str) and bool(_GENERATED.fullmatch(dim))


def _has_one_unknown(shape: Shape) -> bool:
    return shape is not None and shape.count(None) == 1


def _axis(value: Value) -> int:
    return (value.shape or ()).index(None)


def _is_integer(value: Value) -> bool:
    return value.dtype in ("int32", "int64")


def check_names(graph: Graph, dims: Mapping[str, int], has_unnamed_batch: bool) -> None:
    """Refuse a name that the model lacks: the figures would not be for the size asked for."""
    shapes = {value.shape for node in graph.walk() for value in node.outputs}
    whole = {dim for shape in shapes for dim in shape or () if isinstance(dim, str)}
    names = set([BATCH] if has_unnamed_batch else []).union(*map(symbols, whole))
    names.update(graph.dims)
    for name, size in dims.items():
        if graph.dims.get(name, size) != size:
            raise UsageError(
                f"The graph was read with {name}={graph.dims[name]}. For another size, pass the "
                "model's folder."
            )
        if name not in names and name not in whole:
            remedy = (
                f"Its dimensions are: {', '.join(sorted(names)[:20])}."
                if names
                else "It names none: give it example inputs of that size, or export it with them."
            )
            raise UsageError(f"The model has no dimension {name!r}. {remedy}")
