"""Random networks, as onnxruntime's optimiser and its float16 converter rewrite them.

The runtime judges every shape and dtype. The products are counted as the network is built.
"""

import math

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from exporter.ir import NodeKind
from tests.support.costs import figures
from tests.support.graphs import read
from tests.support.needs import require
from tests.support.onnx_models import wrong_values
from tests.support.sweeps import draws

runtime = require("onnxruntime")

BATCH = 2


class Net:
    """A chain of layers. `shape` is that of `last`, without the batch."""

    def __init__(self, draw, *shape):
        self.draw, self.shape, self.input_shape, self.last = draw, shape, shape, "x"
        self.nodes, self.stored, self.macs, self.parameters = [], [], 0, 0
        self.noise = np.random.default_rng(draw(0, 99))

    def __call__(self, op, *operands, **settings):
        names = [each if isinstance(each, str) else self.store(each) for each in operands]
        self.last = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [self.last], self.last, **settings))
        return self.last

    def store(self, array):
        self.stored.append(numpy_helper.from_array(np.asarray(array), f"s{len(self.stored)}"))
        return self.stored[-1].name

    def weight(self, *shape, is_learned=True):
        self.parameters += math.prod(shape) if is_learned else 0
        return self.noise.uniform(0.01, 0.1, shape).astype("float32")

    def model(self):
        given = helper.make_tensor_value_info("x", 1, ["batch", *self.input_shape])
        result = helper.make_tensor_value_info(self.last, 1, ["batch", *self.shape])
        graph = helper.make_graph(self.nodes, "net", [given], [result], self.stored)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def activation(net):
    x, name = net.last, net.draw.pick("Relu", "LeakyRelu", "HardSigmoid", "Clip", "silu", "gelu")
    if name == "gelu":
        half = net("Add", net("Erf", net("Div", x, np.float32(2**0.5))), np.float32(1))
        net("Mul", net("Mul", x, half), np.float32(0.5))
    elif name == "silu":
        net("Mul", x, net("Sigmoid", x))
    else:
        net(name, x, *(np.float32([0, 6]) if name == "Clip" else ()))


