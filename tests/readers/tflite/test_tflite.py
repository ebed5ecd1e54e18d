from collections import Counter

import numpy as np
import pytest
import tflite

import exporter
from exporter.errors import UsageError
from exporter.ir import NodeKind
from exporter.passes.inline import inline
from exporter.readers.tflite.ops import TABLE
from tests.support import tflite_models
from tests.support.costs import figures, reasons
from tests.support.graphs import ancestors, only, read, with_op
from tests.support.needs import manifest, require, shared, shared_module


def converted(folder, function, shape, **settings):
    tf = require("tensorflow")
    trace = tf.function(function).get_concrete_function(tf.TensorSpec(shape))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([trace], tf.Module())
    for name, value in settings.items():
        setattr(converter, name, value)
    (folder / "model").write_bytes(converter.convert())
    return folder / "model"


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    tf = require("tensorflow")
    rng = np.random.default_rng(0)
    kernel = rng.random((3, 3, 2, 5), "float32")

    def model(image):
        with tf.name_scope("stem"):
            features = tf.nn.relu(tf.nn.conv2d(image, kernel, 2, "SAME"))
        return {"pooled": tf.nn.max_pool2d(features, 2, 2, "VALID")}

    return converted(
        tmp_path_factory.mktemp("quantised"),
        model,
        [None, 8, 8, 2],
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: [[rng.random((1, 8, 8, 2), "float32")]],
    )


@pytest.fixture(scope="module")
def looping(tmp_path_factory):
    tf = require("tensorflow")

    def model(x):
        x = tf.cond(tf.reduce_sum(x) > 0, lambda: tf.sin(x), lambda: tf.cos(x))
        return tf.while_loop(lambda y: tf.reduce_sum(y) < 9, lambda y: [tf.exp(y)], [x])

    return converted(tmp_path_factory.mktemp("looping"), model, [3])


def test_tensors_agree_with_the_interpreter(quantised):
    schema = require("tensorflow.lite.python.schema_py_generated")
    subgraph = only(schema.ModelT.InitFromPackedBuf(quantised.read_bytes()).subgraphs)
    graph = read(quantised)
    values = {value.name: value for node in graph.nodes for value in node.outputs}
    interpreter = require("tensorflow").lite.Interpreter(str(quantised))
    details = interpreter.get_tensor_details()[: len(subgraph.tensors)]
    for tensor in details:
        value = values[tensor["name"]]
        assert value.dtype == np.dtype(tensor["dtype"]).name
        assert [-1 if dim is None else dim for dim in value.shape] == list(
            tensor["shape_signature"]
        )
        scales = np.ravel(value.producer.attrs.get("quantization_scale", ()))
        assert list(scales) == list(tensor["quantization_parameters"]["scales"])
    ops = [node for node in graph.nodes if node.kind is NodeKind.OP]
    for node, operator in zip(ops, subgraph.operators, strict=True):
        assert [v.name for v in node.inputs] == [details[i]["name"] for i in operator.inputs]


def test_a_layer_has_its_scope_settings_and_weights(quantised):
    graph = read(quantised)
    conv = only(with_op(graph, "CONV_2D"))
    settings = [conv.attrs[key] for key in ("padding", "stride_w", "fused_activation_function")]
    assert settings == ["SAME", 2, "RELU"]
    weights = [(value.producer.path, value.producer.kind) for value in conv.inputs[1:]]
    assert weights == [("stem/filter", "parameter"), ("stem/bias", "parameter")]
    assert (only(graph.inputs).name, only(graph.outputs).name) == ("image", "pooled")


def test_branches_and_loops_open(looping):
    flat = inline(read(looping))
    sine, step = only(with_op(flat, "SIN")), only(with_op(flat, "EXP"))
    assert (sine.scope[-1], step.scope[-1]) == ("then", "body")
    assert sine.inputs[0].producer is only(flat.inputs)
    assert {sine, step} <= ancestors(step)


@pytest.mark.parametrize("entry", manifest("tflite"))
def test_corpus(entry):
    graph = read(shared(f"corpus/tflite/{entry['file']}"))
    assert Counter(node.op for node in graph.walk() if node.kind is NodeKind.OP) == entry["ops"]
    assert shared_module("tools/check_logdir.py").problems(exporter.to_graph_def(graph)) == []


def test_signatures_are_scopes_until_one_is_chosen():
    path = shared("corpus/tflite/multi_signatures.tflite")
    assert {node.scope for node in read(path).nodes} == {("add",), ("sub",)}
    assert not with_op(read(path, signature="sub"), "ADD")
    with pytest.raises(UsageError, match="'add', 'sub'"):
        read(path, signature="mul")


