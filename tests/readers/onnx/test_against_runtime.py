"""Ops with settings drawn at random, judged by onnxruntime: in numbers, and in symbols."""

import random

import numpy as np
import pytest
from onnx import helper, numpy_helper

from exporter.ir import dims
from exporter.readers import Request
from exporter.readers.onnx.model import read_model
from tests.support.needs import require

runtime = require("onnxruntime")

DRAWS = 60
FAR = 2**62
PADDINGS = ["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def several(draw, low, high, count=2):
    return [draw.randint(low, high) for _ in range(count)]


def window(draw, kernel, dilates):
    settings = {"strides": several(draw, 1, 3), "auto_pad": draw.choice(PADDINGS)}
    if settings["auto_pad"] == "NOTSET":
        settings["pads"] = [draw.randrange(size) for size in kernel * 2]
    if dilates and not settings["auto_pad"].startswith("SAME"):
        settings["dilations"] = several(draw, 1, 2)
    return settings


def convolution(draw, shape):
    kernel = several(draw, 1, 3)
    weight = np.ones((6, shape[1] // 2, *kernel), "f")
    return "Conv", [weight], {"group": 2, **window(draw, kernel, True)}


def transposed_convolution(draw, shape):
    kernel = several(draw, 1, 4)
    settings = window(draw, kernel, True)
    if draw.random() < 0.5:
        settings["output_padding"] = [draw.randrange(each) for each in settings["strides"]]
    return "ConvTranspose", [np.ones((shape[1], 3, *kernel), "f")], {"group": 2, **settings}


def pooling(draw, shape):
    kernel, op = several(draw, 1, 3), draw.choice(["MaxPool", "AveragePool", "LpPool"])
    settings = {"kernel_shape": kernel, "ceil_mode": draw.randint(0, 1)}
    settings |= window(draw, kernel, True)
    if settings["auto_pad"].startswith("SAME"):  # The runtime refuses to skip elements then.
        settings["strides"] = list(map(min, settings["strides"], kernel))
    return op, [], settings


def resizing(draw, shape):
    if draw.random() < 0.7:
        scales = draw.choices([0.3, 0.5, 0.6, 0.7, 0.9, 1, 1 / 3, 1.1, 1.5, 2, 2.3], k=2)
        return "Resize", [None, np.float32([1, 1, *scales])], {}
    policy = draw.choice(["stretch", "not_larger", "not_smaller"])
    settings = {"axes": [2, 3], "keep_aspect_ratio_policy": policy}
    return "Resize", [None, None, np.int64(several(draw, 3, 20))], settings


def slicing(draw, shape):
    starts, ends = (draw.choices([*range(-14, 15), FAR, -FAR], k=2) for _ in range(2))
    steps = draw.choices([1, 1, 2, 3, -1, -2], k=2)
    return "Slice", [np.int64(each) for each in (starts, ends, [2, -1], steps)], {}


def padding(draw, shape):
    return "Pad", [np.int64(several(draw, -2, 3, 4)), None, np.int64([-1, 2])], {}


def reshaping(draw, shape):
    target = draw.choice([[0, -1], [-1, 2], [0, 2, 2, -1], [0, 0, -1, 1], [-1]])
    return draw.choice(
        [
            ("Reshape", [np.int64(target)], {}),
            ("Flatten", [], {"axis": draw.randint(-4, 4)}),
            ("Unsqueeze", [np.int64(draw.sample(range(-6, 0), 2))], {}),
            ("Transpose", [], {"perm": draw.sample(range(4), 4)}),
            ("DepthToSpace", [], {"blocksize": 2}),
        ]
    )


def joining(draw, shape):
    axis = draw.randint(-4, 3)
    return draw.choice(
        [
            ("Concat", ["x", "x"], {"axis": axis}),
            ("Split", [], {"axis": axis, "num_outputs": 2}),
            ("Tile", [np.int64(several(draw, 1, 3, 4))], {}),
            (
                "Gather",
                [np.zeros(several(draw, 1, 3, draw.randint(0, 2)), "int64")],
                {"axis": axis},
            ),
            ("ReduceMax", [np.int64([axis])], {"keepdims": draw.randint(0, 1)}),
            ("TopK", [np.int64([2])], {"axis": axis}),
        ]
    )


def model_of(op, operands, settings, shape):
    arrays = {f"in{at}": each for at, each in enumerate(operands) if isinstance(each, np.ndarray)}
    names = [f"in{at}" if f"in{at}" in arrays else each or "" for at, each in enumerate(operands)]
    outputs = ["y", "z"] if op in ("Split", "TopK") else ["y"]
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], outputs, **settings)],
        "g",
        [helper.make_tensor_value_info("x", 1, shape)],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])


def stated(model):
    return [node.inputs[0].shape for node in read_model(model, Request(warn=pytest.fail)).outputs]


@pytest.mark.parametrize(
    "make",
    [convolution, transposed_convolution, pooling, resizing, slicing, padding, reshaping, joining],
)
def test_shapes_are_those_of_the_runtime(make):
    if make is pooling:  # Older runtimes' AveragePool keeps a window that starts past the data.
        pytest.importorskip("onnxruntime", minversion="1.21")
    draw, options = random.Random(0), runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    settled = 0
    for _ in range(DRAWS):
        shape = [2, 4, *several(draw, 6, 12)]
        case = make(draw, shape)
        symbolic = model_of(*case, ["n", 4, "h", "w"])
        session = runtime.InferenceSession(symbolic.SerializeToString(), options)
        real = [each.shape for each in session.run(None, {"x": np.ones(shape, "f")})]
        assert stated(model_of(*case, shape)) == real, (case, shape)
        sizes = dict(zip("nchw", shape, strict=True))
        bound = [tuple(dims.bind(size, sizes) for size in each) for each in stated(symbolic)]
        for ours, theirs in zip(bound, real, strict=True):
            assert all(a in (None, b) for a, b in zip(ours, theirs, strict=True)), (case, shape)
        settled += bound == real
    # Fitting to an aspect ratio, and scales that float32 holds badly, need numbers.
    assert settled >= (DRAWS // 2 if make is resizing else DRAWS)
