"""Faults of the backward pass, and of a model's state, that its outputs do not show."""

import inspect

import pytest

import exporter
from exporter.errors import ExportWarning, ModelRunError
from exporter.ir import Mark
from tests.support.comparing import module
from tests.support.needs import require

torch = require("torch")
nn = torch.nn
X = torch.randn(64, 16, generator=torch.Generator().manual_seed(0))


def marks(model, *inputs, match, **options):
    with pytest.warns(ExportWarning, match=match):
        graph = exporter.read(model, inputs or X, **options)
    return {node.path: node.mark for node in graph.nodes if node.mark}


@pytest.mark.parametrize("values", [False, True])
@pytest.mark.parametrize("loop", ["scan", "map"])
def test_gradients_reach_the_weights_inside_a_loop(loop, values):
    if torch.__version__ < "2.9":
        pytest.skip("autograd does not go through these loops yet")
    run = getattr(require(f"torch._higher_order_ops.{loop}"), loop)

    def forward(self, x):
        def step(state, row):
            return (state := self.layer(state + row).tanh()), state.clone()

        return run(step, torch.zeros(16), x)[1] if loop == "scan" else run(self.layer, x)

    model = module(forward, layer=nn.Linear(16, 16), unused=nn.Linear(1, 1, bias=False))
    found = marks(model, X[:3], match="No gradient", gradients=True, values=values)
    assert found == {"unused/weight": Mark.NO_GRADIENT}


@pytest.mark.parametrize("values", [False, True])
def test_a_custom_backward_that_withholds_a_gradient(values):
    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(_, x, times, gain):
            return x * times * gain

        @staticmethod
        def backward(_, gradient):
            return gradient, None, None

    weights = {"layer": nn.Linear(16, 4), "gain": nn.Parameter(torch.ones(4))}
    model = module(lambda self, x: Scaled.apply(self.layer(x), 2, self.gain), **weights)
    found = marks(model, match="custom backward", gradients=True, values=values)
    assert found == {"gain": Mark.NO_GRADIENT}


def test_a_write_that_breaks_the_backward_pass_is_named_with_its_line():
    def forward(self, x):
        hidden = self.first(x).relu_().exp()
        hidden[0] *= 2
        return self.last(hidden)

    model, line = module(forward, first=nn.Linear(16, 8), last=nn.Linear(8, 2)), 2
    where = rf"test_faults.py:{inspect.getsourcelines(forward)[1] + line}\) writes in place"
    with pytest.raises(RuntimeError, match="inplace"):
        model(X).sum().backward()
    if not hasattr(torch._C._autograd.SavedTensor, "data"):
        pytest.skip("this torch does not show what it has saved")
    assert marks(model, match=where, gradients=True) == {"mul_": Mark.FAILED}
    with pytest.raises(ModelRunError, match=where):
        exporter.read(model, X, gradients=True, values=True)


def test_a_nan_of_the_forward_pass_is_not_blamed_on_the_step_that_meets_it():
    def forward(self, x):
        padding = torch.arange(4) >= torch.tensor([[4], [2]])
        return self.attention(x, x, x, padding, attn_mask=~torch.eye(4, dtype=bool))[0][:2]

    model, x = module(forward, attention=nn.MultiheadAttention(8, 1)), torch.randn(4, 2, 8)
    found = marks(model, x, match="spoils the weights' gradients", values=True, gradients=True)
    assert found == {"attention/multi_head_attention_forward": Mark.NOT_FINITE}


def test_a_sparse_gradient_is_searched():
    table = nn.Embedding(10, 4, sparse=True)
    model = module(lambda self, x: (self.table(x) * 0).sqrt().sum(), table=table)
    match = "spoils the weights' gradients"
    assert marks(model, torch.arange(4), match=match, values=True, gradients=True)


@pytest.mark.parametrize(("name", "value"), [("running_mean", "nan"), ("running_var", "inf")])
def test_spoilt_running_statistics_are_marked_in_training_mode(name, value):
    model = nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8))
    getattr(model[1], name)[3] = float(value)
    found = marks(model, match="evaluation mode", find_nan=True)
    assert found == {f"1/{name}": Mark.NOT_FINITE}


@pytest.mark.parametrize(
    ("layer", "shape"), [(nn.Linear(16, 64), (64, 16)), (nn.Conv2d(4, 64, 1), (16, 4, 4, 4))]
)
def test_a_layer_with_nearly_all_units_dead(layer, shape):
    model, x = nn.Sequential(layer, nn.ReLU()), X.reshape(shape)
    layer.bias.data[:], layer.bias.data[:32] = 0, -20
    exporter.read(model, x, values=True, strict=True)
    layer.bias.data[:61] = -20
    assert marks(model, x, match="61 of its 64 units", values=True) == {"1/relu": Mark.DEAD}
    exporter.read(model, x[:2], values=True, strict=True)  # Too few inputs to tell.
