"""One small CNN in each framework, with the same weights."""

import numpy as np
import pytest

import exporter
from tests.support.needs import require

torch, keras, jax, tf = map(require, ("torch", "keras", "jax", "tensorflow"))
nn = torch.nn

X = np.random.default_rng(0).standard_normal((2, 3, 8, 8), np.float32)
NHWC = X.transpose(0, 2, 3, 1)


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(0)
    first = nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU()
    return nn.Sequential(*first, nn.Conv2d(6, 5, 3, stride=2, padding=1), nn.Tanh()).eval()


def weights_of(conv):
    return [conv.weight.detach().permute(2, 3, 1, 0).numpy(), conv.bias.detach().numpy()]


def in_keras(original, epsilon=1e-5, padding="valid"):
    layers = keras.layers
    first = layers.Conv2D(6, 3, padding="same", name="first")
    second = layers.Conv2D(5, 3, 2, padding, name="second")
    middle = [layers.BatchNormalization(epsilon=epsilon, name="norm"), layers.ReLU()]
    middle += [layers.ZeroPadding2D()] if padding == "valid" else []
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), first, *middle, second, layers.Activation("tanh")]
    )
    first.set_weights(weights_of(original[0]))
    second.set_weights(weights_of(original[3]))
    return model


def in_jax(original, padding=((1, 1), (1, 1))):
    def conv(x, layer, stride, padding):
        kernel, bias = weights_of(layer)
        numbers = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, stride, padding, None, None, numbers) + bias

    def model(x):
        x = jax.nn.relu(conv(x, original[0], (1, 1), "SAME") / (1 + 1e-5) ** 0.5)
        with jax.named_scope("second"):
            x = conv(x, original[3], (2, 2), padding)
        return jax.numpy.tanh(x)

    return model


def in_tflite(model, folder):
    function = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec((None, 8, 8, 3))])
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()])
    (folder / "m.tflite").write_bytes(converter.convert())
    return folder / "m.tflite"


@pytest.mark.parametrize(
    "x", [torch.tensor(X), NHWC, tf.constant(NHWC)], ids=["torch", "numpy", "tf"]
)
def test_a_faithful_port_is_close_in_either_layout(original, x):
    for port in (in_keras(original), in_jax(original)):
        result = exporter.compare(original, port, x)
        assert result.close, result
        assert "NCHW to NHWC" in str(result)


def test_the_default_epsilon_of_keras_is_found(original):
    first = exporter.compare(original, in_keras(original, epsilon=1e-3), X).first
    assert (first.path_a, first.node_b.scope) == ("1/batch_norm", ("norm",))
    assert first.causes[0].text == "epsilon is 1e-05 in A and 0.001 in B."


def test_same_padding_with_a_stride_is_found(original, tmp_path):
    faulty = in_keras(original, padding="same")
    for port in (faulty, in_jax(original, "SAME"), in_tflite(faulty, tmp_path)):
        first = exporter.compare(original, port, X).first
        assert first.path_a == "3/conv2d"
        assert "conv" in first.node_b.op.lower()


def test_a_conversion_with_fused_ops_is_close(original, tmp_path):
    model = in_keras(original)
    file = in_tflite(model, tmp_path)
    for source in (model, original, in_jax(original)):
        assert exporter.compare(source, file, NHWC).close


def test_flattening_in_the_other_layout_is_blamed_though_all_sizes_are_equal():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 1), nn.Tanh(), nn.Flatten(), nn.Linear(512, 40))
    layers = keras.layers.Conv2D(8, 1, activation="tanh"), keras.layers.Flatten()
    port = keras.Sequential([keras.Input((8, 8, 3)), *layers, keras.layers.Dense(40)])
    dense = model[3].weight.detach().numpy().T, model[3].bias.detach().numpy()
    port.set_weights([*weights_of(model[0]), *dense])
    first = exporter.compare(model, port, X).first
    assert (first.path_a, first.node_b.op, first.causes[0].kind) == (
        "2/flatten",
        "Flatten",
        "order",
    )
