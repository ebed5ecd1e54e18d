"""Ops with random settings and open sizes, against OpenVINO's own shapes for the sizes given."""

import math
import sys

import numpy as np
import pytest

from tests.support.costs import figures
from tests.support.graphs import read
from tests.support.needs import require
from tests.support.sweeps import draws

sys.modules["openvino_telemetry"] = None  # OpenVINO then sends nothing.
ov = require("openvino")
ops = require("openvino.opset16")

PADS = ("explicit", "explicit", "same_upper", "same_lower", "valid")
CASES = {}
"""Each takes a draw, the op's function, and one that makes an input of a shape."""


def case(names):
    return lambda function: CASES.update(dict.fromkeys(names.split(), function))


def ones(*shape):
    return np.ones(shape, "float32")


def whole(values):
    return ops.constant(np.array(values, "int64"))


def window(draw, rank):
    ranges = {"strides": (1, 3), "pads_begin": (0, 1), "pads_end": (0, 1), "dilations": (1, 2)}
    found = {name: draw.several(rank, *bounds) for name, bounds in ranges.items()}
    return found | {"auto_pad": draw.choice(PADS)}


@case("convolution group_convolution convolution_backprop_data group_convolution_backprop_data")
def convolution(draw, op, fed):
    rank, channels, filters = draw.several(3, 1, 3)
    groups = [draw(1, 3)] if "group" in op.__name__ else []
    x = fed(2, channels * math.prod(groups), *draw.several(rank, 6, 9))
    size, settings = draw.several(rank, 1, 3), window(draw, rank)
    if "backprop" not in op.__name__:
        return op(x, ones(*groups, filters, channels, *size), **settings)
    told = {"output_shape": whole(draw.several(rank, 9, 12))}
    settings |= draw.some(told | {"output_padding": draw.several(rank, 0, 1)})
    return op(x, ones(*groups, channels, filters, *size), **settings)


@case("deformable_convolution")
def deformable(draw, op, fed):
    size = draw(1, 3)
    x, offsets = fed(1, 2, 7, 8), fed(1, 2 * size**2, 8 - size, 9 - size)
    return op(x, offsets, ones(3, 2, size, size), [1, 1], [0, 0], [0, 0], [1, 1])


@case("max_pool avg_pool")
def pooling(draw, op, fed):
    rank = draw(1, 3)
    settings = window(draw, rank) | ({"exclude_pad": False} if "avg" in op.__name__ else {})
    settings["rounding_type"] = draw.pick("floor", "ceil", "ceil_torch")
    x = fed(1, 2, *draw.several(rank, 6, 9))
    return op(x, kernel_shape=draw.several(rank, 2, 3), **settings)


@case("adaptive_avg_pool adaptive_max_pool")
def adaptive(draw, op, fed):
    space = draw.shape(1, 3)
    return op(fed(1, 2, *space), whole(draw.several(len(space), 1, 4)))


@case("matmul")
def product(draw, op, fed):
    (m, n, k), flags = draw.several(3, 1, 5), (draw.flag(), draw.flag())
    left = (2, 1, *((k, m) if flags[0] else (m, k)))[-draw(2, 4) :]
    right = (2, 3, *((n, k) if flags[1] else (k, n)))[-draw(2, 4) :]
    left, right = (draw.pick(each, each, (k,)) for each in (left, right))
    return op(fed(*left), fed(*right), *map(bool, flags))


@case("einsum")
def einsum(draw, op, fed):
    equation, *shapes = draw.pick(
        ("ab,bc->ac", (2, 3), (3, 4)), ("...b,bc", (5, 2, 3), (3, 4)), ("aab->b", (2, 2, 3))
    )
    return op([fed(*each) for each in shapes], equation)


@case("scaled_dot_product_attention")
def attention(draw, op, fed):
    length, keys, width, values = draw.several(4, 2, 5)
    query = fed(draw.pick(1, 2), 3, length, width)
    return op(query, fed(2, 3, keys, width), fed(2, 3, keys, values))


