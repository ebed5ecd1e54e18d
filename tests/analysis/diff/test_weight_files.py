"""The values of weights, wherever a format keeps them."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import exporter
from tests.support.needs import require

KERNEL = np.random.default_rng(0).standard_normal((8, 16), np.float32)


def changes(save, folder):
    """Return how many values differ, and by how much at most, once one of them is moved by 3."""
    moved = KERNEL.copy()
    moved[5, 7] += 3
    first, same, other = (save(x, folder / str(n)) for n, x in enumerate((KERNEL, KERNEL, moved)))
    assert not exporter.diff(first, same, weights=True).weights
    (change,) = exporter.diff(first, other, weights=True).weights.changed
    return change.tally.changed_elements, round(change.tally.largest_change, 4)


def onnx_model(nodes):
    x, y = (helper.make_tensor_value_info(name, 1, [1, n]) for name, n in (("x", 8), ("y", 16)))
    return helper.make_model(helper.make_graph(nodes, "g", [x], [y]))


def product(kernel, result):
    weight = helper.make_node(
        "Constant", [], [f"w_{result}"], value=numpy_helper.from_array(kernel)
    )
    return [weight, helper.make_node("MatMul", ["x", f"w_{result}"], [result])]


def in_constant(kernel, path):
    onnx.save(onnx_model(product(kernel, "y")), path)
    return path


def in_branch(kernel, _):
    def branch(each, name):
        result = helper.make_tensor_value_info(name, 1, [1, 16])
        return helper.make_graph(product(each, name), name, [], [result])

    test = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(np.array(True)))
    branches = {"then_branch": branch(KERNEL, "a"), "else_branch": branch(kernel, "b")}
    return onnx_model([test, helper.make_node("If", ["c"], ["y"], **branches)])


def tensorflow_function(weight):
    tf = require("tensorflow")
    return tf.function(lambda x: x @ weight, input_signature=[tf.TensorSpec((1, 8))])


def frozen(kernel, path):
    graph = tensorflow_function(kernel).get_concrete_function().graph
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def saved_model(kernel, path):
    tf = require("tensorflow")
    root = tf.Module()
    root.kernel = tf.Variable(kernel)
    tf.saved_model.save(root, str(path), tensorflow_function(root.kernel))
    return path


def tflite(kernel, path):
    function = tensorflow_function(kernel)
    converter = require("tensorflow").lite.TFLiteConverter
    path.write_bytes(
        converter.from_concrete_functions([function.get_concrete_function()]).convert()
    )
    return path


def keras_model(kernel):
    keras = require("keras")
    layers = [keras.Input((8,), name="x"), keras.layers.Dense(16, name="dense")]
    model = keras.Sequential(layers, name="net")
    model.set_weights([kernel, np.zeros(16)])
    return model


def keras_archive(kernel, path, suffix=".keras"):
    keras_model(kernel).save(str(path.with_suffix(suffix)))
    return path.with_suffix(suffix)


def keras_hdf5(kernel, path):
    return keras_archive(kernel, path, ".h5")


@pytest.mark.parametrize(
    "save", [in_constant, in_branch, frozen, saved_model, tflite, keras_archive, keras_hdf5]
)
def test_one_moved_value_is_found(save, tmp_path):
    assert changes(save, tmp_path) == (1, 3)


def test_having_compared_nothing_is_no_pass(tmp_path):
    (tmp_path / "m.json").write_text(keras_model(KERNEL).to_json())
    with pytest.raises(exporter.errors.UsageError, match="none could be compared"):
        exporter.diff(tmp_path / "m.json", tmp_path / "m.json", weights=True)


def test_the_findings_lead_with_the_weight_that_moved_most():
    before = {"a": KERNEL, "b": KERNEL, "c": KERNEL}
    result = exporter.diff(before, {"a": KERNEL * 1.1, "b": KERNEL, "c": -KERNEL}, weights=True)
    assert [each.text[:7] for each in result.findings] == ["c: 200%", "a: 10% "]
    assert result.verdict.startswith("2 of 3 weights changed")


def test_variables_without_their_checkpoint_are_no_pass(tmp_path):
    shutil.rmtree(saved_model(KERNEL, tmp_path / "m") / "variables")
    with pytest.raises(exporter.errors.UnsupportedModelError, match="no checkpoint"):
        exporter.diff(tmp_path / "m", tmp_path / "m", weights=True)
