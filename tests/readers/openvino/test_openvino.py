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
