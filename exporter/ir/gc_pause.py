"""Making graphs quickly."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextmanager
def many_objects() -> Iterator[None]:
    """Run the cycle collector less often: it would scan a growing graph again and again.

    The collector serves every thread, so it stays on. Only the call that raised its threshold
    lowers it, which needs no lock however calls overlap, and a change made meanwhile is kept.
    Never run the user's model under this: its tensors may rely on the collector to be freed.
    """
    usual = gc.get_threshold()[0]
    if not 0 < usual < _OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    try:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        yield
    finally:
        if gc.get_threshold()[0] == _OBJECTS_BETWEEN_COLLECTIONS:
            gc.set_threshold(usual)
