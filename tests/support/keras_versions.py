"""The installed Keras, which is version 2 or 3, and `tf_keras` beside it if that is there."""

import importlib.util
from types import SimpleNamespace

import pytest

from tests.support.needs import require

PACKAGES = ["keras", *filter(importlib.util.find_spec, ["tf_keras"])]


def is_keras_3(keras):
    return hasattr(keras, "ops")


def ops_of(keras):
    """Return `keras.ops` or, for Keras 2, TensorFlow's functions under those names."""
    if is_keras_3(keras):
        return keras.ops
    tf = require("tensorflow")
    renamed = {
        "arange": tf.range,
        "sum": tf.reduce_sum,
        "mean": tf.reduce_mean,
        "any": tf.reduce_any,
        "concatenate": tf.concat,
        "relu": tf.nn.relu,
        "map": tf.map_fn,
    }
    return SimpleNamespace(**vars(tf) | renamed)


def layers_of(keras):
    """Return `keras.layers`, where making a layer that this version lacks skips the test."""

    class Layers:
        def __getattr__(self, name):
            def lacking(*_, **__):
                return lambda *_, **__: pytest.skip(f"this Keras has no {name}")

            return getattr(keras.layers, name, lacking)

    return Layers()


def described(tensor):
    """Return a tensor's shape, and the name of its dtype."""
    return tuple(tensor.shape), getattr(tensor.dtype, "name", tensor.dtype)


def needs_keras(version, feature):
    """Return a mark that skips where the installed Keras is older than a feature."""
    installed = tuple(map(int, require("keras").__version__.split(".")[:2]))
    return pytest.mark.skipif(installed < version, reason=f"this Keras has no {feature}")
