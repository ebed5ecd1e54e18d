"""Makes sure that Ctrl-C ends a recording as `KeyboardInterrupt`."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def interrupts_raised() -> Iterator[None]:
    """Raise an interrupt again if it got lost.

    Python drops one that lands in a weak reference's callback, and TorchScript wraps one in a
    `RuntimeError`. A handler of the user's own is left alone.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    interrupts: list[KeyboardInterrupt] = []

    def note(_signal: int, _frame: FrameType | None) -> None:
        interrupts.append(KeyboardInterrupt())
        raise interrupts[-1]

    try:
        signal.signal(signal.SIGINT, note)
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is note:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupts:
            raise interrupts[-1] from None
