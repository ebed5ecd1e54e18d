"""Tells the numbers in attributes that may be weights or data from those that are settings.

Frozen models and closures keep weights as constants, and few formats say which those are. So a
number counts as learned unless it is clearly a setting. `docs/internals/stored-format.md` has the
rules, on which a diff against a log relies.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

from exporter.ir.algorithms import reached_from
from exporter.ir.attrs import Attr
from exporter.ir.dtypes import is_quantised
from exporter.ir.graph import Graph, Node
from exporter.ir.tensors import Tensor
from exporter.ir.vocabulary import Category, NodeKind
from exporter.ir.work import MULTIPLYING

_FLOAT32_ERROR = 2.0**-23
_PREPARING = (Category.MOVEMENT, Category.ELEMENTWISE)


def without_learned_numbers(
    graph: Graph, *, keeps_measured: bool = True
) -> dict[Node, dict[str, Attr]]:
    """Return the attributes of each node that holds such numbers, with only the type of those.

    Of a node that has statistics, the user has asked for values.
    """
    holders = [node for node in graph.walk() if any(map(_holds_numbers, node.attrs.values()))]
    if not holders:
        return {}
    weighed = reached_from(_weighed(graph), _prepared_from)
    settings = _only_settings(graph)
    found = {}
    for node in holders:
        if keeps_measured and any(value.statistics for value in node.outputs):
            continue
        has_axes = any(value.shape for value in node.outputs)
        is_weight = node.kind.is_weight or bool(node.work and node.work.stores)
        is_weight |= node.kind.is_stored and has_axes and node in weighed
        is_data = is_literal(node) and node not in settings
        attrs = {key: _typed(attr, is_weight, is_data) for key, attr in node.attrs.items()}
        if attrs != node.attrs:
            found[node] = attrs
    return found


def is_literal(node: Node) -> bool:
    """Tell a constant, and an op that makes a tensor from its attributes and from constants."""
    sources = node.producers() if node.kind is NodeKind.OP else [node]
    return all(each.kind is NodeKind.CONSTANT for each in sources)


def _holds_numbers(attr: Attr) -> bool:
    if type(attr) is tuple:
        return float in map(type, attr) or (bool(attr) and _holds_numbers(attr[0]))
    return type(attr) is Tensor and bool(attr.values)


def _typed(attr: Attr, is_weight: bool, is_data: bool) -> Attr:
    """Return an attribute, or only its type if its numbers may be learned."""
    if isinstance(attr, tuple) and _holds_numbers(attr):
        if float not in map(type, attr):
            return tuple(_typed(each, is_weight, is_data) for each in attr)
        is_setting = all(_is_handwritten(each, 4) for each in attr)
        is_learned = is_weight or (is_data and len(attr) > 1) or not is_setting
        return Tensor("float", (len(attr),)) if is_learned else attr
    if not (isinstance(attr, Tensor) and attr.values) or isinstance(attr.values[0], str | bytes):
        return attr
    is_real = any(isinstance(each, float | complex) for each in attr.values)
    is_array = len(attr.values) > 1 and is_data and (is_real or is_quantised(attr.dtype))
    is_setting = all(_is_handwritten(each, 4 if attr.shape else 5) for each in attr.values)
    return attr if is_setting and not (is_weight or is_array) else Tensor(attr.dtype, attr.shape)


@lru_cache(maxsize=4096)
def _is_handwritten(number: Attr, digits: int) -> bool:
    """Tell a number of few digits, such as 1e-5, and the likes of 1/255 and sqrt(2/pi).

    One that training has found needs all the digits of a `float32`.
    """
    if isinstance(number, complex):
        return _is_handwritten(number.real, digits) and _is_handwritten(number.imag, digits)
    if not (isinstance(number, float) and 1e-30 < abs(number) < 1e30):
        return True
    square = number * number
    formulas = (1 / number, square, 1 / square, square * math.pi, number / math.pi)
    is_decimal = number == float(f"{number:.6g}") and not (number * 2**30).is_integer()
    return (
        is_decimal  # It has never been a `float32`.
        or abs(math.frexp(number)[0]) == 0.5
        or _has_digits(number, digits)
        or any(_has_digits(each, 3) for each in formulas)
    )


def _has_digits(number: float, digits: int) -> bool:
    return math.isclose(number, float(f"{number:.{digits}g}"), rel_tol=2 * _FLOAT32_ERROR)


def _weighed(graph: Graph) -> Iterator[Node]:
    """Yield what gives a product its weights and its bias, but not its strides."""
    for node in graph.walk():
        operands = [value for value in node.inputs if value]
        if node.category in MULTIPLYING:
            has_quantised = any(is_quantised(value.dtype) for value in operands)
            yield from (x.producer for x in operands if has_quantised or "float" in (x.dtype or ""))
        elif node.category is Category.ELEMENTWISE and any(
            x.producer.category in MULTIPLYING and x.dtype == "int32" for x in operands
        ):
            yield from node.producers()


def _prepared_from(node: Node) -> list[Node]:
    return [value.producer for value in node.inputs[:1] if value and node.category in _PREPARING]


def _only_settings(graph: Graph) -> set[Node]:
    """Return the vectors that only say how to move a tensor, such as the scales of a resize."""
    settings, data = set[Node](), set[Node]()
    for node in graph.walk():
        first, *others = node.inputs or [None]
        is_moved = node.category is Category.MOVEMENT and first and len(first.shape or (0, 0)) > 1
        for value in filter(None, (first, *others)):
            is_setting = is_moved and value is not first and len(value.shape or ()) == 1
            (settings if is_setting else data).add(value.producer)
    return settings - data
