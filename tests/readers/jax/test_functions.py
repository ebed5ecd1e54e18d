import functools
import inspect

import numpy as np
import pytest

from exporter import errors
from exporter.passes.inline import inline
from exporter.readers.toolkit.calls import InputSpec
from tests.support.costs import macs
from tests.support.graphs import ancestors, at, only, read, with_op
from tests.support.hiding import declared, hide_each_name
from tests.support.needs import require

jax = require("jax")
jnp, lax = jax.numpy, jax.lax

X = jax.ShapeDtypeStruct((2, 3), "float32")


def ops(graph):
    return [node.op for node in graph.nodes if node.kind == "op"]


def gap(left, right):
    return jnp.sin(left) - right


def test_edges_shapes_and_source():
    graph = read(gap, (X, jnp.ones((2, 3), "float32")))
    subtraction = only(with_op(graph, "sub"))
    assert [node.path for node in subtraction.producers()] == ["sin", "right"]
    assert (subtraction.outputs[0].shape, subtraction.outputs[0].dtype) == ((2, 3), "float32")
    assert subtraction.source == f"{__file__}:{inspect.getsourcelines(gap)[1] + 1}"


@pytest.mark.parametrize("example", [X, np.ones((2, 3)), InputSpec((2, 3))])
@pytest.mark.parametrize("function", [gap, jax.jit(gap), functools.partial(gap)])
def test_a_function_is_recognised_by_its_code(function, example):
    assert ops(read(function, (example, example))) == ["sin", "sub"]


def test_a_function_that_names_nothing_needs_the_format():
    with pytest.raises(errors.UnsupportedModelError, match="format="):
        read(lambda x: -x, np.ones(2))
    assert ops(read(lambda x: -x, np.ones(2), format="jax")) == ["neg"]


def test_jaxprs():
    closed = jax.make_jaxpr(gap)(X, X)
    for model in (closed, closed.jaxpr, jax.jit(gap).trace(X, X)):
        graph = read(model)
        assert ([x.name for x in graph.inputs], ops(graph)) == (["left", "right"], ["sin", "sub"])


def test_nothing_is_allocated():
    huge = jax.ShapeDtypeStruct((1 << 20, 1 << 20), "float32")
    graph = read(lambda x: x @ jnp.ones(huge.shape), huge)
    assert only(with_op(graph, "dot_general")).category == "matmul"


def test_symbolic_sizes():
    batch = jax.ShapeDtypeStruct(require("jax.export").symbolic_shape("batch, 3"), "float32")
    assert only(read(lambda x: x.T, batch).outputs).inputs[0].shape == (3, "batch")


def test_small_calls_are_one_node():
    graph = read(lambda x: jnp.where(x > 0, jax.nn.relu(x), x), X)
    assert ops(graph) == ["gt", "relu", "where"]
    assert graph.graphs() == [graph]


def test_parameters_are_named_from_their_pytree_and_scope_their_ops():
    def predict(params, batch):
        x = batch["image"]
        for layer in params["layers"]:
            x = jnp.tanh(x @ layer["w"])
        return {"logits": x}

    graph = read(predict, ({"layers": [{"w": np.ones((3, 3))}] * 2}, {"image": X}))
    assert at(graph, "layers.1/dot_general").inputs[1].producer.path == "layers.1/w"
    assert (only(graph.inputs).name, only(graph.outputs).name) == ("batch.image", "logits")


def test_named_scopes_and_gradients():
    graph = read(jax.grad(lambda x: jax.named_scope("wave")(jnp.sin)(x).sum()), X)
    assert at(graph, "wave/cos") in at(graph, "gradients/wave/mul").producers()


def test_scan():
    def function(start, rows, step):
        return lax.scan(lambda total, row: (total * step - row, jnp.sin(total)), start, rows)

    graph = inline(read(function, (jnp.ones(3), X, jnp.ones(3))))
    subtraction = at(graph, "scan/body/sub")
    product, row = subtraction.producers()
    total, step = product.producers()
    assert [node.path for node in total.producers()] == ["start", subtraction.path]
    assert (step.path, only(row.producers()).path, row.outputs[0].shape) == ("step", "rows", (3,))
    assert [node.inputs[0].shape for node in graph.outputs] == [(3,), (2, 3)]
    assert only(with_op(graph, "scan")).attrs["length"] == 2


def test_while():
    def function(x, limit, factor):
        return lax.while_loop(lambda x: x < limit, lambda x: x * factor, x)

    graph = inline(read(function, (jnp.ones(()),) * 3))
    tested, limit = at(graph, "while/cond/lt").producers()
    carried, factor = at(graph, "while/body/mul").producers()
    assert (limit.path, factor.path, tested) == ("limit", "factor", carried)


def test_branches():
    graph = inline(read(lambda x: lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x), X))
    assert at(graph, "cond/then/sin").inputs == at(graph, "cond/else/cos").inputs
    branches = [jnp.sin, jnp.cos, jnp.tan]
    graph = inline(read(lambda i, x: lax.switch(i, branches, x), (jnp.int32(0), X)))
    assert at(graph, "cond/branch_2/tan").inputs[0].producer.name == "x"


def wave(x):
    return jnp.sin(x)


def with_jvp():
    function = jax.custom_jvp(wave)
    function.defjvps(lambda tangent, *_: tangent)
    return function


def with_vjp():
    function = jax.custom_vjp(wave)
    function.defvjp(lambda x: (wave(x), None), lambda _, gradient: (gradient,))
    return function


@pytest.mark.parametrize(
    ("function", "scope"),
    [
        (jax.jit(wave), "wave"),
        (jax.remat(wave), "remat"),
        (with_jvp(), "wave"),
        (with_vjp(), "wave"),
    ],
)
def test_calls_open_as_scopes(function, scope):
    graph = inline(read(lambda x: function(function(x)), X))
    assert at(graph, f"{scope}/sin") in ancestors(at(graph, f"{scope}_2/sin"))


def test_errors():
    with pytest.raises(errors.MissingInputsError, match=r"inputs=\(left, right\)"):
        read(gap)
    with pytest.raises(errors.ModelRunError, match="TracerBoolConversionError"):
        read(lambda x: x if x.sum() > 0 else -x, X)
    with pytest.raises(errors.UsageError, match="no dtype 'flot'"):
        read(wave, InputSpec((2,), "flot"))


def test_without_its_experimental_names_jax_still_shows_a_jaxpr():
    compat = require("exporter.readers.jax.compat")
    jaxpr = jax.make_jaxpr(jnp.sin)(X)
    assert hide_each_name(lambda: str(read(lambda x: jnp.sin(x), X))) == declared(compat)
    assert hide_each_name(lambda: str(read(jaxpr))) == set()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.searchsorted(x[0], x[1]),
        lambda x: jnp.nonzero(x, size=2),
        lambda x: jnp.ldexp(x, 2),
    ],
)
def test_what_jax_spells_out_only_when_it_compiles_is_known_and_free(function):
    assert "call_hi_primitive" not in ops(read(function, X))
    assert macs(function, X) == 0
