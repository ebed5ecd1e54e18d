"""Writes a file whole or not at all, and never over an input."""

from __future__ import annotations

import os
import posixpath
import shutil
import uuid
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from exporter.errors import OutputError, UsageError
from exporter.ir.text import one_of
from exporter.locations import locate

_OBJECT_STORES = frozenset({"s3", "gs", "abfs", "oss"})
"""An upload to these is atomic. They need no folders, and to make one could make a bucket."""


_inputs: set[str] = set()
"""Where the models are that this process has read. Their graphs may be written at any time."""


def protect(location: str) -> None:
    """Refuse from now on to write over a file that has been read as a model."""
    _inputs.add(_resolved(location))


def file_type(path: object, types: Collection[str]) -> str:
    """Return the type of file that a path's extension asks for."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(
            f"path must be a path or a URL, not {repr(path)[:40]}. To draw without a file, name "
            "the inputs: draw(model, inputs=x)."
        )
    name = os.fsdecode(path)
    return one_of(types, os.path.splitext(name)[1][1:], f"The extension of {name!r}")


def write_atomically(location: str, data: bytes) -> None:
    """Write to a path or URL, making its folders. On failure, remove all that was made."""
    filesystem, path = locate(location)
    if _is_input(location):
        raise UsageError(f"{location} is a file of the model. Choose another name for the output.")
    try:
        if isinstance(filesystem, LocalFileSystem):
            _write_local(os.path.realpath(path), data)
        else:
            _write_remote(filesystem, path, data)
    except Exception as error:  # Each remote file system has errors of its own.
        raise cannot_write(posixpath.dirname(location) or ".", error) from error


def _resolved(location: str) -> str:
    filesystem, path = locate(location)
    return os.path.realpath(path) if isinstance(filesystem, LocalFileSystem) else location


def _is_input(location: str) -> bool:
    """Tell a model's file, and a link to another type of file beside it, such as its weights."""
    target = _resolved(location)
    if Path(target).suffix in ("", Path(location).suffix) or not os.path.isfile(target):
        return target in _inputs
    folders = (each if os.path.isdir(each) else os.path.dirname(each) for each in list(_inputs))
    return any(map(Path(target).is_relative_to, folders))


def append_locally(location: str, data: bytes) -> bool:
    """Add to the end of a file, and tell whether it could be done: it is local, and still there."""
    filesystem, path = locate(location)
    if not (isinstance(filesystem, LocalFileSystem) and os.path.isfile(path)):
        return False
    try:
        with open(path, "ab") as file:
            file.write(data)
    except OSError as error:
        raise cannot_write(posixpath.dirname(location), error) from error
    return True


def cannot_write(folder: str, error: Exception) -> OutputError:
    """Return the error for a folder that does not take our file."""
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return OutputError(
        f"Cannot write to {folder}: {cause}. Choose a directory that you can write to, "
        "with room to spare."
    )


def missing_folders(location: str) -> list[str]:
    """Return the local folders that writing into a location would make, innermost first."""
    filesystem, path = locate(location)
    folders = (Path(path), *Path(path).parents) if isinstance(filesystem, LocalFileSystem) else ()
    return [str(folder) for folder in folders if not os.path.lexists(folder)]


def remove_folders(folders: list[str]) -> None:
    """Remove those of some local folders that are empty."""
    for folder in folders:
        with suppress(OSError):
            os.rmdir(folder)


def remove_quietly(location: str) -> None:
    """Remove a file of ours after a failure, whose own error is the one to report."""
    with suppress(Exception):
        filesystem, path = locate(location)
        filesystem.rm_file(path)


def _temporary(path: str) -> str:
    """Return a name beside `path`. It must not contain `tfevents`, or TensorBoard reads it."""
    return posixpath.join(posixpath.dirname(path), f".tbexport-{uuid.uuid4().hex}.tmp")


def _write_local(path: str, data: bytes) -> None:
    if os.path.lexists(path) and not (os.path.isfile(path) and os.access(path, os.W_OK)):
        Path(path).write_bytes(data)  # A device or a pipe takes it. Anything else says why not.
        return
    temporary, new_folders = _temporary(path), missing_folders(os.path.dirname(path))
    try:
        with suppress(FileExistsError):  # If a file is in the way, `open` says so more clearly.
            os.makedirs(os.path.dirname(path))
        with open(temporary, "xb") as file:
            if os.path.exists(path):
                _copy_permissions(path, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        remove_quietly(temporary)
        remove_folders(new_folders)
        raise


def _copy_permissions(old: str, new: str) -> None:
    """Copy the group, the owner and the mode, as far as we and the file system are able to."""
    with suppress(OSError, AttributeError):
        os.chown(new, -1, os.stat(old).st_gid)
        os.chown(new, os.stat(old).st_uid, -1)
    with suppress(OSError):
        shutil.copystat(old, new)


def _write_remote(filesystem: AbstractFileSystem, path: str, data: bytes) -> None:
    protocols = filesystem.protocol
    if _OBJECT_STORES.intersection([protocols] if isinstance(protocols, str) else protocols):
        filesystem.pipe_file(path, data)
        return
    temporary = _temporary(path)
    try:
        filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
        filesystem.pipe_file(temporary, data)
        filesystem.mv(temporary, path)
    except BaseException:
        with suppress(Exception):
            filesystem.rm_file(temporary)
        raise
