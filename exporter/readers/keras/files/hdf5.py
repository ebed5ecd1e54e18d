"""The groups and arrays of an HDF5 file, without the arrays' values."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from exporter.readers.keras.files.config import Sizes, sizes

_LISTER = Path(__file__).with_name("hdf5_lister.py")
_PATIENCE = 5
"""The seconds that HDF5 may spend on one entry before we take it to be stuck."""


@dataclass(slots=True)
class Entry:
    """A group, or an array if it has a shape."""

    children: dict[str, Entry] = field(default_factory=dict)
    texts: dict[str, list[str]] = field(default_factory=dict)
    """The attributes that Keras writes, each as a list of strings."""
    shape: Sizes | None = None
    dtype: str | None = None
    offset: int | None = None
    """Where an array's bytes begin, if they lie in one stretch."""

    def find(self, path: str) -> Entry | None:
        """Return the entry at a path below this one."""
        entry: Entry | None = self
        for name in _split(path):
            entry = entry.children.get(name) if entry else None
        return entry


def list_file(stream: IO[bytes], start: int = 0, size: int | None = None) -> Entry:
    """Return the root group of a file, or of a stretch of one.

    Another process reads it: on a damaged file, the HDF5 library can crash or loop for ever.
    """
    size = os.fstat(stream.fileno()).st_size if size is None else size
    listing = subprocess.run(
        [sys.executable, "-P", _LISTER, str(start), str(size), str(_PATIENCE)],
        stdin=stream,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))},
        check=False,
    )
    if listing.returncode:
        cause = listing.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        is_exception = cause[:1].isalpha()
        raise OSError(cause.partition(": ")[2] if is_exception else "HDF5 crashed or got stuck")
    entries: list[Entry] = []
    for parent, name, fields in json.loads(listing.stdout):
        entry = entries[parent] if entries else Entry()
        for part in _split(name):
            entry = entry.children.setdefault(part, Entry())
        entry.texts, entry.dtype = fields.get("texts", {}), fields.get("dtype")
        entry.shape, entry.offset = sizes(fields.get("shape")), fields.get("offset")
        entries.append(entry)
    return entries[0]


def _split(path: str) -> list[str]:
    """Split a path. On Windows, some versions of Keras joined names with backslashes."""
    return [part for part in path.replace("\\", "/").split("/") if part]
