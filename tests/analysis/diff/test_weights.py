import copy
import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from examples.resnet import resnet
from exporter import diff, errors
from exporter.analysis.diff import weights as module
from exporter.cli import main
from exporter.ir import Mark
from tests.support.needs import require

BEFORE = {
    "body.weight": np.ones((2, 2), "float32"),
    "head.weight": np.ones((2, 2), "float32"),
    "head.bias": np.array([0.5, np.nan], "float32"),
}
AFTER = BEFORE | {"head.weight": np.array([[1, 1], [1, 0]], "float32")}


def saved(path, arrays):
    require("safetensors.numpy").save_file(arrays, path)
    return path


def sharded(folder, arrays):
    files = {name: f"part-{number}.safetensors" for number, name in enumerate(arrays)}
    for name, file in files.items():
        saved(folder / file, {name: arrays[name]})
    saved(folder / "consolidated.safetensors", arrays)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


def test_checkpoints_in_every_form_and_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_PIECE", 3)
    assert not diff(saved(tmp_path / "a", BEFORE), BEFORE, weights=True)
    (tmp_path / "b").mkdir()
    found = diff(tmp_path / "a", sharded(tmp_path / "b", AFTER), weights=True).to_dict()
    (change,) = found["weights"]["changed"]
    assert (change["name"], change["changed_elements"]) == ("head.weight", 1)
    assert (change["largest_change"], change["relative_change"]) == (1, 0.5)
    scopes = {each["scope"]: each for each in found["weights"]["scopes"]}
    assert scopes["head"]["relative_change"] == pytest.approx(4.25**-0.5)
    assert ("body" in scopes, found["same"], found["weight_values_compared"]) == (
        False,
        False,
        True,
    )


def test_other_names_shapes_dtypes_and_nan():
    after = {
        "body.weight": np.ones((4,), "float32"),
        "head.weight": np.full((2, 2), np.nan, "float16"),
        "new": np.ones(1),
    }
    result = diff(BEFORE, after, weights=True)
    for line in (
        "float32 2x2 -> float32 4",
        "to or from NaN",
        "Only after: new",
        "before: head.bias",
    ):
        assert line in str(result)
    json.dumps(result.to_dict(), allow_nan=False)


def test_a_live_model_against_its_copy_and_its_file(tmp_path):
    torch = require("torch")
    before = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 2)).bfloat16()
    after, x = copy.deepcopy(before), torch.ones(1, 4).bfloat16()
    require("safetensors.torch").save_file(before.state_dict(), tmp_path / "a")
    torch.nn.init.zeros_(after[1].weight)
    assert not diff(before, after, x)
    assert not diff(tmp_path / "a", before, weights=True)
    result = diff(before, after, x, weights=True)
    assert [each.tally.relative_change for each in result.weights.changed] == [pytest.approx(1)]
    assert [node.path for node in result.graph.nodes if node.mark is Mark.CHANGED] == ["1/weight"]


def test_keras_weights_are_paired_whatever_their_names():
    keras = require("keras")
    before, after = (keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]) for _ in "ab")
    after.set_weights([before.get_weights()[0], np.ones(2)])
    found = diff(before, after, weights=True).weights
    assert ([each.name[-4:] for each in found.changed], found.added) == (["bias"], [])


def test_onnx_weights_that_are_renamed_and_kept_outside(tmp_path, capsys):
    before, after = resnet(), resnet()
    weight = after.graph.initializer[0]
    doubled = np.ones(weight.dims, "float32")
    before.graph.initializer[0].CopyFrom(numpy_helper.from_array(doubled / 2, weight.name))
    for node in after.graph.node:
        node.input[:] = ["other" if name == weight.name else name for name in node.input]
    weight.CopyFrom(numpy_helper.from_array(doubled, "other"))
    onnx.save(before, tmp_path / "a.onnx")
    onnx.save(after, tmp_path / "b.onnx", save_as_external_data=True, location="b.data")
    with pytest.raises(SystemExit, match="1"):
        main(["diff", str(tmp_path / "a.onnx"), str(tmp_path / "b.onnx"), "--weights"])
    assert "~ other: 100% of the norm, at most 0.5, in 432 of 432" in capsys.readouterr().out
    assert not diff(before, tmp_path / "a.onnx", weights=True)
    (tmp_path / "b.data").unlink()
    with pytest.raises(errors.ModelNotFoundError, match="not beside it"):
        diff(before, tmp_path / "b.onnx", weights=True)


def test_what_cannot_be_compared_says_why(tmp_path):
    whole = saved(tmp_path / "a", BEFORE).read_bytes()
    for length in (20, len(whole) - 1):
        (tmp_path / "cut").write_bytes(whole[:length])
        with pytest.raises(errors.DamagedModelError, match="safetensors"):
            diff(tmp_path / "cut", BEFORE, weights=True)
    (tmp_path / "model.pt").write_bytes(b"\x80\x04.")
    with pytest.raises(errors.UnsupportedModelError, match="pickle"):
        diff(tmp_path / "model.pt", BEFORE, weights=True)
    with pytest.raises(errors.UnsupportedModelError, match="--weights"):
        diff(tmp_path / "a", tmp_path / "a")


