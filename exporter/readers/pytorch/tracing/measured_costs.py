"""The cost of a product that our formulas miss: sparse, ragged, under `vmap`, or the user's own."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from exporter.ir import Node, Shape, Work
from exporter.ir.work import MULTIPLYING, evaluate_formula
from exporter.ops import Op
from exporter.ops.kind import uncounted
from exporter.readers.aten.ops.table import TABLE
from exporter.readers.pytorch.compat import physical
from exporter.readers.pytorch.tensors import is_sparse, stored_values, type_of
from exporter.readers.pytorch.tracing.invocations import Invocation
from exporter.readers.pytorch.tracing.structures import find, is_tensor

_ADDS_INPUT = ("addmm", "addmv", "addbmm", "baddbmm", "sparse_addmm", "sspaddmm", "saddmm")


def registered_work(function: Any, args: Any, kwargs: Any, result: Any) -> Work | None:
    """Return the cost that `register_flop_formula` gave to an op that is not PyTorch's own."""
    formulas = getattr(sys.modules.get("torch.utils.flop_counter"), "flop_registry", {})
    formula = formulas.get(getattr(function, "overloadpacket", None)) or formulas.get(function)
    if formula is None:
        return None
    return Work(str(int(formula(*args, **kwargs, out_val=result)) // 2))


def measure(node: Node, call: Invocation, result: Any) -> None:
    """Count an op that has just run, unless its formula will do."""
    if node.category not in MULTIPLYING:
        return
    named = [(name, each) for name, item in call.arguments.items() for each in _tensors(item)]
    operands = [tensor for name, tensor in named if name != "out"]
    results = _tensors(result)
    is_plain = all(physical(x) is x and not x.is_nested and not is_sparse(x) for x in operands)
    if is_plain or len(operands) != len(node.inputs) or not results:
        return
    try:
        count = sum(_count(node, shapes, len(operands)) for shapes in _examples(operands + results))
        if not results[0].is_nested:  # Each element of a batch of `vmap` costs the same.
            count = count * physical(results[0]).numel() // max(results[0].numel(), 1)
        factors = operands[node.op.strip("_") in _ADDS_INPUT :]
        node.work = _without_zeros(count, [each for each in factors if is_sparse(each)], node)
    except (ValueError, RuntimeError):  # A tensor on the meta device has no lengths to tell.
        node.work = uncounted(f"this form of {node.op} has no formula")


def _tensors(item: Any) -> list[torch.Tensor]:
    if isinstance(item, list | tuple):
        return [tensor for _, tensor in find(item, is_tensor)]
    return [item] if isinstance(item, torch.Tensor) else []


def _examples(tensors: Sequence[torch.Tensor]) -> Iterator[list[Shape]]:
    """Yield the shapes that the op sees: once, or for each example of a ragged batch."""
    batch = next((each for each in tensors if each.is_nested), None)
    if batch is None:
        yield [tuple(each.shape) for each in tensors]
        return
    columns = [_example_shapes(each, batch.size(0), batch.dim()) for each in tensors]
    yield from map(list, zip(*columns, strict=True))


def _example_shapes(tensor: torch.Tensor, count: int, rank: int) -> list[Shape]:
    if not tensor.is_nested:
        shape = tuple(tensor.shape)
        return [(1, *shape[1:]) if len(shape) == rank > 2 else shape] * count
    if tensor.layout is torch.strided:
        return [(1, *each.shape) for each in tensor.unbind()]
    lengths = tensor.offsets().diff() if tensor.lengths() is None else tensor.lengths()
    sizes = (type_of(tensor)[1] or ())[1:]
    return [(1, *(each if size is None else size for size in sizes)) for each in lengths.tolist()]


def _count(node: Node, shapes: list[Shape], operands: int) -> int:
    """Apply the op's formula to a copy of the node that has these shapes."""
    copy, source = Node(node.op, "", attrs=node.attrs, input_names=node.input_names), Node("", "")
    copy.inputs = [source.add_output(None, shape) for shape in shapes[:operands]]
    for shape in shapes[operands:]:
        copy.add_output(None, shape)
    work = TABLE.kind_of(copy).work(Op(copy, TABLE))
    count = work and work.macs and evaluate_formula(work.macs, shapes[:operands], shapes[operands:])
    if not isinstance(count, int):
        raise ValueError("the formula does not fit")
    return count


def _without_zeros(count: int, sparse: list[torch.Tensor], node: Node) -> Work:
    if len(sparse) > 1:
        return uncounted(f"the cost of {node.op} depends on where its sparse operands meet")
    for tensor in sparse:
        count = count * stored_values(tensor) // max(tensor.numel(), 1)
    return Work(str(count))
