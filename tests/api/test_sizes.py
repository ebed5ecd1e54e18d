"""`dims` and example inputs mean the same to every function, and for every format."""

import warnings

import numpy as np
import pytest

import exporter
from exporter.errors import UsageError
from exporter.ir.tensors import element_count
from tests.support.needs import require
from tests.support.onnx_models import parse
from tests.support.seeds import SEEDS

OPEN = "g (float[batch, width] x) => (y) { y = Relu (x) }"
FIXED = "g (float[1, 3] x) => (y) { y = Relu (x) }"
UNNAMED = "g (float[?, 3] x) => (y) { r = Relu (x) y = Neg (r) }"


def shapes(graph):
    return {value.shape for node in graph.walk() for value in node.outputs}


def test_every_function_puts_the_sizes_into_a_files_graph(tmp_path):
    model, dims = parse(OPEN), {"batch": 8, "width": 5}
    exporter.export_to_tensorboard(model, tmp_path, dims=dims)
    graphs = [
        exporter.read(model, dims=dims),
        exporter.read(tmp_path),
        exporter.subgraph(model, fetches="y", dims=dims),
        exporter.diff(model, model, dims=dims).graph,
    ]
    assert list(map(shapes, graphs)) == [{(8, 5)}] * 4
    assert "8x5" in exporter.draw(model, dims=dims).source
    assert [
        x.size for x in exporter.to_graph_def(model, dims=dims).node[0].attr["shape"].shape.dim
    ] == [8, 5]
    assert exporter.summary(model, dims=dims).to_dict()["activation_bytes"] == 8 * 5 * 4


def test_a_run_has_the_sizes_too():
    require("onnxruntime")
    model, dims = parse(OPEN), {"batch": 8, "width": 5}
    graph = exporter.read(model, dims=dims, values=True)
    assert graph.inputs[0].outputs[0].statistics.elements == 40
    assert "(8x5)" in str(exporter.compare(model, model, dims=dims))
    assert "(8x2)" in str(exporter.compare(model, model, np.ones((1, 2), "f"), dims={"batch": 8}))
    with pytest.raises(UsageError, match="no dimension 'seq'"):
        exporter.compare(model, model, dims={"seq": 3})


def test_sizes_that_are_not_given_stay_open_and_the_graph_is_left_alone():
    graph = exporter.read(parse(OPEN))
    assert shapes(exporter.read(graph, dims={"width": 5})) == {("batch", 5)}
    assert shapes(graph) == {("batch", "width")}
    assert shapes(exporter.read(parse(UNNAMED), dims={"batch": 8})) == {(8, 3)}


def torch_call():
    torch = require("torch")
    return torch.nn.Linear(2, 3), torch.ones(2, 2)


def jax_call():
    ones = require("jax").numpy.ones
    return lambda params, x: x @ params["w"], ({"w": ones((2, 3))}, ones((2, 2)))


def jax_call_on_types():
    jax = require("jax")
    model, (params, _) = jax_call()
    return model, (params, jax.ShapeDtypeStruct((2, 2), "float32"))


def keras_call():
    return require("keras").layers.Dense(3), np.ones((2, 2), "float32")


def tensorflow_call(make="ones"):
    tf = require("tensorflow")
    weight = tf.Variable(tf.ones((2, 3)))
    return tf.function(lambda x: x @ weight, autograph=False), getattr(tf, make)((2, 2))


def paddle_call():
    paddle = require("paddle")
    return paddle.nn.Linear(2, 3), paddle.ones((2, 2))


LIVE = [torch_call, jax_call, jax_call_on_types, keras_call, tensorflow_call, paddle_call]


@pytest.mark.parametrize("call", [*LIVE, lambda: tensorflow_call("TensorSpec")])
def test_the_batch_resizes_the_inputs_of_a_live_model(call):
    model, inputs = call()
    graph = exporter.read(model, inputs, dims={"batch": 7})
    assert [node.outputs[0].shape for node in graph.inputs] == [(7, 2)]
    assert exporter.summary(model, inputs, dims={"batch": 7}).macs == 7 * 2 * 3
    assert exporter.memory(model, inputs, dims={"batch": 7}).to_dict()["parts"]["outputs"] == 84
    with pytest.raises(UsageError, match="no dimension 'seq'"):
        exporter.read(model, inputs, dims={"seq": 7})


@pytest.mark.parametrize("name", [name for name, seed in SEEDS.items() if not seed.is_slow])
def test_no_format_passes_over_inputs_that_contradict_the_file(name, tmp_path):
    path = SEEDS[name].save(tmp_path / name)
    with warnings.catch_warnings(action="ignore"):
        with pytest.raises(UsageError):
            exporter.read(path, {"no such input": (1, 2)})
        fixed = (x for x in exporter.read(path).inputs if element_count(x.outputs[0].shape or None))
        for node in fixed:
            larger = (4096, *node.outputs[0].shape[1:])
            try:
                graph = exporter.read(path, {node.name: larger})
            except UsageError:
                continue
            assert larger in shapes(graph)


def test_inputs_that_do_not_fit_give_no_verdict():
    for model in (parse(FIXED), exporter.read(parse(FIXED))):
        with pytest.raises(UsageError, match="fixes 'x' as 1x3"):
            exporter.memory(model, {"x": (4096, 3)}, fits="10kB")


def test_inputs_size_a_file_whose_reader_takes_none(tmp_path):
    torch = require("torch")
    model, batch = torch.nn.Linear(2, 3), {"input": {0: torch.export.Dim("batch")}}
    program = torch.export.export(model, (torch.ones(4, 2),), dynamic_shapes=batch)
    torch.export.save(program, tmp_path / "model.pt2")
    assert exporter.summary(tmp_path / "model.pt2", torch.ones(4096, 2)).macs == 4096 * 6
    assert exporter.memory(tmp_path / "model.pt2", (4096, 2), fits="10kB").fits is False


def test_a_diff_gives_inputs_and_sizes_to_the_side_that_takes_them():
    fixed, open = parse(FIXED), parse(OPEN)
    assert not exporter.diff(fixed, open, dims={"batch": 1, "width": 3})
    assert "1x3 -> 4x3" in str(exporter.diff(fixed, open, (4, 3)))
    with pytest.raises(UsageError, match="fixes 'x'"):
        exporter.diff(fixed, fixed, (4, 3))
    with pytest.raises(UsageError, match="no dimension 'seq'"):
        exporter.diff(fixed, open, dims={"seq": 3})
