"""Watching a framework's functions for the length of one call."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_LOCK = threading.RLock()


@contextmanager
def intercept(targets: Iterable[tuple[Any, str]], hook: Callable[..., Any]) -> Iterator[None]:
    """Send this thread's calls of each `(class or module, name)` to `hook(original, args, kwargs)`.

    Other threads, and whoever keeps a reference past the end, reach the original.
    """
    watched = {threading.get_ident()}

    def divert(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def diverted(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() in watched:
                return hook(original, args, kwargs)
            return original(*args, **kwargs)

        return diverted

    with _LOCK, ExitStack() as undo:
        undo.callback(watched.clear)
        for owner, name in targets:
            original = vars(owner)[name]
            undo.callback(setattr, owner, name, original)
            setattr(owner, name, divert(original))
        yield
