import pytest

from tests.support.costs import figures, macs, reasons
from tests.support.needs import require

jax = require("jax")
jnp, lax = jax.numpy, jax.lax

X, W = jnp.ones((2, 4)), jnp.ones((4, 4))
STEP = 2 * 4 * 4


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


@pytest.mark.parametrize(
    ("function", "runs"),
    [
        (lambda x, w: lax.scan(lambda h, _: (h @ w, None), x, length=5)[0], 5),
        (lambda x, w: lax.fori_loop(0, 3, lambda _, h: lax.map(lambda r: r @ w, h), x), 3),
        (
            lambda x, w: lax.while_loop(lambda s: s[0] < 7, lambda s: (s[0] + 2, s[1] @ w), (0, x)),
            4,
        ),
        (lambda x, w: lax.cond(x.sum() > 0, lambda: x @ w, lambda: x @ w @ w), 2),
    ],
)
def test_loops_multiply_and_the_costlier_branch_counts(function, runs):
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
