"""The multiply-accumulates of one step of the backward pass.

The gradient of either factor of a product costs as much as the product. What a fused kernel or a
checkpoint computes a second time is not counted.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch

from exporter.ir import Category, Node, Shape, Work
from exporter.ir.work import evaluate_formula
from exporter.ops import Op
from exporter.readers.aten.ops.table import TABLE

_Sizes = tuple[int, ...]


class Derivative(NamedTuple):
    """What is known of one of autograd's functions."""

    gradient: Shape
    """That of its op's first result."""
    wanted: Sequence[Shape | bool]
    """For each operand, the shape of its gradient, or `False` if it gets none."""
    saved: Mapping[str, torch.Tensor]
    forward: Node | None


def backward_work(op: str, derivative: Derivative) -> Work | None:
    """Return how to count the derivative of a product, if it is one that we can."""
    name = re.sub(r"Backward\d+$", "", op)
    rule = _attention if name.startswith("ScaledDotProduct") else _RULES.get(name)
    try:
        return Work(str(rule(derivative))) if rule and name != op else None
    except (ValueError, KeyError):  # A size is unknown, or autograd has not saved a tensor.
        return None


def _sizes(shape: Shape | bool) -> _Sizes:
    if not isinstance(shape, tuple) or not all(isinstance(each, int) for each in shape):
        raise ValueError("a size is not known")
    return tuple(int(each or 0) for each in shape)


def _forward_macs(derivative: Derivative, category: Category) -> int:
    node = derivative.forward
    if node is None or (kind := TABLE.kind_of(node)).category is not category:
        raise ValueError("the product is a part of another op")
    work = node.work or kind.work(Op(node, TABLE))
    shapes = (
        [each.shape if each else None for each in node.inputs],
        [each.shape for each in node.outputs],
    )
    if not (work and work.macs and isinstance(count := evaluate_formula(work.macs, *shapes), int)):
        raise ValueError("the product has no count")
    return count


def _matrices(derivative: Derivative) -> int:
    """Count a product of the last two operands. A vector on the right is one column."""
    gradient = _sizes(derivative.gradient)
    rows, columns = gradient[-2:] if len(gradient) > 1 else (math.prod(gradient), 1)
    factors = zip(derivative.wanted[-2:], (columns, rows), strict=True)
    return sum(math.prod(_sizes(shape)) * length for shape, length in factors if shape is not False)


def _like_forward(category: Category) -> Callable[[Derivative], int]:
    def count(derivative: Derivative) -> int:
        factors = sum(each is not False for each in derivative.wanted[:2])
        return factors * _forward_macs(derivative, category)

    return count


def _attention(derivative: Derivative) -> int:
    """Count a fused kernel, which gives the gradients of both factors of both its products."""
    forward = derivative.forward
    if forward and forward.op.strip("_").startswith("scaled_dot_product"):
        return 2 * _forward_macs(derivative, Category.ATTENTION)
    query, key = derivative.saved["query"], derivative.saved["key"]
    return int(2 * (query.numel() + math.prod(_sizes(derivative.gradient))) * key.shape[-2])


def _lstm_layer(derivative: Derivative) -> int:
    saved, (data, of_data, of_state, *_) = derivative.saved, derivative.wanted
    from_data = saved["weight0"].numel() * ((data is not False) + (of_data is not False))
    from_state = saved["weight1"].numel() * (1 + (of_state is not False))
    return int(math.prod(saved["input"].shape[:-1]) * (from_data + from_state))


_RULES: dict[str, Callable[[Derivative], int]] = {
    **dict.fromkeys(("Mm", "Addmm", "Bmm", "Baddbmm", "Addbmm", "Mv", "Addmv", "Dot"), _matrices),
    "Convolution": _like_forward(Category.CONVOLUTION),
    "GroupedMm": _like_forward(Category.MATMUL),
    "MkldnnRnnLayer": _lstm_layer,
}
