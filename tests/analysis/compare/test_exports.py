"""PyTorch models against their ONNX exports."""

import copy
import json
import os
import runpy
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import exporter
from exporter.ir import Mark
from tests.support.needs import require, shared_module

torch = require("torch")
require("onnxruntime")
sweep = require("scripts.fault_sweep")
nn = torch.nn

OLDER = "mlp resnet unet packed_lstm control_flow shared_weights"


@pytest.mark.parametrize(
    ("name", "dynamo"),
    [(name, False) for name in [*OLDER.split(), "vit"]] + [(x, True) for x in ("resnet", "bert")],
)
def test_a_zoo_model_is_close_to_its_export(name, dynamo, tmp_path):
    """The whole zoo takes minutes to export. With WHOLE_ZOO=1, the next test tries all of it."""
    model, args, kwargs = shared_module("zoo.py").ZOO[name]()
    file = sweep.export(model.eval(), args, tmp_path / "m.onnx", dynamo, kwargs)
    with pytest.warns() if name == "control_flow" else torch.no_grad():
        result = exporter.compare(model, file, args, kwargs=kwargs)
    assert result.close, result
    assert result.first is None


@pytest.mark.skipif(not os.environ.get("WHOLE_ZOO"), reason="takes minutes; set WHOLE_ZOO=1")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_every_zoo_model_that_exports_is_close(dynamo, tmp_path):
    wrong = {}
    for name, build in shared_module("zoo.py").ZOO.items():
        if name.startswith("scripted") and not hasattr(torch.jit, "script"):
            continue
        model, args, kwargs = build()
        if name in ("gpt2", "mixtral", "t5", "whisper"):
            model.config.use_cache = False  # Neither exporter returns a cache.
        try:
            file = sweep.export(model.eval(), args, tmp_path / f"{name}.onnx", dynamo, kwargs)
        except Exception:
            print(f"{name} does not export")
            continue
        result = exporter.compare(model, file, args, kwargs=kwargs)
        print(name, result.close, result.to_dict()["tensors"])
        # The older exporter drops a write, and traces GPT-2's `logits_to_keep=0` as an index.
        if result.close == (name in ("view_writes", "gpt2") and not dynamo):
            wrong[name] = result
    assert not wrong, "\n".join(map(str, wrong.items()))


def test_the_example_finds_a_write_that_the_older_exporter_drops(capsys):
    runpy.run_module("examples.find_export_fault", run_name="__main__")
    assert "A: clamp_" in capsys.readouterr().out


@pytest.mark.parametrize("name", sweep.MODELS)
def test_faults_are_placed_in_their_modules(name, tmp_path):
    done = sweep.trials(name, 6, seed=7, folder=tmp_path, dynamo=False)
    assert [each for each in done if not each.is_right] == []


@pytest.fixture
def model():
    torch.manual_seed(0)
    layers = nn.Linear(16, 16), nn.LayerNorm(16), nn.GELU(), nn.Dropout(), nn.Linear(16, 16)
    return nn.Sequential(*layers, nn.Tanh(), nn.Linear(16, 4)).eval()


X = torch.randn(8, 16, generator=torch.Generator().manual_seed(0))


def exported(model, folder, x=X):
    return sweep.export(model, (x,), folder / "m.onnx", dynamo=False)


def test_the_report_has_both_nodes_the_error_and_the_setting(model, tmp_path):
    faulty = copy.deepcopy(model)
    faulty[1].eps = 0.01
    result = exporter.compare(model, exported(faulty, tmp_path), X.numpy())
    first = json.loads(json.dumps(result.to_dict(), allow_nan=False))["first"]
    assert not result.close
    assert (first["path_a"], first["path_b"]) == ("1/layer_norm", "1/LayerNormalization")
    largest = (model[:2](X) - faulty[:2](X)).abs().max().item()
    assert first["largest_error"] == pytest.approx(largest, rel=1e-3)
    assert "epsilon is 1e-05 in A and 0.01 in B." in str(result)
    assert [node.path for node in result.graph.nodes if node.mark is Mark.DIVERGES] == [
        "1/layer_norm"
    ]
    assert exporter.compare(model, faulty, X, rtol=0.2).close


def test_a_fault_that_barely_reaches_the_output_is_found(model):
    faulty = copy.deepcopy(model)
    faulty[2].approximate = "tanh"
    assert torch.allclose(model(X), faulty(X), atol=2e-4)
    result = exporter.compare(model, faulty, X)
    assert result.first.path_a == "2/gelu"


def test_dropout_is_named_and_the_random_state_is_kept(model, tmp_path):
    file, state = exported(model, tmp_path), torch.get_rng_state()
    first = exporter.compare(model.train(), file, X).first
    assert (first.path_a, first.causes[0].kind) == ("3/dropout", "randomness")
    assert torch.equal(torch.get_rng_state(), state)


class Moved(nn.Module):
    def __init__(self, move):
        super().__init__()
        self.move = move

    def forward(self, x):
        return self.move(x)


@pytest.mark.parametrize("place", [1, 7])
@pytest.mark.parametrize(
    "move", [lambda x: x.flip(1), lambda x: x.t().reshape(x.shape), lambda x: x.roll(1, 0)]
)
def test_the_same_values_in_another_order_differ(model, move, place):
    faulty = nn.Sequential(*model[:place], Moved(move), *model[place:])
    first = exporter.compare(model, faulty, X).first
    assert first.path_b.startswith(f"{place}/")
    assert first.causes[0].kind == "order"


def test_a_transposed_output_differs():
    square = X[:, :8]
    assert not exporter.compare(lambda x: x.exp(), lambda x: x.exp().t(), square).close
    assert not exporter.compare(lambda x: x.exp(), lambda x: x.exp().t(), X).close


