import inspect
import subprocess
import sys

import numpy as np
import pytest

import exporter
from exporter.api.options import ReadOptions
from exporter.errors import UsageError
from exporter.readers.registry import available_readers
from tests.support.needs import require
from tests.support.onnx_models import parse
from tests.support.samples import dense
from tests.support.seeds import SEEDS

CALLS = {
    exporter.read: lambda folder: {},
    exporter.to_graph_def: lambda folder: {},
    exporter.export_to_tensorboard: lambda folder: {"logdir": folder},
    exporter.subgraph: lambda folder: {"scope": "a"},
    exporter.summary: lambda folder: {},
    exporter.draw: lambda folder: {},
    exporter.diff: lambda folder: {"after": dense(5, 2)},
}


def test_every_option_of_our_readers_is_declared():
    taken = {option for reader in available_readers() for option in reader.options}
    assert taken <= set(ReadOptions.__annotations__)


@pytest.mark.parametrize("function", CALLS)
def test_options_are_named_typed_and_described(function):
    parameters = inspect.signature(function).parameters
    assert (parameters["partial"].annotation, parameters["partial"].default) == (bool, False)
    assert parameters["signature"].default is None
    for name in ReadOptions.__annotations__:
        assert parameters[name].kind is inspect.Parameter.KEYWORD_ONLY
        assert f" {name}: " in function.__doc__


@pytest.mark.parametrize("function", CALLS)
@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"find_nans": True}, "Did you mean 'find_nan'"),
        ({"input": 1}, "Did you mean 'inputs'"),
        ({"zzz": 1}, "The options are: .*signature"),
        ({"format": "png"}, "no format 'png'"),
        ({"format": 3}, "no format 3"),
        ({"partial": True}, "read already"),
    ],
)
def test_a_wrong_argument_is_refused_for_a_graph_too(function, wrong, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        function(dense(5, 2), **CALLS[function](tmp_path), **wrong)


def test_an_option_at_its_default_is_as_good_as_left_out(tmp_path):
    path = SEEDS["layers.onnx"].save(tmp_path / "model.onnx")
    assert exporter.read(path, partial=False, signature=None).format == "onnx"
    with pytest.raises(UsageError, match="does not apply to this onnx model"):
        exporter.read(path, partial=True)


def test_results_are_public_and_loaded_on_first_use():
    graph = dense(5, 2)
    assert isinstance(exporter.summary(graph), exporter.Summary)
    assert isinstance(exporter.diff(graph, graph), exporter.Diff)
    assert isinstance(exporter.draw(graph), exporter.Drawing)
    assert set(exporter.__all__) <= set(dir(exporter))
    assert not hasattr(exporter, "Sumary")
    check = "import sys, exporter; assert not {'exporter.writers', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_memory_lists_only_the_options_that_it_takes():
    listed = inspect.signature(exporter.memory).parameters
    assert "signature" in listed
    for name in ("values", "profile", "gradients", "find_nan", "partial"):
        assert name not in listed
        assert f" {name}: " not in exporter.memory.__doc__
        with pytest.raises(UsageError, match=r"does not apply to memory\(\)"):
            exporter.memory(dense(5, 2), **{name: True})


def test_the_format_of_a_comparison_is_for_the_model_that_needs_it():
    jax, torch = require("jax"), require("torch")
    require("onnxruntime")
    file, x = parse("g (float[2] x) => (y) { y = Relu (x) }"), np.float32([-1, 2])
    assert exporter.compare(lambda x: x.relu(), file, x, format="pytorch").close
    assert exporter.compare(torch.nn.ReLU(), lambda x: jax.nn.relu(x), x, format="jax").close
    assert exporter.compare(torch.nn.ReLU(), file, x, format="onnx").close
    with pytest.raises(UsageError, match="Neither model"):
        exporter.compare(torch.nn.ReLU(), file, x, format="tflite")