@case("lstm_cell gru_cell rnn_cell lstm_sequence gru_sequence rnn_sequence")
def recurrent(draw, op, fed):
    cell, _, form = op.__name__.partition("_")
    batch, steps, features, hidden = draw.several(4, 2, 5)
    rows, states = hidden * {"lstm": 4, "gru": 3, "rnn": 1}[cell], 1 + (cell == "lstm")
    if form == "cell":
        operands = [fed(batch, features), *(fed(batch, hidden) for _ in range(states))]
        matrices = ones(rows, features), ones(rows, hidden), ones(rows)
        return op(*operands, *matrices, hidden, *[["tanh"], [], []] * (cell == "rnn"))
    direction = draw.pick("forward", "reverse", "bidirectional")
    sides = 1 + (direction == "bidirectional")
    operands = [fed(batch, steps, features), *(fed(batch, sides, hidden) for _ in range(states))]
    matrices = ones(sides, rows, features), ones(sides, rows, hidden), ones(sides, rows)
    return op(*operands, whole([steps] * batch), *matrices, hidden, direction)


@case("add divide power maximum less squared_difference prelu")
def elementwise(draw, op, fed):
    shape = draw.shape(2)
    other = [draw.pick(1, size) for size in shape][-draw(1, 4) :]
    return op(fed(*shape), ones(1) if op.__name__ == "prelu" else fed(*other))


@case("reduce_sum reduce_mean reduce_max reduce_l2")
def reduction(draw, op, fed):
    shape = draw.shape()
    return op(fed(*shape), whole(draw.pick(draw.axes(len(shape)), [], 0)), bool(draw.flag()))


@case("topk")
def top(draw, op, fed):
    shape = draw.shape(low=2)
    return op(fed(*shape), draw(1, 4), draw.axis(len(shape)), "max", "value")


@case("reshape")
def reshape(draw, op, fed):
    shape = draw.shape(2)
    return op(fed(*shape), whole(draw.pick([0, -1], [-1, 0, 1], [-1], [0, 1, -1])), True)


@case("squeeze unsqueeze")
def squeeze(draw, op, fed):
    shape = list(draw.shape())
    shape[axis := draw.axis(len(shape))] = 1
    return op(fed(*shape), whole([axis]))


@case("transpose")
def transpose(draw, op, fed):
    shape = draw.shape()
    return op(fed(*shape), whole(draw.pick([], draw.sample(range(len(shape)), len(shape)))))


@case("concat")
def concat(draw, op, fed):
    shape = draw.shape()
    return op([fed(*shape), fed(*shape)], draw.axis(len(shape)))


@case("split variadic_split")
def split(draw, op, fed):
    rank = draw(1, 3)
    parts = draw(1, 3) if op.__name__ == "split" else whole(draw.sample([1, 2, -1], 3))
    return op(fed(*[6] * rank), whole(draw.axis(rank)), parts)


@case("slice")
def slice_(draw, op, fed):
    shape = draw.shape(low=3)
    axes = draw.axes(len(shape))
    bounds = [whole(draw.several(len(axes), -9, 9)) for _ in range(2)]
    return op(fed(*shape), *bounds, whole([draw.pick(1, 2, -1, -2) for _ in axes]), whole(axes))


@case("strided_slice")
def strided_slice(draw, op, fed):
    shape = draw.shape(2, low=3)
    count = draw(1, len(shape))
    starts, ends = draw.several(count, -3, 2), draw.several(count, -9, 9)
    steps = [draw.pick(1, 2, -1) for _ in starts]
    roles = draw.sample(["new", "drop", "rest", *["cut"] * 4], count)
    masks = [draw.several(count, 0, 1) for _ in range(2)]
    masks += [[int(each == role) for each in roles] for role in ("new", "drop", "rest")]
    return op(fed(*shape), whole(starts), whole(ends), whole(steps), *masks)


@case("gather")
def gather(draw, op, fed):
    shape = draw.shape(2)
    axis = draw(0, len(shape) - 1)
    shared = draw(0, axis)
    indices = (*shape[:shared], *draw.shape(0, 2))
    batch = draw.pick(shared, shared - len(indices) or shared)
    return op(fed(*shape), fed(*indices, dtype="int32"), whole(axis), batch)


@case("gather_nd")
def gather_rows(draw, op, fed):
    shape, shared = draw.shape(3), draw(0, 2)
    op = draw.pick(op, require("openvino.opset5").gather_nd)
    return op(fed(*shape), whole(np.zeros((*shape[:shared], 2, 1))), shared)


