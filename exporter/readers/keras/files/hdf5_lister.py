"""A program that prints the groups and arrays of an HDF5 file as JSON. See `hdf5.list_file`.

It reads no array and follows no link out of the file, which is a stretch of its standard input.
"""

from __future__ import annotations

import faulthandler
import io
import json
import mmap
import sys
from collections.abc import Iterator
from typing import Any

import h5py

_ATTRIBUTES = ("model_config", "layer_names", "weight_names", "name")


class _Window(io.RawIOBase):
    """A stretch of a file. `zipfile` would read all that lies before each place we seek."""

    def __init__(self, data: mmap.mmap, start: int, size: int) -> None:
        self._data, self._start, self._size, self._position = data, start, size, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        chunk = self._data[self._start + self._position : self._start + end]
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)


def _rows(file: Any, patience: float) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Yield each entry as the number of its parent's row, its name and its fields."""
    pending, seen = [(file, 0, "")], set()
    count = 0
    while pending:
        faulthandler.dump_traceback_later(patience, exit=True)
        group, parent, name = pending.pop()
        item = group[name] if name else group
        if isinstance(item, h5py.Group) and item.id not in seen:
            seen.add(item.id)
            fields: dict[str, Any] = {"texts": _texts(item)}
            names = [x for x in item if isinstance(item.get(x, getlink=True), h5py.HardLink)]
            pending += [(item, count, each) for each in reversed(names)]
        # To learn the shape of a virtual array, HDF5 may open the files that it maps.
        elif isinstance(item, h5py.Dataset) and not item.is_virtual:
            fields = {"shape": item.shape, "dtype": _dtype(item), "offset": item.id.get_offset()}
        else:
            continue
        yield parent, name, fields
        count += 1


def _dtype(array: Any) -> str | None:
    if array.dtype.kind in "biufc":
        return str(array.dtype.name)
    return "bfloat16" if array.attrs.get("dtype") == "bfloat16" else None


def _texts(group: Any) -> dict[str, list[str]]:
    """Read a group's attributes. Keras stores a long list in pieces: `name0`, `name1`, ..."""
    texts: dict[str, list[str]] = {}
    for key in sorted(group.attrs, key=lambda each: (len(each), each)):
        if (name := key.rstrip("0123456789")) in _ATTRIBUTES:
            value = group.attrs[key]
            items = [value] if isinstance(value, str | bytes) else value if value.shape else []
            texts.setdefault(name, []).extend(
                item.decode() if isinstance(item, bytes) else str(item) for item in items
            )
    return texts


def _main(start: int, size: int, patience: int) -> None:
    data = mmap.mmap(sys.stdin.fileno(), 0, access=mmap.ACCESS_READ)
    faulthandler.dump_traceback_later(patience, exit=True)
    with h5py.File(_Window(data, start, size), "r") as file:
        print(json.dumps(list(_rows(file, patience))))


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
