"""Finds the reader for a model."""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from google.protobuf.message import DecodeError

from exporter import readers
from exporter.errors import (
    ExportWarning,
    MalformedError,
    UnsupportedModelError,
    UsageError,
)
from exporter.files import protect
from exporter.readers.hub import fetched
from exporter.readers.refusals import refuse_file, refuse_object
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.nesting import limited_nesting
from exporter.readers.toolkit.reader import FileReader, ObjectReader, Request
from exporter.reporting import Warn

ENTRY_POINT_GROUP = "exporter.readers"

Reader = FileReader | ObjectReader


@contextmanager
def reader_for(
    model: object, request: Request, format: str | None = None, *, may_force: bool = True
) -> Iterator[tuple[Reader, Any]]:
    """Yield the reader that recognises a path, URL or live object, and what to hand it.

    Only those of `format` are asked. If none says yes and we `may_force` one, it reads anyway.
    """
    available = available_readers(format, request.warn)
    is_forced = may_force and format is not None
    if not isinstance(model, str | os.PathLike):
        yield _object_reader(model, request, available, is_forced), model
        return
    with ModelFile(fetched(model)) as file:
        reader = _file_reader(file, available, is_forced)
        protect(file.location)
        try:
            with limited_nesting():
                yield reader, file
        except (MalformedError, DecodeError) as error:
            raise file.damaged(reader.description or f"a {reader.format} model", error) from error


def available_readers(format: str | None = None, warn: Warn = lambda _: None) -> list[Reader]:
    """Return our readers and other packages', or only those of a format, which must exist."""
    available = [*_built_in(), *_plugins(warn)]
    return available if format is None else _of_format(available, format)


@cache
def _built_in() -> tuple[Reader, ...]:
    """Collect `READERS` from each sub-package, whose `__init__` must import nothing heavy."""
    packages = pkgutil.iter_modules(readers.__path__, f"{readers.__name__}.")
    modules = (importlib.import_module(each.name) for each in packages if each.ispkg)
    return tuple(reader for module in modules for reader in getattr(module, "READERS", ()))


@lru_cache(maxsize=1)
def _entry_points(_search_path: tuple[str, ...]) -> EntryPoints:
    return entry_points(group=ENTRY_POINT_GROUP)


def _plugins(warn: Warn) -> list[Reader]:
    found: list[Reader] = []
    for entry in _entry_points(tuple(sys.path)):
        try:
            loaded = entry.load()
            found += [loaded] if isinstance(loaded, Reader) else loaded
        except Exception as error:  # Another package's fault must not stop our own readers.
            message = f"The reader {entry.value} failed to load ({error}). Repair or uninstall it."
            warn(ExportWarning(message))
    return found


def _formats(available: Iterable[Reader]) -> str:
    return ", ".join(sorted({reader.format for reader in available}))


def _of_format(available: list[Reader], format: str) -> list[Reader]:
    chosen = [reader for reader in available if reader.format == str(format).lower()]
    if not chosen:
        raise UsageError(f"There is no format {format!r}. Use one of: {_formats(available)}.")
    return chosen


def _object_reader(model: object, request: Request, offered: list[Reader], forced: bool) -> Reader:
    available = [each for each in offered if isinstance(each, ObjectReader)]
    available.sort(key=lambda each: -each.priority)
    for reader in available:
        if reader.recognises(model, request):
            return reader
    if forced and available and callable(model):
        return available[-1]
    raise refuse_object(model, request, _formats(available))


def _file_reader(file: ModelFile, offered: list[Reader], forced: bool) -> FileReader:
    available = [each for each in offered if isinstance(each, FileReader)]
    if not file.is_dir and not file.data:
        raise UnsupportedModelError(f"{file} is empty. Download or save the model again.")
    name = file.name.lower()
    hinted = [reader for reader in available if name.endswith(reader.extensions)]
    for reader in sorted(available, key=lambda each: (-each.priority, each not in hinted)):
        if reader.recognises(file):
            return reader
    if forced and available:
        return (hinted or available)[0]
    raise refuse_file(file, _formats(available))
