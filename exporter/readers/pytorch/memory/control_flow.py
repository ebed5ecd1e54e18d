"""Runs `cond`, `while_loop`, `scan` and `map` as plain Python, which autograd can follow.

For their own backward passes PyTorch traces them, and no fake tensor of ours survives that.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from exporter.readers.pytorch import compat
from exporter.readers.toolkit.patching import intercept

_PLAIN = ("cond", "while_loop", "scan", "map_impl", "associative_scan")


def plain_control_flow() -> AbstractContextManager[None]:
    """Do so on this thread."""
    return intercept([(compat.HIGHER_ORDER.get(), "__call__")] if compat.HIGHER_ORDER else [], _run)


def _run(original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    op, modes = args[0], compat.DISPATCH_MODES.modes()
    if op.name() not in _PLAIN or not (kernel := compat.eager_kernel(op)):
        return original(*args, **kwargs)

    def seen(body: Callable[..., Any]) -> Callable[..., Any]:
        def run(*operands: Any) -> Any:
            with ExitStack() as stack:
                for mode in modes:
                    stack.enter_context(compat.DISPATCH_MODES.again(mode))
                return body(*operands)

        return run

    with compat.DISPATCH_MODES.lifted():  # These kernels refuse to run under a mode.
        return kernel(*(seen(each) if callable(each) else each for each in args[1:]), **kwargs)
