"""The kinds of op that multiply. A reader maps each of its own ops to one, or to a sum of them.

A tensor is given as in a `Formula`, or as `{name}` for the operand of that name.
"""

from __future__ import annotations

from collections.abc import Iterable

from exporter.ir import Node
from exporter.ir.work import Formula

FREE = "0"
"""For an op that multiplies nothing, whatever its name or category suggests."""


def whole(setting: object) -> int:
    """Return a setting that goes into a formula. Raises `TypeError` unless it is a whole number."""
    if not isinstance(setting, int):
        raise TypeError("a setting is not a whole number")
    return setting


def dense(data: str = "in0") -> Formula:
    """Count a product in which each output element sums over the data's last axis."""
    return f"out0 * {data}[-1]"


def contraction(data: str, axes: Iterable[object]) -> Formula:
    """Count a product in which each output element sums over these axes of the data."""
    return " * ".join(["out0", *(f"{data}[{whole(axis)}]" for axis in axes)])


def matmul(node: Node, left: int = 0, right: int = 1) -> Formula:
    """Count a product of vectors or of stacks of matrices, transposed or not."""
    if rank(node, right) == 1:
        return dense(f"in{right}")
    if rank(node, left) == 1:
        return dense(f"in{left}")
    return f"out0[:-1] * in{right}[-2:]"


def convolution(kernel: str, filters_axis: int, features: str = "out0") -> Formula:
    """Count a convolution, grouped or not: each element of `features` meets one filter.

    For a transposed one, `features` is its input, and the axis is that of the input's channels.
    """
    return f"{features} * {kernel} // {kernel}[{filters_axis}]"


def attention(query: str, keys: Formula) -> Formula:
    """Count the scores and the weighted sums over this many keys. A mask saves nothing."""
    return f"({query} + out0) * ({keys})"


def recurrent(steps: Formula, matrices: Iterable[str]) -> Formula:
    """Count layers in which each step of each example meets every matrix once."""
    if not (summed := " + ".join(matrices)):
        raise LookupError("the weights are not among the operands")
    return f"{steps} * ({summed})"


def rank(node: Node, operand: int) -> int | None:
    """Return the number of an operand's axes, if it is there and that is known."""
    value = node.inputs[operand] if operand < len(node.inputs) else None
    return None if value is None or value.shape is None else len(value.shape)


def matrices(node: Node, first: int = 1) -> list[str]:
    """Return the operands of rank 2 from a position on: a recurrent layer's weights."""
    ranks = {index: rank(node, index) for index in range(first, len(node.inputs))}
    if any(found is None and node.inputs[index] for index, found in ranks.items()):
        raise LookupError("an operand's rank is unknown")
    return [f"in{index}" for index, found in ranks.items() if found == 2]
