"""Sees each op that this thread runs, once, at the highest level at which it can be seen."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.compat import DISPATCH_MODES, FUNCTION_MODES

Handler = Callable[[Any, tuple[Any, ...], Mapping[str, Any], FrameType], Any]
"""Takes a function, its arguments and its caller's frame. Runs it and returns its result."""

# The commonest questions about a tensor, which need no look at all.
_QUESTIONS = frozenset(
    [each.__get__ for each in (Tensor.shape, Tensor.dtype, Tensor.device, Tensor.ndim)]
    + [Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point]
)


def _cond(pred: Any, on_true: Any, on_false: Any, operands: Any) -> Any:
    return on_true(*operands) if pred else on_false(*operands)


def _while_loop(test: Any, body: Any, carried: Any, others: Any, **_: Any) -> Any:
    while test(*carried, *others):
        carried = body(*carried, *others)
    return carried


def _scan(step: Any, carried: Any, sliced: Any, additional_inputs: Any = (), **_: Any) -> Any:
    rows = []
    for slices in zip(*(each.unbind() for each in sliced), strict=True):
        results = step(*carried, *slices, *additional_inputs)
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    return [*carried, *(torch.stack(each) for each in zip(*rows, strict=True))]


def _map(step: Any, sliced: Any, others: Any, **_: Any) -> Any:
    return _scan(step, (), sliced, others)


# These run as the Python that they stand for, so that the modules inside them are seen.
_CONTROL_FLOW: dict[str, Callable[..., Any]] = {"cond": _cond, "while_loop": _while_loop}
# So do these under autograd, which would not find the weights in a body that was not compiled.
_WITH_GRADIENTS: dict[str, Callable[..., Any]] = {**_CONTROL_FLOW, "scan": _scan, "map_impl": _map}
CONTROL_FLOW_CODE = frozenset(function.__code__ for function in _WITH_GRADIENTS.values())


@contextmanager
def intercepting(handle: Handler) -> Iterator[Callable[[], None]]:
    """Send ops to `handle`, except those that run inside one that it was sent.

    Yields a function that stops this early.
    """
    operators = (compat.dispatch_mode(_Operators) if compat.DISPATCH_MODE else _Operators)(handle)
    functions = _Functions(handle, operators)

    def stop() -> None:
        operators.is_paused = True  # PyTorch may yet put back a mode that it had lifted.
        FUNCTION_MODES.remove(functions)
        DISPATCH_MODES.remove(operators)

    try:
        with ExitStack() as patches:
            if compat.DISPATCH_MODE:
                patches.enter_context(compat.subclassing_allowed())
                DISPATCH_MODES.push(operators)
            FUNCTION_MODES.push(functions)
            yield stop
    finally:
        stop()


class _Operators:
    """Sees what skips Python: TorchScript, C++ extensions and a few constructors."""

    def __init__(self, handle: Handler) -> None:
        self._handle = handle
        self.is_paused = self.is_busy = False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if self.is_paused:
            return func(*args, **(kwargs or {}))
        self.is_busy = True
        try:
            with compat.without_function_modes():
                return self._handle(func, args, kwargs or {}, sys._getframe(1))
        finally:
            self.is_busy = False


class _Functions(TorchFunctionMode):
    """Sees ops as users write them."""

    def __init__(self, handle: Handler, operators: _Operators) -> None:
        super().__init__()
        self._handle, self._operators = handle, operators

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        operators, kwargs = self._operators, kwargs or {}
        if func in _QUESTIONS or operators.is_paused or operators.is_busy:
            return func(*args, **kwargs)
        if compat.is_higher_order(func):
            known = _WITH_GRADIENTS if torch.is_grad_enabled() else _CONTROL_FLOW
            if func.name() in known:
                with FUNCTION_MODES.again(self):
                    return known[func.name()](*args, **kwargs)
        # Kernels take slower paths under a dispatch mode, so ours steps aside where it can.
        is_on_top = DISPATCH_MODES.pop_if_innermost(operators)
        operators.is_paused = True
        try:
            return self._handle(func, args, kwargs, _caller(sys._getframe(1)))
        finally:
            operators.is_paused = False
            if is_on_top:
                DISPATCH_MODES.push(operators)


def _caller(frame: FrameType) -> FrameType:
    """Skip the frames that only forward the op: other modes, and the op's own Python function."""
    while frame.f_back and frame.f_code.co_name in ("__torch_function__", "handle_torch_function"):
        if frame.f_code.co_name == "handle_torch_function":
            frame = frame.f_back
        frame = frame.f_back or frame
    return frame
