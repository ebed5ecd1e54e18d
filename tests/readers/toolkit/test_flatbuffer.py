from contextlib import suppress

import flatbuffers
import numpy as np
import pytest

from exporter.errors import MalformedError
from exporter.readers.toolkit.flatbuffer import has_identifier, root_table


def build(numbers, repeats):
    """A root with a number, a string, and one child many times over, which holds the numbers."""
    builder = flatbuffers.Builder()
    name, vector = builder.CreateString("näme"), builder.CreateNumpyVector(np.int32(numbers))
    builder.StartObject(1)
    builder.PrependUOffsetTRelativeSlot(0, vector, 0)
    child = builder.EndObject()
    builder.StartVector(4, repeats, 4)
    for _ in range(repeats):
        builder.PrependUOffsetTRelative(child)
    children = builder.EndVector()
    builder.StartObject(4)
    builder.PrependInt64Slot(0, -7, 0)
    builder.PrependUOffsetTRelativeSlot(2, name, 0)
    builder.PrependUOffsetTRelativeSlot(3, children, 0)
    builder.Finish(builder.EndObject(), b"TEST")
    return bytes(builder.Output())


def read(data):
    root = root_table(data)
    return root.number(0, "q"), root.text(2), [each.numbers(0, "i") for each in root.tables(3)]


def test_reads_what_the_library_writes():
    data = build([1, -2], 2)
    assert has_identifier(data, b"TEST")
    assert read(data) == (-7, "näme", [(1, -2), (1, -2)])
    root = root_table(data)
    assert (root.blob(2, most=5), root.blob(2, most=4)) == ("näme".encode(), None)


@pytest.mark.parametrize("slot", [1, 9])
def test_an_absent_field_is_empty(slot):
    root = root_table(build([], 0))
    found = root.number(slot, "i", 3), root.text(slot), root.table(slot), root.numbers(slot, "f")
    assert found == (3, "", None, ())


def test_damage_raises_one_error():
    data = build([1, 2], 2)
    for position in range(len(data)):
        with suppress(MalformedError):
            read(data[:position] + b"\xff" + data[position + 1 :])
    with pytest.raises(MalformedError, match="outside the file"):
        read(data[:-8])


def test_shared_vectors_cannot_unfold_without_end():
    with pytest.raises(MalformedError, match="longer than the file"):
        read(build(range(1000), 1000))
