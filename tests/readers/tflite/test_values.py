import numpy as np
import pytest

import exporter
from exporter.errors import UsageError
from exporter.ir import Mark
from tests.support.hiding import hide_each_name
from tests.support.needs import require
from tests.support.observing import observed, of_op

tf = require("tensorflow")

X = np.linspace(-2, 2, 12, dtype=np.float32).reshape(4, 3)
W = np.arange(-6, 6, dtype=np.float32).reshape(3, 4) / 5


class Layer(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec((None, 3))])
    def run(self, x):
        return tf.tanh(x @ W)

    @tf.function(input_signature=[tf.TensorSpec((None, 3))])
    def wave(self, x):
        return tf.sin(x) + x

    @tf.function(input_signature=[tf.TensorSpec((None, 3))])
    def dead(self, x):
        return tf.nn.relu(x @ np.tile(W, 4) + np.full(16, -50, np.float32))


def saved(path, names=("run",), quantised=False):
    layer = Layer()
    functions = [getattr(layer, name).get_concrete_function() for name in names]
    converter = tf.lite.TFLiteConverter.from_concrete_functions(functions, layer)
    if quantised:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: [[X]]
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    path.write_bytes(converter.convert())
    return path


@pytest.mark.parametrize(("quantised", "error"), [(False, 1e-5), (True, 0.05)])
def test_tensors_are_shown_as_real_numbers(quantised, error, tmp_path):
    _, arrays, _ = observed(saved(tmp_path / "m.tflite", quantised=quantised), X)
    np.testing.assert_allclose(of_op(arrays, "FULLY_CONNECTED"), [X @ W], atol=error)
    np.testing.assert_allclose(of_op(arrays, "TANH"), [np.tanh(X @ W)], atol=error)
    np.testing.assert_allclose(of_op(arrays, "Parameter")[0], W.T, atol=error)


def test_one_of_several_signatures_must_be_chosen(tmp_path):
    path = saved(tmp_path / "m.tflite", ("run", "wave"))
    with pytest.raises(UsageError, match="'wave'"):
        exporter.read(path, X, values=True)
    _, arrays, _ = observed(path, {"x": X}, signature="wave")
    np.testing.assert_allclose(of_op(arrays, "SIN"), [np.sin(X)], atol=1e-6)
    with pytest.raises(UsageError, match=r"is \?x3, but what is given for it is 1x5"):
        observed(path, np.ones((1, 5), np.float32), signature="run")


def test_a_fused_activation_can_be_dead(tmp_path):
    with pytest.warns(exporter.ExportWarning, match="nothing but zeros"):
        graph = exporter.read(saved(tmp_path / "m.tflite", ("dead",)), X, values=True)
    assert {x.op: x.mark for x in graph.nodes if x.mark} == {"FULLY_CONNECTED": Mark.DEAD}


def test_only_an_older_interpreter_is_asked_for_a_private_name(tmp_path):
    path = saved(tmp_path / "m.tflite")
    used = hide_each_name(lambda: str(exporter.read(path, X, values=True)))
    assert used <= {"tensorflow.lite.Interpreter._get_tensor_details"}
