"""Scopes of what the converter renames: the model's results, and packed weights."""

import numpy as np
import pytest

from exporter.ir import NodeKind
from tests.support.graphs import read, with_op
from tests.support.needs import require

tf = require("tensorflow")


@pytest.mark.parametrize("is_half", [False, True], ids=["float32", "float16"])
def test_layers_keep_their_results_and_weights(tmp_path, is_half):
    rng = np.random.default_rng(0)

    module = tf.Module()
    shapes = {"first": (4, 16), "last": (16, 8)}
    module.kernels = {key: tf.Variable(rng.random(each, "float32")) for key, each in shapes.items()}

    def dense(name, x):
        with tf.name_scope(name):
            return x @ module.kernels[name]

    def model(x):
        with tf.name_scope("net"):
            features = tf.sin(dense("first", x))
            return features, dense("last", features)

    trace = tf.function(model).get_concrete_function(tf.TensorSpec([1, 4]))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([trace], module)
    if is_half:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16]
    (tmp_path / "model").write_bytes(converter.convert())
    graph = read(tmp_path / "model")
    layers = [("net", "first"), ("net", "last")]
    assert [node.scope for node in with_op(graph, "FULLY_CONNECTED")] == layers
    assert [node.scope for node in with_op(graph, "SIN")] == [("net",)]
    assert sorted(node.scope for node in with_op(graph, "DEQUANTIZE")) == layers * is_half
    weights = {n.path: n.outputs[0].shape for n in graph.nodes if n.kind is NodeKind.PARAMETER}
    assert weights == {"net/first/weights": (16, 4), "net/last/weights": (8, 16)}
