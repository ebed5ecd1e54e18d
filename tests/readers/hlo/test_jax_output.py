"""What JAX itself prints for a function costs what the function does."""

import numpy as np
import pytest

import exporter
from exporter.ir import NodeKind
from tests.support.costs import macs
from tests.support.graphs import read
from tests.support.jax_products import CONVOLUTIONS, FLOWS, STEP, W, X, gradients, jax, jnp, lax
from tests.support.needs import require


def _mlir(lowered, **options):
    return lowered.compiler_ir("stablehlo").operation.get_asm(**options)


NAMED = {
    "located": lambda each: _mlir(each, enable_debug_info=True),
    "generic": lambda each: _mlir(each, enable_debug_info=True, print_generic_op_form=True),
    "metadata": lambda each: each.compiler_ir("hlo").as_hlo_module().to_string(),
}
LOWERED = {"short": _mlir, "hlo": lambda each: each.as_text("hlo"), **NAMED}
ALL = {"compiled": lambda each: each.compile().as_text(), **LOWERED}
nameless = pytest.mark.filterwarnings("ignore:Parameters leave out")


@pytest.fixture
def graphs(tmp_path):
    def graphs(forms, function, *inputs):
        lowered = jax.jit(function).lower(*inputs)
        for name, form in forms.items():
            (tmp_path / name).write_text(form(lowered), encoding="utf-8")
            yield read(tmp_path / name)

    return graphs


@nameless
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_and_their_gradients(graphs, name):
    layer, image, kernel, expected = CONVOLUTIONS[name]
    found = graphs(LOWERED, gradients(layer), jnp.ones(image), jnp.ones(kernel))
    assert set(map(macs, found)) == {3 * expected}


@nameless
@pytest.mark.parametrize("name", FLOWS)
def test_loops_and_branches(graphs, name):
    function, runs = FLOWS[name]
    assert set(map(macs, graphs(ALL, function, X, W))) == {runs * STEP}


@nameless
def test_a_product_of_halves_is_not_float32_for_its_sum(graphs):
    def product(x):
        return jnp.dot(x, x, preferred_element_type="float32")

    for graph in graphs(LOWERED, product, jnp.ones((4, 4), "bfloat16")):
        assert exporter.summary(graph).to_dict()["macs_by_dtype"] == {"bfloat16": 64}


def test_a_flax_model_has_its_layers_and_weights(graphs):
    linen = require("flax.linen")
    model = linen.Sequential([linen.Dense(6), linen.BatchNorm(True), linen.relu, linen.Dense(3)])
    variables = jax.eval_shape(model.init, jax.random.key(0), X)
    live = exporter.summary(model, X)
    for graph in graphs(NAMED, lambda variables, x: model.apply(variables, x), variables, X):
        found = exporter.summary(graph)
        assert (found.parameters, found.macs) == (live.parameters, live.macs)
        kernels = [each.scope[-1] for each in graph.nodes if each.name == "kernel"]
        products = [each.scope[-1] for each in graph.nodes if "dot" in each.op]
        assert kernels == products == ["layers_0", "layers_3"]
        assert sum(each.kind is NodeKind.BUFFER for each in graph.nodes) == 2


def test_arrays_that_a_function_closes_over_are_weights(graphs):
    matrix, bias = np.arange(400, dtype="f4").reshape(4, 100), np.arange(100, dtype="f4")
    for graph in graphs(LOWERED, lambda x: jax.nn.relu(x @ matrix + bias), X):
        assert exporter.summary(graph).parameters == 500


def test_many_ops_have_the_shapes_that_jax_gives(graphs):
    def function(x):
        index = jnp.argmax(x, 1)
        return [
            jnp.pad(x, 1)[::2, 1:],
            x.at[index].add(x[index]),
            jnp.sort(jnp.cumsum(x, 1)),
            *lax.top_k(x, 3),
            *lax.optimization_barrier((x, index)),
            lax.complex(x, x) * np.array([1j, 2, 3, 4], "complex64"),
            jnp.isfinite(lax.erf(x)),
            lax.switch(index[0], [jnp.sin, jnp.cos, jnp.abs], x).astype("bfloat16"),
        ]

    expected = [(str(each.dtype), each.shape) for each in jax.eval_shape(function, X)]
    for graph in graphs(ALL, function, X):
        values = [each.inputs[0] for each in graph.outputs]
        assert ([(each.dtype, each.shape) for each in values], macs(graph)) == (expected, 0)


@nameless
def test_the_symbols_of_an_export_can_be_bound(tmp_path):
    layer, _, kernel, _ = CONVOLUTIONS["strided"]

    def function(x, w):
        pooled = lax.reduce_window(layer(x, w), -jnp.inf, lax.max, (1, 2, 2, 1), (1,) * 4, "VALID")
        return jax.nn.softmax(jax.nn.relu(pooled).reshape(-1, 4) @ W)

    export = require("jax.export")
    image = jax.ShapeDtypeStruct(export.symbolic_shape("n, 8, 8, 6"), "float32")
    exported = export.export(jax.jit(function))(image, jnp.ones(kernel))
    (tmp_path / "module").write_text(exported.mlir_module(), encoding="utf-8")
    graph = read(tmp_path / "module")
    assert graph.inputs[0].outputs[0].shape == ("n", 8, 8, 6)
    live = macs(function, (jnp.ones((5, 8, 8, 6)), jnp.ones(kernel)))
    assert macs(graph, dims={"n": 5}) == live
