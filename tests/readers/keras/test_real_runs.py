"""A model, live and from each kind of file, against what it gives when it is run."""

import math

import numpy as np
import pytest

from tests.support.graphs import only, read, with_op
from tests.support.keras_versions import is_keras_3, needs_keras, ops_of
from tests.support.needs import require

keras = require("keras")
tf = require("tensorflow")
L, ops = keras.layers, ops_of(keras)

FILES = ["keras", "h5", "json"]
everywhere = pytest.mark.parametrize("form", ["live", *FILES])


@pytest.fixture
def given(form, tmp_path):
    def convert(model):
        path = tmp_path / f"model.{form}"
        if form == "live":
            return model
        path.write_text(model.to_json()) if form == "json" else model.save(path)
        return path

    return convert


def tensor(*shape, dtype="float32"):
    return keras.Input(shape, batch_size=2, dtype=dtype)


def real(model):
    arrays = [np.full(x.shape, "a" if x.dtype == "string" else 1) for x in model.inputs]
    batch = [ops.convert_to_tensor(a, x.dtype) for a, x in zip(arrays, model.inputs, strict=True)]
    results = tf.nest.flatten(model(batch if len(batch) > 1 else batch[0]))
    return [(tuple(x.shape), x.dtype.name) for x in results]


def shown(graph):
    return [(node.inputs[0].shape, node.inputs[0].dtype) for node in graph.outputs]


def weights(graph):
    return with_op(graph, "Parameter") + with_op(graph, "Buffer")


def count(graph):
    return sum(math.prod(node.outputs[0].shape) for node in weights(graph))


@everywhere
def test_attention_scores_and_what_follows_them(given):
    query, value = tensor(7, 4), tensor(11, 4)
    mixed, scores = L.MultiHeadAttention(2, 3)(query, value, return_attention_scores=True)
    later = keras.Sequential([L.ReLU(), L.Permute((3, 1, 2))])(ops.exp(scores))
    model = keras.Model([query, value], [mixed, scores, L.Flatten()(later)])
    assert shown(read(given(model))) == real(model)


@everywhere
def test_integers_stay_integers(given):
    image = tensor(8, 8, 3, dtype="uint8")
    small = L.Resizing(4, 4)(image)
    cropped = L.Cropping2D(1)(small)
    scaled = L.Rescaling(0.5)(cropped)
    model = keras.Model(image, [small, cropped, L.Flatten()(cropped), scaled, L.ReLU()(scaled)])
    assert shown(read(given(model))) == real(model)


@everywhere
def test_a_lookup_gives_no_floats(given, form):
    if form == "h5" and not is_keras_3(keras):
        pytest.skip("Keras 2 records no shapes in HDF5")
    word = tensor(1, dtype="string")
    coded = L.StringLookup(vocabulary=["a"], output_mode="one_hot")(word)
    model = keras.Model(word, [coded, L.Flatten()(coded), L.Dense(3)(coded)])
    *codes, last = real(model)
    expected = codes if form == "live" else [(shape, None) for shape, _ in codes]
    assert shown(read(given(model))) == [*expected, last]


@needs_keras((3, 0), "keras.ops")
@everywhere
def test_operations_at_the_end(given, form):
    if form == "h5":
        pytest.importorskip("keras", minversion="3.11", reason="HDF5 does not tell operations")
    x = tensor(4, 6)
    results = [
        (1 - x) / 255.0,
        ops.split(ops.exp(x), 2, 1)[0][:, 0],
        x[..., None, 1::2],
        ops.argmax(x, -1),
        ops.einsum("abc,abd->acd", x, x),
        ops.einsum("...c,...c->...", x, x),
        ops.matmul(ops.transpose(x, (0, 2, 1)), x),
        ops.squeeze(x[:, :1], 1),
        ops.cast(x, "float16"),
    ]
    model = keras.Model(x, results)
    graph = read(given(model))
    assert shown(graph) == real(model)
    number, source = only(with_op(graph, "Subtract")).producers()
    assert (number.attrs["value"].values, source.op) == ((1,), "Placeholder")


def encoder():
    image = keras.Input((None, None, 3))
    return keras.Model(image, L.BatchNormalization()(L.Conv2D(2, 3)(image)), name="base")


@everywhere
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("make", [encoder, lambda: L.Conv2D(2, 3)])
def test_what_is_also_distributed_has_its_weights_once(given, make, step):
    base, clip, image = make(), tensor(5, 8, 8, 3), tensor(9, 9, 3)
    model = keras.Model([clip, image], [L.TimeDistributed(base)(clip), base(image)][::step])
    graph = read(given(model))
    assert (shown(graph), count(graph)) == (real(model), model.count_params())


@everywhere
def test_wrapped_namesakes_are_not_shared(given):
    twins = [L.TimeDistributed(L.Dense(4, name="twin")) for _ in range(2)]
    model = keras.Sequential([tensor(3, 4), *twins, L.SpectralNormalization(L.Dense(2))])
    graph = read(given(model))
    assert (shown(graph), count(graph)) == (real(model), model.count_params())


@needs_keras((3, 1), "quantize")
@everywhere
def test_quantised_weights(given):
    model = keras.Sequential([tensor(4), L.Dense(8)])
    model.quantize("int8")
    found = {x.name: (x.outputs[0].shape, x.outputs[0].dtype) for x in weights(read(given(model)))}
    assert found == {x.name: (tuple(x.shape), x.dtype) for x in model.weights}


@pytest.mark.parametrize("form", FILES)
def test_recurrent_weights_have_their_live_names(given, form):
    if form == "keras" and not is_keras_3(keras):
        pytest.skip("Keras 2 stores weights by attribute, and no layer's name")
    both = L.Bidirectional(L.LSTM(3, return_sequences=True))
    model = keras.Sequential([tensor(5, 4), both, L.RNN([L.GRUCell(3), L.LSTMCell(2)])])
    assert [x.path for x in weights(read(given(model)))] == [x.path for x in weights(read(model))]


def test_the_log_of_the_callback(tmp_path):
    model = keras.Sequential([tensor(4), L.Dense(3)])
    model.compile("sgd", "mse", run_eagerly=True)
    callback = keras.callbacks.TensorBoard(tmp_path, write_graph=True)
    model.fit(np.ones((2, 4)), np.ones((2, 3)), verbose=0, callbacks=[callback])
    for path in (tmp_path, tmp_path / "train", only((tmp_path / "train").glob("*tfevents*"))):
        graph = read(path)
        assert (shown(graph), count(graph)) == (real(model), model.count_params())
    with tf.summary.create_file_writer(str(tmp_path / "train"), filename_suffix=".b").as_default():
        tf.summary.graph(tf.function(tf.sin).get_concrete_function(tf.ones(2)).graph)
        tf.summary.flush()
    assert read(tmp_path).format == "tensorflow"
