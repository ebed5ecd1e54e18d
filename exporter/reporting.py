"""How warnings reach the user."""

from __future__ import annotations

import contextlib
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from exporter.errors import ExportWarning, StrictError
from exporter.faults import SOURCE_FOLDER

Warn = Callable[[ExportWarning], None]
T = TypeVar("T")

_PATIENCE = 5
"""In seconds."""


@contextlib.contextmanager
def reporting(strict: bool) -> Iterator[Warn]:
    """Collect warnings, and at the end issue each once or, if `strict`, raise them.

    They wait because a warning raised in the middle of the user's model could be caught by it.
    """
    collected: list[ExportWarning] = []
    yield collected.append
    distinct = {str(warning): warning for warning in collected}
    if strict and distinct:
        message = "\n".join(
            [*distinct, "Without strict, this is a warning and the export goes on."]
        )
        raise StrictError(message) from collected[0]
    for warning in distinct.values():
        warnings.warn(warning, stacklevel=_level_of_users_call())


def _level_of_users_call() -> int:
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
    ours = (SOURCE_FOLDER, contextlib.__file__)
    return next((level for level, file in enumerate(files, 1) if not file.startswith(ours)), 1)


def tracked(items: Iterable[T], work: str) -> Iterator[T]:
    """Go through some items, and say on stderr how far that is whenever it has taken long."""
    total, last = f" of {len(items):,}" if isinstance(items, Sequence) else "", time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last > _PATIENCE:
            print(f"{work}: {done:,}{total} done", file=sys.stderr, flush=True)
            last = time.monotonic()
        yield item
