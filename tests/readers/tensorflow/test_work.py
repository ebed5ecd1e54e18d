import numpy as np

from tests.support.costs import figures, macs, reasons
from tests.support.needs import require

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
