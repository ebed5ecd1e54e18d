import inspect

import pytest

from exporter.readers.jax.ops import TABLE
from tests.support.costs import figures, macs, reasons
from tests.support.jax_products import CONVOLUTIONS, FLOWS, STEP, W, X, gradients
from tests.support.needs import require

jax = require("jax")
jnp, lax = jax.numpy, jax.lax


def test_dot_general_sums_over_its_contracting_axes():
    operands = jnp.ones((2, 3, 5, 7)), jnp.ones((7, 2, 5, 11))
    assert macs(lambda a, b: jnp.einsum("bixy,ybxj->bij", a, b), operands) == 2 * 3 * 5 * 7 * 11


def test_convolutions_of_flax():
    nnx = require("flax.nnx")
    image, rngs = jnp.ones((2, 8, 8, 6)), nnx.Rngs(0)
    grouped = nnx.Conv(6, 4, (3, 3), feature_group_count=2, rngs=rngs)
    assert macs(grouped, image) == 2 * 8 * 8 * 4 * 9 * 3
    found = figures(nnx.ConvTranspose(6, 4, (3, 3), (2, 2), rngs=rngs), image)
    assert (found["macs"], found["parameters"]) == (2 * 8 * 8 * 6 * 9 * 4, 9 * 6 * 4 + 4)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_and_each_of_its_gradients_cost_what_the_layer_does(name):
    layer, image, kernel, expected = CONVOLUTIONS[name]
    operands = jnp.ones(image), jnp.ones(kernel)
    assert macs(layer, operands) == expected
    assert macs(gradients(layer), operands) == 3 * expected


def test_padding_counts_in_a_plain_layer_and_not_in_a_transposed_one():
    nnx, equinox = require("flax.nnx"), require("equinox")
    point, rngs = jnp.ones((1, 1, 1, 2)), nnx.Rngs(0)
    assert macs(nnx.Conv(2, 4, (4, 4), padding=3, rngs=rngs), point) == 16 * 2 * 4 * 16
    assert macs(nnx.ConvTranspose(2, 4, (4, 4), padding="VALID", rngs=rngs), point) == 2 * 4 * 16
    transposed = equinox.nn.ConvTranspose2d(2, 4, 4, key=jax.random.key(0))
    assert macs(transposed, jnp.ones((2, 1, 1))) == 2 * 4 * 16


def test_a_locally_connected_layer_costs_only_its_own_weights():
    layer, x = require("flax.linen").ConvLocal(2, (3,), padding="VALID"), jnp.ones((1, 6, 3))
    weights, expected = layer.init(jax.random.key(0), x), 4 * (3 * 3) * 2
    assert macs(layer.apply, (weights, x)) == expected
    assert macs(gradients(layer.apply), (weights, x)) == 3 * expected


@pytest.mark.parametrize(
    "function",
    [
        lambda x: lax.conv_general_dilated_patches(x, (2, 2), (1, 1), "SAME"),
        lambda x: jax.scipy.linalg.toeplitz(x.ravel()),
        lambda x: jax.image.resize(x, (1, 2, 8, 8), "bicubic"),
        lambda x: jax.image.scale_and_translate(x, x.shape, (2,), W[0, :1], W[0, :1], "linear"),
    ],
)
def test_cutting_patches_and_resizing_cost_nothing_as_in_other_frameworks(function):
    image = jnp.ones((1, 2, 4, 4))
    assert macs(function, image) == 0
    assert macs(jax.grad(lambda x: (function(x) ** 2).sum()), image) == 0


@pytest.mark.skipif(not hasattr(lax, "dot_general_ext"), reason="this JAX has no dot_general_ext")
def test_a_product_with_structured_sparsity_counts_the_stored_elements():
    def product(x, w):
        sparsity = lax.StructuredSparsity(jnp.zeros(w.shape, "int32"), n=1, m=4, dimension=0)
        return lax.dot_general_ext(x, w, (((1,), (0,)), ((), ())), rhs_sparsity=sparsity)

    assert macs(product, (jnp.ones((3, 8)), jnp.ones((2, 5)))) == 3 * 2 * 5


