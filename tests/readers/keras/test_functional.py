"""Live Sequential and Functional models, and the files that Keras saves of them."""

import math
import random
from contextlib import nullcontext
from graphlib import TopologicalSorter

import numpy as np
import pytest

from exporter import errors
from tests.support.graphs import at, only, read, with_op
from tests.support.keras_versions import is_keras_3
from tests.support.needs import require

keras = require("keras")
L = keras.layers


@pytest.fixture(scope="module")
def siamese():
    tower = keras.Sequential([L.Dense(6, name="a"), L.BatchNormalization(name="b")], name="tower")
    inner = keras.Input((6,))
    head = keras.Model(inner, L.Dense(2, name="c", trainable=False)(inner), name="head")
    left, right = keras.Input((8,), name="left"), keras.Input((8,), name="right")
    gap = L.Subtract(name="gap")([tower(left), tower(right)])
    outputs = {"first": head(gap), "second": head(L.ReLU(name="relu")(gap))}
    return keras.Model([left, right], outputs)


def outline(graph):
    return {
        node.path: (
            node.op,
            node.attrs.get("trainable"),
            [(each.producer.path, each.port) for each in node.inputs],
            [(each.dtype, each.shape) for each in node.outputs],
        )
        for node in graph.nodes
    }


def weight_count(graph):
    weights = with_op(graph, "Parameter") + with_op(graph, "Buffer")
    return sum(math.prod(node.outputs[0].shape) for node in weights)


def test_shared_models_appear_once_for_each_call(siamese):
    graph = read(siamese)
    first, second = at(graph, "tower/a/Dense"), at(graph, "tower_call2/a/Dense")
    assert {first.inputs[0].producer.name, second.inputs[0].producer.name} == {"left", "right"}
    assert first.inputs[1:] == second.inputs[1:]
    assert first.input_names == ("inputs", "kernel", "bias")
    assert [node.name for node in graph.outputs] == ["first", "second"]
    assert weight_count(graph) == siamese.count_params()
    assert at(graph, "tower/b/moving_mean").op == "Buffer"
    assert at(graph, "head/c/kernel").attrs == {"trainable": False}


@pytest.mark.parametrize("name", ["model.keras", "model.h5", "model.json"])
def test_a_file_gives_the_graph_of_the_live_model(siamese, name, tmp_path):
    path = tmp_path / name
    path.write_text(siamese.to_json()) if name.endswith("json") else siamese.save(path)
    assert outline(read(path)) == outline(read(siamese))


def test_a_layer_that_two_nested_models_share_is_stored_once(tmp_path):
    common, x = L.Dense(4), keras.Input((4,))
    parts = [keras.Sequential([keras.Input((4,)), common, L.Dense(4)]) for _ in range(2)]
    model = keras.Model(x, parts[1](parts[0](x)))
    model.save(tmp_path / "model.keras")
    assert weight_count(read(model)) == model.count_params() == 60
    if is_keras_3(keras):  # Keras 2 cannot load this file of its own.
        assert weight_count(read(tmp_path / "model.keras")) == 60


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_the_weights_of_sublayers_are_found(name, tmp_path):
    x = keras.Input((5, 4))
    y = L.MultiHeadAttention(2, 3, name="mha")(
        x, L.Bidirectional(L.GRU(3, return_sequences=True))(x)
    )
    model = keras.Model(x, y)
    model.save(tmp_path / name)
    graph = read(tmp_path / name)
    assert weight_count(graph) == model.count_params()
    stored = [
        node for node in graph.nodes if node.scope == ("mha",) and node.name.startswith("value")
    ]
    assert sorted(node.outputs[0].shape for node in stored) == [(2, 3), (6, 2, 3)]


def test_examples_settle_unknown_sizes(siamese):
    batch = np.zeros((5, 8))
    for inputs in ((batch, batch), [batch, batch], {"right": batch, "left": batch}):
        assert [node.inputs[0].shape for node in read(siamese, inputs).outputs] == [(5, 2)] * 2
    with pytest.raises(errors.UsageError, match=r"takes 2 inputs \(left, right\)"):
        read(siamese, batch)
    with pytest.raises(errors.UsageError, match="batch axis"):
        read(siamese, (batch[0], batch[0]))


def test_an_unbuilt_sequential_is_left_unbuilt():
    model = keras.Sequential([L.Dense(3, name="a"), L.Dropout(0.5)])
    with pytest.raises(errors.MissingInputsError):
        read(model)
    state = random.getstate()
    assert at(read(model, np.zeros((2, 7))), "a/kernel").outputs[0].shape == (7, 3)
    assert (model.built, model.layers[0].weights, random.getstate()) == (False, [], state)
    assert model(np.zeros((2, 4))).shape == (2, 3)


def test_a_single_layer():
    assert only(read(L.Conv1D(3, 2), np.zeros((1, 5, 4))).outputs).inputs[0].shape == (1, 4, 3)


def chain(names):
    x = y = keras.Input((2,))
    for name in names:
        y = L.ReLU(name=name)(y)
    return keras.Model(x, y)


def test_a_big_model_is_grouped_by_its_names():
    blocks = [f"stage{s}_block{b}" for s in (1, 2) for b in (1, 2, 3, 4, 5, 6)]
    graph = read(chain(name for block in blocks for name in (f"{block}_in", None, f"{block}_out")))
    assert {node.scope for node in with_op(graph, "ReLU")} == {tuple(x.split("_")) for x in blocks}
    assert at(graph, "stage2/block3/out").original_name == "stage2_block3_out"


def test_a_prefix_that_recurs_between_stages_gives_way_to_them():
    stages = [[f"net_shrink_{s}", *(f"net_stage_{s}_op{n}" for n in range(11))] for s in range(3)]
    graph = read(chain(name for stage in stages for name in stage))
    assert {node.scope for node in graph.nodes} == {(), ("stage_0",), ("stage_1",), ("stage_2",)}


def test_names_that_interleave_are_not_grouped():
    graph = read(chain(f"{kind}_part{index}" for index in range(20) for kind in ("up", "down")))
    assert not any(node.scope for node in graph.nodes)


def test_resnet50_reads_as_its_stages():
    with keras.StatelessScope(initialize_variables=False) if is_keras_3(keras) else nullcontext():
        model = keras.applications.ResNet50(weights=None)
    keras.backend.clear_session()
    graph = read(model)
    stages = TopologicalSorter()
    for node in graph.nodes:
        own = node.path.split("/")[0]
        stages.add(own, *{each.path.split("/")[0] for each in node.producers()} - {own})
    assert list(stages.static_order())[1:] == [
        *("conv1", "pool1", "conv2", "conv3", "conv4", "conv5", "avg_pool", "predictions", "output")
    ]
    assert at(graph, "conv3/block2/3_conv/Conv2D").outputs[0].shape == (None, 28, 28, 512)
    assert weight_count(graph) == model.count_params()
