import mmap
import struct
import sys
from pathlib import Path

import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st
from onnx import GraphProto, ModelProto, TensorProto, helper

from exporter.errors import LimitError
from exporter.readers.toolkit import wire

PAYLOADS = {"TensorProto": ("raw_data", "float_data", "double_data", "int64_data", "string_data")}
LARGE = wire.LARGEST_PAYLOAD + 1


def varint(number):
    return TensorProto(dims=[number]).SerializeToString()[1:]


def delimited(number, content):
    return varint(number << 3 | wire.BYTES) + varint(len(content)) + content


def slim(message_class, data, *bounds):
    return wire.parse_without_weights(message_class, data, PAYLOADS, *bounds)


@given(st.integers(0, 2**63 - 1))
def test_a_varint_reads_as_protobuf_wrote_it(number):
    encoded = varint(number)
    assert wire.read_varint(b"x" + encoded + b"y", 1) == (number, 1 + len(encoded))


@pytest.mark.parametrize("data", [b"", b"\x80", b"\xff" * 11])
def test_an_unfinished_varint_is_an_error(data):
    with pytest.raises(DecodeError):
        wire.read_varint(data, 0)


def test_fields_locate_the_content_of_each_wire_type():
    data = b"\x08\x96\x01" + b"\x11abcdefgh" + b"\x1a\x02hi" + b"\x25wxyz"
    found = [(each.number, data[each.start : each.end]) for each in wire.fields(data)]
    assert found == [(1, b"\x96\x01"), (2, b"abcdefgh"), (3, b"hi"), (4, b"wxyz")]


def test_a_truncated_field_is_seen_and_then_refused():
    data = b"\x08\x01\x3a\x7fabc"
    assert [each.number for each in wire.leading_fields(data)] == [1, 7]
    with pytest.raises(DecodeError, match="124 bytes past the end"):
        list(wire.fields(data))


@given(st.binary(max_size=40))
def test_leading_fields_take_any_bytes(data):
    assert len(wire.leading_fields(data, most=3)) <= 3


def test_only_large_payloads_are_left_out_at_any_depth():
    def model(data):
        tensor = TensorProto(name="w", dims=[LARGE], raw_data=data, doc_string="after the data")
        constant = helper.make_node("Constant", [], ["c"], value=tensor)
        branch = helper.make_node("If", ["x"], ["y"], then_branch=GraphProto(node=[constant]))
        small = TensorProto(name="shape", int64_data=[1, -1])
        graph = GraphProto(node=[branch], initializer=[tensor, small], doc_string="d" * LARGE)
        return ModelProto(graph=graph)

    assert slim(ModelProto, model(bytes(LARGE)).SerializeToString()) == model(None)


def test_a_small_payload_stays_in_a_large_message():
    tensor = TensorProto(int64_data=[3, 4], doc_string="d" * LARGE)
    assert slim(TensorProto, tensor.SerializeToString()) == tensor


@pytest.mark.parametrize(
    "element",
    [b"\x25" + struct.pack("<f", 1.5), b"\x51" + bytes(8), b"\x38" + varint(-1), b"\x32\x02ab"],
    ids=["float", "double", "int64", "string"],
)
def test_an_unpacked_payload_goes_whole_or_stays_whole(element):
    before, after = TensorProto(dims=[7]), TensorProto(name="w", doc_string="d" * LARGE)

    def stored(count):
        return before.SerializeToString() + element * count + after.SerializeToString()

    assert slim(TensorProto, stored(10_000)) == TensorProto.FromString(stored(0))
    assert slim(TensorProto, stored(20)) == TensorProto.FromString(stored(20))


def test_a_large_undeclared_field_is_left_out():
    known = TensorProto(name="w").SerializeToString()
    assert slim(TensorProto, delimited(99, bytes(LARGE)) + known).SerializeToString() == known


def test_a_message_inside_a_file_is_read_between_its_bounds():
    message = TensorProto(name="w", raw_data=bytes(LARGE)).SerializeToString()
    data = b"head" + message + b"tail"
    assert slim(TensorProto, data, 4, 4 + len(message)) == TensorProto(name="w")
    with pytest.raises(DecodeError):
        slim(TensorProto, data, 4, len(data) + 1)


def test_a_file_cut_inside_a_payload_is_refused():
    graph = GraphProto(initializer=[TensorProto(raw_data=bytes(2 * LARGE))])
    with pytest.raises(DecodeError):
        slim(GraphProto, graph.SerializeToString()[:-1])


def test_endless_nesting_is_refused():
    graph = delimited(10, bytes(LARGE))
    for _ in range(400):
        graph = delimited(1, delimited(5, delimited(6, graph)))
    with pytest.raises(LimitError):
        slim(GraphProto, graph)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory as Linux counts it")
def test_scanned_pages_do_not_stay_resident(tmp_path):
    path, count = tmp_path / "graph", 8000
    path.write_bytes(delimited(5, delimited(9, bytes(16_000))) * count)

    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        before = resident()
        graph = slim(GraphProto, data)
        assert resident() - before < len(data) / 4
    assert len(graph.initializer) == count
