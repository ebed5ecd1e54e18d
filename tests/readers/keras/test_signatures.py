import pytest

import exporter
from tests.support.keras_versions import needs_keras
from tests.support.needs import require

keras = require("keras")
layers, ops = keras.layers, getattr(keras, "ops", None)
pytestmark = needs_keras((3, 0), "keras.ops, nor the signatures that name a file's operands")

CALLS = {
    "lstm": lambda a, b: layers.LSTM(4)(a + b),
    "state": lambda a, b: layers.GRU(3)(a, ops.sum(b, 1)),
    "both ways": lambda a, b: layers.Bidirectional(layers.GRU(4))(a + b),
    "cell": lambda a, b: layers.RNN(layers.LSTMCell(4))(a + b),
    "heads": lambda a, b: layers.MultiHeadAttention(2, 3)(a, b),
    "key": lambda a, b: layers.MultiHeadAttention(2, 3)(a, b, a + b),
    "keywords": lambda a, b: layers.MultiHeadAttention(2, 3)(a, key=a + b, value=b),
    "masks": lambda a, b: layers.MultiHeadAttention(2, 3)(
        a, b, attention_mask=ops.einsum("bic,bjc->bij", a, b) > 0, query_mask=ops.any(a, -1)
    ),
    "grouped": lambda a, b: layers.GroupQueryAttention(3, 4, 2)(a, b),
    "list": lambda a, b: layers.Attention()([a, b]),
    "where": lambda a, b: ops.relu(ops.where(a > 0, a, b)),
    "concatenate": lambda a, b: ops.concatenate([a, b], 1),
    "take": lambda a, b: ops.relu(ops.take_along_axis(a, ops.argsort(b), -1)),
}


def differences(model, tmp_path):
    model.save(tmp_path / "model.keras")
    result = exporter.diff(model, tmp_path / "model.keras")
    return str(result) if result else ""


@pytest.mark.parametrize("name", CALLS)
def test_a_model_is_the_same_as_its_file(name, tmp_path):
    inputs = [keras.Input((5, 3)), keras.Input((5, 3))]
    assert differences(keras.Model(inputs, CALLS[name](*inputs)), tmp_path) == ""


def test_a_sequential_model_is_the_same_as_its_file(tmp_path):
    assert differences(keras.Sequential([keras.Input((5, 3)), layers.LSTM(4)]), tmp_path) == ""
