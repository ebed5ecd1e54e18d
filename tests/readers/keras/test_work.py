import math

import pytest

import exporter
from tests.support.costs import figures, macs, reasons
from tests.support.keras_versions import layers_of, needs_keras, ops_of
from tests.support.needs import require

keras = require("keras")
layers, ops = layers_of(keras), ops_of(keras)

IMAGE, SEQUENCE, MEMORY = (8, 10, 6), (5, 6), (7, 4)

# Each layer, the shapes of one example, and the count by reasoning.
LAYERS = {
    "dense": (lambda: layers.Dense(3), [SEQUENCE], 5 * 6 * 3),
    "grouped": (lambda: layers.Conv2D(4, 3, groups=2), [IMAGE], 6 * 8 * 4 * 9 * 3),
    "depthwise": (lambda: layers.DepthwiseConv2D(3, depth_multiplier=2), [IMAGE], 48 * 12 * 9),
    "separable": (lambda: layers.SeparableConv1D(4, 3), [SEQUENCE], 3 * (6 * 3 + 6 * 4)),
    "transposed": (lambda: layers.Conv2DTranspose(4, 3, 2), [IMAGE], 8 * 10 * 6 * 9 * 4),
    "lstm": (lambda: layers.LSTM(3), [SEQUENCE], 5 * 4 * 3 * (6 + 3)),
    "both ways": (lambda: layers.Bidirectional(layers.GRU(3)), [SEQUENCE], 2 * 5 * 3 * 3 * 9),
    "cells": (
        lambda: layers.RNN([layers.SimpleRNNCell(3), layers.GRUCell(2)]),
        [SEQUENCE],
        5 * (3 * 9 + 3 * 2 * 5),
    ),
    "conv lstm": (lambda: layers.ConvLSTM1D(2, 3), [IMAGE], 8 * 8 * 3 * (6 + 2) * 4 * 2),
    "in time": (lambda: layers.TimeDistributed(layers.Conv1D(2, 3)), [IMAGE], 8 * 8 * 2 * 3 * 6),
    "einsum": (lambda: layers.EinsumDense("abc,cde->abde", (5, 2, 3)), [SEQUENCE], 5 * 6 * 2 * 3),
    "heads": (
        lambda: layers.MultiHeadAttention(2, 3, value_dim=8),
        [SEQUENCE, MEMORY],
        5 * 6 * 6 + 7 * 4 * 6 + 7 * 4 * 16 + 5 * 16 * 6 + 2 * 5 * 7 * (3 + 8),
    ),
    "grouped queries": (
        lambda: layers.GroupQueryAttention(3, 4, 2),
        [SEQUENCE, (7, 6)],
        2 * 5 * 6 * 12 + 2 * 7 * 6 * 6 + 2 * 4 * 5 * 7 * 3,
    ),
    "attention": (lambda: lambda *x: layers.Attention()(list(x)), [(5, 4), MEMORY], 2 * 5 * 7 * 4),
    "dot": (lambda: lambda *x: layers.Dot(2)(list(x)), [(5, 4), MEMORY], 5 * 7 * 4),
    "matmul": (lambda: ops.matmul, [(5, 7), MEMORY], 5 * 7 * 4),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_live_and_saved(name, tmp_path):
    build, shapes, expected = LAYERS[name]
    inputs = [keras.Input(shape) for shape in shapes]
    model = keras.Model(inputs, build()(*inputs))
    model.save(tmp_path / "model.keras")
    for each in (model, tmp_path / "model.keras"):
        found = exporter.summary(each, dims={"batch": 3})
        assert (found.macs, found.parameters) == (3 * expected, model.count_params())


def test_resnet_50_is_counted_per_example_and_says_so():
    model = keras.applications.ResNet50(weights=None)
    found = exporter.summary(model)
    assert found.macs == pytest.approx(3.86e9, rel=0.002)
    assert found.parameters + found.to_dict()["buffers"] == model.count_params()
    assert found.parameters == sum(math.prod(each.shape) for each in model.trainable_weights)
    assert "per example, with batch=1" in str(found)


class Mixer(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = layers.Dense(4)

    def call(self, x):
        rows = self.inner(ops.reshape(x, (-1, 6)))
        return ops.einsum("ab,ac->bc", rows, rows) @ ops.ones((4, 2))


def test_a_subclassed_model_counts_its_operations():
    assert macs(Mixer(), ops.ones((2, 5, 6))) == 10 * 6 * 4 + 10 * 4 * 4 + 4 * 4 * 2


def test_a_users_layer_is_counted_by_what_it_does_whatever_its_name():
    class Dense(layers.Layer):
        def call(self, x):
            return x

    model = keras.Sequential([keras.Input((3,)), Dense(), layers.Dense(2)])
    found = figures(model)
    assert (found["macs"], reasons(found)) == (6, [])


def saved(model, form, folder):
    path = folder / f"model.{form}"
    if form != "live":
        path.write_text(model.to_json()) if form == "json" else model.save(path)
    return model if form == "live" else path


def to_pack():
    words = keras.Input((5,), dtype="int32")
    x = layers.Dense(6)(layers.Embedding(11, 7)(words))
    x = layers.MultiHeadAttention(2, 3)(x, x)
    return keras.Model(words, layers.EinsumDense("abc,cde->abde", (5, 2, 3), bias_axes="de")(x))


@needs_keras((3, 11), "int4")
@pytest.mark.parametrize("mode", ["int8", "int4", "float8"])
def test_quantising_keeps_the_parameters_and_the_products(mode, tmp_path):
    model = to_pack()
    count, products = model.count_params(), macs(model)
    model.quantize(mode)
    learned = [x for x in model.weights if x.name in ("kernel", "embeddings", "bias")]
    stored = sum(ops.convert_to_numpy(x).nbytes for x in learned)
    for form in ("live", "keras", "h5", "json"):
        found = figures(saved(model, form, tmp_path))
        assert (form, found["parameters"], found["macs"]) == (form, count, products)
        assert form == "json" or found["weight_bytes"] == stored


@needs_keras((3, 1), "LoRA")
@pytest.mark.parametrize("form", ["live", "keras", "h5", "json"])
def test_lora_trains_only_its_adapters_and_the_bias(form, tmp_path):
    model = keras.Sequential([keras.Input((7,)), layers.Dense(6)])
    model.layers[0].enable_lora(2)
    found = figures(saved(model, form, tmp_path))
    assert (found["parameters"], found["trainable"]) == (model.count_params(), 7 * 2 + 2 * 6 + 6)


@pytest.mark.parametrize("form", ["keras", "h5", "json"])
def test_wrappers_open_in_files(form, tmp_path):
    tower = keras.Sequential([keras.Input((4,)), layers.Dense(3), layers.Dense(2)])
    in_time = [layers.TimeDistributed(each) for each in (layers.LSTM(4), tower)]
    last = layers.SpectralNormalization(layers.Dense(6))
    model = keras.Sequential([keras.Input((5, 7, 3)), *in_time, last])
    found = exporter.summary(saved(model, form, tmp_path), dims={"batch": 3}).to_dict()
    assert found["macs"] == 3 * 5 * (7 * 4 * 4 * (3 + 4) + 4 * 3 + 3 * 2 + 2 * 6)
    assert found["parameters"] + found["buffers"] == model.count_params()


@pytest.mark.skipif(not hasattr(layers, "Pipeline"), reason="This Keras has no Pipeline.")
def test_a_pipeline_opens_in_a_file(tmp_path):
    image = keras.Input((9, 9, 3))
    steps = layers.Pipeline([layers.Resizing(4, 4), layers.Dense(5), layers.Dense(2)])
    model = keras.Model(image, steps(image))
    found = exporter.summary(saved(model, "keras", tmp_path))
    assert (found.macs, found.parameters) == (4 * 4 * (3 * 5 + 5 * 2), model.count_params())


def test_inputs_size_the_open_axes_of_a_file(tmp_path):
    model = keras.Sequential([keras.Input((None, None, 3)), layers.Conv2D(4, 3)])
    path = saved(model, "keras", tmp_path)
    assert macs(path, (2, 10, 8, 3)) == 2 * 8 * 6 * 4 * 27
    with pytest.raises(exporter.errors.UsageError, match="fixes"):
        exporter.read(path, (2, 10, 8, 5))


@needs_keras((3, 0), "keras.ops")
def test_the_batch_is_followed_through_operations(tmp_path):
    x = keras.Input((4, 6))
    left, right = ops.split(ops.pad(x, ((0, 0), (1, 1), (0, 0))), [2], -1)
    both = ops.concatenate([ops.tile(left, (1, 1, 2)), right[..., ::2]], -1)
    rows = ops.moveaxis(ops.stack([both, ops.flip(both, 1)], 1), 1, -1)[:, 0]
    model = keras.Model(x, layers.Dense(5)(ops.repeat(rows, 2, 1)))
    for form in ("live", "keras"):
        assert macs(saved(model, form, tmp_path), dims={"batch": 3}) == 3 * 12 * 2 * 5
