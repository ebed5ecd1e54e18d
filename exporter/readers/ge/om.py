"""The `.om` container: a header, a table of partitions, and the partitions end to end."""

from __future__ import annotations

import struct

from exporter.errors import MalformedError, UnsupportedModelError
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.wire import Buffer

_HEADER_BYTES = 256
_ENCRYPTED_AT = 80
_GRAPH_PARTITION = 0
_MOST_PARTITIONS = 1024

# The count, then each entry's type, offset and size. Nothing in the header says which is used.
_TABLE_LAYOUTS = (
    (struct.Struct("<I4x"), struct.Struct("<I4xQQ")),
    (struct.Struct("<I"), struct.Struct("<III")),
)


def model_partition(file: ModelFile) -> tuple[int, int]:
    """Return where the graph starts and ends. Of several models, the first is the whole one."""
    data = file.data
    if data[:4] == b"PICO":
        raise UnsupportedModelError(
            f"{file} is a HiSilicon PICO model, which holds no GE graph. "
            "Export the model that it was converted from."
        )
    if data[:4] != b"IMOD" or len(data) < _HEADER_BYTES:
        raise MalformedError("it has no complete header")
    if data[_ENCRYPTED_AT] == 1:
        raise UnsupportedModelError(
            f"{file} is an encrypted Huawei GE model. Convert the model again without encryption, "
            "or export the model that it was converted from."
        )
    for layout in _TABLE_LAYOUTS:
        for kind, start, end in _partitions(data, *layout):
            if kind == _GRAPH_PARTITION and start < end:
                return start, end
    raise MalformedError("its table of partitions does not fit the file")


def _partitions(
    data: Buffer, counter: struct.Struct, entry: struct.Struct
) -> list[tuple[int, int, int]]:
    """Return each partition's type, start and end; or none, if this is not the table's layout."""
    entries_at = _HEADER_BYTES + counter.size
    if entries_at > len(data):
        return []
    (count,) = counter.unpack(data[_HEADER_BYTES:entries_at])
    base = end = entries_at + count * entry.size
    if count > _MOST_PARTITIONS or base > len(data):
        return []
    found = []
    for kind, offset, size in sorted(entry.iter_unpack(data[entries_at:base]), key=lambda e: e[1:]):
        if base + offset != end or end + size > len(data):
            return []
        found.append((kind, end, end + size))
        end += size
    return found
