import functools
import math

import numpy as np
import pytest

from exporter import errors
from exporter.passes.inline import inline
from tests.support.graphs import ancestors, at, only, read, with_op
from tests.support.needs import require

jax, nn, nnx, eqx = map(require, ("jax", "flax.linen", "flax.nnx", "equinox"))

X = np.zeros((2, 4), "float32")
KEY = jax.random.key(0)


def paths(graph, op):
    return {node.path for node in with_op(inline(graph), op)}


def parameter_count(graph):
    return sum(math.prod(node.outputs[0].shape) for node in with_op(graph, "Parameter"))


def size(tree):
    return sum(each.size for each in jax.tree.leaves(tree))


class LinenBlock(nn.Module):
    @nn.compact
    def __call__(self, x, _=None):
        return x + nn.Dense(4, name="dense")(x), None


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x):
        block = LinenBlock(name="block")
        x = nn.BatchNorm(use_running_average=False, name="norm")(block(block(x)[0])[0])
        return nn.Dropout(0.5, deterministic=False)(x)


def linen_forms():
    model, rngs = Linen(), {"dropout": KEY}
    variables = jax.eval_shape(model.init, KEY, X)
    yield model, X
    yield model.apply, X
    yield model, (variables, X)
    yield model.apply, (variables, X)
    yield functools.partial(model.apply, variables, rngs=rngs), X
    yield lambda v, x: model.apply(v, x, rngs=rngs, mutable=True)[0], (variables, X)
    concrete = model.init(KEY, X)
    yield model.bind(concrete), X
    yield jax.jit(lambda x: model.apply(concrete, x, rngs=rngs, mutable=True)[0]), X


@pytest.mark.parametrize(("model", "inputs"), list(linen_forms()))
def test_linen(model, inputs):
    graph = read(model, inputs)
    assert paths(graph, "Parameter") == {
        "block/dense/kernel",
        "block/dense/bias",
        "norm/scale",
        "norm/bias",
    }
    assert paths(graph, "Buffer") == {"norm/mean", "norm/var"}
    first, second = at(graph, "block/dense/dot_general"), at(graph, "block_call2/dense/dot_general")
    assert first in ancestors(second)
    assert first.inputs[1] is second.inputs[1] is at(graph, "block/dense/kernel").outputs[0]
    assert first.source.startswith(__file__)
    assert graph.inputs[-1].name == "x"
    assert only(graph.outputs).inputs[0].shape == X.shape


def test_linen_transforms_sit_inside_their_module():
    class Stack(nn.Module):
        @nn.compact
        def __call__(self, x):
            scanned = nn.scan(LinenBlock, {"params": 0}, split_rngs={"params": True}, length=3)
            return nn.remat(LinenBlock)(name="last")(scanned(name="layers")(x, None)[0])[0]

    graph = inline(read(Stack(), X))
    assert at(graph, "layers/dense/kernel").outputs[0].shape == (3, 4, 4)
    assert at(graph, "layers/scan/body/dense.kernel").outputs[0].shape == (4, 4)
    assert (
        at(graph, "last/remat/dense/kernel")
        in at(graph, "last/remat/dense/dot_general").producers()
    )


def test_a_linen_method_with_tied_and_partitioned_weights():
    class Tied(nn.Module):
        def setup(self):
            boxed = nn.with_partitioning(nn.initializers.zeros, (None, "model"))
            self.embed = nn.Embed(9, 4, embedding_init=boxed)

        def logits(self, ids):
            return self.embed.attend(self.embed(ids))

    graph = read(Tied().logits, np.zeros(2, "int32"))
    assert paths(graph, "Parameter") == {"embed/embedding"}
    assert paths(graph, "dot_general") == {"embed.attend/dot_general"}


class Nnx(nnx.Module):
    def __init__(self, wrap=lambda function: function):
        rngs = nnx.Rngs(0)
        self.layers = getattr(nnx, "List", list)([nnx.Linear(4, 4, rngs=rngs) for _ in range(2)])
        self.norm = nnx.BatchNorm(4, rngs=rngs)
        self.drop = nnx.Dropout(0.5, rngs=rngs)
        self.tied = self.layers[0].kernel
        self.run = wrap(lambda layer, x: layer(x))

    def __call__(self, x):
        for layer in self.layers:
            x = self.run(layer, x)
        return self.drop(self.norm(x)) @ self.tied[...]


def snapshot(model):
    state = nnx.state(model, nnx.Not(nnx.RngKey))
    return [np.array(each) for each in jax.tree.leaves(state)]


@pytest.mark.parametrize("form", [lambda m: m, lambda m: lambda x: m(x), lambda m: m.__call__])
def test_nnx_is_scoped_and_left_alone(form):
    model, call = Nnx(), nnx.Linear.__call__
    before = snapshot(model)
    graph = read(form(model), X)
    assert paths(graph, "dot_general") == {
        "layers.0/dot_general",
        "layers.1/dot_general",
        "dot_general",
    }
    assert at(graph, "dot_general").inputs[1].producer.path == "layers.0/kernel"
    assert {"norm/mean", "norm/var"} <= paths(graph, "Buffer")
    assert parameter_count(graph) == size(nnx.state(model, nnx.Param))
    np.testing.assert_equal(snapshot(model), before)
    assert nnx.Linear.__call__ is call