def test_custom_options_and_omitted_inputs():
    audio = read(shared("corpus/tflite/audio_preprocessor_custom_ops.tflite"))
    assert only(with_op(audio, "SignalRfft")).attrs["fft_length"] == 512
    graph = read(shared("corpus/tflite/lstm_int8.tflite"))
    inputs = only(with_op(graph, "UNIDIRECTIONAL_SEQUENCE_LSTM")).inputs
    assert inputs[9:12] == [None] * 3  # The peephole weights.
    assert [value.producer.kind for value in inputs[18:20]] == [NodeKind.BUFFER] * 2


@pytest.mark.parametrize(
    ("old", "new", "op"), [(0, 19, "RELU"), (19, 0, "RELU"), (127, 150, "GELU"), (0, 150, "GELU")]
)
def test_the_larger_of_an_ops_two_codes_is_the_op(tmp_path, old, new, op):
    model = tflite_models.model()
    tanh = model["Subgraphs"][2]["Operators"][0]["OpcodeIndex"]
    model["OperatorCodes"][tanh] |= {"DeprecatedBuiltinCode": old, "BuiltinCode": new}
    (tmp_path / "model").write_bytes(tflite_models.as_flatbuffer(model))
    ops = {node.op for node in read(tmp_path / "model").walk()}
    assert ops & {op, "ADD", "TANH"} == {op}


def test_every_builtin_operator_is_listed():
    names = {name for name in vars(tflite.BuiltinOperator) if name.isupper()}
    opaque = {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES", "STABLEHLO_CUSTOM_CALL"}
    assert names - TABLE.entries.keys() == opaque


@pytest.mark.parametrize("units", [3, 40])
def test_a_loops_bias_is_a_parameter_and_its_first_state_is_not(tmp_path, units):
    tf = require("tensorflow")
    rng = np.random.default_rng(0)
    weights = [rng.random(shape, "float32") for shape in [(4, units), (units, units), (units,)]]

    def model(x):
        def step(count, state):
            return count + 1, tf.tanh(x[count] @ weights[0] + state @ weights[1] + weights[2])

        return tf.while_loop(lambda count, _: count < 5, step, [0, tf.zeros([1, units])])[1]

    found = figures(converted(tmp_path, model, [5, 1, 4]))
    assert found["parameters"] == sum(each.size for each in weights)
    assert (found["macs"], reasons(found)) == (5 * (4 + units) * units, [])


def dense(tmp_path, data, x=(1, 8), y=(1, 4), **weight):
    """Save one `FULLY_CONNECTED` with a weight of 4x8, and any batch."""
    model = tflite_models.model()
    model["Buffers"][1]["Data"] = [1] * data
    tensors = [
        tflite_models.tensor("x", *x, ShapeSignature=[-1, *x[1:]]),
        tflite_models.tensor("w", 4, 8, Buffer=1, **weight),
        tflite_models.tensor("y", *y, ShapeSignature=[-1, *y[1:]]),
    ]
    operators = [tflite_models.operator("FULLY_CONNECTED", [0, 1, -1], [2])]
    model["Subgraphs"] = [tflite_models.subgraph("main", tensors, operators)]
    (tmp_path / "model").write_bytes(tflite_models.as_flatbuffer(model))
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("data", "weight", "macs"),
    [
        (16, {"Type": tflite.TensorType.INT4}, 32),
        (24, {"Sparsity": {"_": "SparsityParameters", "TraversalOrder": [0, 1]}}, 6),
    ],
)
def test_packed_and_sparse_weights_have_the_bytes_that_are_stored(tmp_path, data, weight, macs):
    found = figures(dense(tmp_path, data, **weight))
    assert (found["parameters"], found["weight_bytes"], found["macs"]) == (32, data, macs)


def test_a_dense_layer_folds_the_batch_with_other_axes(tmp_path):
    assert figures(dense(tmp_path, 128, (1, 3, 8), (3, 4)), dims={"batch": 2})["macs"] == 6 * 32


def test_an_lstm_has_its_bias_but_not_its_initial_state(tmp_path):
    tf = require("tensorflow")
    layer = tf.keras.layers.LSTM(3)
    model = tf.keras.Sequential([tf.keras.Input((5, 4), batch_size=1), layer])
    (tmp_path / "model").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    summary = exporter.summary(tmp_path / "model")
    assert summary.parameters == model.count_params() == 96
    assert summary.macs == 5 * 12 * (4 + 3)
