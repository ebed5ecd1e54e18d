"""Users' own layers, wrappers, loops and branches, on each installed Keras."""

import importlib
import random

import numpy as np
import pytest

import exporter
from exporter import errors
from exporter.ir import BodyKind
from exporter.passes.inline import inline
from tests.support.graphs import ancestors, at, only, read, with_op
from tests.support.keras_versions import PACKAGES, is_keras_3, needs_keras, ops_of
from tests.support.needs import require

X = np.ones((2, 5, 4), "float32")


@pytest.fixture(params=PACKAGES)
def keras(request):
    return require(request.param)


def project(keras, **options):
    class Project(keras.layers.Layer):
        def build(self, shape):
            self.w = self.add_weight(shape=(shape[-1], 6), name="w")

        def call(self, x):
            return ops_of(keras).matmul(x, self.w)

    return Project(**options)


def cell(keras):
    class Cell(keras.layers.Layer):
        state_size = output_size = 3

        def build(self, shape):
            self.w = self.add_weight(shape=(shape[-1], 3), name="w")
            self.u = self.add_weight(shape=(3, 3), name="u")

        def call(self, x, states):
            h = ops_of(keras).matmul(x, self.w) + ops_of(keras).matmul(states[0], self.u)
            return h, [h]

    return Cell(name="cell")


def around(keras, function):
    """Return a built model that calls a function of itself and its input."""

    class Around(keras.Model):
        def __init__(self):
            super().__init__()
            self.a, self.b = keras.layers.Dense(4, name="a"), keras.layers.Dense(4, name="b")
            self.a.build((None, 4))
            self.b.build((None, 4))

        def call(self, x):
            return function(self, x)

    return Around()


def tower(keras):
    layers = [keras.layers.Dense(3, name="up"), keras.layers.Dense(2, name="down")]
    return keras.Sequential([keras.Input((4,)), *layers], name="tower")


def inherits(keras):
    return type("Mine", (keras.layers.Dense,), {})(3)


def extends(keras):
    class Doubled(keras.layers.Dense):
        def call(self, x):
            return super().call(x) * 2

    return Doubled(3)


# Each layer, and its count for one example of 5 by 4, by reasoning.
LAYERS = {
    "own": (project, 5 * 4 * 6),
    "inherited": (inherits, 5 * 4 * 3),
    "extended": (lambda k: k.layers.TimeDistributed(extends(k)), 5 * 4 * 3),
    "model in time": (lambda k: k.layers.TimeDistributed(tower(k)), 5 * (4 * 3 + 3 * 2)),
    "own in time": (lambda k: k.layers.TimeDistributed(project(k)), 5 * 4 * 6),
    "cell": (lambda k: k.layers.RNN(cell(k)), 5 * 3 * (4 + 3)),
    "stacked": (
        lambda k: k.layers.RNN([cell(k), k.layers.GRUCell(2)], return_sequences=True),
        5 * (3 * (4 + 3) + 3 * 2 * (3 + 2)),
    ),
    "both ways": (
        lambda k: k.layers.Bidirectional(
            k.layers.RNN(cell(k), return_sequences=True),
            backward_layer=k.layers.RNN(cell(k), return_sequences=True, go_backwards=True),
        ),
        2 * 5 * 3 * (4 + 3),
    ),
    "lambda": (
        lambda k: k.layers.Lambda(lambda x: ops_of(k).einsum("abc,adc->abd", x, x)),
        5 * 5 * 4,
    ),
    "spectral": (lambda k: k.layers.SpectralNormalization(k.layers.Dense(3)), 5 * 4 * 3),
}


@pytest.mark.parametrize("name", LAYERS)
def test_what_a_layer_runs_is_counted(keras, name, monkeypatch):
    is_spectral = (name, keras.__name__) == ("spectral", "tf_keras")
    if is_spectral and require("tensorflow").keras.layers.InputSpec is not keras.layers.InputSpec:
        pytest.skip("tf_keras builds this layer only where it is tf.keras")
    build, expected = LAYERS[name]
    monkeypatch.setitem(keras.utils.get_custom_objects(), "Cell", type(cell(keras)))
    model = keras.Sequential([keras.Input((5, 4)), build(keras)])
    # On PyTorch nothing ties a cell's first state to the batch, so its size needs an example.
    needs_example = keras.backend.backend() == "torch"
    sizes = {"inputs": np.ones((3, 5, 4))} if needs_example else {"dims": {"batch": 3}}
    found = exporter.summary(model, **sizes).to_dict()
    assert found["macs"] == 3 * expected
    assert found["parameters"] + found["buffers"] == model.count_params()
    assert only(read(model, X).outputs).inputs[0].shape == tuple(model(X).shape)


@needs_keras((3, 6), "Pipeline")
def test_a_pipeline_shows_its_layers():
    keras = require("keras")
    steps = [keras.layers.Rescaling(2, name="scale"), keras.layers.Dense(3, name="dense")]
    model = keras.Sequential([keras.Input((4,)), keras.layers.Pipeline(steps, name="steps")])
    assert at(read(model), "steps/dense/Dense").inputs[0].producer.path == "steps/scale"


