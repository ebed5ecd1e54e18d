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
