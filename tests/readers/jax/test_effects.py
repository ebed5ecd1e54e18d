"""Work on several devices, and on mutable arrays."""

import pytest

from exporter.passes.inline import inline
from tests.support.graphs import ancestors, only, read, with_op
from tests.support.needs import require

jax = require("jax")
jnp, lax = jax.numpy, jax.lax

X = jax.ShapeDtypeStruct((1, 3), "float32")


def test_pmap_opens_with_the_shapes_of_one_device():
    seen = []

    def step(x):
        seen.append(x.shape)
        return lax.psum(jnp.sin(x), "i")

    graph = inline(read(lambda x: jax.pmap(step, "i")(x) + 1, X))
    sine = only(with_op(graph, "sin"))
    assert ("pmap" in sine.scope[0], sine.outputs[0].shape) == (True, seen[0])
    assert sine in ancestors(only(graph.outputs))


def write(ref):
    ref[...] = jnp.sin(ref[...])


LOOPS = {
    "scan": lambda ref: lax.fori_loop(0, 3, lambda _, __: write(ref), None),
    "while": lambda ref: lax.while_loop(lambda _: ref[0, 0] < 1, lambda _: write(ref), None),
}
WRITERS = LOOPS | {
    "set": write,
    "add": lambda ref: jax.ref.addupdate(ref, ..., jnp.sin(ref[...])),
    "jit": jax.jit(write),
    "cond": lambda ref: lax.cond(ref[0, 0] > 0, lambda: write(ref), lambda: None),
}


@pytest.mark.skipif(not hasattr(jax, "new_ref"), reason="this JAX has no references")
@pytest.mark.parametrize("kind", WRITERS)
def test_a_read_follows_the_writes_before_it(kind):
    def function(x):
        ref = jax.new_ref(x)
        before = ref[...]
        WRITERS[kind](ref)
        return before, ref[...]

    graph = inline(read(function, X, format="jax"))
    sine = only(with_op(graph, "sin"))
    assert [sine in ancestors(each) for each in graph.outputs] == [False, True]
    assert (sine in ancestors(sine)) == (kind in LOOPS)
