"""Catches a model's next real call, and leaves nothing on the model afterwards."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import reduce
from operator import or_
from typing import Any, Protocol

import torch
from torch import nn

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.tracing.modules import unwrapped
from exporter.readers.pytorch.training.calls import RealCall
from exporter.readers.pytorch.training.shards import replaced
from exporter.readers.pytorch.training.wanted import Wanted

_hooks: dict[tuple[int, str], _CallHook] = {}
_lock = threading.RLock()
"""Guards `_hooks`, their listeners and the wrappers' classes. It is never held during a call."""
_thread = threading.local()


class Listener(Protocol):
    """Hears of one call."""

    def begin(self, takes_gradients: bool) -> Wanted | None:
        """Tell what is wanted of the call, which is about to be made. `None` leaves it alone."""

    def end(self, call: RealCall) -> None:
        """Take the call, which has returned."""

    def done(self, takes_gradients: bool) -> None:
        """Hear that the call is over, wanted or not. Only now may the next one be watched."""


def watch(
    model: nn.Module, listener: Listener, method: str, stand_ins: Mapping[str, Any]
) -> Callable[[], None]:
    """Tell a listener of the next call of a model, or of its training step. Return how to cancel.

    `stand_ins` take the place of the model's attributes if the call has to be repeated.
    """
    key = (id(unwrapped(model)), method)
    with _lock:
        hook = _hooks.get(key) or _CallHook(model, method, stand_ins)
        hook.listeners.append(listener)

    def cancel() -> None:
        with _lock:
            if listener in hook.listeners:
                hook.listeners.remove(listener)
                if not hook.listeners:
                    hook.remove()

    return cancel


class _CallHook:
    """Takes the place of one method until it is called."""

    def __init__(self, model: nn.Module, method: str, stand_ins: Mapping[str, Any]) -> None:
        self.listeners: list[Listener] = []
        self._model, self._method, self._stand_ins = model, method, stand_ins
        module = unwrapped(model)
        if method == "forward":
            name = compat.COMPILED_CALL.name
            original = compat.COMPILED_CALL.of(module) or compat.CALL.of(module)
        else:
            name, original = method, getattr(module, method)
        self._original = original

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not self.is_ready():
                return original(*args, **kwargs)
            return self.fire(None, args, kwargs)

        stand_in.__wrapped__ = original  # type: ignore[attr-defined]
        self._undo = ExitStack()
        self._undo.enter_context(replaced(module, {name: stand_in}))
        self._undo.callback(_hooks.pop, (id(module), method))
        _hooks[id(module), method] = self
        _watch_wrappers()

    def is_ready(self) -> bool:
        """Tell whether a call can be recorded now. One inside another waits for its next turn."""
        return bool(self.listeners) and not getattr(_thread, "is_recording", False)

    def remove(self) -> None:
        """Put the method back."""
        self.listeners = []
        self._undo.close()
        _watch_wrappers()

    def fire(self, wrapper: nn.Module | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make the call that was caught, in the module itself or in a wrapper that hides it."""
        with _lock:  # Of two threads that call the model at once, one gets the listeners.
            listeners = self.listeners
            self.remove()
        takes_gradients = torch.is_grad_enabled()
        try:
            wishes = [(each, each.begin(takes_gradients)) for each in listeners]
            wanted = reduce(or_, (wish for _, wish in wishes if wish), Wanted.NOTHING)
            model = self._model if wrapper is None else wrapper
            call = RealCall(
                model, self._method, self._original, args, kwargs, self._stand_ins, wanted
            )
            _thread.is_recording = Wanted.GRAPH in wanted
            result = call.run(None if wrapper is None else compat.CALL.of(wrapper))
            _thread.is_recording = True  # The call may be repeated.
            with call.showing(result):
                for listener, wish in wishes:
                    if wish is not None:
                        listener.end(call)
        finally:
            _thread.is_recording = False
            for listener in listeners:
                listener.done(takes_gradients)
        return result


def _watch_wrappers() -> None:
    """Keep hooks on the wrappers' classes while a call is awaited: trainers wrap out of sight."""
    # A call cannot be caught inside these: one compiles it, and one hands it to replicas.
    for cls in (*compat.compiled_module_classes(), nn.DataParallel):
        if _hooks:
            setattr(cls, compat.COMPILED_CALL.name, _call_wrapper)
        elif compat.COMPILED_CALL.name in vars(cls):
            delattr(cls, compat.COMPILED_CALL.name)


def _call_wrapper(wrapper: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if not torch.compiler.is_compiling():
        hook = _hooks.get((id(unwrapped(wrapper)), "forward"))
        hides = not isinstance(wrapper, nn.DataParallel) or len(wrapper.device_ids) > 1
        if hook and hides and hook.is_ready():
            return hook.fire(wrapper, args, kwargs)
    return compat.CALL.of(wrapper)(*args, **kwargs)
