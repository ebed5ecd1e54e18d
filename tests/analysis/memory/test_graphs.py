"""The peak of a file's graph. Each expected value is counted from the lifetimes."""

import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import exporter
from exporter.analysis.memory.fitting import _largest
from exporter.errors import ExportWarning, UsageError
from tests.support.needs import require

ROW = 400


def model(lines, shape=("batch", 100), outputs=("y",), name="x"):
    """Make a model from lines such as `Add a x y`, which end in their output."""
    nodes = [helper.make_node(op, rest[:-1], rest[-1:]) for op, *rest in map(str.split, lines)]
    weights = [numpy_helper.from_array(np.ones((100, 100), np.float32), "w")]
    graph = helper.make_graph(
        nodes,
        "g",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(each, TensorProto.FLOAT, None) for each in outputs],
        weights * any("w" in node.input for node in nodes),
    )
    return helper.make_model(graph)


@pytest.mark.parametrize(
    ("lines", "rows"),
    [
        (["Relu x a", "Relu a b", "Relu b y"], 2),
        (["Relu x a", "Relu a b", "Add b x y"], 3),
        (["Identity x a", "Flatten a y"], 1),
        (["Flatten x v", "Relu x a", "Relu a b", "Add b v y"], 3),
        (["MatMul x w a", "MatMul a w y"], 102),
    ],
)
def test_values_live_to_their_last_use_and_views_share(lines, rows, tmp_path):
    result = exporter.memory(model(lines))
    assert result.peak_bytes == rows * ROW
    assert "A runtime may differ" in str(result)
    exporter.export_to_tensorboard(model(lines), tmp_path)
    assert exporter.memory(tmp_path).peak_bytes == rows * ROW


def test_an_output_lives_to_the_end():
    early = model(["Relu x a", "Relu a b", "Relu b y"], outputs=("a", "y"))
    assert exporter.memory(early, dims={"batch": 5}).peak_bytes == 15 * ROW


def test_a_pytorch_program_has_strided_views_and_writes_in_place():
    torch = require("torch")

    class Model(torch.nn.Module):
        def forward(self, x):
            return (x + 1).t()[1:].clone()

    program = torch.export.export(Model(), (torch.ones(10, 10),))
    found = exporter.memory(program).to_dict()
    assert (found["peak_bytes"], found["parts_at_most"]["temporaries"]) == (800, 400)


def test_the_largest_batch():
    result = exporter.memory(model(["MatMul x w y"]), fits="1MB")
    assert (result.fits, result.largest_batch) == (True, (1_000_000 - 100 * ROW) // (2 * ROW))
    result = exporter.memory(model(["MatMul x w y"]), fits="1 KiB")
    assert (result.fits, result.largest_batch, result.to_dict()["limit_bytes"]) == (False, 0, 1024)
    fixed = exporter.memory(model(["Relu x y"], (1, 100)), fits=800)
    assert (fixed.fits, fixed.largest_batch) == (True, None)


@pytest.mark.parametrize("start", [1, 7, 5000])
@pytest.mark.parametrize("limit", [999, 1000, 1500, 10**6])
def test_the_search_takes_few_runs(start, limit):
    def peak(batch):
        return max(1000, 600 + 9 * batch, 100 + 13 * batch)

    peaks = {start: peak(start)}
    found = _largest(peaks, limit, peak)
    assert peak(found + 1) > limit
    assert found == 0 or peak(found) <= limit
    assert len(peaks) <= 10


def test_unknown_is_not_zero():
    with pytest.warns(ExportWarning, match="lower bound.*--dim seq=N"):
        result = exporter.memory(model(["MatMul x w y"], (1, "seq", 100)), fits="1GB")
    assert (result.fits, result.largest_batch) == (None, None)
    assert "at least 40 kB" in str(result)


def test_the_cache_of_an_exported_decoder():
    past, present = "past_key_values.0.key", "present.0.key"
    cached = model([f"Relu {past} {present}"], (2, 4, "past", 8), (present,), past)
    found = exporter.memory(cached, dims={"past": 10}).to_dict()["kv_cache"]
    assert found == {"bytes": 2 * 10 * 128, "bytes_per_token": 128}


def test_the_plot_and_the_notebook_keep_names_as_text(tmp_path):
    result = exporter.memory(model(["MatMul <b> w y"], name="<b>"), fits="50kB")
    result.save(tmp_path / "plot.SVG")
    words = {each.text for each in ElementTree.parse(tmp_path / "plot.SVG").iter()}
    assert {"peak 40.8 kB", "limit 50 kB", "Weights", "forward pass"} <= words
    assert "<svg" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    assert "&lt;b&gt;" in result._repr_html_()
    result.save(tmp_path / "plot.png")
    assert require("PIL.Image").open(tmp_path / "plot.png").size == (1880, 840)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training": True}, "only for a live PyTorch"),
        ({"fits": "big"}, "24GB"),
        ({"fits": 0}, "24GB"),
    ],
)
def test_wrong_arguments(settings, message):
    with pytest.raises(UsageError, match=message):
        exporter.memory(model(["Relu x y"]), **settings)


def test_work_on_weights_alone_waits_until_it_is_needed():
    """As a quantiser lists them: all the weights are prepared before the first layer."""
    early = [f"Neg w w{at}" for at in range(4)]
    layers = ["MatMul x w0 a", "MatMul a w1 b", "MatMul b w2 c", "MatMul c w3 y"]
    parts = exporter.memory(model(early + layers)).to_dict()["parts_at_most"]
    assert parts["temporaries"] == parts["weights"] + 2 * ROW
