"""A real model of each framework draws. `scripts/test-versions` runs these on other releases."""

import numpy as np

from tests.support.needs import require


def test_torch(show):
    torch = require("torch")
    model = torch.nn.TransformerEncoderLayer(8, 2, batch_first=True)
    dashboard = show(model, torch.randn(2, 5, 8))
    assert {"self_attn", "linear1", "norm2"} <= dashboard.shown()
    dashboard.expand("linear1")
    assert "linear1/weight" in dashboard.shown()


def test_keras(show):
    keras = require("keras")
    layers = [keras.layers.Conv1D(4, 3, name="filters"), keras.layers.Dense(2, name="head")]
    dashboard = show(keras.Sequential([keras.Input((6, 3)), *layers]))
    assert {"filters", "head"} <= dashboard.shown()
    dashboard.expand("head")
    assert "head/kernel" in dashboard.shown()


def test_flax(show):
    nn = require("flax.linen")
    dashboard = show(nn.Sequential([nn.Dense(4), nn.relu, nn.Dense(2)]), np.ones((5, 3), "float32"))
    assert {"layers_0", "relu", "layers_2"} <= dashboard.shown()
    dashboard.expand("layers_2")
    assert "layers_2/kernel" in dashboard.shown()
