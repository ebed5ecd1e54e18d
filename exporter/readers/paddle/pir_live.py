"""Walks a live PIR program. Asking Paddle to serialize one can abort the process."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from typing import Any

from exporter import limits
from exporter.ir import Attr, DTypeAttr, Tensor
from exporter.ir.tensors import shape_of
from exporter.readers.paddle.pir import Block, Op, Result

_FRAME = re.compile(r'\s*File "(.+)", line (\d+)')


def main_block(program: Any, scope_of: Callable[[Any], str | None] | None = None) -> Block:
    """Return a program as plain data.

    `scope_of` gives an op's scope in place of the recorded one, or `None` to leave the op out.
    """
    return _block(program.global_block(), scope_of, depth=0)


def _block(block: Any, scope_of: Callable[[Any], str | None] | None, depth: int) -> Block:
    limits.NESTING.check(depth)
    ops = []
    for live in block.ops:
        if (scope := scope_of(live) if scope_of else "") is None:
            continue
        op = _op(live)
        if scope_of:
            op.attrs["struct_name"] = scope
        op.blocks = [_block(each, scope_of, depth + 1) for each in live.blocks()]
        ops.append(op)
    return Block(ops, [Result(each.id, _tensors(each)) for each in block.args()])


def _op(live: Any) -> Op:
    attrs = live.attrs()
    source = _source(attrs.pop("op_callstack", ()))
    try:
        operand_names, result_names = live.get_input_names(), live.get_output_names()
    except ValueError:  # Built-in and control-flow ops have no signature.
        operand_names, result_names = [], []
    results = [Result(each.id, _tensors(each)) for each in live.results()]
    for result, name in zip(results, result_names, strict=False):
        result.name = name
    return Op(
        live.name(),
        [each.id if each.initialized() else None for each in live.operands_source()],
        results,
        {key: _attr(value) for key, value in attrs.items()},
        operand_names=operand_names,
        source=source,
    )


def _tensors(value: Any) -> list[Tensor]:
    if not value.initialized():
        return []
    if value.is_combine():
        return [_tensor(each) for each in value.type().as_vec_type().as_list()]
    if value.is_dense_tensor_array_type():
        return [Tensor("tensor_array", None)]
    return [_tensor(value)]


def _tensor(typed: Any) -> Tensor:
    try:
        return Tensor(typed.dtype.name.lower(), shape_of(typed.shape))
    except (ValueError, RuntimeError):  # It is no tensor, but a loop's stack or the like.
        return Tensor(None, None)


def _attr(value: Any) -> Attr:
    if isinstance(value, list):
        return tuple(map(_attr, value))
    if type(value).__name__ == "DataType":
        return DTypeAttr(value.name.lower())
    return value if isinstance(value, int | float | complex | str) else str(value)


def _source(call_stack: list[str]) -> str | None:
    """Return the innermost line that is neither Paddle's nor ours."""
    libraries = tuple(sys.modules[name].__path__[0] + os.sep for name in ("paddle", "exporter"))
    for line in reversed(call_stack):
        if (frame := _FRAME.match(line)) and not frame[1].startswith(libraries):
            return f"{frame[1]}:{frame[2]}"
    return None
