import onnx

import exporter
from examples.resnet import resnet
from exporter.ir.work import MULTIPLYING
from tests.support.needs import require

ov = require("openvino")


def test_each_product_has_the_time_of_its_kernel(tmp_path):
    onnx.save(resnet(), tmp_path / "m.onnx")
    ov.save_model(ov.Core().read_model(tmp_path / "m.onnx"), tmp_path / "m.xml")
    graph = exporter.read(tmp_path / "m.xml", dims={"batch": 64}, profile=True)
    products = [node for node in graph.nodes if node.category in MULTIPLYING]
    assert products
    assert all(node.measurement.microseconds for node in products)
    assert any(node.measurement.kernel for node in graph.nodes if node.op == "ReLU")
    assert "OpenVINO's kernels" in str(exporter.summary(graph))
