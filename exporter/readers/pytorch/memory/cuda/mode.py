"""Sees each function that a model calls on this thread, and runs it as CUDA would."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FunctionType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from exporter.ir.gpus import Gpu
from exporter.ir.memory_timeline import Allocation, Moment, Part, Phase
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.memory.cuda import autocast
from exporter.readers.pytorch.memory.cuda.fused import FusedKernels
from exporter.readers.pytorch.memory.tracker import Tracker
from exporter.readers.toolkit.patching import intercept

_ALIGNMENT = 512
_HOPPER = 9.0
_CHECKS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")
_USE_CUBLAS = frozenset(
    """mm addmm bmm baddbmm addbmm mv addmv dot _grouped_mm _native_multi_head_attention
    _transformer_encoder_layer_fwd cudnn_rnn""".split()  # noqa: SIM905
)


@contextmanager
def as_on_cuda(tracker: Tracker, gpu: Gpu | None) -> Iterator[None]:
    """Put in CUDA's choices of kernel. A GPU that is not named is taken to be an Ampere."""

    def without_us(original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with compat.FUNCTION_MODES.lifted():  # Or torch.nn's layers would leave their fast path.
            return original(*args, **kwargs)

    host = tracker.host
    tracker.timeline.alignment = _ALIGNMENT
    with (
        autocast.switched_on(host),
        intercept([(torch.overrides, "has_torch_function")], without_us),
        compat.FUNCTION_MODES.again(
            _Mode(FusedKernels(tracker, gpu.capability if gpu else 8), host)
        ),
    ):
        yield


def add_workspaces(tracker: Tracker, gpu: Gpu | None) -> None:
    """Count cuBLAS's workspace for each thread. A GPU that is not named gets the larger one."""
    if _USE_CUBLAS & tracker.ops:
        size = 8320 << 10 if gpu and gpu.capability < _HOPPER else 32 << 20
        threads = 1 + any(each.phase is Phase.BACKWARD for each in tracker.timeline.moments)
        tracker.timeline.allocations.append(Allocation(threads * size, Part.WORKSPACE, Moment()))


class _Mode(TorchFunctionMode):
    def __init__(self, kernels: FusedKernels, host: str) -> None:
        self._kernels, self._host = kernels.by_name(), host
        self._open: Any = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, host = kwargs or {}, self._host
        name = getattr(func, "__name__", "").partition(".")[0]
        if name == "__get__":
            return func(*args, **kwargs)
        is_plain = all(each is torch.Tensor for each in types)
        if type(func) is FunctionType and is_plain and func is not self._open and _opened(func):
            outer, self._open = self._open, func
            try:
                with compat.FUNCTION_MODES.again(self):
                    return _opened(func)(*args, **kwargs)
            finally:
                self._open = outer
        if host != "cuda":
            if name == "cuda":
                return args[0]
            args = [self._at_home(each) for each in args] if name == "to" else args
            kwargs = {k: self._at_home(v) if k == "device" else v for k, v in kwargs.items()}
        name = name[2:-2] if name.endswith("__") else name
        kernel = self._kernels.get(name, _as_it_is) if is_plain else _as_it_is
        is_foreign = getattr(func, "namespace", "aten") != "aten" or (
            compat.is_a(func, "OpOverloadPacket") and not str(func).startswith("aten.")
        )
        if not torch.is_autocast_enabled(host) or name in autocast.EVERYWHERE or is_foreign:
            return kernel(func, *args, **kwargs)
        torch.set_autocast_enabled(host, False)
        try:
            args, kwargs = autocast.cast(name, args, kwargs, torch.get_autocast_dtype(host))
            if name == "cross_entropy_loss":
                return _mixed_cross_entropy(func, *args, **kwargs)
            return kernel(func, *args, **kwargs)
        finally:
            torch.set_autocast_enabled(host, True)

    def _at_home(self, place: Any) -> Any:
        is_cuda = isinstance(place, str | torch.device) and str(place).startswith("cuda")
        return self._host if is_cuda else place


def _as_it_is(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    return func(*args, **kwargs)


def _mixed_cross_entropy(
    func: Any, logits: Any, target: Any, weight: Any, reduction: int, ignored: int, smoothing: float
) -> Any:
    """Autocast knows only the second of its two ops, so the log-softmax is kept in both dtypes."""
    if target.is_floating_point() or logits.dtype is torch.float64:
        return func(logits, target, weight, reduction, ignored, smoothing)
    scores = logits.log_softmax(min(logits.dim() - 1, 1)).float()
    how = ("none", "mean", "sum")[reduction]
    weight = None if weight is None else weight.float()
    return torch.nn.functional.nll_loss(scores, target, weight, ignore_index=ignored, reduction=how)


@cache
def _opened(function: FunctionType) -> Any:
    """Return a twin of one of PyTorch's Python functions that does not hand itself to a mode.

    A mode is off while it handles a function, so it would miss all that attention or a backward
    pass calls. With the twin it can stay on.
    """
    checks = [x for x in _CHECKS if x in function.__code__.co_names and x in function.__globals__]
    if not checks:
        return None
    names = function.__globals__ | dict.fromkeys(checks, lambda *_: False)
    twin = FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
