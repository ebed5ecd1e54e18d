"""A model that is named as Python code: `package.module:name` or `file.py:name`."""

from __future__ import annotations

import importlib
import inspect
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

from exporter.errors import ExportError, ModelNotFoundError, ModelRunError
from exporter.readers.toolkit.calls import required_arguments

_REFERENCE = re.compile(r"(.+\.py|\w+(?:\.\w+)*):([^\W\d]\w*(?:\.\w+)*)")
_own_modules: set[str] = set()
"""What the file that was last loaded may import from its folder."""


class Reference(NamedTuple):
    """A module or a file, and a name in it."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"


def code_reference(argument: str) -> Reference | None:
    """Return the code that an argument names, if any. A file of that name comes first."""
    match = None if os.path.exists(argument) else _REFERENCE.fullmatch(argument)
    return Reference(*match.groups()) if match else None


@contextmanager
def loaded(reference: Reference) -> Iterator[Any]:
    """Yield the user's object. A class, or a function of no arguments, is called to build it."""
    folder, module = os.path.split(reference.module.removesuffix(".py"))
    folder = os.path.abspath(folder)
    _forget_modules()
    if reference.module.endswith(".py") and os.path.isdir(folder):
        beside = {name.removesuffix(".py") for name in os.listdir(folder)}
        _own_modules.update(beside - sys.modules.keys())
    sys.path.insert(0, folder)
    try:
        yield _built(_find(module, reference), reference)
    finally:
        sys.path.remove(folder)
        _forget_modules()


def _forget_modules() -> None:
    """Keep `old/model.py` and the modules beside it from standing in for those in `new`."""
    for name in [each for each in sys.modules if each.partition(".")[0] in _own_modules]:
        del sys.modules[name]
    _own_modules.clear()


def _find(module: str, reference: Reference) -> Any:
    try:
        return attrgetter(reference.name)(importlib.import_module(module))
    except (Exception, SystemExit) as error:
        raise ModelNotFoundError(
            f"Cannot load {reference} ({type(error).__name__}: {error}). "
            "Check the name, and that Python can import it from this directory."
        ) from error


def _built(found: Any, reference: Reference) -> Any:
    if not (inspect.isclass(found) or (inspect.isroutine(found) and not required_arguments(found))):
        return found
    try:
        return found()
    except ExportError:
        raise
    except Exception as error:
        raise ModelRunError(
            f"{reference}() raised {type(error).__name__}: {error}. "
            "Name a function that takes no arguments and returns the model."
        ) from error
