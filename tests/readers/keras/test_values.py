import numpy as np
import pytest

import exporter
from exporter.errors import MissingInputsError
from exporter.ir import Mark
from tests.support.keras_versions import needs_keras
from tests.support.needs import require
from tests.support.observing import observed, of_op

keras = require("keras")
layers = keras.layers

X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_each_call_of_a_shared_layer_gets_its_own_values():
    left, right = keras.Input((3,), name="left"), keras.Input((3,), name="right")
    shared = layers.Dense(3, use_bias=False, name="shared")
    short, long = shared(left), layers.ReLU()(layers.Rescaling(2.0)(shared(right)))
    model = keras.Model([left, right], layers.Subtract()([short, long]))
    (w,) = model.get_weights()
    graph, arrays, _ = observed(model, {"right": -X, "left": X})
    for node in graph.nodes:
        assert all(len(arrays[value]) == 1 for value in node.outputs)
        if node.op == "Dense":
            x = X if node.inputs[0].producer.name == "left" else -X
            assert_close(arrays[node.outputs[0]], [x @ w])
    assert_close(of_op(arrays, "Subtract"), [X @ w - (-2 * X @ w).clip(0)])


class Residual(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.act = layers.Dense(3, use_bias=False), layers.ReLU()

    def call(self, x):
        return self.act(self.dense(x) + x) * 2


def test_a_subclassed_model_shows_what_its_layers_read_and_make():
    model = Residual()
    model(X)
    h = X @ model.get_weights()[0]
    graph, arrays, _ = observed(model, X.astype(np.float64))
    (relu,) = (node for node in graph.nodes if node.op == "ReLU")
    assert_close(of_op(arrays, "Dense"), [h])
    assert_close(arrays[relu.inputs[0]], [h + X])
    assert_close(arrays[graph.outputs[0].inputs[0]], [2 * (h + X).clip(0)])


@needs_keras((3, 0), "keras.ops")
def test_operations_are_shown_in_their_order():
    class Twice(layers.Layer):
        def call(self, x):
            return keras.ops.sin(keras.ops.sin(keras.ops.cast(x, "float32")) * 2)

    _, arrays, _ = observed(keras.Sequential([keras.Input((3,)), Twice()]), X)
    assert_close(of_op(arrays, "Sin"), [np.sin(X), np.sin(2 * np.sin(X))])


def test_training_mode_changes_no_variable():
    model = keras.Sequential([keras.Input((3,)), layers.BatchNormalization(), layers.Dropout(0.5)])
    before = model.get_weights()
    _, arrays, _ = observed(model, X, {"training": True})
    assert_close(of_op(arrays, "BatchNormalization")[0].mean(0), 0)
    np.testing.assert_equal(model.get_weights(), before)


def test_it_needs_inputs():
    with pytest.raises(MissingInputsError):
        exporter.read(keras.Sequential([keras.Input((3,)), layers.ReLU()]), values=True)


@pytest.mark.parametrize(("kernel", "bias"), [("ones", -50), ("zeros", 0)])
def test_a_layer_is_dead_if_its_own_activation_stops_a_signal(kernel, bias, recwarn):
    options = {"kernel_initializer": kernel, "bias_initializer": keras.initializers.Constant(bias)}
    first = layers.Dense(32, "relu", name="first", **options)
    model = keras.Sequential([keras.Input((3,)), first, layers.Dense(32, "relu")])
    graph = exporter.read(model, X, values=True)
    marks = {node.path: node.mark for node in graph.nodes if node.mark}
    assert marks == ({"first/Dense": Mark.DEAD} if bias else {})
    assert any("relu gets nothing above zero" in str(x.message) for x in recwarn) == bool(bias)
