import numpy as np
import pytest

import exporter
from tests.support.costs import figures, macs, reasons
from tests.support.needs import require, shared

tf = require("tensorflow")

WEIGHTS = {"kernel": (3, 3, 2, 4), "depthwise": (3, 3, 4, 2), "up": (2, 2, 5, 8), "head": (7, 5)}
PER_EXAMPLE = 64 * 9 * 2 * 4 + 64 * 9 * 8 + 64 * 8 * 4 * 5 + 256 * 5 * 7
PARAMETERS = 72 + 72 + 160 + 35 + 2 * 4


def network(make):
    weights = {name: make(np.ones(shape, "float32")) for name, shape in WEIGHTS.items()}
    scale, shift = (make(np.ones(4, "float32")) for _ in range(2))

    @tf.function(input_signature=[tf.TensorSpec((None, 8, 8, 2))], autograph=False)
    def call(x):
        x = tf.nn.conv2d(x, weights["kernel"], 1, "SAME")
        statistics = tf.constant(np.ones(4, "float32")), tf.constant(np.ones(4, "float32"))
        x = tf.compat.v1.nn.fused_batch_norm(x, scale, shift, *statistics, is_training=False)[0]
        x = tf.nn.depthwise_conv2d(x, weights["depthwise"], [1] * 4, "SAME")
        x = tf.nn.conv2d_transpose(x, weights["up"], (tf.shape(x)[0], 16, 16, 5), 2)
        return tf.matmul(tf.reshape(x, (-1, 5)), weights["head"], transpose_b=True)

    return call


def test_variables_and_frozen_weights_count_alike():
    for make in (tf.Variable, np.asarray):
        found = figures(network(make), dims={"batch": 3})
        assert (found["macs"], found["parameters"]) == (3 * PER_EXAMPLE, PARAMETERS)
        assert not reasons(found)


def test_the_same_network_in_tensorflow_lite(tmp_path):
    function = network(np.asarray).get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    (tmp_path / "model.tflite").write_bytes(converter.convert())
    assert macs(tmp_path / "model.tflite", dims={"batch": 3}) == 3 * PER_EXAMPLE


def test_a_dilated_convolution_moves_blocks_into_the_batch():
    @tf.function(input_signature=[tf.TensorSpec((None, 8, 8, 2))], autograph=False)
    def call(x):
        x = tf.nn.atrous_conv2d(x, np.ones((3, 3, 2, 4), "float32"), 2, "SAME")
        return tf.einsum("bhwc,cd->bhwd", x, np.ones((4, 5), "float32"))

    assert macs(call) == 64 * 9 * 2 * 4 + 64 * 4 * 5


def repeat(x):
    step = lambda i, h: (i + 1, h @ np.ones((4, 4), "float32"))  # noqa: E731
    return tf.while_loop(lambda i, _: i < 5, step, (0, x))[1] @ np.ones((4, 1), "float32")


def test_a_counted_loop_multiplies_its_body():
    function = tf.function(repeat, autograph=False)
    assert macs(function, tf.ones((2, 4))) == 5 * 32 + 8


def test_a_loop_of_version_1_is_left_out():
    with tf.Graph().as_default() as graph:
        tf.compat.v1.disable_control_flow_v2()
        try:
            repeat(tf.compat.v1.placeholder("float32", (2, 4)))
        finally:
            tf.compat.v1.enable_control_flow_v2()
    found = figures(graph)
    assert (found["macs"], reasons(found)) == (8, ["a loop's trip count is unknown"])


def then_a_product(step):
    return lambda x: tf.matmul(h := step(x), tf.ones((h.shape[-1], 3)))


def for_any_batch(function):
    return tf.function(function, input_signature=[tf.TensorSpec((None, 4))], autograph=False)


