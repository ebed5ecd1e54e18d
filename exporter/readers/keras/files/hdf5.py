"""Lists an HDF5 file without reading its arrays, and without following a link out of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import IO, Any

import h5py

from exporter import limits

_ATTRIBUTES = ("model_config", "layer_names", "weight_names", "name")
_NOT_WEIGHTS = ("optimizer", "optimizer_weights", "metrics", "seed_generator")


@dataclass(slots=True)
class Entry:
    """A group, or an array if it has a shape."""

    children: dict[str, Entry] = field(default_factory=dict)
    texts: dict[str, list[str]] = field(default_factory=dict)
    """The attributes that Keras writes, each as a list of strings."""
    shape: tuple[int, ...] | None = None
    dtype: str | None = None

    def find(self, path: str) -> Entry | None:
        """Return the entry at a path below this one."""
        entry: Entry | None = self
        for name in _split(path):
            entry = entry.children.get(name) if entry else None
        return entry


def list_file(stream: IO[bytes]) -> Entry:
    """Return the root group."""
    with h5py.File(stream, "r") as file:
        root = Entry(texts=_texts(file))
        pending, seen = [(file, root, 0)], {file.id}
        while pending:
            group, parent, depth = pending.pop()
            limits.NESTING.check(depth)
            for name in group:
                if not isinstance(group.get(name, getlink=True), h5py.HardLink):
                    continue
                if name in _NOT_WEIGHTS and name not in parent.texts.get("layer_names", ()):
                    continue
                item, entry = group[name], parent
                for part in _split(name):
                    entry = entry.children.setdefault(part, Entry())
                if isinstance(item, h5py.Group) and item.id not in seen:
                    seen.add(item.id)
                    entry.texts = _texts(item)
                    pending.append((item, entry, depth + 1))
                # To learn the shape of a virtual array, HDF5 may open the files that it maps.
                elif isinstance(item, h5py.Dataset) and not item.is_virtual:
                    entry.shape, entry.dtype = item.shape, _dtype(item)
    return root


def _split(path: str) -> list[str]:
    """Split a path. On Windows, some versions of Keras joined names with backslashes."""
    return [part for part in path.replace("\\", "/").split("/") if part]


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
