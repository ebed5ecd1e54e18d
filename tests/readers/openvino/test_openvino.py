import struct

import pytest

import exporter
from exporter.errors import DamagedModelError, UnsupportedModelError
from tests.support.costs import figures, reasons
from tests.support.openvino_models import Net, as_xml, loop


def test_a_loop_counts_each_step_and_a_compressed_weight_once(tmp_path):
    (path := tmp_path / "m.xml").write_bytes(as_xml(loop()))
    summary = exporter.summary(path, strict=True)
    assert (summary.parameters, summary.macs) == (16, 5 * 16)
    assert "cell/weight" in [node.path for node in exporter.read(path).walk()]


@pytest.mark.parametrize("slicing", [{}, {"start": -1, "end": 0, "stride": -1}])
def test_given_sizes_reach_the_slices_of_a_loop(tmp_path, slicing):
    (path := tmp_path / "m.xml").write_bytes(as_xml(loop(-1, -1, **slicing)))
    graph = exporter.read(path, {"x": (3, 7, 4)})
    assert graph.outputs[0].inputs[0].shape == (3, 7, 4)
    assert exporter.summary(graph, strict=True).macs == 3 * 7 * 16


def test_a_token_that_is_repeated_for_the_batch_is_a_parameter(tmp_path):
    net = Net()
    target = net("Parameter", "target", (), (3,), precision="I64")
    token = net("Const", "token", (), (1, 1, 8))
    net("Result", "y", [net("Broadcast", "tokens", [token, target], (2, 1, 8))])
    (path := tmp_path / "m.xml").write_bytes(as_xml(net.element()))
    assert figures(path)["parameters"] == 8


def test_given_sizes_pass_through_the_constants_of_the_bin_file(tmp_path):
    net = Net()
    x = net("Parameter", "x", (), (-1, 6))
    target = net("Const", "target", (), (2,), precision="I64", offset=0, size=16)
    net("Result", "y", [net("Reshape", "rows", [x, target], (-1, 3))])
    (path := tmp_path / "m.xml").write_bytes(as_xml(net.element()))
    (tmp_path / "m.bin").write_bytes(struct.pack("<2q", -1, 3))
    assert exporter.read(path, {"x": (4, 6)}).outputs[0].inputs[0].shape == (8, 3)
    assert exporter.read(path).outputs[0].inputs[0].shape == (None, 3)


def test_entities_are_not_expanded(tmp_path):
    text = as_xml(loop()).replace(b"?>", b'?><!DOCTYPE net [<!ENTITY a "b">]>')
    (path := tmp_path / "m.xml").write_bytes(text)
    with pytest.raises(DamagedModelError, match="DOCTYPE"):
        exporter.read(path)


def test_other_xml_is_not_called_a_failed_download(tmp_path):
    (path := tmp_path / "m.xml").write_text('<?xml version="1.0"?><opencv_storage/>')
    with pytest.raises(UnsupportedModelError, match="not in a format"):
        exporter.read(path)


def test_a_fourier_transform_is_not_free(tmp_path):
    net = Net()
    x = net("Parameter", "x", (), (1, 8))
    net("Result", "y", [net("RDFT", "spectrum", [x], (1, 5, 2))])
    (path := tmp_path / "m.xml").write_bytes(as_xml(net.element()))
    assert reasons(figures(path)) == ["RDFT has no formula"]
