"""Keeps the effect of calls such as `y.add_(b)`, which Paddle converts as if they were `add`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any

import paddle

from exporter.readers.paddle.compat import INPLACE_MAP, INPLACE_UTILS, convert_load
from exporter.readers.paddle.pir import Block

_TARGET_POSITIONS = {"where": 1}
"""Which argument changes, where that is not the first."""

Overwrites = dict[Hashable, Hashable]
"""From the id of each such call's result to that of the value which it was to overwrite."""


@contextmanager
def watched_overwrites() -> Iterator[Overwrites]:
    """Record the in-place calls of a conversion.

    However they are spelt, all pass through one decorator, which finds the out-of-place function
    by calling `eval` on its dotted name. A global of that module hides the built-in.
    """
    overwrites: Overwrites = {}

    def find(name: str) -> Callable[..., Any]:
        return partial(_call, attrgetter(name.removeprefix("paddle."))(paddle), overwrites)

    namespace = vars(INPLACE_UTILS.get())
    namespace["eval"] = find
    try:
        yield overwrites
    finally:
        namespace.pop("eval", None)


def mark_overwrites(block: Block, overwrites: Overwrites) -> None:
    """Tell each result in a program what it overwrites."""
    blocks = [block]
    for each in blocks:
        for op in each.ops:
            blocks += op.blocks
            for result in op.results:
                result.overwrites = overwrites.get(result.id)


def _call(function: Any, overwrites: Overwrites, /, *args: Any, **kwargs: Any) -> Any:
    result = function(*args, **kwargs)
    position = _TARGET_POSITIONS.get(function.__name__, 0)
    target = args[position] if position < len(args) else kwargs.get("x", kwargs.get("input"))
    target = convert_load(target)
    if all(isinstance(v, paddle.pir.Value) for v in (target, result)) and target.id != result.id:
        overwrites[result.id] = target.id
        if (result.shape, result.dtype) != (target.shape, target.dtype):
            # Paddle must see the new type too, to infer those of later ops.
            INPLACE_MAP.get().add(paddle.static.default_main_program(), target, result)
    return result
