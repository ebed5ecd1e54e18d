"""Our rules for stored configs against Keras's own shapes, dtypes and weights."""

import pytest

from tests.support.graphs import only, read
from tests.support.keras_versions import described, is_keras_3, layers_of, ops_of
from tests.support.needs import require

keras = require("keras")
L, ops = layers_of(keras), ops_of(keras)

ROW, LINE, IMAGE, VOLUME = (6,), (11, 4), (11, 9, 4), (7, 8, 9, 4)
FIRST = {"data_format": "channels_first"}
SEQUENCES = {"return_sequences": True}
STATES = {"return_state": True}


def convolutions():
    for rank, shape in enumerate((LINE, IMAGE, VOLUME), 1):
        for padding in ("valid", "same"):
            for extra in ({}, {"strides": 2}, {"dilation_rate": 2}, {"use_bias": False}):
                yield getattr(L, f"Conv{rank}D")(6, 3, padding=padding, **extra), shape
                yield getattr(L, f"Conv{rank}DTranspose")(6, 2, padding=padding, **extra), shape
            for kind in ("Max", "Average"):
                yield getattr(L, f"{kind}Pooling{rank}D")(2, padding=padding), shape
                yield getattr(L, f"{kind}Pooling{rank}D")(3, 2, padding=padding, **FIRST), shape
        yield getattr(L, f"Conv{rank}D")(6, 2, **FIRST), shape
        yield getattr(L, f"GlobalMaxPooling{rank}D")(), shape
        yield getattr(L, f"GlobalAveragePooling{rank}D")(keepdims=True, **FIRST), shape
        yield getattr(L, f"AdaptiveMaxPooling{rank}D")(2), shape
        yield getattr(L, f"UpSampling{rank}D")(3), shape
        yield getattr(L, f"ZeroPadding{rank}D")(2), shape
        yield getattr(L, f"Cropping{rank}D")(1), shape
        yield getattr(L, f"SpatialDropout{rank}D")(0.1), shape


CASES = [
    *convolutions(),
    (L.Conv1D(3, 4, padding="causal", dilation_rate=2), LINE),
    (L.Conv2D(8, (3, 1), strides=(1, 2), groups=2), (None, 9, 4)),
    (L.Conv2DTranspose(3, 3, strides=2, output_padding=1, padding="same"), IMAGE),
    (L.Conv2DTranspose(3, 3, strides=4), IMAGE),
    (L.Conv2DTranspose(3, 4, strides=3, output_padding=2), IMAGE),
    (L.DepthwiseConv1D(3, depth_multiplier=2), LINE),
    (L.DepthwiseConv2D(3, strides=2, padding="same"), IMAGE),
    (L.SeparableConv1D(5, 3), LINE),
    (L.SeparableConv2D(5, 3, depth_multiplier=3), IMAGE),
    (L.ZeroPadding1D((1, 2)), LINE),
    (L.ZeroPadding2D(((1, 0), (2, 3)), **FIRST), IMAGE),
    (L.Cropping2D(((1, 0), (2, 3))), IMAGE),
    (L.Resizing(5, 7), IMAGE),
    (L.CenterCrop(5, 7), IMAGE),
    (L.RandomFlip(), IMAGE),
    (L.Rescaling(0.5), IMAGE),
    (L.Dense(3), LINE),
    (L.Dense(3, dtype="mixed_float16"), ROW),
    (L.Dense(3, trainable=False, use_bias=False), ROW),
    (L.EinsumDense("abc,cde->abde", (11, 2, 3), bias_axes="de"), LINE),
    (L.EinsumDense("abc,cde->abde", (11, 2, 3), bias_axes="d"), LINE),
    (L.EinsumDense("...x,xy->...y", 5, bias_axes="y"), LINE),
    (L.Embedding(20, 3), ROW),
    (L.Flatten(), IMAGE),
    (L.Flatten(), (None, 3)),
    (L.Reshape((-1, 2)), IMAGE),
    (L.Reshape((-1, 2)), (None, 4)),
    (L.Permute((3, 1, 2)), IMAGE),
    (L.RepeatVector(3), ROW),
    (L.BatchNormalization(), IMAGE),
    (L.BatchNormalization(axis=1, scale=False), IMAGE),
    (L.LayerNormalization(axis=(1, 2)), IMAGE),
    (L.GroupNormalization(2), IMAGE),
    (L.RMSNormalization(), LINE),
    (L.Normalization(), LINE),
    (L.UnitNormalization(), LINE),
    (L.PReLU(shared_axes=[1]), IMAGE),
    *((each, LINE) for each in (L.ReLU(), L.Softmax(), L.Activation("gelu"), L.Dropout(0.1))),
    (L.SimpleRNN(3), LINE),
    (L.GRU(3, **SEQUENCES, **STATES), LINE),
    (L.GRU(3, reset_after=False), (None, 4)),
    (L.LSTM(3, **STATES), LINE),
    (L.RNN(L.LSTMCell(3), **SEQUENCES), LINE),
    (L.RNN([L.LSTMCell(3), L.GRUCell(5)], **STATES), LINE),
    (L.ConvLSTM1D(3, 2, **STATES), IMAGE),
    (L.ConvLSTM2D(3, 3, padding="same", **SEQUENCES), VOLUME),
    (L.Bidirectional(L.LSTM(3, **STATES, **SEQUENCES)), LINE),
    (L.Bidirectional(L.GRU(3), merge_mode="sum"), LINE),
    (L.Bidirectional(L.GRU(3), merge_mode=None), LINE),
    (L.TimeDistributed(L.Conv2D(2, 3)), VOLUME),
    (L.Add(), [LINE, (1, 4)]),
    (L.Multiply(), [LINE, (4,)]),
    (L.Maximum(), [(None, 4), (1, 4)]),
    (L.Concatenate(1), [LINE, (2, 4)]),
    (L.Concatenate(), [(None, 3), (None, 4)]),
    (L.Dot(-1), [ROW, ROW]),
    (L.Dot((2, 1)), [LINE, (4, 7)]),
    (L.Attention(use_scale=True), [LINE, (5, 4)]),
    (L.AdditiveAttention(), [LINE, (5, 4)]),
    (L.MultiHeadAttention(2, 3), {"query": LINE, "value": (5, 6)}),
    (
        L.MultiHeadAttention(2, 3, 5, output_shape=7),
        {"key": (5, 2), "value": (5, 6), "query": LINE},
    ),
    (L.GroupQueryAttention(3, 4, 2), {"query": LINE, "value": (5, 4)}),
    (lambda x: 1 - x, LINE),
    (lambda x: ops.mean(x, axis=(1, -1), keepdims=True), IMAGE),
    (ops.sum, IMAGE),
    (ops.concatenate, [LINE, LINE]),
    (lambda x: ops.transpose(x, (0, 2, 1)), LINE),
    (lambda x: ops.expand_dims(x, -2), LINE),
    (lambda x: ops.reshape(x, (-1, 44)), LINE),
    (lambda x: ops.matmul(*x), [LINE, (4, 7)]),
]


