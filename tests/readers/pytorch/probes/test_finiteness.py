import math

import pytest

import exporter
from exporter.errors import ExportWarning, ModelRunError
from exporter.ir import Mark
from tests.readers.pytorch.models import needs_torch, nn, paths, torch
from tests.support.graphs import read

X = torch.tensor([[1.0, -2.0], [0.0, 3.0]])
MASK = torch.tensor([[0, -math.inf], [0, 0]])


def marked(graph):
    return paths(node for node in graph.nodes if node.mark is Mark.NOT_FINITE)


def fill_rows(x):
    out = torch.empty(2, 2)
    out[0] = x[0].abs()
    out[1] = x[1].reciprocal()
    return out


def log_through_a_view(x):
    y = x * 1
    row = y[0]
    y.mul_(2)
    row.log_()
    return y


@pytest.fixture(autouse=True)
def _empty_tensors_hold_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    ("function", "culprit", "words"),
    [
        (lambda x: x.tanh().sqrt().exp().log(), "sqrt", "first op to produce NaN"),
        (lambda x: (x * 100).exp().softmax(-1), "exp", "produce infinity"),
        (lambda x: x.abs().log() * 2, "log", "produce -infinity"),
        (lambda x: x.log_(), "log_", "NaN"),
        (log_through_a_view, "log_", "NaN"),
        (fill_rows, "reciprocal", "infinity"),
        (lambda x: torch.empty(2, 2).add_(x), "empty", "not filled"),
        (lambda x: (x.sqrt() + MASK).softmax(-1), "sqrt", "NaN"),
        (lambda x: (torch.ones(2, 2).tril().log() + (x * 100).exp()).softmax(-1), "exp", "inf"),
        (lambda x: x.masked_fill(x < 9, -math.inf).softmax(-1), "softmax", "NaN"),
        (lambda x: torch.where(x > 0, x.log(), 0), "log", "outputs do not show it"),
        (lambda x: torch.where(x > 0, x.log(), -1).sqrt(), "sqrt", "NaN"),
        (lambda x: x.reciprocal().tanh(), "reciprocal", "outputs do not show it"),
    ],
)
def test_the_culprit(function, culprit, words):
    with pytest.warns(ExportWarning) as caught:
        graph = read(function, X, find_nan=True)
    assert marked(graph) == [culprit]
    assert caught[-1].message.args[0].startswith(f"'{culprit}' ({__file__}:")
    assert words in caught[-1].message.args[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, mask: (x + mask).softmax(-1),
        lambda x, mask: x.masked_fill(mask < 0, -math.inf),
        lambda x, mask: (x + torch.full((2, 2), -math.inf).triu(1)).softmax(-1),
        lambda x, mask: (x + (mask == 0).float().log()).softmax(-1),
        lambda x, mask: torch.where(x > 0, x, torch.tensor(math.inf)).amin(),
        lambda x, mask: torch.empty(2, 2).copy_(x),
        lambda x, mask: (x.to_sparse() * 2, torch.fft.fft(x)),
        pytest.param(
            lambda x, mask: x.to(torch.float8_e4m3fn),
            marks=needs_torch("2.6", "float8 with deterministic algorithms"),
        ),
    ],
)
def test_healthy_models_are_left_alone(function):
    assert marked(read(function, (X, MASK), find_nan=True)) == []


def test_a_weight_or_input_that_holds_nan_is_named_and_not_its_reader():
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2)).train()
    with pytest.warns(ExportWarning, match="The input 'input' holds infinity"):
        assert marked(read(model, X.reciprocal(), find_nan=True)) == ["input"]
    model[1].weight.data[0, 0] = math.nan
    with pytest.warns(ExportWarning, match="The parameter '1/weight' holds NaN"):
        assert marked(read(model, X, find_nan=True)) == ["1/weight"]


def test_missing_values_in_an_input_do_not_hide_the_culprit():
    with pytest.warns(ExportWarning, match="'acos'"):
        read(lambda x: x.nan_to_num(5).acos(), X.sqrt(), find_nan=True)


def test_the_nan_behind_a_failure_is_marked():
    with pytest.raises(ModelRunError) as caught:
        exporter.read(lambda x: x.sqrt().multinomial(1), X, find_nan=True, partial=True)
    assert marked(caught.value.graph) == ["sqrt"]


@pytest.mark.parametrize("value", [math.inf, -math.inf])
@pytest.mark.parametrize("after", [[], [nn.Linear(2, 2)]], ids=["alone", "then linear"])
def test_an_infinite_statistic_is_no_mask(value, after):
    model = nn.Sequential(nn.BatchNorm1d(2), *after).eval()
    model[0].running_mean[0] = value
    with pytest.warns(ExportWarning, match="The buffer '0/running_mean' holds -?infinity"):
        assert marked(read(model, X, find_nan=True)) == ["0/running_mean"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, mask: (x + mask[:2]).softmax(-1) @ x,
        lambda x, mask: x + mask,
        lambda x, mask: torch.baddbmm(mask, x[None], x[None]).softmax(-1),
        lambda x, mask: nn.functional.scaled_dot_product_attention(x, x, x, mask),
    ],
)
def test_a_mask_in_a_buffer_is_left_alone(function):
    class Masked(nn.Module):
        def forward(self, x):
            return function(x, self.mask)

    model = Masked()
    model.register_buffer("mask", MASK)
    assert marked(read(model, X, find_nan=True)) == []