def test_an_abstract_nnx_model():
    assert "layers.1/kernel" in paths(read(nnx.eval_shape(Nnx), X), "Parameter")


@pytest.mark.parametrize("wrap", [nnx.jit, nnx.remat])
def test_copies_made_by_a_transform_keep_their_paths(wrap):
    model = Nnx(wrap)
    model(X)  # Fills the caches with traces that know no scopes.
    graph = inline(read(model, X))
    for index, product in enumerate(with_op(graph, "dot_general")[:2]):
        assert product.scope[0] == f"layers.{index}"
        assert product.inputs[1].producer.scope == product.scope


def test_a_module_passed_to_a_function():
    graph = read(nnx.jit(lambda model, x: model(x).sum()), (Nnx(), X))
    assert "model/layers.1/kernel" in paths(graph, "Parameter")
    assert "model/layers.1/dot_general" in paths(graph, "dot_general")


@pytest.mark.parametrize(
    ("wrap", "x"),
    [(lambda m: m, X[0]), (eqx.filter_jit, X[0]), (jax.vmap, X), (eqx.filter_vmap, X)],
)
def test_equinox(wrap, x):
    model = eqx.nn.MLP(4, 2, 8, 2, key=KEY)
    graph = read(wrap(model), x)
    for index in range(3):
        weight = at(graph, f"layers.{index}/weight")
        assert weight in ancestors(at(graph, f"layers.{index}/dot_general"))
    assert parameter_count(graph) == size(eqx.filter(model, eqx.is_array))


def test_an_equinox_transform_of_a_submodule_keeps_its_path():
    class Pair(eqx.Module):
        layers: list

        def __call__(self, x):
            return eqx.filter_vmap(self.layers[0])(eqx.filter_vmap(self.layers[1])(x))

    graph = read(Pair([eqx.nn.Linear(4, 4, key=KEY) for _ in range(2)]), X)
    assert at(graph, "layers.1/dot_general") in ancestors(at(graph, "layers.0/dot_general"))


def test_gradients_mirror_repeated_calls():
    graph = read(
        eqx.filter_grad(lambda model, x: model(model(x)).sum()),
        (eqx.nn.Linear(4, 4, key=KEY), X[0]),
    )
    forward = at(graph, "model/add")
    readers = {node.scope for node in graph.nodes if forward in node.producers()}
    assert readers == {("model_call2",), ("gradients", "model_call2")}


def test_a_module_that_takes_any_arguments_still_asks_for_inputs():
    with pytest.raises(errors.MissingInputsError):
        read(nn.Sequential([nn.Dense(2)]))


def test_a_linen_rnn_has_one_cell():
    graph = inline(read(nn.RNN(nn.LSTMCell(3)), X[None]))
    assert {node.scope[:3] for node in with_op(graph, "Parameter")} == {("cell", "scan", "body")}


@pytest.mark.parametrize(
    ("wrapper", "options"), [(nn.WeightNorm, {}), (nn.SpectralNorm, {"update_stats": True})]
)
def test_a_linen_layer_in_a_wrapper_keeps_its_weights(wrapper, options):
    class Wrapped(nn.Module):
        @nn.compact
        def __call__(self, x):
            return wrapper(nn.Dense(3, name="dense"), name="norm")(x, **options)

    graph = read(Wrapped(), X)
    assert {"norm/dense/kernel", "norm/dense/bias"} <= paths(graph, "Parameter")
    assert {node.scope[0] for node in with_op(graph, "Parameter")} == {"norm"}
    assert at(graph, "norm/dense/kernel") in ancestors(at(graph, "norm/dense/dot_general"))


def test_an_equinox_layer_that_its_wrapper_copies_keeps_its_path():
    layers = [eqx.nn.WeightNorm(eqx.nn.Linear(4, 4, key=KEY)) for _ in range(2)]
    graph = read(eqx.nn.Sequential(layers), X[0])
    for scope in ("layers.0/layer", "layers.1/layer"):
        assert at(graph, f"{scope}/weight") in ancestors(at(graph, f"{scope}/dot_general"))


@pytest.mark.skipif(not hasattr(nnx, "WeightNorm"), reason="this Flax has no such layer")
def test_an_nnx_wrapper_names_its_own_weights_plainly():
    rngs = nnx.Rngs(0)
    graph = read(nnx.WeightNorm(nnx.Linear(4, 3, rngs=rngs), rngs=rngs), X)
    weights = paths(graph, "Parameter") | paths(graph, "Buffer")
    assert weights == {"layer_instance/kernel", "layer_instance/bias", "scales/kernel"}
