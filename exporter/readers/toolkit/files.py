"""A model's file or directory, local or remote, as readers see it."""

from __future__ import annotations

import json
import mmap
import os
import posixpath
import shutil
import tempfile
from contextlib import ExitStack
from functools import cached_property
from typing import IO, Any, Self

from fsspec.implementations.local import LocalFileSystem

from exporter import limits
from exporter.errors import DamagedModelError, ModelNotFoundError
from exporter.ir.text import printable
from exporter.locations import locate

_HEAD_BYTES = 1 << 16


class ModelFile:
    """A path or URL. As a context manager, it closes all that was opened through it."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location)
        self._cleanup = ExitStack()
        self._filesystem, self._path = locate(self.location)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def __str__(self) -> str:
        return self.location

    @property
    def name(self) -> str:
        """Return the last part of the path."""
        return posixpath.basename(self._path.rstrip("/"))

    @property
    def is_dir(self) -> bool:
        """Tell a directory from a file. Raises `ModelNotFoundError` if it is neither."""
        return bool(self._info["type"] == "directory")

    @cached_property
    def _info(self) -> dict[str, Any]:
        try:
            path = os.path.realpath(self._path) if self.local_path else self._path
            return dict(self._filesystem.info(path))
        except FileNotFoundError as error:
            raise ModelNotFoundError(f"{self} does not exist. Check the path.") from error
        except Exception as error:  # Each remote file system has errors of its own.
            raise self._unreadable(error) from error

    def children(self) -> dict[str, ModelFile]:
        """Return a directory's entries by name, sorted. A file has none."""
        if not self.is_dir:
            return {}
        try:
            paths = self._filesystem.ls(self._path, detail=False)
        except Exception as error:
            raise self._unreadable(error) from error
        names = sorted(posixpath.basename(path.rstrip("/")) for path in paths)
        return {name: self.opened(posixpath.join(self.location, name)) for name in names}

    def opened(self, location: str) -> ModelFile:
        """Return another file, which is closed with this one."""
        return self._cleanup.enter_context(ModelFile(location))

    def beside(self, name: str) -> ModelFile | None:
        """Return a file in the same directory or below it, if there is one of that name."""
        found: ModelFile | None = self._directory
        for part in name.replace("\\", "/").split("/"):
            found = found and (found if part == "." else found._entries.get(part))
        return found

    @cached_property
    def _directory(self) -> ModelFile:
        return self._cleanup.enter_context(ModelFile(posixpath.dirname(self.location) or "."))

    @cached_property
    def _entries(self) -> dict[str, ModelFile]:
        return self.children()

    @cached_property
    def stream(self) -> IO[bytes]:
        """Return the file, open and seekable, for libraries that want one."""
        limits.FILE_BYTES.check(self._info["size"] or 0, str(self))
        if self._info["type"] == "other":
            raise ModelNotFoundError(f"{self} is a pipe or a device. Save the model to a file.")
        try:
            if self.local_path:
                return self._cleanup.enter_context(open(self._path, "rb"))
            copy = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            with self._filesystem.open(self._path, "rb") as original:
                shutil.copyfileobj(original, copy)
            copy.seek(0)
        except Exception as error:
            raise self._unreadable(error) from error
        return copy

    @cached_property
    def data(self) -> bytes | mmap.mmap:
        """Return the bytes, mapped so that only what is sliced gets read. A directory has none."""
        if self.is_dir or os.fstat(self.stream.fileno()).st_size == 0:
            return b""
        mapped = mmap.mmap(self.stream.fileno(), 0, access=mmap.ACCESS_READ)
        return self._cleanup.enter_context(mapped)

    @cached_property
    def head(self) -> str:
        """Return the start of the file as text, whatever it holds, to recognise text formats."""
        return _decode(self.data[:_HEAD_BYTES], errors="replace")

    def text(self, errors: str = "strict") -> str:
        """Return the whole file as text, without a byte-order mark. `errors` is as in `str`."""
        limits.TEXT_BYTES.check(len(self.data), str(self))
        try:
            return _decode(self.data[:], errors)
        except UnicodeDecodeError as error:
            raise DamagedModelError(
                f"{self} is not valid text ({error}). Save it as UTF-8."
            ) from error

    def damaged(self, what: str, detail: object) -> DamagedModelError:
        """Return the error for a file that starts like `what` ("an ONNX model") but is broken."""
        quoted = printable(" ".join(str(detail).split())[:300])
        return DamagedModelError(
            f"{self} looks like {what} but is truncated or damaged ({quoted}). "
            "Download or save it again."
        )

    @property
    def local_path(self) -> str | None:
        """Return the absolute path, unless the file is remote."""
        return self._path if isinstance(self._filesystem, LocalFileSystem) else None

    def _unreadable(self, error: Exception) -> ModelNotFoundError:
        return ModelNotFoundError(f"Cannot read {self}: {error}. Check the path and your access.")


def _decode(data: bytes, errors: str) -> str:
    return data.decode(json.detect_encoding(data), errors)
