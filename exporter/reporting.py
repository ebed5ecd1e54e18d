"""How warnings reach the user."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from exporter.errors import ExportWarning, StrictError

Warn = Callable[[ExportWarning], None]

_USERS_CALL = 4  # This generator, `contextlib`, the public function, and then its caller.


@contextmanager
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
        warnings.warn(warning, stacklevel=_USERS_CALL)