@pytest.mark.parametrize(
    "step",
    [
        lambda x: tf.math.segment_sum(x, tf.range(tf.shape(x)[0]) // 2),
        lambda x: tf.cast(tf.where(x > 0), "float32"),
    ],
)
def test_an_unnamed_axis_is_unknown_after_an_op_that_selects_by_value(step):
    found = figures(for_any_batch(then_a_product(step)), dims={"batch": 8})
    assert found["macs"] == 0
    assert reasons(found)


@pytest.mark.parametrize(
    "step",
    [
        lambda x: tf.nn.max_pool1d(x[..., None], 2, 2, "VALID"),
        lambda x: tf.math.top_k(x, 2)[0],
        lambda x: tf.pad(x, [[0, 0], [1, 1]]),
        lambda x: tf.tile(x, [1, 2]),
        lambda x: x[:, :2],
        lambda x: x[None, ..., 1:],
        lambda x: tf.slice(x, [0, 0], [-1, 2]),
        lambda x: tf.nn.max_pool1d(x[None], 2, 2, "VALID"),
        lambda x: tf.transpose(tf.math.top_k(tf.transpose(x), tf.shape(x)[0] // 2)[0]),
        lambda x: tf.pad(x, [[1, 1], [1, 1]]),
        lambda x: tf.tile(x, [2, 2]),
        lambda x: x[1:, :2],
        lambda x: x[None, ::2],
        lambda x: tf.slice(x, [1, 0], [-1, 2]),
        lambda x: tf.zeros((2 * tf.shape(x)[0], 5)),
    ],
)
def test_an_unnamed_axis_is_followed(step):
    expected = 3 * step(tf.ones((8, 4))).shape.num_elements()
    assert macs(for_any_batch(then_a_product(step)), dims={"batch": 8}) == expected


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_recurrent_layers_in_a_saved_model(package, tmp_path):
    keras = require("keras") if package == "keras" else pytest.importorskip(package)
    both = keras.layers.Bidirectional(keras.layers.GRU(2))
    lstm = keras.layers.LSTM(3, return_sequences=True)
    model = keras.Sequential([keras.Input((5, 4)), lstm, both, keras.layers.Dense(6)])
    model.export(str(tmp_path))
    expected = 5 * 4 * 3 * (4 + 3) + 2 * 5 * 3 * 2 * (3 + 2) + 4 * 6
    assert macs(tmp_path, dims={"batch": 7}) == 7 * expected


def test_a_saved_slice_lacks_its_empty_masks(tmp_path):
    module = tf.Module()
    module.call = for_any_batch(then_a_product(lambda x: tf.stack([x, x])[0]))
    tf.saved_model.save(module, str(tmp_path), signatures=module.call)
    assert macs(tmp_path, dims={"batch": 8}) == 8 * 4 * 3


def test_only_the_costliest_branch_of_version_1_counts_and_the_summary_says_so():
    with tf.Graph().as_default() as graph:
        tf.compat.v1.disable_control_flow_v2()
        try:
            x = tf.compat.v1.placeholder("float32", (2, 4))
            branches = (lambda n=n: tf.reduce_sum(x @ np.ones((4, n), "float32")) for n in (3, 7))
            tf.cond(x[0, 0] > 0, *branches)
        finally:
            tf.compat.v1.enable_control_flow_v2()
    summary = exporter.summary(graph)
    assert summary.macs == 2 * 4 * 7
    assert "an upper bound" in str(summary)


def test_state_is_no_parameter_but_a_frozen_weight_is(tmp_path):
    model = tf.Module()
    model.kernel = tf.Variable(tf.ones((4, 5)))
    model.frozen = tf.Variable(tf.ones((5, 2)), trainable=False)
    model.velocity = tf.Variable(tf.zeros((4, 5)), trainable=False)
    model.statistics = [tf.Variable(tf.ones(5), trainable=False) for _ in range(2)]

    @tf.function(input_signature=[tf.TensorSpec((3, 4))], autograph=False)
    def step(x):
        h = x @ model.kernel
        model.kernel.assign_sub(model.velocity.assign(model.velocity / 2 + tf.transpose(x) @ h))
        for each in model.statistics:
            each.assign(0.9 * each + tf.reduce_mean(h, 0))
        return tf.nn.batch_normalization(h, *model.statistics, None, None, 1e-3) @ model.frozen

    tf.saved_model.save(model, str(tmp_path), step)
    for found in map(figures, (step, tmp_path)):
        assert (found["parameters"], found["buffers"]) == (20 + 10, 20 + 10)


def test_a_file_has_its_shapes_without_example_inputs():
    graph = exporter.read(shared("corpus/tensorflow/if_while_v2.pb"))
    assert [value for node in graph.walk() for value in node.outputs if value.shape is None] == []