def build(layer, shapes):
    if isinstance(shapes, dict):
        inputs = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
        return keras.Model(inputs, layer(**inputs))
    inputs = [*map(keras.Input, shapes)] if isinstance(shapes, list) else keras.Input(shapes)
    return keras.Model(inputs, layer(inputs))


def lacking(layer):
    if not isinstance(layer, keras.layers.Layer):
        return None if is_keras_3(keras) else "has no keras.ops, or not this layer"
    if getattr(layer, "output_padding", None) and "output_padding" not in layer.get_config():
        return "does not store output_padding"
    is_early = is_keras_3(keras) and int(keras.__version__.split(".")[1]) < 7
    if is_early and type(layer).__name__ == "MultiHeadAttention":
        return "takes no value that is wider than the query"
    return None


def weights_of(graph):
    return [node for node in graph.nodes if node.op in ("Parameter", "Buffer")]


@pytest.mark.parametrize(("layer", "shapes"), CASES, ids=lambda x: type(x).__name__)
def test_a_config_alone_gives_what_keras_gives(layer, shapes, tmp_path):
    # The layer is last, and Keras records the shapes only of what other layers read.
    if reason := lacking(layer):
        pytest.skip(f"this Keras {reason}")
    model = build(layer, shapes)
    path = tmp_path / "model.json"
    path.write_text(model.to_json())
    graph = read(path)
    results = [node.inputs[0] for node in graph.outputs]
    assert [(x.shape, x.dtype) for x in results] == [*map(described, model.outputs)]
    weights = weights_of(graph)
    assert [x.outputs[0].shape for x in weights] == [tuple(x.shape) for x in model.weights]
    assert [x.attrs.get("trainable", False) for x in weights] == [
        any(x is each for each in model.trainable_weights) for x in model.weights
    ]
    names = [each.name.rpartition("/")[2].removesuffix(":0") for each in model.weights]
    assert all(a.name.endswith(b) for a, b in zip(weights, names, strict=True))


def test_operands_keep_their_order_around_a_number(tmp_path):
    model = build(lambda x: 1 - x, ROW)
    (tmp_path / "model.json").write_text(model.to_json())
    for graph in (read(model), read(tmp_path / "model.json")):
        number, tensor = only(graph.outputs).inputs[0].producer.producers()
        assert (number.attrs["value"].values, tensor.op) == ((1,), "Placeholder")
