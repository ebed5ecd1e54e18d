"""The installed Keras, which is version 2 or 3, and `tf_keras` beside it if that is there."""

import importlib.util

import pytest

from tests.support.needs import require

PACKAGES = ["keras", *filter(importlib.util.find_spec, ["tf_keras"])]
each_keras = pytest.mark.parametrize("package", PACKAGES)


def is_keras_3(keras):
    return hasattr(keras, "ops")


def needs_keras(version, feature):
    """Return a mark that skips where the installed Keras is older than a feature."""
    installed = tuple(map(int, require("keras").__version__.split(".")[:2]))
    return pytest.mark.skipif(installed < version, reason=f"this Keras has no {feature}")
