"""One small network, saved in every format that can hold it, gives the same figures.

An 8x8 image of 3 channels goes through `conv` (4 filters of 3x3, with a bias and no padding), a
ReLU, `pool` (the maximum of 2x2) and `dense` (36 to 5, with a bias). The batch is 1.

To add a format, add a function to `FORMS` that returns a file's bytes or text, or a live model.
"""

import json

import numpy as np
import onnx
import pytest

import exporter
from exporter.ir import Category
from tests.support import (
    caffe_models,
    coreml_models,
    darknet_models,
    executorch_models,
    hlo_models,
    keras_models,
    mxnet_models,
    ncnn_models,
    openvino_models,
    tensorrt_models,
    tfjs_models,
)
from tests.support.graphs import only, read
from tests.support.needs import require

PARAMETERS = (4 * 3 * 3 * 3 + 4) + (36 * 5 + 5)
CONVOLUTION_MACS, DENSE_MACS = (4 * 6 * 6) * (3 * 3 * 3), 36 * 5
IMAGE = (1, 3, 8, 8)


def as_onnx():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        net (float[1, 3, 8, 8] x) => (float[1, 5] y) {
            conv = Conv(x, kernel, shift)
            relu = Relu(conv)
            pool = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(relu)
            flat = Flatten(pool)
            y = Gemm(flat, matrix, bias)
        }""")
    shapes = {"kernel": (4, 3, 3, 3), "shift": 4, "matrix": (36, 5), "bias": 5}
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f4"), name))
    return model.SerializeToString()


def as_keras():
    layer, window = keras_models.layer, {"padding": "valid", "dilation_rate": [1, 1]}
    layers = [
        layer("InputLayer", "x", batch_input_shape=[1, 8, 8, 3], dtype="float32"),
        layer("Conv2D", "conv", filters=4, kernel_size=[3, 3], strides=[1, 1], **window),
        layer("ReLU", "relu"),
        layer("MaxPooling2D", "pool", pool_size=[2, 2], strides=[2, 2], padding="valid"),
        layer("Flatten", "flat"),
        layer("Dense", "dense", units=5),
    ]
    return json.dumps({"class_name": "Sequential", "config": {"name": "net", "layers": layers}})


def as_tflite():
    tf = require("tensorflow")
    kernel, shift, matrix, bias = (
        np.random.default_rng(0).random(shape, "f4") for shape in ((3, 3, 3, 4), 4, (36, 5), 5)
    )

    @tf.function(input_signature=[tf.TensorSpec([1, 8, 8, 3])], autograph=False)
    def net(x):
        pooled = tf.nn.max_pool2d(
            tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "VALID") + shift), 2, 2, "VALID"
        )
        return tf.reshape(pooled, [1, 36]) @ matrix + bias

    functions = [net.get_concrete_function()]
    return tf.lite.TFLiteConverter.from_concrete_functions(functions, net).convert()


def as_pytorch():
    nn = require("torch").nn
    return nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 5)
    )


FORMS = {
    "caffe": lambda: caffe_models.ONE_NETWORK,
    "coreml": lambda: coreml_models.one_network().SerializeToString(),
    "darknet": lambda: darknet_models.as_text(darknet_models.ONE_NETWORK),
    "executorch": lambda: executorch_models.as_flatbuffer(executorch_models.network()),
    "hlo": lambda: hlo_models.HLO_NETWORK,
    "keras": as_keras,
    "mxnet": lambda: json.dumps(mxnet_models.one_network()),
    "ncnn": lambda: ncnn_models.as_text(ncnn_models.ONE_NETWORK),
    "onnx": as_onnx,
    "openvino": lambda: openvino_models.as_xml(openvino_models.one_network()),
    "pytorch": as_pytorch,
    "tfjs graph": lambda: json.dumps(tfjs_models.graph_model()),
    "tfjs layers": lambda: json.dumps(tfjs_models.layers_model()),
    "tensorrt": lambda: json.dumps(tensorrt_models.one_network()),
    "stablehlo": lambda: hlo_models.STABLEHLO_NETWORK,
    "tflite": as_tflite,
}
INPUTS = {
    "mxnet": lambda: IMAGE,
    "pytorch": lambda: require("torch").zeros(IMAGE),
}
"""For the formats that store no sizes."""


@pytest.fixture(scope="module", params=FORMS)
def graph(request, tmp_path_factory):
    model = FORMS[request.param]()
    if isinstance(model, str | bytes):
        data, model = model, tmp_path_factory.mktemp("network") / "model"
        model.write_bytes(data if isinstance(data, bytes) else data.encode())
    graph = read(model, INPUTS.get(request.param, lambda: None)())
    assert graph.format == request.param.partition(" ")[0]
    return graph


def convolution(graph):
    return only(node for node in graph.walk() if node.category is Category.CONVOLUTION)


def test_the_summary_has_the_same_figures(graph):
    found = exporter.summary(graph)
    assert (found.parameters, found.macs) == (PARAMETERS, CONVOLUTION_MACS + DENSE_MACS)


def test_a_drawing_shows_the_pooled_shape(graph, tmp_path):
    exporter.draw(graph, tmp_path / "net.dot")
    text = (tmp_path / "net.dot").read_text(encoding="utf-8")
    assert any(
        shape in text.replace("\N{MULTIPLICATION SIGN}", "x") for shape in ("4x3x3", "3x3x4")
    )


def test_a_cut_keeps_the_convolution_alone(graph):
    part = exporter.subgraph(graph, fetches=convolution(graph).path)
    assert exporter.summary(part).macs == CONVOLUTION_MACS


def test_a_diff_tells_the_whole_from_a_part(graph):
    assert not exporter.diff(graph, graph)
    assert exporter.diff(graph, exporter.subgraph(graph, fetches=convolution(graph).path))
