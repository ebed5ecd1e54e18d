import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import exporter
from exporter.errors import ModelRunError, UsageError
from exporter.readers.onnx import values
from tests.support.needs import require
from tests.support.observing import observed, of_op

onnxruntime = require("onnxruntime")

X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)
W = np.arange(-600, 600, dtype=np.float32).reshape(3, 400) / 100


def model_of(body, header="(float[N, 3] x) => (float[N, 400] y)"):
    text = f'<ir_version: 8, opset_import: ["": 17]> main {header} {{ {body} }}'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(numpy_helper.from_array(W, "w"))
    return model


@pytest.mark.parametrize("stretch", [1, values.STRETCH_BYTES])
def test_every_tensor_is_shown_however_the_run_is_cut(stretch, monkeypatch):
    monkeypatch.setattr(values, "STRETCH_BYTES", stretch)
    model = model_of("""
        h = MatMul(x, w)
        r = Relu(h)
        list = SequenceConstruct(h, r)
        half = Cast<to = 16>(h)
        whole = Cast<to = 1>(half)
        one = Constant<value = int64 {1}>()
        picked = SequenceAt(list, one)
        yes = Constant<value = bool {1}>()
        y = If(yes) <
            then_branch = a () => (float[N, 400] s) { s = Add(picked, h) },
            else_branch = b () => (float[N, 400] t) { t = Neg(r) }>
    """)
    _, arrays, _ = observed(model, X)
    shown = {value.name: array for value, (array,) in arrays.items()}
    h = X @ W
    expected = {"x": X, "w": W, "h": h, "r": h.clip(0), "picked": h.clip(0), "y": h.clip(0) + h}
    for name, array in expected.items():
        np.testing.assert_allclose(shown[name], array, atol=1e-5)
    np.testing.assert_allclose(shown["half"], h, rtol=2**-7, atol=1e-5)


def test_weights_in_external_data_are_measured(tmp_path):
    onnx.save(model_of("y = MatMul(x, w)"), tmp_path / "m.onnx", save_as_external_data=True)
    _, arrays, _ = observed(tmp_path / "m.onnx", {"x": X})
    np.testing.assert_array_equal(of_op(arrays, "Parameter")[0], W)
    np.testing.assert_allclose(of_op(arrays, "MatMul")[0], X @ W, atol=1e-5)


def test_the_option_records_statistics():
    graph = exporter.read(model_of("y = MatMul(x, w)"), X, values=True)
    assert graph.outputs[0].inputs[0].statistics.std == pytest.approx((X @ W).std())


def test_made_up_inputs_are_noise_and_the_same_each_time():
    model = model_of("y = MatMul(x, w)", "(float[50, 3] x) => (float[50, 400] y)")
    first, second = (of_op(observed(model)[1], "Placeholder")[0] for _ in range(2))
    assert 0.7 < first.std() < 1.3
    np.testing.assert_array_equal(first, second)


def test_wrong_inputs_are_refused():
    model = model_of("y = MatMul(x, w)")
    with pytest.raises(ModelRunError, match="onnxruntime could not run"):
        observed(model, X.T)
    with pytest.raises(UsageError, match="no input 'z'"):
        observed(model, {"z": X})
