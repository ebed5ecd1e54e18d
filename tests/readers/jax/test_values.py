from functools import partial

import numpy as np
import pytest

import exporter
from exporter.errors import UsageError
from exporter.ir import Mark
from tests.support.needs import require
from tests.support.observing import observed, of_op

jax = require("jax")
jnp = jax.numpy

X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)
PARAMS = {"w": np.arange(-4, 5, dtype=np.float32).reshape(3, 3) / 4}


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint])
def test_values_and_gradients_are_those_of_jax(wrap):
    def loss(params, x):
        return jnp.sum(jax.nn.relu(x @ params["w"]) ** 2)

    _, arrays, gradients = observed(wrap(loss), (PARAMS, X), gradients=True)
    h = X @ PARAMS["w"]
    assert_close(of_op(arrays, "dot_general"), [h])
    assert_close(of_op(arrays, "Parameter"), [PARAMS["w"]])
    assert_close(of_op(gradients, "dot_general"), [2 * h.clip(0)])
    assert_close(of_op(gradients, "Parameter"), [jax.grad(loss)(PARAMS, X)["w"]])


@pytest.mark.parametrize("reverse", [False, True])
def test_each_trip_of_a_loop_is_shown(reverse):
    def run(x):
        last, rows = jax.lax.scan(lambda c, row: (jnp.sin(c + row), c), x[0], x, reverse=reverse)
        return jax.lax.while_loop(lambda y: y.sum() < 40, lambda y: jnp.abs(y) * 3, last), rows

    graph, arrays, _ = observed(run, jnp.asarray(X))
    first, second = X[::-1] if reverse else X
    assert_close(
        of_op(arrays, "sin"), [np.sin(X[0] + first), np.sin(np.sin(X[0] + first) + second)]
    )
    for node, expected in zip(graph.outputs, run(jnp.asarray(X)), strict=True):
        assert_close(arrays[node.inputs[0]], [expected])


@pytest.mark.parametrize("sign", [1, -1])
def test_only_the_branch_taken_is_shown(sign):
    def run(x):
        return jax.lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, x).sum()

    _, arrays, gradients = observed(run, jnp.asarray(sign * X), gradients=True)
    assert (len(of_op(arrays, "sin")), len(of_op(arrays, "cos"))) == ((0, 1), (1, 0))[sign < 0]
    assert_close(of_op(gradients, "Placeholder"), [jax.grad(run)(sign * X)])


def test_a_custom_gradient_is_honoured():
    @jax.custom_jvp
    def through(x):
        return jnp.round(x)

    through.defjvp(lambda x, dx: (jnp.round(x[0]), dx[0]))
    _, _, gradients = observed(lambda x: through(x).sum(), jnp.asarray(X), gradients=True)
    assert_close(of_op(gradients, "Placeholder"), [np.ones_like(X)])


def test_a_module_keeps_its_state():
    nnx = require("flax.nnx")
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    graph, arrays, _ = observed(model, X)
    assert not model.layers[0].mean[...].any()
    assert_close(arrays[graph.outputs[0].inputs[0]], [model(X)])


def test_a_linen_module_needs_its_variables():
    layer = require("flax.linen").Dense(4)
    with pytest.raises(UsageError, match="bind"):
        exporter.read(layer, X, values=True)
    bound = layer.bind(layer.init(jax.random.key(0), X))
    value = exporter.read(bound, X, values=True).outputs[0].inputs[0]
    assert value.statistics.mean == pytest.approx(float(bound(X).mean()), abs=1e-6)


def marks_of(function, inputs, **options):
    with pytest.warns(exporter.ExportWarning):
        graph = exporter.read(function, inputs, values=True, **options)
    return {node.op: node.mark for node in graph.walk() if node.mark}


@pytest.mark.parametrize(
    "loop",
    [
        lambda step, x: jax.lax.scan(lambda c, _: (step(c), c), x, length=6),
        lambda step, x: jax.lax.while_loop(
            lambda c: c[0] < 6, lambda c: (c[0] + 1, step(c[1])), (0, x)
        ),
    ],
)
def test_a_nan_in_a_later_trip_is_blamed_on_its_op(loop):
    def run(x):  # From 9, the roots are those of 7, of 0.65 and of -1.2.
        return loop(lambda c: jnp.sqrt(c - 2), x)

    assert marks_of(run, jnp.full(3, 9.0)) == {"sqrt": Mark.NOT_FINITE}


def test_where_is_dead_only_if_its_mask_comes_from_its_signal():
    def run(params, x, mask=None):
        h = x @ params["w"] - 50
        return jnp.where(h > 0 if mask is None else mask(), h, 0)

    assert list(marks_of(run, (PARAMS, X)).values()) == [Mark.DEAD]
    padded = partial(run, mask=lambda: jnp.zeros(X.shape, bool))
    graph = exporter.read(padded, (PARAMS, X), values=True)
    assert not any(node.mark for node in graph.walk())
