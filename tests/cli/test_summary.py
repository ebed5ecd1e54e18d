import json
from pathlib import Path

import onnx
import pytest

from tests.support.needs import require
from tests.support.onnx_models import parse


@pytest.fixture(autouse=True)
def _with_symbols(tmp_path):
    model = parse("""net (float[batch, seq, 2] x) => (y) <float[2, 3] w = {1, 2, 3, 4, 5, 6}> {
        ["/encoder/layer/MatMul"] h = MatMul (x, w)
        ["/encoder/Relu"] y = Relu (h)
    }""")
    onnx.save(model, tmp_path / "text.onnx")


def test_json_with_bound_dimensions(tbexport):
    status, out, err = tbexport("summary", "text.onnx", "--json", "--dim=batch=8", "--dim=seq=5")
    found = json.loads(out)
    assert (status, err) == (0, "")
    assert (found["parameters"], found["macs"], found["left_out"]) == (6, 8 * 5 * 6, [])
    assert found["scopes"][0]["output_shapes"] == [[8, 5, 3]]


def test_a_total_says_what_it_leaves_out(tbexport):
    status, out, _ = tbexport("summary", "text.onnx", "--depth", 1)
    assert status == 0
    assert "leave out 'encoder/layer/MatMul': a dimension is not bound (pass --dim seq=N" in out
    assert "\n  layer" not in out
    assert tbexport("summary", "text.onnx", "--strict")[0] == 2


@pytest.mark.parametrize("dim", ["batch", "batch=-1", "=3", "length=3"])
def test_a_wrong_dimension_is_one_message(tbexport, dim):
    status, out, err = tbexport("summary", "text.onnx", "--dim", dim)
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_drawing_costs(tbexport, tmp_path):
    assert tbexport("draw", "model.onnx", "-o", "model.dot", "--cost", "macs")[0] == 0
    assert "MACs, " in (tmp_path / "model.dot").read_text()


def test_drawing_costs_for_given_sizes(tbexport, tmp_path):
    command = "draw", "text.onnx", "-o", "model.dot"
    assert tbexport(*command, "--cost", "macs", "--dim", "seq=5")[0] == 0
    source = (tmp_path / "model.dot").read_text()
    assert "with seq=5" in source
    assert "MACs, 100%" in source
    assert tbexport(*command, "--dim", "seq=5")[0] == 0
    assert "[batch, 5, 3]" in (tmp_path / "model.dot").read_text()


def test_one_scope(tbexport):
    arguments = ("summary", "text.onnx", "--json", "--dim=seq=5", "--scope", "encoder/layer")
    found = json.loads(tbexport(*arguments)[1])
    assert (found["parameters"], found["macs"], list(found["ops"])) == (6, 5 * 6, ["MatMul"])


def test_values_add_a_table_of_statistics(tbexport):
    require("torch")
    Path("clipping.py").write_text(
        "import torch\ndef build(): return torch.nn.Hardtanh(-2, 3), torch.arange(-9.0, 9)"
    )
    status, out, _ = tbexport("summary", "clipping.py:build", "--values")
    assert (status, out.splitlines()[-1].split()[:3]) == (0, ["hardtanh", "-2", "3"])
