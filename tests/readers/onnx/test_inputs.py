"""Sizes that the user gives, and initializers that are also inputs."""

import json

import numpy as np
import pytest

from exporter.cli import main
from exporter.errors import UsageError
from exporter.ir import NodeKind, Tensor
from tests.support.graphs import read
from tests.support.onnx_models import parse, value

OPEN = """g (float[batch, 3, ?, width] x, float[batch, 1, 1, 1] gain) => (y)
    <float[2, 3, 1, 1] w = {1, 2, 3, 4, 5, 6}, float[batch, "2*width"] h> {
    c = Conv <strides = [2, 2]> (x, w)
    y = Mul (c, gain)
    h = custom.Op (x) }"""


@pytest.mark.parametrize("inputs", [(4, 3, 8, 6), np.ones((4, 3, 8, 6)), {"x": [4, 3, 8, 6]}])
def test_given_sizes_replace_open_ones_everywhere(inputs):
    graph = read(parse(OPEN), inputs)
    shapes = [value(graph, name).shape for name in ("gain", "y", "h")]
    assert shapes == [(4, 1, 1, 1), (4, 2, 4, 3), (4, 12)]
    assert value(graph, "x").dtype == "float32"


def test_the_command_gives_sizes(tmp_path, capsys):
    (tmp_path / "a.onnx").write_bytes(parse(OPEN).SerializeToString())
    with pytest.raises(SystemExit, match="0"):
        main(["summary", str(tmp_path / "a.onnx"), "--input", "x=1x3x8x6", "--json"])
    assert json.loads(capsys.readouterr().out)["macs"] == 2 * 4 * 3 * 3


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": (1, 4, 8, 8)}, "fixes 'x'"),
        ({"image": (1, 3, 8, 8)}, "no input 'image'"),
        ({"x": (1, 3, 8, 8), "gain": (2, 1, 1, 1)}, "two sizes"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(inputs, message):
    with pytest.raises(UsageError, match=message):
        read(parse(OPEN), inputs)


def with_defaults(listed):
    return parse(f"""g (float[6] x, {listed}) => (y)
        <int64[2] shape = {{2, 3}}, float[1] bias = {{1}}> {{
        z = Reshape (x, shape) y = Add (z, bias) }}""")


def test_a_setting_that_can_be_fed_is_an_input_and_decides_no_size():
    graph = read(with_defaults("int64[2] shape"))
    assert [node.name for node in graph.inputs] == ["x", "shape"]
    assert graph.inputs[1].attrs == {"default": Tensor("int64", (2,), (2, 3))}
    assert value(graph, "y").shape == (None, None)


def test_before_ir_version_4_no_initializer_can_be_fed():
    model = with_defaults("int64[2] shape")
    model.ir_version = 3
    assert value(read(model), "y").shape == (2, 3)


def test_initializers_that_are_all_listed_are_stored_tensors_until_one_is_fed():
    model = with_defaults("int64[2] shape, float[n] bias")
    graph = read(model)
    assert value(graph, "y").shape == (2, 3)
    assert value(graph, "bias").producer.kind is NodeKind.PARAMETER
    fed = value(read(model, {"bias": (3,)}), "bias")
    assert (fed.producer.kind, fed.shape) == (NodeKind.INPUT, (3,))