@pytest.mark.parametrize(
    ("old", "new", "dtype"),
    [(2**60, 2**60 + 1, "int64"), (-(2**63), 2**63 - 1, "int64"), (200, 1, "uint8")],
)
def test_integers_are_compared_exactly(old, new, dtype):
    result = diff({"a": np.array([old, 3], dtype)}, {"a": np.array([new, 3], dtype)}, weights=True)
    (change,) = result.weights.changed
    assert (change.tally.changed_elements, change.tally.largest_change) == (
        1,
        float(abs(new - old)),
    )


@pytest.mark.parametrize("name", ["module.{}", "_orig_mod.{}", "base_model.model.{}"])
def test_a_wrapper_does_not_hide_a_weight(tmp_path, name):
    after = {name.format(key.replace("head.", "head.base_layer.")): v for key, v in AFTER.items()}
    found = diff(BEFORE, saved(tmp_path / "a", after), weights=True).weights
    assert [each.name_before for each in found.changed] == ["head.weight"]
    assert (found.added, found.removed) == ([], [])
    assert "no values were compared" in str(diff(BEFORE, {"other": np.ones(1)}, weights=True))


def test_tied_weights_are_one_weight():
    torch = require("torch")
    before = torch.nn.Sequential(*(torch.nn.Linear(4, 4, bias=False) for _ in "ab"))
    before[1].weight = before[0].weight
    after = copy.deepcopy(before)
    torch.nn.init.zeros_(after[1].weight)
    checkpoint = {"0.weight": before[0].weight.detach().numpy()}  # As transformers saves them.
    assert not diff(before, checkpoint, weights=True)
    assert not diff(checkpoint, before, weights=True)
    assert "1 of 1 weights changed" in str(diff(before, after, torch.ones(1, 4), weights=True))
    after[0].weight = copy.deepcopy(before[0].weight)
    assert [
        each.name for each in diff(before, after.state_dict(), weights=True).weights.changed
    ] == ["1.weight"]


def test_a_quantised_weight_is_compared_with_its_original():
    torch = require("torch")
    before = torch.nn.Sequential(torch.nn.Linear(8, 8))
    after = require("torch.ao.quantization").quantize_dynamic(before, {torch.nn.Linear})
    found = diff(before.state_dict(), after.state_dict(), weights=True).weights
    (change,) = found.changed
    assert (change.name, found.removed) == ("0.weight", [])
    error = (after[0].weight().dequantize() - before[0].weight).abs().max().item()
    assert change.tally.largest_change == pytest.approx(error)


def test_flax_weights_have_the_names_of_their_nodes():
    jax, linen, nnx = map(require, ("jax", "flax.linen", "flax.nnx"))

    class Attention(nnx.Module):
        def __init__(self, rngs):
            self.value = nnx.Linear(2, 2, rngs=rngs)
            self.drop = nnx.Dropout(0.5, deterministic=True, rngs=rngs)

        def __call__(self, x):
            return self.value(x)

    x, dense = np.ones((1, 2), "float32"), linen.Dense(2)
    bound = [dense.bind(dense.init(jax.random.key(seed), x)) for seed in (0, 1)]
    live = [Attention(nnx.Rngs(seed)) for seed in (0, 1)]
    for models, name in ((bound, "params.kernel"), (live, "value.kernel")):
        result = diff(*models, x, weights=True)
        assert [each.name for each in result.weights.changed] == [name]
        assert "1 of 2 weights changed" in str(result)
        assert [node.name for node in result.graph.nodes if node.mark] == ["kernel"]


def test_buffers_outside_the_state_dict_count_between_modules_only():
    torch = require("torch")
    before = torch.nn.Linear(2, 2)
    before.register_buffer("frequencies", torch.ones(4), persistent=False)
    after = copy.deepcopy(before)
    assert not diff(before, after, torch.ones(2), weights=True)
    after.frequencies *= 1.5
    assert "frequencies: 50% of the norm" in str(diff(before, after, torch.ones(2), weights=True))
    assert not diff(before, after.state_dict(), weights=True)


def test_a_lazy_module_is_refused():
    state = require("torch").nn.LazyLinear(2).state_dict()
    with pytest.raises(errors.UnsupportedModelError, match="Call it once"):
        diff(state, state, weights=True)


def test_a_conjugated_view_is_compared_by_its_values():
    torch = require("torch")
    weight = torch.tensor([1 + 2j, 3 - 1j])
    assert not diff({"w": weight.conj()}, {"w": weight.conj().clone()}, weights=True)
    assert diff({"w": weight.conj()}, {"w": weight}, weights=True)
