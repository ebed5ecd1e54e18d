"""The list of a model's weights, and the elements of the small ones."""

from __future__ import annotations

import math
import posixpath
import struct
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import accumulate
from typing import Any, NamedTuple

from exporter.errors import MalformedError, ModelNotFoundError
from exporter.ir.tensors import Scalar, is_small
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.parsed import member, members

_CODES = {"float32": "f", "int32": "i", "bool": "?", "float16": "e", "uint16": "H", "uint8": "B"}
_CODES |= {"complex64": "8s"}


class Weight(NamedTuple):
    """One stored tensor."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    stored_dtype: str
    """Differs from `dtype` for a weight that is quantised in the file, and widened on loading."""


class Group(NamedTuple):
    """Weights that lie end to end, across the files of their shards."""

    paths: list[str]
    weights: list[Weight]


def weight_groups(document: dict[str, Any]) -> list[Group]:
    """Return the groups of a model's `weightsManifest`."""
    return [
        Group(members(group, "paths", str), [*map(_weight, members(group, "weights", dict))])
        for group in members(document, "weightsManifest", dict)
    ]


def _weight(record: dict[str, Any]) -> Weight:
    name, shape = member(record, "name", str), tuple(members(record, "shape", int))
    dtype = member(record, "dtype", str, "float32")
    stored = member(member(record, "quantization", dict, {}), "dtype", str, dtype)
    if not all(0 <= size < 1 << 63 for size in shape) or stored not in (*_CODES, "string"):
        raise MalformedError(f"the weight {name!r} has no valid shape or dtype")
    return Weight(name, shape, dtype, stored)


def small_values(model: ModelFile, group: Group) -> dict[str, tuple[Scalar, ...]] | None:
    """Return the elements of a group's small weights, unless a shard is absent or cut short.

    Only files beside the model are opened, and only those bytes are read.
    """
    if any(
        posixpath.basename(path) != path or "\\" in path or "\0" in path for path in group.paths
    ):
        return None
    folder = model.location.removesuffix(model.name)
    with ExitStack() as stack:
        shards = [stack.enter_context(ModelFile(folder + path)) for path in group.paths]
        try:
            return dict(_values(_Shards(shards), group.weights))
        except (ModelNotFoundError, EOFError):
            return None


class _Shards:
    def __init__(self, files: list[ModelFile]) -> None:
        self._data = [each.data for each in files]
        self._starts = [0, *accumulate(map(len, self._data))]
        self.size = self._starts[-1]

    def read(self, start: int, count: int) -> bytes:
        if start + count > self.size:
            raise EOFError
        found = b""
        while len(found) < count:
            index = bisect_right(self._starts, start + len(found)) - 1
            offset = start + len(found) - self._starts[index]
            found += self._data[index][offset : offset + count - len(found)]
        return found


def _values(shards: _Shards, weights: list[Weight]) -> Iterator[tuple[str, tuple[Scalar, ...]]]:
    position = 0
    for name, shape, dtype, stored in weights:
        count = math.prod(shape)
        if stored == "string":  # Each has its length before it.
            for _ in range(count):
                position += 4 + int.from_bytes(shards.read(position, 4), "little")
            continue
        size = count * struct.calcsize(_CODES[stored])
        if is_small(shape) and stored == dtype != "complex64":
            yield name, struct.unpack(f"<{count}{_CODES[stored]}", shards.read(position, size))
        position += size
    if position > shards.size:
        raise EOFError
