"""Watching a framework's functions for the length of one call."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_LOCK = threading.RLock()
"""Held only while a function is replaced or put back, so no thread waits for another's model."""

_patches: dict[tuple[int, str], _Patch] = {}


@contextmanager
def intercept(targets: Iterable[tuple[Any, str]], hook: Callable[..., Any]) -> Iterator[None]:
    """Send this thread's calls of each `(owner, name)` to `hook(original, args, kwargs)`.

    Other threads, and whoever keeps a reference past the end, reach the original.
    """
    with ExitStack() as undo:
        with _LOCK:
            for owner, name in targets:
                patch = _patches.get((id(owner), name)) or _Patch(owner, name)
                undo.callback(patch.remove, threading.get_ident(), patch.add(hook))
        yield


class _Patch:
    """Stands in for one function while any thread has a hook on it."""

    def __init__(self, owner: Any, name: str) -> None:
        self._owner, self._name, self._is_own = owner, name, name in vars(owner)
        self._original = original = vars(owner)[name] if self._is_own else getattr(owner, name)
        self._hooks: dict[int, tuple[Callable[..., Any], Callable[..., Any]]] = {}
        """For each thread, its latest hook and what that hook takes for the original."""
        hooks = self._hooks

        @functools.wraps(original)
        def diverted(*args: Any, **kwargs: Any) -> Any:
            if found := hooks.get(threading.get_ident()):
                return found[0](found[1], args, kwargs)
            return original(*args, **kwargs)

        self._diverted = diverted
        _patches[id(owner), name] = self
        setattr(owner, name, diverted)

    def add(self, hook: Callable[..., Any]) -> Any:
        """Divert this thread's calls, and return the hook that it had before."""
        outer = self._hooks.get(threading.get_ident())
        inner = self._original
        if outer:
            inner = functools.wraps(inner)(lambda *args, **kwargs: outer[0](outer[1], args, kwargs))
        self._hooks[threading.get_ident()] = (hook, inner)
        return outer

    def remove(self, thread: int, outer: Any) -> None:
        with _LOCK:
            if outer:
                self._hooks[thread] = outer
            else:
                self._hooks.pop(thread, None)
            if self._hooks or not _patches.pop((id(self._owner), self._name), None):
                return
            if vars(self._owner).get(self._name) is not self._diverted:
                return  # Someone else has replaced it since.
            if self._is_own:
                setattr(self._owner, self._name, self._original)
            else:
                delattr(self._owner, self._name)
