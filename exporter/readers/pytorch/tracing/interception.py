"""Sees each op that this thread runs, once, at the highest level at which it can be seen."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

Handler = Callable[[Any, tuple[Any, ...], Mapping[str, Any], FrameType], Any]
"""Takes a function, its arguments and its caller's frame. Runs it and returns its result."""

# The commonest questions about a tensor, which need no look at all.
_QUESTIONS = frozenset(
    [each.__get__ for each in (Tensor.shape, Tensor.dtype, Tensor.device, Tensor.ndim)]
    + [Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point]
)


def _cond(pred: Any, on_true: Any, on_false: Any, operands: Any) -> Any:
    return on_true(*operands) if pred else on_false(*operands)


def _while_loop(test: Any, body: Any, carried: Any, others: Any) -> Any:
    while test(*carried, *others):
        carried = body(*carried, *others)
    return carried


# These run as the Python that they stand for, so that the modules inside them are seen.
_CONTROL_FLOW: dict[Any, Callable[..., Any]] = {
    torch.ops.higher_order.cond: _cond,
    torch.ops.higher_order.while_loop: _while_loop,
}
CONTROL_FLOW_CODE = frozenset(function.__code__ for function in _CONTROL_FLOW.values())


@contextmanager
def intercepting(handle: Handler) -> Iterator[None]:
    """Send ops to `handle`, except those that run inside one that it was sent."""
    operators = _Operators(handle)
    # `with operators` would also set flags that other threads see.
    torch._C._push_on_torch_dispatch_stack(operators)
    try:
        with _Functions(handle, operators):
            yield
    finally:
        torch._C._pop_torch_dispatch_stack(None)


class _Operators(TorchDispatchMode):
    """Sees what skips Python: TorchScript, C++ extensions and a few constructors."""

    supports_higher_order_operators = True

    def __init__(self, handle: Handler) -> None:
        super().__init__()
        self._handle = handle
        self.is_paused = False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if self.is_paused:
            return func(*args, **(kwargs or {}))
        with torch._C.DisableTorchFunction():
            return self._handle(func, args, kwargs or {}, sys._getframe(1))


class _Functions(TorchFunctionMode):
    """Sees ops as users write them."""

    def __init__(self, handle: Handler, operators: _Operators) -> None:
        super().__init__()
        self._handle, self._operators = handle, operators

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        operators, kwargs = self._operators, kwargs or {}
        if func in _QUESTIONS or operators.is_paused:
            return func(*args, **kwargs)
        if func in _CONTROL_FLOW:
            with self:
                return _CONTROL_FLOW[func](*args, **kwargs)
        # Kernels take slower paths under a dispatch mode, so ours steps aside where it can.
        depth = torch._C._len_torch_dispatch_stack()
        is_on_top = depth > 0 and torch._C._get_dispatch_stack_at(depth - 1) is operators
        if is_on_top:
            torch._C._pop_torch_dispatch_stack(None)
        operators.is_paused = True
        try:
            return self._handle(func, args, kwargs, _caller(sys._getframe(1)))
        finally:
            operators.is_paused = False
            if is_on_top:
                torch._C._push_on_torch_dispatch_stack(operators)


def _caller(frame: FrameType) -> FrameType:
    """Skip the frames that only forward the op: other modes, and the op's own Python function."""
    while frame.f_back and frame.f_code.co_name in ("__torch_function__", "handle_torch_function"):
        if frame.f_code.co_name == "handle_torch_function":
            frame = frame.f_back
        frame = frame.f_back or frame
    return frame
