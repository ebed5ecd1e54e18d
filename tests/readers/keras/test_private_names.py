"""A Keras or a backend that has lost a private name. `test_backends` runs these on each backend."""

from functools import partial

import numpy as np
import pytest

import exporter
from exporter.errors import IncompleteGraphWarning
from exporter.readers.keras import compat
from tests.support.hiding import declared, hidden, hide_each_name
from tests.support.keras_versions import PACKAGES, is_keras_3, ops_of
from tests.support.needs import require

WORDS = np.array([[1, 2, 0], [3, 0, 0]], "int32")
USED_ELSEWHERE = {
    "keras.KerasTensor._keras_mask",  # By Keras 2, and by an early Keras 3.
    "keras.src.trainers.data_adapters.data_adapter_utils",  # By the callback.
    "tensorflow.python.util.object_identity:ObjectIdentityDictionary",  # By Keras 2.
    "keras.src.utils.backend_utils:in_tf_graph",  # By TensorFlow's tape.
}

pytestmark = pytest.mark.filterwarnings("ignore:.*was passed an input with a mask")


def listing(model, *inputs, **options):
    compat._load.cache_clear()
    return str(exporter.read(model, *inputs, **options))


def tagger(keras):
    class Tagger(keras.Model):
        def __init__(self):
            super().__init__(name="tagger")
            layers = keras.layers
            self.embed = layers.Embedding(9, 4, mask_zero=True, name="embed")
            self.parts = {"drop": layers.Dropout(0.5, name="drop")}
            self.read = layers.GRU(2, name="read")

        def call(self, words):
            state = self.read(self.parts["drop"](self.embed(words)))
            return ops_of(keras).relu(state * 2)

    return Tagger()


@pytest.mark.parametrize("package", PACKAGES)
def test_each_name_is_missed_only_by_what_needs_it(package):
    keras = require(package)
    chain = keras.Sequential([keras.Input((3,), name="x"), keras.layers.Dense(2, name="dense")])
    built = tagger(keras)
    built(WORDS)
    jobs = [
        partial(listing, chain),
        partial(listing, chain, np.ones((2, 3), "float32"), values=True),
        partial(listing, tagger(keras), WORDS),
    ]
    if not is_keras_3(keras):  # Only Keras 2 remembers that the inputs are integers.
        (shaped := tagger(keras)).build((2, 3))
        jobs.append(partial(listing, shaped))
        jobs.append(partial(listing, built))
    unused = declared(compat) - hide_each_name(*jobs) - USED_ELSEWHERE
    needed = ("keras" if is_keras_3(keras) else "tf_keras", keras.backend.backend())
    assert {path for path in unused if path.startswith(needed)} == set()


def test_without_a_name_of_the_backend_a_custom_layer_is_one_node():
    if (keras := require("keras")).backend.backend() == "jax":
        pytest.skip("JAX's tape needs no private name")
    model = keras.Sequential([keras.Input((3,), dtype="int32"), tagger(keras)])
    warns = pytest.warns(IncompleteGraphWarning, match="inside 'tagger' are not shown.* has no ")
    with hidden(compat.FuncGraph), hidden(compat.tree_map), warns:
        graph = exporter.read(model)
    assert [node.op for node in graph.nodes if node.kind == "op"] == ["Tagger"]
    assert graph.outputs[0].inputs[0].shape == (None, 2)
