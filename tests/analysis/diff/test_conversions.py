"""`layers=True` says what a converter or a quantiser did."""

import copy

import pytest

import exporter
from tests.support.comparing import exported, module, quantised
from tests.support.needs import require

torch = require("torch")
nn = torch.nn
X = torch.randn(2, 3, 8, 8)


@pytest.fixture
def model():
    blocks = (x for n in (3, 4) for x in (nn.Conv2d(n, 4, 3), nn.BatchNorm2d(4), nn.ReLU()))
    return nn.Sequential(*blocks, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 2), nn.SiLU()).eval()


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_export_has_only_folded_its_batch_norms(model, dynamo, tmp_path):
    result = exporter.diff(model, exported(model, tmp_path, X, dynamo=dynamo), X, layers=True)
    assert result.verdict == "2 batch norms folded, nothing else changed in the layers."


def test_what_an_export_really_changed_still_shows(model, tmp_path):
    other = copy.deepcopy(model)
    other[2], other[6] = nn.Tanh(), nn.MaxPool2d(3, 2, 1)
    found = exporter.diff(model, exported(other, tmp_path, X), X, layers=True).findings
    changed = {each.path: each.text for each in found if each.kind == "changed"}
    assert changed.keys() == {"2/Tanh", "6/MaxPool"}
    assert changed["2/Tanh"] == "relu -> Tanh"
    assert "kernel size: " in changed["6/MaxPool"]


def test_a_batch_norm_that_was_deleted_is_not_called_folded(model):
    other = copy.deepcopy(model)
    other[1] = nn.Identity()
    assert exporter.diff(model, other, X, layers=True).verdict.startswith("1 layer removed")


def test_a_quantised_copy_lists_what_stayed_in_float(model, tmp_path):
    file = exported(model, tmp_path, X)
    result = exporter.diff(file, quantised(file, X, nodes_to_exclude=["/8/Gemm"]), layers=True)
    found = result.to_dict()["layers"]
    assert found["still_float"] == ["8/Gemm"]
    assert (found["rewritten"], found["removed"]) == ({"fused": ["2/Relu", "5/Relu"]}, [])


def test_a_float32_setting_is_spelled_in_its_shortest_form(tmp_path):
    files = (exported(nn.LayerNorm(8, eps), tmp_path, X, opset_version=17) for eps in (1e-5, 0.1))
    assert "epsilon: 1e-05 -> 0.1\n" in str(exporter.diff(*files))


def test_attention_is_spelled_out_and_not_removed(tmp_path):
    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(x, self.key(x), x)

    model = module(lambda self, x: self.layers[0](x))
    model.layers = nn.ModuleList([module(forward, key=nn.Linear(8, 8))])
    result = exporter.diff(model, exported(model, tmp_path, X), X, layers=True)
    assert result.verdict.startswith("1 layer spelled out in smaller ops, nothing else")


def test_a_stacked_lstm_gains_no_layer_by_its_export(tmp_path):
    model, x = module(lambda self, x: self.rnn(x)[0], rnn=nn.LSTM(4, 4, 2)), torch.ones(3, 1, 4)
    result = exporter.diff(model, exported(model, tmp_path, x), x, layers=True)
    assert result.verdict.startswith("1 layer spelled out in smaller ops, nothing else")


def test_a_converter_may_fuse_one_activation_and_split_off_another(tmp_path):
    keras, tf = require("keras"), require("tensorflow")
    layers = keras.layers.Dense(8), keras.layers.ReLU(), keras.layers.Dense(2, "sigmoid")
    model = keras.Sequential([keras.Input((4,)), *layers])
    function = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec((1, 4))])
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()])
    (tmp_path / "m.tflite").write_bytes(converter.convert())
    found = exporter.diff(model, tmp_path / "m.tflite", layers=True).findings
    assert [each.kind for each in found if each.kind in ("fused", "split off")] == [
        "fused",
        "split off",
    ]
