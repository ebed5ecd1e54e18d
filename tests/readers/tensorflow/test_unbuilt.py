"""A model that makes its variables on its first call is traced without being built."""

import types

import pytest

from exporter.errors import UsageError
from exporter.ir import NodeKind
from tests.support.graphs import read
from tests.support.needs import require

tf = require("tensorflow")
SPEC = tf.TensorSpec([1, 4])
ELSEWHERE = types.SimpleNamespace()
weight = None


class Lazy(tf.Module):
    w = None

    def __call__(self, x):
        if self.w is None:
            self.w = tf.Variable(tf.ones([x.shape[1], 2]))
        return x @ self.w


class Partly(tf.Module):
    def __init__(self):
        self.scale, self.head = tf.Variable(2.0), None

    @tf.function
    def encode(self, x):
        if self.head is None:
            self.head = Lazy()
        return self.head(x * self.scale)


class Borrowing(tf.Module):
    def __call__(self, x):
        return ELSEWHERE.lazy(x)


def weights(model):
    nodes = read(model, SPEC).nodes
    return {n.path: n.outputs[0].shape for n in nodes if n.kind is NodeKind.PARAMETER}


def test_a_partly_built_module_and_its_method():
    model = Partly()
    found = weights(model), weights(model.encode)
    assert (model.head, model.encode.experimental_get_tracing_count()) == (None, 0)
    model.encode(tf.ones(SPEC.shape))
    assert found == ({"scale": (), "head/w": model.head.w.shape},) * 2


def test_a_function_that_closes_over_a_module_or_a_layer():
    lazy, layer = Lazy(), require("keras").layers.Dense(3, name="dense")
    assert weights(tf.function(lambda x: lazy(x))) == {"lazy/w": (4, 2)}
    assert lazy.w is None
    if isinstance(layer, tf.__internal__.tracking.Trackable):  # Keras is on TensorFlow.
        # An older Keras opens the layer's name scope twice, so TensorFlow numbers it.
        found = {k.replace("_1/", "/"): v for k, v in weights(lambda x: layer(x)).items()}
        assert found == {"dense/kernel": (4, 3), "dense/bias": (3,)}
        assert not layer.built


def test_a_training_step_leaves_the_optimizer_unbuilt():
    keras = require("keras")
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(3, use_bias=False)])
    if keras.backend.backend() != "tensorflow":
        pytest.skip("Keras is on another backend")
    model.compile("adam", "mse")

    def step(x):
        with tf.GradientTape() as tape:
            y = model(x)
        gradients = tape.gradient(y, model.weights)
        model.optimizer.apply_gradients(zip(gradients, model.weights, strict=True))
        return y

    before = len(model.optimizer.variables)
    stored = [node for node in read(step, SPEC).walk() if node.kind.is_weight]
    assert len(model.optimizer.variables) == before
    step(tf.ones(SPEC.shape))
    expected = [("parameter", (4, 3))]
    expected += [("buffer", tuple(each.shape)) for each in model.optimizer.variables]
    if not hasattr(keras, "ops"):  # Keras 2 does not list the learning rate.
        expected.append(("buffer", ()))
    assert sorted((node.kind, node.outputs[0].shape) for node in stored) == sorted(expected)


def test_a_function_that_keeps_its_own_variables():
    state = {}

    @tf.function
    def model(x):
        global weight
        if weight is None:
            weight, state["bias"] = tf.Variable(tf.ones([4, 2])), tf.Variable(tf.ones(2))
        return x @ weight + state["bias"]

    assert weights(model) == {"weight": (4, 2), "state/bias": (2,)}
    assert (weight, state) == (None, {})


@pytest.mark.parametrize("model", [lambda x: ELSEWHERE.lazy(x), Borrowing()], ids=["def", "module"])
def test_what_is_not_copied_is_not_built(model):
    ELSEWHERE.lazy = Lazy()
    with pytest.raises(UsageError, match="Call it once"):
        read(model, SPEC)
    assert ELSEWHERE.lazy.w is None


@pytest.mark.parametrize("hold", [lambda f: [f], lambda f: {0: f}, lambda f: [tf.function(f)]])
def test_a_function_that_a_module_holds_builds_only_the_copy(hold):
    class Holder(tf.Module):
        def __init__(self):
            self.lazy = Lazy()
            self.first = lambda x: self.steps[0](x)
            self.steps = hold(lambda x: self.lazy(x))

        def __call__(self, x):
            return self.first(x)

    model = Holder()
    assert len(weights(model)) == 1
    assert model.lazy.variables == ()