def convolution(net, keeps_shape=False):
    draw, (channels, *space) = net.draw, net.shape
    size, stride = draw.pick(1, 3), 1 if keeps_shape else draw(1, 2)
    groups = draw.pick(1, 1, channels)
    filters = channels if keeps_shape or groups > 1 else draw.pick(5, 16, 20, 32)
    weight, padding = net.weight(filters, channels // groups, size, size), size // 2
    if draw(0, 3) == 0:  # The optimiser merges this into the convolution.
        net("Pad", net.last, np.int64([0, 0, padding, padding] * 2))
        padding = 0
    bias = [net.weight(filters)] if draw.flag() else []
    net("Conv", net.last, weight, *bias, strides=[stride] * 2, pads=[padding] * 4, group=groups)
    net.shape = (filters, *(-(-each // stride) for each in space))
    net.macs += weight.size * math.prod(net.shape[1:])
    if draw.flag():
        learned = [net.weight(filters) for _ in range(2)]
        statistics = [net.weight(filters, is_learned=False) for _ in range(2)]
        net("BatchNormalization", net.last, *learned, *statistics)
    if draw.flag():
        activation(net)


def residual(net):
    x = net.last
    convolution(net, keeps_shape=True)
    if net.draw.flag():
        net("Relu", net("Add", net.last, x))
    else:
        net("Concat", net.last, x, axis=1)
        net.shape = (2 * net.shape[0], *net.shape[1:])


def pooling(net):
    op = net.draw.pick("MaxPool", "AveragePool")
    net(op, net.last, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    net.shape = (net.shape[0], *(-(-each // 2) for each in net.shape[1:]))


def resizing(net):
    mode = net.draw.pick("nearest", "linear")
    settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    net("Resize", net.last, "", np.float32([1, 1, 2, 2]), mode=mode, **settings)
    net.shape = (net.shape[0], *(2 * each for each in net.shape[1:]))


def dense(net, features):
    x, (*rows, width) = net.last, net.shape
    if net.draw.flag():
        net("MatMul", x, net.weight(width, features))
    else:
        net("MatMul", x, net("Transpose", net.weight(features, width)))
    net.macs += math.prod(rows) * width * features
    net.shape = (*rows, features)
    return net("Add", net.last, net.weight(features))


def normalization(net):
    x, (scale, shift) = net.last, (net.weight(net.shape[-1]) for _ in range(2))
    if net.draw.flag():
        net("LayerNormalization", x, scale, shift)
        return
    centred = net("Sub", x, net("ReduceMean", x, axes=[-1]))
    variance = net("ReduceMean", net("Pow", centred, np.float32(2)), axes=[-1])
    spread = net("Sqrt", net("Add", variance, np.float32(1e-5)))
    net("Add", net("Mul", net("Div", centred, spread), scale), shift)


def attention(net):
    x, (length, width), heads = net.last, net.shape, net.draw.pick(1, 2, 4)

    def by_head(order):
        net.last = x
        split = net("Reshape", dense(net, width), np.int64([0, 0, heads, -1]))
        return net("Transpose", split, perm=order)

    query, key, value = map(by_head, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
    scores = net("Div", net("MatMul", query, key), np.float32((width / heads) ** 0.5))
    mixed = net("MatMul", net("Softmax", scores, axis=3), value)
    net("Reshape", net("Transpose", mixed, perm=[0, 2, 1, 3]), np.int64([0, 0, width]))
    net.macs += 2 * length * length * width
    net("Add", dense(net, width), x)
    normalization(net)


def feed_forward(net):
    x, width = net.last, net.shape[-1]
    dense(net, net.draw(2, 20))
    activation(net)
    net("Add", dense(net, width), x)
    normalization(net)


def image_network(draw):
    net = Net(draw, draw.pick(3, 16), *draw.several(2, 5, 9))
    convolution(net)
    for _ in range(4):
        draw.pick(convolution, convolution, residual, pooling, resizing)(net)
    net("Flatten", net("GlobalAveragePool", net.last))
    net.shape = net.shape[:1]
    dense(net, draw(2, 9))
    activation(net)
    return net


def transformer(draw):
    net = Net(draw, draw(2, 6), draw.pick(8, 16))
    normalization(net)
    for _ in range(3):
        draw.pick(attention, feed_forward)(net)
    return net


def optimised(model, level, path):
    options = runtime.SessionOptions()
    options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(path)
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    runtime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(path)


def checked_figures(model, net):
    """Return a model's figures, once each of its values has proved to be as the runtime has it."""
    del model.graph.value_info[:]  # Or the file would tell us.
    graph = read(model, (BATCH, *net.input_shape))
    is_half = model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    feeds = {"x": np.ones((BATCH, *net.input_shape), "float16" if is_half else "float32")}
    assert not wrong_values(graph, model, feeds), onnx.printer.to_text(model.graph)[:3000]
    # How far `ReorderInput` pads the channels depends on the processor.
    ops = (node for node in graph.nodes if node.kind is NodeKind.OP and node.op != "ReorderInput")
    values = [node.outputs[0] for node in ops]
    assert [each for each in values if each.shape is None or None in each.shape] == []
    found = figures(model, dims={"batch": BATCH})
    assert set(found["incomplete"]) <= {"activation_bytes"}
    return found


@pytest.mark.parametrize("level", ["ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"])
@pytest.mark.parametrize("build", [image_network, transformer])
def test_an_optimised_model_has_the_runtimes_shapes_and_the_same_products(build, level, tmp_path):
    for draw in draws(build.__name__, 8):
        net = build(draw)
        model = optimised(net.model(), level, tmp_path / "model.onnx")
        found = checked_figures(model, net)["macs"]
        if any(node.domain == "com.microsoft.nchwc" for node in model.graph.node):
            assert found >= BATCH * net.macs  # Channels are padded to whole blocks.
        else:
            assert found == BATCH * net.macs


@pytest.mark.filterwarnings("ignore::UserWarning", "error::exporter.ExportWarning")
@pytest.mark.parametrize("is_optimised", [False, True])
@pytest.mark.parametrize("build", [image_network, transformer])
def test_half_precision_changes_no_count(build, is_optimised, tmp_path):
    convert = require("onnxruntime.transformers.float16").convert_float_to_float16
    for draw in draws(build.__name__, 8):
        net = build(draw)
        model, parameters = net.model(), net.parameters
        if is_optimised:  # That merges some weights.
            model = optimised(model, "ORT_ENABLE_BASIC", tmp_path / "model.onnx")
            parameters = figures(model)["parameters"]
        in_float = draw.sample(["Resize", "Clip", "Conv", "MatMul", "Pow", "Softmax", "Add"], 2)
        half = convert(model, keep_io_types=bool(draw.flag()), op_block_list=in_float)
        found = checked_figures(half, net)
        assert (found["macs"], found["parameters"]) == (BATCH * net.macs, parameters)