def test_a_dead_branch_is_blamed_on_both_sides():
    torch.manual_seed(0)
    model = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, layer_norm_eps=1e-12)
    faulty = copy.deepcopy(model)
    faulty.linear2.weight.data.zero_()
    for each in (model, faulty):
        each.linear2.bias.data.zero_()
    first = exporter.compare(faulty, model, X[None]).first
    assert (first.path_a, first.path_b) == ("linear2/linear", "linear2/linear")
    assert "linear2/weight in A (16x32) is all zeros" in first.causes[0].text


def test_nan_on_one_side_differs_and_on_both_does_not():
    assert exporter.compare(lambda x: x.log(), lambda x: (x * 1).log(), X).close
    result = exporter.compare(lambda x: x.sin().log() + 1, lambda x: x.sin().abs().log() + 1, X)
    assert result.first.path_a == "log"
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_tolerances_follow_the_dtypes(model, dtype):
    result = exporter.compare(model, copy.deepcopy(model).to(dtype), X)
    assert result.close
    assert result.layers
    assert not exporter.compare(model, copy.deepcopy(model).to(dtype), X, rtol=1e-5).close


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_the_layer_that_quantises_worst_comes_first(model, form, tmp_path):
    quantization = require("onnxruntime.quantization")
    model[0].weight.data[0] = model[0].bias.data[0] = 0
    model[1] = nn.Identity()
    model[4].weight.data[0, 0] = 10  # It reads only zeros, but coarsens the layer's scale.
    files, uint8 = (
        (exported(model, tmp_path), tmp_path / "int8.onnx"),
        quantization.QuantType.QUInt8,
    )
    if form == "dynamic":
        quantization.quantize_dynamic(*files, weight_type=uint8)
    else:
        batches = [None, {exporter.read(files[0]).inputs[0].name: X.numpy()}]
        reader, form = SimpleNamespace(get_next=batches.pop), quantization.QuantFormat[form]
        quantization.quantize_static(*files, reader, form, activation_type=uint8, weight_type=uint8)
    result = exporter.compare(model, tmp_path / "int8.onnx", X)
    assert result.layers[0].path_a == "4/linear"
    assert result.to_dict()["tolerance"]["dtype"] == "uint8"


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:torch.quantize_per")
def test_packed_weights_count_as_quantised(model):
    result = exporter.compare(model, torch.ao.quantization.quantize_dynamic(model), X)
    assert result.close
    assert {layer.node_a.op for layer in result.layers} == {"linear"}


class Two(nn.Module):
    def forward(self, left, right, unused=None, times=2):
        return left - times * right


@pytest.mark.parametrize(
    "inputs", [(X, -X), {"right": -X, "left": X}, (X.double().numpy(), np.asarray(-X))]
)
def test_inputs_serve_both_sides_by_position_or_name(inputs, tmp_path):
    file = sweep.export(Two(), (X, X), tmp_path / "m.onnx", dynamo=False)
    assert exporter.compare(file, Two(), inputs).close


def test_unrelated_weights_of_a_fused_op_are_not_held_against_each_other():
    torch.manual_seed(0)
    fused = nn.MultiheadAttention(16, 1)
    query, key, value = fused.in_proj_weight.detach().chunk(3)
    split = nn.ModuleList(nn.Linear(16, 16, bias=False) for _ in range(4))
    for layer, weight in zip(split, (query, key, value, fused.out_proj.weight.T), strict=True):
        layer.weight.data = weight.detach().clone()
    split.forward = lambda x, y, z: split[3](
        (split[0](x) @ split[1](y).T / 4).softmax(1) @ split[2](z)
    )
    first = exporter.compare(fused, split, (X, X + 1, X + 2)).first
    assert first.path_a == "multi_head_attention_forward"
    assert [cause.text for cause in first.causes if "deviation" in cause.text] == []


class Second(nn.Module):
    def forward(self, ignored, x):
        return x.exp()


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_unread_input_is_passed_over_whether_the_export_keeps_it_or_not(dynamo, tmp_path):
    file = onnx.load(sweep.export(Second(), (X, -X), tmp_path / "m.onnx", dynamo))
    renamed = {each.name: f"in{place}" for place, each in enumerate(file.graph.input)}
    for each in file.graph.input:
        each.name = renamed[each.name]
    for node in file.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    assert exporter.compare(Second(), file, (X, -X)).close


class Heads(nn.Module):
    def forward(self, x):
        return {"mean": x.sin(), "scale": x.exp()}


@pytest.mark.parametrize("names", [["mean", "scale"], ["scale", "mean"], ["output_1", "output_0"]])
def test_an_output_under_the_name_of_another_differs(names, tmp_path):
    torch.onnx.export(Heads(), (X,), str(tmp_path / "m.onnx"), output_names=names, dynamo=False)
    assert exporter.compare(Heads(), tmp_path / "m.onnx", X).close == (names[0] != "scale")


def test_live_outputs_are_not_excused_by_another_that_has_their_values():
    assert not exporter.compare(lambda x: (x.sin(), x.exp()), lambda x: (x.exp(), x.sin()), X).close
    result = exporter.compare(lambda x: {"y": x.sin()}, lambda x: {"y": x.cos(), "z": x.sin()}, X)
    assert not result.close


def test_notes_name_the_outputs_of_which_close_says_little():
    def function(x):
        return {"logs": x.log(), "sparse": x.to_sparse()}

    notes = exporter.compare(function, function, X).to_dict()["notes"]
    assert "Both models have NaN in logs, in the same places." in notes
    assert "Not compared, as only dense tensors of numbers are: sparse of A." in notes