def test_weights_lie_with_the_ops_that_read_them(keras):
    layers = [project(keras, name="own"), keras.layers.RNN(cell(keras), name="rnn")]
    flat = inline(read(keras.Sequential([keras.Input((5, 4)), *layers])))
    for path in ("own/w", "rnn/steps/cell/w", "rnn/steps/cell/u"):
        weight = at(flat, path)
        reader = only([node for node in flat.nodes if weight in node.producers()])
        assert (reader.scope, "mat" in reader.op.lower()) == (weight.scope, True)


def test_a_branch_has_both_bodies_and_what_precedes_it_stays_outside(keras):
    ops = ops_of(keras)

    def function(model, x):
        before = x * 3
        return ops.cond(x[0, 0, 0] > 0, lambda: model.a(before), lambda: model.b(before) + x)

    graph = read(around(keras, function), X)
    holder = only(with_op(graph, "Cond"))
    assert [body.kind for body in holder.bodies] == [BodyKind.TRUE, BodyKind.FALSE]
    flat = inline(graph)
    first, second = at(flat, "cond/then/a/Dense"), at(flat, "cond/else/b/Dense")
    assert first.inputs[0] is second.inputs[0]
    assert first.inputs[0].producer.scope == ()
    assert {first, second} <= set(ancestors(only(flat.outputs)))
    assert exporter.summary(graph).macs == 10 * 4 * 4


def scan(keras, step, initial, xs):
    if is_keras_3(keras):
        return keras.ops.scan(lambda state, x: (step(state, x),) * 2, initial, xs)[1]
    return require("tensorflow").scan(step, xs, initial)


# Each loop, and how often it runs a 4 by 4 layer on 5 rows.
LOOPS = {
    "scan": (lambda k, m, x: scan(k, lambda state, row: m.a(state + row), x[0], x), 2),
    "map": (lambda k, m, x: ops_of(k).map(m.a, x), 2),
    "while": (
        lambda k, m, x: ops_of(k).while_loop(
            lambda i, _: ops_of(k).less(i, 3), lambda i, h: (ops_of(k).add(i, 1), m.a(h)), (0, x[0])
        )[1],
        3,
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_counted_for_each_trip(keras, name):
    if name == "map" and is_keras_3(keras) and not hasattr(keras.ops, "map"):
        pytest.skip("this Keras has no ops.map")
    if name == "scan" and is_keras_3(keras) and not hasattr(keras.ops, "scan"):
        pytest.skip("this Keras has no ops.scan")
    loop, trips = LOOPS[name]
    model = around(keras, lambda m, x: loop(keras, m, x))
    graph = read(model, X)
    assert exporter.summary(graph).macs == trips * 5 * 4 * 4
    assert only(graph.outputs).inputs[0].shape == tuple(model(X).shape)


@needs_keras((3, 0), "keras.ops")
def test_nested_loops():
    keras = require("keras")

    def function(model, x):
        def step(_, h):
            return keras.ops.fori_loop(1, 3, lambda _, y: model.a(y), h)

        return keras.ops.fori_loop(0, 3, step, x)

    assert exporter.summary(read(around(keras, function), X)).macs == 3 * 2 * 10 * 4 * 4


@needs_keras((3, 6), "symbolic ops.scan")
def test_a_loop_in_a_functional_model():
    keras = require("keras")
    rows, start = keras.Input(batch_shape=(3, 4, 4)), keras.Input(batch_shape=(4, 4))
    last, _ = keras.ops.scan(lambda h, x: (keras.ops.matmul(h, x),) * 2, start, rows)
    assert exporter.summary(read(keras.Model([rows, start], last))).macs == 3 * 4 * 4 * 4


def test_an_unbuilt_model_trains_as_if_it_had_not_been_exported(keras):
    def weights(export):
        keras.utils.set_random_seed(0)

        class Lazy(keras.Model):
            def __init__(self):
                super().__init__()
                self.parts = {"dense": keras.layers.Dense(3), "own": project(keras)}
                self.inner = keras.Sequential([keras.layers.Dropout(0.5), keras.layers.Dense(2)])

            def call(self, x):
                return self.inner(self.parts["own"](self.parts["dense"](x)))

        model = Lazy()
        if export:
            assert len(with_op(read(model, X), "Parameter")) == 5
            assert [model.built, model.inner.built, model.parts["own"].weights] == [
                False,
                False,
                [],
            ]
        model(X)
        return [each.tolist() for each in model.get_weights()], random.random()

    assert weights(export=True) == weights(export=False)


def test_a_fault_of_ours_is_not_blamed_on_the_model(keras, monkeypatch):
    tracing = importlib.import_module("exporter.readers.keras.live.tracing")
    model = keras.Sequential([keras.Input((4,)), around(keras, lambda m, x: m.a(x))])
    monkeypatch.setattr(tracing, "split_arguments", None)
    monkeypatch.setattr("exporter.faults.InternalError", errors.InternalError)
    with pytest.raises(errors.InternalError, match="not callable"):
        exporter.read(model)


def test_a_type_error_of_the_model_is_the_models(keras):
    with pytest.raises(errors.ModelRunError, match=r"TypeError.*has no len"):
        read(around(keras, lambda m, x: len(3)), X)
