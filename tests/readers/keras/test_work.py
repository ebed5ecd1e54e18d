import math

import pytest

import exporter
from tests.support.costs import figures, macs, reasons
from tests.support.keras_versions import layers_of, ops_of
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