@case("gather_elements")
def gather_elements(draw, op, fed):
    return op(fed(3, 4), fed(3, draw(1, 6), dtype="int32"), -1)


@case("broadcast")
def broadcast(draw, op, fed):
    x = fed(3, 1)
    return draw.pick(
        op(x, whole([2, 3, 4])),
        op(x, whole([2, 1, 4]), broadcast_spec="BIDIRECTIONAL"),
        op(x, whole([3, 5, 1]), whole([0, 2]), "EXPLICIT"),
    )


@case("tile")
def tile(draw, op, fed):
    return op(fed(*draw.shape()), whole(draw.shape(high=3)))


@case("pad")
def pad(draw, op, fed):
    shape = draw.shape(low=3)
    return op(fed(*shape), *(whole(draw.several(len(shape), -1, 2)) for _ in range(2)), "constant")


@case("interpolate")
def resize(draw, op, fed):
    x, axes = fed(1, 2, *draw.several(2, 4, 12)), whole([2, 3])
    scales = np.array([draw.pick(0.5, 0.7, 1 / 3, 1.5, 2) for _ in range(2)], "float32")
    sizes, mode = whole(draw.several(2, 1, 9)), draw.pick("sizes", "scales")
    pads = draw.some({name: draw.several(4, 0, 1) for name in ("pads_begin", "pads_end")})
    if draw.flag():
        op = require("openvino.opset11").interpolate
        return op(x, sizes if mode == "sizes" else scales, "nearest", mode, axes=axes, **pads)
    older = require("openvino.opset10").interpolate
    return older(x, sizes, scales, "nearest", mode, axes=axes, **pads)


@case("grid_sample")
def sample(draw, op, fed):
    return op(fed(2, 3, 4, 5), fed(2, *draw.several(2, 1, 5), 2), {})


@case("depth_to_space space_to_depth")
def blocks(draw, op, fed):
    rank = draw(1, 3)
    return op(fed(1, 2**rank, *[4] * rank), "blocks_first", 2)


@case("batch_to_space space_to_batch")
def batch_blocks(draw, op, fed):
    margins = [whole([0, 0, draw.pick(0, 2), draw.pick(0, 3)]) for _ in range(2)]
    return op(fed(6, 2, 4, 6), whole([1, 1, 2, 3]), *margins)


@case("extract_image_patches")
def patches(draw, op, fed):
    settings = [draw.several(2, 1, 3) for _ in range(3)]
    return op(fed(2, 3, 9, 10), *settings, draw.choice(PADS[2:]))


@case("col2im")
def fold(draw, op, fed):
    size = draw(1, 3)
    x = fed(*[2] * draw.flag(), 3 * size**2, (6 - size) * (7 - size))
    return op(x, whole([5, 6]), whole([size, size]))


@case("one_hot")
def one_hot(draw, op, fed):
    shape = draw.shape()
    return op(fed(*shape, dtype="int32"), whole(4), 1.0, 0.0, draw.axis(len(shape) + 1))


@case("range")
def count(draw, op, fed):
    length = ops.gather(ops.shape_of(fed(draw(1, 9))), whole(0), whole(0))
    return op(whole(draw(0, 2)), length, whole(draw(1, 3)), "i64")


@case("roi_align roi_pooling psroi_pooling")
def regions(draw, op, fed):
    count, *size = draw.several(3, 1, 3)
    x = fed(1, 2 * size[0] ** 2, 8, 9)
    if op.__name__ == "roi_align":
        return op(x, fed(count, 4), fed(count, dtype="int32"), *size, 2, 1.0, "avg")
    if op.__name__ == "roi_pooling":
        return op(x, fed(count, 5), size, 1.0)
    return op(x, fed(count, 5), 2, size[0], 1.0, 1, 1, "average")


@case("prior_box prior_box_clustered")
def priors(draw, op, fed):
    sizes = [ops.shape_of(fed(*draw.several(2, 2, 5))) for _ in range(2)]
    count = draw(1, 2)
    if op.__name__ == "prior_box_clustered":
        return op(*sizes, {"width": [2.0] * count, "height": [3.0] * count, "offset": 0.5})
    ratios = draw.sample([1.0, 2.0, 0.5, 3.0], draw(1, 3))
    flags = {"flip": bool(draw.flag()), "scale_all_sizes": bool(draw.flag())}
    settings = draw.some(flags | {"max_size": [5.0, 6.0][:count], "aspect_ratio": ratios})
    return op(*sizes, settings | {"min_size": [2.0, 3.0][:count], "offset": 0.5})


