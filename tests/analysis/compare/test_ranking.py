"""What to leave in float, checked by quantising again without it."""

import copy

import onnx
import pytest

import exporter
from exporter import reporting
from tests.support.comparing import exported, module, quantised, relative_error, served
from tests.support.needs import require

torch = require("torch")
nn = torch.nn
X = torch.randn(1, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model():
    """`loud` rounds worst, but little of it reaches the output. `quiet` is what matters."""
    torch.manual_seed(0)
    layers = {name: nn.Linear(32, 32, bias=False) for name in ("loud", "quiet", "last")}
    layers["loud"].weight.data[0, 0], layers["quiet"].weight.data[0, 0] = 30, 8

    def forward(self, x):
        x = x * (torch.arange(32) > 0)
        return self.last(self.loud(x).tanh() / 100 + self.quiet(x).tanh())

    return module(forward, **layers)


@pytest.mark.parametrize("sides", ["file", "live", "reversed"])
def test_a_layers_effect_is_the_error_that_it_alone_would_leave(model, sides, tmp_path):
    file = exported(model, tmp_path, X)
    small, alone = quantised(file), quantised(file, nodes_to_quantize=["/quiet/MatMul"])
    pair = {"file": (file, small), "live": (model, small), "reversed": (small, file)}[sides]
    result = exporter.compare(*pair, X)
    assert max(result.layers, key=lambda layer: layer.added).path_a.startswith("loud/")
    assert result.keep_in_float[0] == "/quiet/MatMul"
    error = relative_error(served(file, X), served(alone, X))
    assert result.layers[0].effect == pytest.approx(error, rel=0.05)


def test_the_names_suit_a_quantiser_that_renames_a_gemm(model, tmp_path):
    for layer in model.children():
        layer.bias = nn.Parameter(torch.zeros(32) + 0.01)
    file = exported(model, tmp_path, X[0])
    names = exporter.compare(file, quantised(file), X[0]).keep_in_float
    errors = (
        relative_error(served(file, X[0]), served(quantised(file, nodes_to_exclude=each), X[0]))
        for each in ([], names[:1])
    )
    assert next(errors) > 3 * next(errors)


def test_a_model_that_cannot_be_changed_ranks_by_own_error_and_says_so(model, tmp_path):
    small = quantised(exported(model, tmp_path, X))
    tensors = {"first": model.quiet(X * (torch.arange(32) > 0)), "output": model(X)}
    result = exporter.compare(tensors, small, X)
    assert {layer.effect for layer in result.layers} == {None}
    assert "ranked by their own error" in str(result)


@pytest.mark.parametrize(("factor", "kind"), [(0.2, "clipping"), (20, "range"), (1, None)])
def test_a_range_that_does_not_fit_is_named(factor, kind, tmp_path):
    torch.manual_seed(0)
    layers = (x for _ in range(3) for x in (nn.Linear(32, 32, bias=False), nn.ReLU()))
    file = exported(nn.Sequential(*layers), tmp_path, X)
    small = onnx.load(quantised(file, X))
    (scale,) = (x for x in small.graph.initializer if x.name == "/3/Relu_output_0_scale")
    changed = (onnx.numpy_helper.to_array(scale) * factor).astype("float32")
    scale.CopyFrom(onnx.numpy_helper.from_array(changed, scale.name))
    result = exporter.compare(file, small, X)
    found = [(x.path, x.kind) for x in result.findings if x.kind in ("clipping", "range")]
    assert found == ([("3/Relu", kind)] if kind else [])
    if kind:
        assert result.layers[0].path_a == "3/Relu"
        assert "rounding" not in str(result)


def test_each_range_that_was_calibrated_on_small_inputs_keeps_its_own_layer(tmp_path):
    torch.manual_seed(0)
    layers = (x for _ in range(4) for x in (nn.Linear(32, 32, bias=False), nn.ReLU()))
    file = exported(nn.Sequential(*layers), tmp_path, X)
    result = exporter.compare(file, quantised(file, X / 5), X)
    products = [x for x in result.layers if x.path_a.endswith("MatMul")]
    assert products
    assert [x.path_b for x in products] == [x.path_a for x in products]


def test_progress_is_shown_only_when_it_takes_long(capsys, monkeypatch):
    assert list(reporting.tracked([1, 2], "Work")) == [1, 2]
    assert not capsys.readouterr().err
    monkeypatch.setattr(reporting, "_PATIENCE", -1)
    list(reporting.tracked([1, 2], "Work"))
    assert "Work: 1 of 2 done" in capsys.readouterr().err


def test_weights_that_torchao_has_packed_count_as_quantised(model):
    tools, small = require("torchao.quantization"), copy.deepcopy(model)
    tools.quantize_(small, tools.Int8WeightOnlyConfig())
    result = exporter.compare(model, small, X)
    assert result.close
    assert sorted(result.keep_in_float) == ["last", "loud", "quiet"]
