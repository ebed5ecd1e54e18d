"""Reading a model changes nothing, and says why when the model cannot run."""

import copy
import random
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from exporter.errors import MissingInputsError, ModelRunError, UsageError
from exporter.readers.toolkit.calls import InputSpec
from tests.readers.pytorch.models import Net, jit, linears, model_of, nn, ops, torch
from tests.support.graphs import ancestors, at, read

X = torch.ones(3, 4)


def random_states():
    return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]


def meddle(self, x, cache, fails):
    self.calls += 1
    self.history.append(x)
    self.added = nn.Tanh()
    self.count = self.count + 1
    self.big[0, 0] += 1
    self.a.weight.data.mul_(2)
    self.a.bias.data = torch.zeros(4)
    self.a.bias.requires_grad_(False)
    self.a.register_forward_hook(lambda *_: None)
    self.a.eval()
    self.table(torch.arange(3))
    cache.layers[0].keys = torch.cat([cache.layers[0].keys, x])
    cache.layers.append(None)
    cache.static[1:].zero_()
    x.add_(random.random() + np.random.rand() + torch.rand(4, generator=self.generator))
    x = self.norm(nn.functional.dropout(self.a(x)))
    if fails:
        raise KeyError("broken")
    return x


@pytest.mark.parametrize("fails", [False, True])
def test_all_that_forward_changes_is_put_back(fails):
    model = model_of(meddle, calls=0, history=[], generator=torch.Generator(), **linears("a"))
    model.norm, model.table = nn.BatchNorm1d(4), nn.Embedding(3000, 4, max_norm=0.1)
    model.register_buffer("count", torch.zeros(()))
    model.register_buffer("big", torch.zeros(100, 100))
    model.a.weight.grad = grad = torch.ones(4, 4)
    x, keys = X.clone(), X.clone()
    cache = SimpleNamespace(layers=[SimpleNamespace(keys=keys)], static=torch.ones(5000))
    weights, attributes = copy.deepcopy(model.state_dict()), dict(vars(model))
    randomness, own_randomness = random_states(), model.generator.get_state()

    with pytest.raises(ModelRunError) if fails else nullcontext():
        read(model, (x, cache, fails))

    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert (vars(model), model.history) == (attributes, [])
    assert not hasattr(model, "added")
    assert (model.a.training, model.a.bias.requires_grad) == (True, True)
    assert not model.a._forward_hooks
    assert model.a.weight.grad is grad
    assert [layer.keys is keys for layer in cache.layers] == [True]
    assert cache.static.all()
    assert x.equal(X)
    assert random_states() == randomness
    assert model.generator.get_state().equal(own_randomness)
    assert not torch._C._len_torch_function_stack() + torch._C._len_torch_dispatch_stack()


@pytest.mark.parametrize("prepare", [lambda model: model, lambda model: jit().script(model)])
def test_a_backward_pass_can_follow_an_export(prepare):
    model, image = prepare(Net()), torch.randn(2, 2, 4, 4)
    loss = model(image).sum()
    weights = copy.deepcopy(model.state_dict())
    read(model, image)
    loss.backward()
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_a_backward_pass_inside_the_model_leaves_no_gradients():
    model = model_of(lambda self, x: self.a(x).sum().backward(), **linears("a"))
    model.a.weight.grad = torch.zeros(4, 4)
    assert "a/linear" in ops(read(model, X))
    assert not model.a.weight.grad.any()
    assert model.a.bias.grad is None


def test_a_function_leaves_the_models_that_it_calls_alone():
    norm, total = nn.BatchNorm1d(4), torch.zeros(100, 100)
    read(lambda x: total.add_(norm(x).sum() + 1), X)
    assert not norm.running_mean.any()
    assert not total.any()


def test_a_copy_that_the_call_makes_adds_no_parameters():
    graph = read(model_of(lambda self, x: copy.deepcopy(self.a)(self.a(x)), **linears("a")), X)
    weights = [node for node in graph.nodes if node.kind == "parameter"]
    assert [node.path for node in weights] == ["a/weight", "a/bias"]
    second = [node for node in graph.nodes if node.op == "linear"][1]
    assert weights[0] in ancestors(second.inputs[1].producer)


def test_lazy_modules_show_their_shapes_and_stay_lazy():
    model = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d()).eval()
    graph = read(model, X)
    assert ops(graph) == ["0/linear", "1/batch_norm"]
    assert at(graph, "0/weight").outputs[0].shape == (2, 4)
    assert type(model[0]) is nn.LazyLinear
    assert model[0].has_uninitialized_params()
    assert model(torch.ones(3, 7)).shape == (3, 2)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_and_expanded_state():
    def forward(self, x):
        self.graph.mul_(2)
        self.row[0] = 1
        return self.rows @ (self.graph @ x) + self.row

    model = model_of(forward, graph=torch.eye(3).to_sparse(), rows=torch.eye(3).to_sparse_csr())
    model.row = torch.full((1,), torch.nan).expand(4)
    assert at(read(model, X), "rows").outputs[0].shape == (3, 3)
    assert model.graph.to_dense().equal(torch.eye(3))
    assert model.row.isnan().all()


def test_a_model_made_in_inference_mode():
    with torch.inference_mode():
        model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True)), X + 1
    assert ops(read(model, x)) == ["0/linear", "1/relu"]


def test_activations_are_freed_as_the_call_goes():
    def function(x):
        first = weakref.ref(x := x + 1)
        x = (x * 2).sin()
        assert first() is None
        return x

    assert ops(read(function, X)) == ["add", "mul", "sin"]


def test_an_error_names_the_module_the_line_and_the_shapes():
    with pytest.raises(ModelRunError) as raised:
        read(Net(), torch.ones(1, 2, 5, 5))
    assert isinstance(raised.value.__cause__, RuntimeError)
    for part in (" in head at ", "models.py:", "linear(1x50 float32, 3x32", "image: 1x2x5x5"):
        assert part in str(raised.value)


def test_a_meta_model_that_needs_values_says_so():
    def waits(self, x):
        while not self.a(x).sum() > 0:
            pass

    for forward in (
        waits,
        lambda self, x: x[: int(self.a(x).sum())],
        lambda self, x: x[self.a(x) > 0],
    ):
        with pytest.raises(ModelRunError, match="use real weights"):
            read(model_of(forward, **linears("a")).to("meta"), X)


@pytest.mark.parametrize(
    "build",
    [Net, lambda: jit().script(Net()), lambda: model_of(lambda self, image=None: image + 1)],
    ids=["eager", "script", "optional"],
)
def test_missing_inputs_show_the_call_to_write(build):
    model = build()
    with pytest.raises(MissingInputsError, match="inputs=image"):
        read(model)


def test_a_model_may_need_no_inputs_or_bring_its_own():
    assert ops(read(model_of(lambda self, n=2: torch.zeros(n)))) == ["zeros"]
    model = model_of(lambda self, x: x + 1, example_input_array=X)
    assert read(model).inputs[0].outputs[0].shape == (3, 4)


def test_inputs_from_the_command_line():
    model = model_of(lambda self, ids, x: self.table(ids) + x, table=nn.Embedding(5, 4))
    randomness = random_states()
    graph = read(model, (InputSpec((3,), "int64"), InputSpec((3, 4))))
    assert [node.outputs[0].dtype for node in graph.inputs] == ["int64", "float32"]
    assert random_states() == randomness
    with pytest.raises(UsageError, match="no dtype 'text'"):
        read(model, InputSpec((3,), "text"))