@case("detection_output")
def detections(draw, op, fed):
    settings = {"keep_top_k": [draw.pick(5, -1)], "top_k": draw.pick(4, -1), "nms_threshold": 0.5}
    boxes = draw(2, 5)
    operands = fed(2, 4 * boxes), fed(2, 3 * boxes), fed(1, 2, 4 * boxes)
    return op(*operands, settings | {"normalized": True})


@case("region_yolo")
def region(draw, op, fed):
    return op(fed(1, 21, 4, 5), 4, 2, 3, bool(draw.flag()), [0, 1, 2], 1, 3)


@case("reorg_yolo")
def reorganise(draw, op, fed):
    return op(fed(1, 4, 2 * draw(1, 4), 6), [2])


@case("embedding_bag_offsets embedding_bag_packed")
def bags(draw, op, fed):
    table = ones(9, *draw.shape(1, 2))
    if "packed" in op.__name__:
        return op(table, fed(draw(1, 4), 3, dtype="int32"))
    return op(table, fed(7, dtype="int32"), fed(draw(1, 4), dtype="int32"))


@case("dft idft rdft irdft")
def transform(draw, op, fed):
    shape = draw.shape(2, 3, low=2)
    axes = draw.axes(len(shape))
    sizes = [whole([draw.pick(-1, 4, 9) for _ in axes])] * draw.flag()
    return op(fed(*shape, *[2] * (op.__name__ != "rdft")), whole(axes), *sizes)


@case("batch_norm_inference group_normalization mvn cum_sum shuffle_channels fake_quantize")
def same_shape(draw, op, fed):
    more = {
        "batch_norm_inference": [*[ones(4)] * 4, 0.1],
        "group_normalization": [ones(4), ones(4), 2, 0.1],
        "mvn": [whole([1]), True, 0.1, "inside_sqrt"],
        "cum_sum": [whole(1)],
        "shuffle_channels": [1, 2],
        "fake_quantize": [*[ones(1)] * 4, 256],
    }
    return op(fed(2, 4, *draw.shape(0, 2)), *more[op.__name__])


def check(name, draw, folder):
    given, parameters = {}, []

    def fed(*shape, dtype="float32"):
        given[label := f"x{len(given)}"] = shape
        parameters.append(ops.parameter([-1] * len(shape), np.dtype(dtype), name=label))
        return parameters[-1]

    node = CASES[name](draw, getattr(ops, name), fed)
    model = ov.Model(node.outputs(), parameters)
    ov.save_model(model, folder / "model.xml", compress_to_fp16=bool(draw.flag()))
    model.reshape({each: list(shape) for each, shape in given.items()})
    expected = [tuple(each.shape) for each in model.outputs]
    found = [each.inputs[0].shape for each in read(folder / "model.xml", given).outputs]
    assert found == expected, f"{found} against {expected}, for {given}, {node.get_attributes()}"


@pytest.mark.parametrize("name", CASES)
def test_an_op_has_the_shapes_of_openvino(name, tmp_path):
    for draw in draws(name, 8):
        check(name, draw, tmp_path)


@pytest.mark.parametrize(("levels", "expected"), [(256, "int8"), (None, "float32")])
def test_a_product_is_in_eight_bits_if_both_of_its_factors_are(levels, expected, tmp_path):
    """As NNCF writes them: a weight with a scale, and perhaps a FakeQuantize on the data."""
    x = data = ops.parameter([2, 8], np.float32)
    if levels:
        data = ops.fake_quantize(x, *[np.float32(0), np.float32(2.55)] * 2, levels)
    weight = ops.convert(ops.constant(np.ones((5, 8), "int8")), np.float32)
    y = ops.matmul(data, ops.multiply(weight, ones(5, 1) / 100), False, True)
    ov.save_model(ov.Model([y], [x]), tmp_path / "model.xml", compress_to_fp16=False)
    found = figures(tmp_path / "model.xml")
    assert (found["macs_by_dtype"], found["parameters"]) == ({expected: 80}, 40)
