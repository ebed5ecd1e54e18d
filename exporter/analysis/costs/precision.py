"""Multiply-accumulates by the dtype that they are done in."""

from __future__ import annotations

import re
from collections import Counter

from exporter.analysis.costs.counting import Costs
from exporter.ir import Category, Node, NodeKind, Value
from exporter.ir.dtypes import is_quantised

_LONGEST_CHAIN = 4


def macs_by_dtype(costs: Costs) -> dict[str, int]:
    """Return the counted multiply-accumulates of each dtype, the most first."""
    counts: Counter[str] = Counter()
    for node, cost in costs.of.items():
        if cost.macs:
            counts[product_dtype(node) or "unknown"] += cost.macs
    return dict(counts.most_common())


def product_dtype(node: Node) -> str | None:
    """Return the dtype in which an op multiplies."""
    return (node.work and node.work.precision) or _dtype(node)


def _dtype(node: Node) -> str | None:
    """Go by the result, which autocast sets. Narrow factors may have a wider one, so by them."""
    factors = [each for each in node.inputs if each][:2]
    if factors and is_quantised(factors[0].dtype):
        return _plain(factors[0].dtype)
    restored = list(map(_before_dequantising, factors))
    if len(restored) == 2 and restored[0] and restored[1]:
        return _plain(restored[0].dtype)
    result = node.outputs[0].dtype if node.outputs else None
    if result == "float32" and {each.dtype for each in factors} in ({"bfloat16"}, {"float16"}):
        return factors[0].dtype
    return result


def _before_dequantising(value: Value) -> Value | None:
    """Return what a float was restored from, as in ONNX's QDQ form, which runtimes fuse."""
    for _ in range(_LONGEST_CHAIN):
        node = value.producer
        if node.kind is not NodeKind.OP or not node.inputs or not (operand := node.inputs[0]):
            break
        if is_quantised(operand.dtype):
            return operand
        if node.category is not Category.MOVEMENT:
            break
        value = operand
    return None


def _plain(dtype: str | None) -> str:
    """Signed or not, eight bits cost the same."""
    return re.sub(r"^q?u?int", "int", dtype or "")