def test_each_row_of_a_ragged_product_meets_one_matrix():
    def experts(x, w):
        return lax.ragged_dot(x, w, jnp.array([1, 2, 3]))

    operands = jnp.ones((6, 4)), jnp.ones((3, 4, 5))
    assert macs(experts, operands) == 6 * 4 * 5
    if hasattr(lax, "ragged_dot_general"):
        assert macs(gradients(experts), operands) == 3 * 6 * 4 * 5


@pytest.mark.parametrize("layout", ["BCOO", "BCSR"])
def test_a_sparse_product_counts_the_stored_elements(layout):
    matrix = getattr(require("jax.experimental.sparse"), layout).fromdense(jnp.eye(6))
    assert macs(lambda x: matrix @ x, jnp.ones((6, 5))) == 6 * 5


def test_attention_costs_the_same_fused_or_not():
    cudnn = require("jax._src.cudnn.fused_attention_stablehlo")
    fused = cudnn._dot_product_attention_fwd_p
    queries, keys = jnp.ones((2, 3, 4, 8)), jnp.ones((2, 5, 4, 8))
    expected = 2 * 2 * 4 * 3 * 5 * 8
    assert macs(jax.nn.dot_product_attention, (queries, keys, keys)) == expected
    parameters = inspect.signature(cudnn._dot_product_attention_fwd_abstract).parameters
    unused = [jnp.zeros(0)] * (list(parameters).index("scale") - 3)
    settings = dict.fromkeys(list(parameters)[3 + len(unused) :], 0)
    assert macs(lambda q, k: fused.bind(q, k, k, *unused, **settings), (queries, keys)) == expected


@pytest.mark.parametrize(
    "function",
    [
        jnp.linalg.inv,
        jnp.linalg.cholesky,
        jnp.linalg.eigh,
        jnp.linalg.qr,
        jnp.fft.fft,
        lambda w: jnp.linalg.solve(w, w),
        lambda w: jax.pure_callback(abs, w, w),
    ],
)
def test_what_has_no_formula_is_not_free(function):
    assert reasons(figures(lambda w: function(w), W))


def test_jax_s_light_functions_are_free_whatever_their_names():
    assert macs(lambda w: jnp.tril(jax.nn.one_hot(jnp.argsort(w)[0], 4)), W) == 0


def test_each_device_of_a_map_counts():
    assert macs(lambda x: jax.pmap(lambda each: each @ W)(x), X[None]) == STEP


def test_the_table_lists_every_primitive_of_lax():
    modules = [lax, lax.linalg]
    names = {v.name for m in modules for k, v in vars(m).items() if k.endswith("_p")}
    assert names - TABLE.entries.keys() == set()


@pytest.mark.parametrize("name", FLOWS)
def test_loops_multiply_and_the_costlier_branch_counts(name):
    function, runs = FLOWS[name]
    assert macs(function, (X, W)) == runs * STEP


def test_a_loop_that_waits_for_a_value_is_left_out():
    found = figures(
        lambda x, w: lax.while_loop(lambda h: h.sum() < 9, lambda h: h @ w, x @ w), (X, W)
    )
    assert found["macs"] == STEP
    assert reasons(found) == [f"a loop's trip count is unknown (each trip has {STEP})"]


@pytest.mark.parametrize(
    ("start", "goes_on", "step"),
    [
        (0, lambda i: i <= 6, lambda i: i + 2),
        (0, lambda i: i <= 5, lambda i: i + 2),
        (6, lambda i: i > 0, lambda i: i - 2),
        (6, lambda i: i >= 0, lambda i: i + -2),
        (9, lambda i: i <= 6, lambda i: i + 1),
    ],
)
def test_a_counter_may_meet_its_limit_or_go_down(start, goes_on, step):
    counter, trips = start, 0
    while goes_on(counter):
        counter, trips = step(counter), trips + 1

    def loop(x, w):
        return lax.while_loop(lambda c: goes_on(c[0]), lambda c: (step(c[0]), c[1] @ w), (start, x))

    assert macs(loop, (X, W)) == trips * STEP
