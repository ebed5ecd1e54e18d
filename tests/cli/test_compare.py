import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import exporter
from exporter.ir import Mark
from tests.support.needs import require

require("onnxruntime")

TEXT = """<ir_version: 8, opset_import: ["": 17]> main (float[N, 8] x) => (float[N, 8] y) {
    h = MatMul(x, w)
    r = LeakyRelu<alpha = %s>(h)
    y = MatMul(r, w)
}"""


@pytest.fixture(autouse=True)
def _two_models(_in_a_folder_with_a_model):
    weight = np.random.default_rng(0).standard_normal((8, 8), np.float32)
    for name, alpha in (("a.onnx", 0.1), ("b.onnx", 0.2)):
        model = onnx.parser.parse_model(TEXT % alpha)
        model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
        onnx.save(model, name)


def test_the_exit_status_tells_close_from_not(tbexport):
    status, out, _ = tbexport("compare", "a.onnx", "a.onnx")
    assert (status, out.splitlines()[0]) == (0, "The models are close.")
    status, out, _ = tbexport("compare", "a.onnx", "b.onnx", "--input", "4x8")
    assert status == 1
    assert "alpha is 0.1 in A and 0.2 in B." in out
    assert tbexport("compare", "a.onnx", "b.onnx", "--atol", "100")[0] == 0


def test_the_result_is_json_a_log_and_a_drawing(tbexport, tmp_path):
    _, out, _ = tbexport("compare", "a.onnx", "b.onnx", "--json", "--logdir", "runs", "-o", "x.mmd")
    assert json.loads(out)["first"]["op_b"] == "LeakyRelu"
    assert [node.op for node in exporter.read("runs").nodes if node.mark is Mark.DIVERGES] == [
        "LeakyRelu"
    ]
    assert "LeakyRelu" in (tmp_path / "x.mmd").read_text()


def test_stored_inputs_are_used(tbexport):
    np.savez("named.npz", x=np.zeros((2, 8)))
    np.savez("placed.npz", np.eye(8))
    assert tbexport("compare", "a.onnx", "b.onnx", "--inputs", "named.npz")[0] == 0
    assert tbexport("compare", "a.onnx", "b.onnx", "--inputs", "placed.npz")[0] == 1
    both = "--inputs", "named.npz", "--inputs", "placed.npz"
    status, out, _ = tbexport("compare", "a.onnx", "b.onnx", *both, "--runtime-a", "unoptimized")
    assert (status, "1 of 2 batches differ" in out) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["b.onnx", "--inputs", "pickled.npz"], "we load no pickle"),
        (["b.onnx", "--inputs", "a.onnx"], "numpy.savez"),
        (["b.onnx", "--inputs", "absent.npz"], "absent.npz"),
        (["b.onnx", "--input", "4x9"], "none of those given is left to fit it: float32 4x9"),
        (["b.onnx", "--input", "4x8:real"], "Cannot make a real input"),
        (["b.onnx", "--rtol", "-1"], "rtol must be"),
        (["b.onnx", "--signature", "main"], "Only a TFLite model"),
        (["runs"], "We cannot run runs"),
    ],
)
def test_a_mistake_is_one_message(tbexport, arguments, message):
    np.savez("pickled.npz", x=np.array([{}], object))
    exporter.export_to_tensorboard("a.onnx", "runs")
    status, out, err = tbexport("compare", "a.onnx", *arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert "Traceback" not in err
