"""These run on the default backend, and the last of them runs the rest on the others."""

import importlib.util
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from exporter import ExportError, ExportWarning
from exporter.callbacks.compat import REPLICA_SPECS
from exporter.ir import NodeKind
from exporter.readers.keras.compat import _ADAPTERS, HISTORY, keras_of
from tests.support.contract import logged
from tests.support.hiding import hidden
from tests.support.keras_versions import is_keras_3, needs_keras, ops_of
from tests.support.needs import ROOT, missing, require
from tests.support.runs import graph_in, weights_in

PACKAGE = os.environ.get("KERAS_PACKAGE", "keras")
keras = require(PACKAGE)
GraphCallback = require("exporter.callbacks.keras").GraphCallback
BACKEND = keras.backend.backend()


class Tagger(keras.Model):
    """Is built by its first batch, whose integers Keras does not remember."""

    def __init__(self):
        super().__init__()
        self.embed = keras.layers.Embedding(9, 4, name="embed")
        self.drop = keras.layers.Dropout(0.3, name="drop")
        self.head = keras.layers.Dense(1, name="head")

    def call(self, inputs, training=False):
        x = ops_of(keras).mean(self.embed(inputs["words"]), axis=1) * inputs["scale"]
        return self.head(self.drop(x, training=training))


def sequential():
    layers = [keras.layers.BatchNormalization(), keras.layers.Dropout(0.3), keras.layers.Dense(1)]
    return keras.Sequential(layers)


def stream():
    """Yield batches that are gone once they are taken."""
    own = np.random.RandomState(0)  # TensorFlow reads ahead, on another thread.
    for _ in range(6):
        words, scale = own.randint(9, size=(5, 3), dtype="int32"), np.ones((5, 1), "float32")
        yield {"words": words, "scale": scale}, own.rand(5, 1)


def fit(make, callbacks, steps_per_execution=1, batch_size=5):
    keras.backend.clear_session()
    for _ in range(2):  # The first may import a JAX that draws from NumPy.
        keras.utils.set_random_seed(0)
    model = make()
    model.compile("sgd", "mse", steps_per_execution=steps_per_execution)
    options = {"epochs": 2, "verbose": 0, "callbacks": callbacks}
    if make is Tagger:
        history = model.fit(stream(), steps_per_epoch=2, shuffle=False, **options)
    else:
        history = model.fit(np.random.rand(10, 3), np.random.rand(10), batch_size, **options)
    state = [each.numpy().tolist() for each in model.variables]
    return history.history, state, np.random.rand(), keras.layers.Dense(1).name


def inputs_of(graph):
    values = [node.outputs[0] for node in graph.nodes if node.kind is NodeKind.INPUT]
    return sorted((value.dtype, value.shape[1:]) for value in values)


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_a_subclassed_model_is_logged_without_taking_a_batch(tmp_path, steps_per_execution):
    if steps_per_execution > 1 and BACKEND == "torch":
        pytest.importorskip("keras", minversion="3.14", reason="PyTorch takes one step at a time")
    callback = GraphCallback(tmp_path, strict=True)
    assert fit(Tagger, [callback], steps_per_execution) == fit(Tagger, [], steps_per_execution)
    graph = graph_in(tmp_path)
    sizes = (1, 3) if is_keras_3(keras) else (None, None)  # Keras 2 keeps no size of a generator.
    assert inputs_of(graph) == [("float32", sizes[:1]), ("int32", sizes[1:])]
    assert weights_in(graph) == {
        "embed/embeddings": (9, 4),
        "head/kernel": (4, 1),
        "head/bias": (1,),
    }


def test_the_default_logdir_is_logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with_graph = fit(sequential, [GraphCallback()], batch_size=10)
    assert with_graph == fit(sequential, [], batch_size=10)
    assert inputs_of(graph_in(tmp_path / "logs")) == [("float32", (3,))]


@pytest.mark.skipif(BACKEND != "tensorflow", reason="Keras would import TensorFlow")
def test_the_graph_goes_beside_kerass_own_logs(tmp_path):
    fit(sequential, [GraphCallback(), keras.callbacks.TensorBoard(str(tmp_path), write_graph=True)])
    graph_in(tmp_path)
    assert [each.step for each in logged(tmp_path / "train").Tensors("epoch_loss")] == [0, 1]


def test_a_failure_warns_once_or_if_strict_stops_the_fit(tmp_path):
    (blocked := tmp_path / "file").touch()
    with pytest.warns(ExportWarning, match="training goes on") as caught:
        history, *_ = fit(sequential, [GraphCallback(blocked)])
    assert sum(issubclass(each.category, ExportWarning) for each in caught) == 1
    assert len(history["loss"]) == 2
    with pytest.raises(ExportError, match="file"):
        fit(sequential, [GraphCallback(blocked, strict=True)])


@needs_keras((3, 0), "this private name")
@pytest.mark.skipif(PACKAGE == "tf_keras", reason="that is Keras 2")
def test_training_goes_on_without_a_private_name(tmp_path):
    name = _ADAPTERS if BACKEND == "jax" else HISTORY
    with hidden(name), pytest.warns(ExportWarning, match="training goes on.*has no keras"):
        history, *_ = fit(sequential, [GraphCallback(tmp_path)])
    assert len(history["loss"]) == 2


@pytest.mark.skipif(BACKEND != "tensorflow", reason="only TensorFlow has replicas")
def test_a_batch_that_is_spread_over_replicas_needs_a_private_name():
    spec = require("tensorflow").TensorSpec([5, 3])
    spread = require("tensorflow.python.distribute.values").PerReplicaSpec(spec, spec)
    own = keras_of(keras.layers.Dense(1))
    describe = partial(require("exporter.callbacks.keras")._described, own, spread)
    assert describe().shape == (5, 3)
    with hidden(REPLICA_SPECS), pytest.raises(ExportError, match="to log a distributed fit"):
        describe()


def run_the_rest(**settings):
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not test_on_"]
    environment = os.environ | settings
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.skipif(not importlib.util.find_spec("tf_keras"), reason="tf_keras is not installed")
def test_on_tf_keras_beside_keras_3():
    run_the_rest(KERAS_PACKAGE="tf_keras")


@needs_keras((3, 0), "other backends")
@pytest.mark.parametrize("backend", sorted({"jax", "tensorflow", "torch"} - {BACKEND}))
def test_on_the_other_backends(backend):
    if not importlib.util.find_spec(backend):
        missing(f"the package {backend}")
    run_the_rest(KERAS_BACKEND=backend)
