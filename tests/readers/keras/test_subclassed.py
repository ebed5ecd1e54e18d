"""Models and layers whose graph is in their `call`. `test_backends` runs these on each backend."""

import importlib
import math
import random

import numpy as np
import pytest

from exporter import errors
from tests.support.costs import macs
from tests.support.graphs import ancestors, at, only, read, with_op
from tests.support.keras_versions import is_keras_3, ops_of
from tests.support.needs import require

keras = require("keras")
L, ops = keras.layers, ops_of(keras)
BACKEND = keras.backend.backend()
PRODUCT, RANGE = ("Matmul", "Arange") if is_keras_3(keras) else ("BatchMatMulV2", "Range")
X = np.zeros((2, 4), "float32")


class Block(L.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.attend = L.MultiHeadAttention(2, 4, name="attend")
        self.drop = L.Dropout(0.1, name="drop")
        self.norm = L.LayerNormalization(name="norm")
        self.mlp = keras.Sequential([L.Dense(16, name="up"), L.Dense(8, name="down")], name="mlp")

    def call(self, x):
        self.last_attended = self.attend(x, x)
        x = self.norm(x + self.drop(self.last_attended))
        return ops.add(x, self.mlp(x))


class Language(keras.Model):
    def __init__(self):
        super().__init__()
        self.tokens = L.Embedding(50, 8, name="tokens")
        self.positions = L.Embedding(20, 8, name="positions")
        self.block = Block(name="block")
        self.gain = self.add_weight(shape=(8,), initializer="ones", name="gain")

    def call(self, ids):
        x = self.tokens(ids) + self.positions(ops.arange(ops.shape(ids)[1]))
        x = self.block(self.block(x)) * self.gain
        return {"logits": ops.matmul(x, ops.transpose(self.tokens.embeddings))}


class Around(keras.Model):
    """Calls a function of itself and its input."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.a, self.b = L.Dense(4, name="a"), L.Dense(4, name="b")
        self.drop = L.Dropout(0.5, name="drop")
        self.rnn = L.LSTM(3, return_state=True, name="rnn")

    def call(self, x):
        return self.function(self, x)


def result(graph):
    return only(graph.outputs).inputs[0].producer


def test_a_model_opens_with_its_real_edges():
    model, ids = Language(), np.zeros((2, 5), "int32")
    graph = read(model, ids)
    assert (only(graph.inputs).name, only(graph.outputs).name) == ("ids", "logits")
    assert (result(graph).op, result(graph).outputs[0].shape) == (PRODUCT, (2, 5, 50))
    assert only(with_op(graph, "Transpose")).inputs[0].producer.path == "tokens/embeddings"
    assert next(at(graph, "positions/Embedding").producers()).op == RANGE
    norm = at(graph, "block/norm/LayerNormalization")
    residual = norm.inputs[0].producer
    skipped = at(graph, "block/attend/MultiHeadAttention").inputs[0]
    assert residual.scope == ("block",)
    assert residual.inputs == [skipped, at(graph, "block/drop").outputs[0]]
    assert at(graph, "block/mlp/up/Dense").inputs[0].producer is norm
    assert norm in ancestors(at(graph, "block_call2/attend/MultiHeadAttention"))
    assert at(graph, "gain") in ancestors(result(graph))
    model(ids)
    sizes = [math.prod(node.outputs[0].shape) for node in with_op(graph, "Parameter")]
    assert sum(sizes) == model.count_params()


def test_nothing_changes():
    model, ids = Language(), np.zeros((2, 5), "int32")
    name, seeds = L.Dense(1).name, random.getstate()
    read(model, ids)
    assert random.getstate() == seeds
    assert not model.built
    assert not any(layer.weights for layer in (model.tokens, model.block.norm))
    assert not hasattr(model.block, "last_attended")
    assert int(L.Dense(1).name.partition("_")[2]) == int(name.partition("_")[2] or 0) + 1
    model(ids)
    before, attended = [each.numpy() for each in model.variables], model.block.last_attended
    read(model, ids, kwargs={"training": True})
    assert model.block.last_attended is attended
    np.testing.assert_equal([each.numpy() for each in model.variables], before)


def test_a_built_model_needs_no_inputs_but_keras_3_forgets_their_dtype():
    model = Around(lambda m, x: m.a(x))
    with pytest.raises(errors.MissingInputsError):
        read(model)
    model(X)
    source = only(read(model).inputs).outputs[0]
    assert (source.shape, source.dtype) == ((2, 4), None if is_keras_3(keras) else "float32")


def test_a_custom_layer_opens_inside_a_functional_model_with_unknown_sizes():
    x = keras.Input((None, 8))
    graph = read(keras.Model(x, Block(name="block")(x)))
    assert at(graph, "block/mlp/up/Dense").outputs[0].shape == (None, None, 16)


def test_ops_of_the_backend_keep_the_chain():
    raw = importlib.import_module({"jax": "jax.numpy"}.get(BACKEND, BACKEND))
    graph = read(Around(lambda m, x: m.b(raw.tanh(m.a(x)))), X)
    tanh = at(graph, "b/Dense").inputs[0].producer
    assert (tanh.op.lower(), only(tanh.producers()).path) == ("tanh", "a/Dense")


def test_a_layer_that_hands_on_its_input_does_not_take_its_other_readers():
    graph = read(Around(lambda m, x: [m.drop(x), m.a(x)]), X)
    assert at(graph, "a/Dense").inputs[0].producer.op == "Placeholder"
    assert graph.outputs[0].inputs[0].producer.op == "Dropout"


def test_each_output_keeps_its_port():
    graph = read(Around(lambda m, x: m.rnn(x)), np.zeros((2, 3, 4)))
    assert [node.inputs[0] for node in graph.outputs] == at(graph, "rnn/LSTM").outputs


def test_an_error_in_the_model_is_reported():
    with pytest.raises(errors.ModelRunError, match="ZeroDivisionError"):
        read(Around(lambda m, x: 1 / 0), X)


@pytest.mark.skipif(BACKEND != "torch", reason="only PyTorch writes in place")
def test_a_write_through_a_view_reaches_later_readers():
    def function(model, x):
        y = model.a(x)
        y[:, :2].add_(model.b(x)[:, :2])
        return y

    assert {"a/Dense", "b/Dense"} <= {x.path for x in ancestors(result(read(Around(function), X)))}


@pytest.mark.skipif(BACKEND != "torch", reason="only that backend wraps PyTorch modules")
def test_a_wrapped_module_keeps_its_statistics():
    norm = importlib.import_module("torch").nn.BatchNorm1d(4)
    model = Around(lambda m, x: m.norm(m.a(x)))
    model.norm = norm
    assert result(read(model, X)).op == "TorchModuleWrapper"
    assert (norm.num_batches_tracked, norm.running_var.tolist()) == (0, [1] * 4)


class Choosy(L.Layer):
    def call(self, x):
        if is_keras_3(keras):
            return x * 2 if ops.sum(x) > 0 else x
        return x * x.numpy().sum()  # AutoGraph would turn that `if` into a branch.


class Declared(Choosy):
    def compute_output_shape(self, input_shape):
        return input_shape


def built_around(layer):
    model = Around(lambda m, x: m.a(m.inner(x)))
    model.inner = layer
    model(X)
    return model


def test_a_model_that_needs_values_is_one_node_and_says_so():
    model = built_around(Choosy())
    with pytest.warns(errors.IncompleteGraphWarning, match="are not shown"):
        graph = read(model, X)
    assert result(graph).op == "Around"
    assert result(graph).outputs[0].shape in (None, tuple(model(X).shape))


def test_a_layer_that_needs_values_but_declares_its_shape_leaves_the_model_open():
    model = built_around(Declared())
    inner = at(read(model, X), "a/Dense").inputs[0]
    assert (inner.producer.op, inner.shape) == ("Declared", tuple(model.inner(X).shape))
    assert only(inner.producer.producers()).op == "Placeholder"


def test_attention_scores_have_a_column_for_each_key():
    query, value = keras.Input((7, 4)), keras.Input((11, 4))
    _, scores = L.MultiHeadAttention(2, 3)(query, value, return_attention_scores=True)
    model = keras.Model([query, value], scores)
    real = model([np.ones((1, 7, 4)), np.ones((1, 11, 4))])
    assert only(read(model).outputs).inputs[0].shape == (None, *real.shape[1:])


@pytest.mark.filterwarnings("ignore:.*was passed an input with a mask")
def test_a_mask_passes_through_a_layer_that_hands_on_its_input():
    class Masked(keras.Model):
        def __init__(self):
            super().__init__()
            self.embed, self.drop = L.Embedding(9, 4, mask_zero=True), L.Dropout(0.5)
            self.last = Last()

        def call(self, words):
            return self.last(self.drop(self.embed(words)))

    class Last(L.Layer):
        def call(self, x, mask=None):
            return x if mask is None else ops.cast(mask, "float32")

    model, words = Masked(), np.ones((2, 3), "int32")
    assert only(read(model, words).outputs).inputs[0].shape == tuple(model(words).shape) == (2, 3)


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX traces Keras's ops as a plain function")
def test_patches_cost_nothing_in_a_function_of_jax():
    assert macs(lambda x: ops.image.extract_patches(x, 2), ops.ones((1, 4, 4, 3))) == 0
