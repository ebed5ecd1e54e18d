"""Layers with random settings, against what ncnn itself loads and gives."""

import ctypes
import math

import numpy as np
import pytest

from tests.support import ncnn_models
from tests.support.graphs import read
from tests.support.layers import layers, saved, weights
from tests.support.needs import require
from tests.support.sweeps import draws

ncnn = require("ncnn")

AUTO = -233
CASES = {}
"""Each takes a draw and a type, and returns the settings, the inputs and the number of outputs."""


def case(types):
    return lambda function: CASES.update(dict.fromkeys(types.split(), function))


def rank_of(type):
    return {"1D": 1, "3D": 3}.get(type[-2:], 2)


def window(draw, rank):
    """Return a kernel's settings, its taps, and a space that is large enough for it."""
    size = {1: draw(1, 3)} | draw.some({10 * at + 1: draw(1, 3) for at in range(1, rank)})
    moves = {10 * at + key: draw(1, 3) for at in range(rank) for key in (2, 3)}
    pads = {key: draw(0, 2) for key in (4, 15, 14, 16, 24, 17)[: 2 * rank]}
    taps = math.prod(size.get(10 * at + 1, size[1]) for at in range(rank))
    return size | draw.some(moves | pads), taps, draw.several(rank, 7, 11)


def without_padding(settings):
    return {key: each for key, each in settings.items() if key not in (4, 14, 15, 16, 17, 24)}


@case(
    "Convolution Convolution1D Convolution3D ConvolutionDepthWise ConvolutionDepthWise1D "
    "ConvolutionDepthWise3D Deconvolution Deconvolution1D Deconvolution3D DeconvolutionDepthWise "
    "DeconvolutionDepthWise1D DeconvolutionDepthWise3D"
)
def convolution(draw, type):
    rank, is_transposed = rank_of(type), type.startswith("De")
    settings, taps, space = window(draw, rank)
    groups = draw(1, 3) if "Depth" in type else 1
    inputs, outputs, has_bias = draw(1, 3), draw(1, 3), draw.flag()
    settings |= {0: groups * outputs, 5: has_bias, 6: groups * inputs * outputs * taps}
    settings |= {7: groups} if groups > 1 else {}
    if is_transposed:
        settings |= draw.some({key: draw(0, 1) for key in (18, 19, 20)[:rank]})
    if draw(0, 3) == 0:
        settings = without_padding(settings) | {4: draw.pick(-233, -234)}
        sizes = ((20,), (20, 21), (25, 26, 27))[rank - 1] if is_transposed else ()
        settings |= {key: draw(5, 7) for key in sizes[: draw(1, 3)]}
    shapes = [(groups * inputs, *space)]
    if rank < 3 and draw(0, 3) == 0:
        kernel = [settings.get(11, settings[1]), settings[1]][-rank:]
        channels = (groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)
        shapes += [(*channels, *kernel), (groups * outputs,)][: 1 + has_bias]
        settings |= {28 if is_transposed else 19: 1}
    return settings, shapes, 1


@case("DeformableConv2D")
def deformable(draw, _):
    size, channels, filters = draw(1, 3), draw(1, 3), draw(1, 3)
    settings = {0: filters, 1: size, 5: draw.flag(), 6: filters * channels * size**2}
    space = (9 - size, 10 - size)
    return settings, [(channels, 8, 9), (2 * size**2, *space), (size**2, *space)][: draw(2, 3)], 1


@case("Pooling Pooling1D Pooling3D")
def pooling(draw, type):
    rank = rank_of(type)
    sizes = {10 * at + key: draw(2, 4) for at in range(rank) for key in (1, 2, 8)}
    pads = {key: draw(0, 1) for key in (3, 14, 13, 15, 23, 16)[: 2 * rank]}
    modes = {0: draw.flag(), 4: draw(0, 4) // 4, 5: draw(0, 3), 7: draw(0, 3) // 3}
    settings = {1: 3, 8: 2} | draw.some(sizes | pads | modes)
    if rank > 1 and draw(0, 3) == 0:
        settings[draw.pick(8, 18)] = AUTO
    return settings, [(draw(1, 3), *draw.several(rank, 5, 11))], 1


@case("Unfold")
def unfold(draw, _):
    settings, _, space = window(draw, 2)
    if draw(0, 3) == 0:
        settings = without_padding(settings) | {4: draw.pick(-233, -234)}
    return settings, [(draw(1, 3), *space)], 1


@case("Fold")
def fold(draw, _):
    size, height, width = draw(1, 3), draw(4, 7), draw(4, 7)
    columns = (height - size + 1) * (width - size + 1)
    return {1: size, 20: width, 21: height}, [(draw(1, 3) * size**2, columns)], 1


@case("InnerProduct")
def dense(draw, _):
    shape, outputs = draw.shape(), draw(1, 5)
    width = shape[1] if len(shape) == 2 and draw.flag() else math.prod(shape)
    return {0: outputs, 1: draw.flag(), 2: outputs * width}, [shape], 1


@case("Gemm")
def gemm(draw, _):
    m, n, k = draw.several(3, 2, 6)
    flags = {key: draw.flag() for key in (2, 3, 4, 5, 6, 11, 14)}
    flags[5] *= not flags[4]
    given = [(k, m) if flags[2] else (m, k), (n, k) if flags[3] else (k, n)]
    if draw(0, 3) == 0:
        given = [(rows, 1, columns) for rows, columns in given]
    shapes = [shape for shape, key in zip(given, (4, 5), strict=True) if not flags[key]]
    return flags | {7: m, 8: n, 9: k, 10: draw(-1, 4)}, shapes, 1


@case("MatMul")
def product(draw, _):
    m, n, k = draw.several(3, 1, 5)
    stack, transposed = draw.several(2, 1, 3), draw.flag()
    left = (*stack, m, k)[-draw(1, 4) :]
    right = (*stack, *((n, k) if transposed else (k, n)))[-draw(2, 4) :]
    return {0: transposed}, [left, (k,) if draw(0, 3) == 0 else right], 1


@case("Einsum")
def einsum(draw, _):
    sizes = dict(zip("ijkl", draw.several(4, 2, 4), strict=True))
    equation = draw.pick("ik,kj->ij", "ijl,ilk->ijk", "ij->i", "i,j->ij", "ii", "ij,ij->i")
    shapes = [tuple(map(sizes.get, term)) for term in equation.split("->")[0].split(",")]
    return {0: list(equation.encode())}, shapes, 1


@case("Embed")
def embed(draw, _):
    width, rows = draw.several(2, 2, 6)
    return {0: width, 1: rows, 2: draw.flag(), 3: width * rows}, [draw.shape(1, 1)], 1


@case("MultiHeadAttention")
def multi_head_attention(draw, _):
    heads, count, is_masked, is_cached = draw(1, 3), draw(1, 3), draw.flag(), draw.flag()
    width, features, length, past = heads * 2, draw(2, 5), draw(1, 4), draw(1, 4)
    keys, others = (length, features) if count == 1 else (draw(1, 4), draw(2, 5))
    shapes = [(length, features), (keys, others), (keys, others)][:count]
    if is_cached and count > 1:  # Keys of another sequence are projected once, and then kept.
        past = keys
    total = keys + past if is_cached and count == 1 else keys
    shapes += [(length, total)] * is_masked + [(heads, past, 2)] * 2 * is_cached
    settings = {0: width, 1: heads, 2: width * features, 3: others, 4: others}
    return settings | {5: is_masked, 7: is_cached}, shapes, 1 + 2 * is_cached


@case("SDPA")
def attention(draw, _):
    groups, length, keys, past, width, values = draw.several(6, 1, 4)
    is_masked, is_cached = draw.flag(), draw.flag()
    shapes = [(groups * draw(1, 2), length, width), (groups, keys, width), (groups, keys, values)]
    shapes += [(length, keys + past * is_cached)] * is_masked
    shapes += [(groups, past, width), (groups, past, values)] * is_cached
    return {5: is_masked, 7: is_cached}, shapes, 1 + 2 * is_cached


@case("RNN GRU LSTM")
def recurrent(draw, type):
    size, features, direction = draw(1, 4), draw(1, 4), draw(0, 2)
    hidden = draw(1, 4) if type == "LSTM" else size
    sides, gates = 1 + direction // 2, {"RNN": 1, "GRU": 3, "LSTM": 4}[type]
    settings = {0: size, 1: sides * gates * hidden * features, 2: direction}
    states = [(sides, size), (sides, hidden)][: 1 + gates // 4] * draw.flag()
    return settings | {3: hidden}, [(draw(1, 5), features), *states], 1 + len(states)


@case("BinaryOp")
def binary(draw, _):
    shape = draw.shape(low=2)
    other = tuple(draw.pick(1, size, size) for size in shape)[: draw(1, 4)]
    return {0: draw(0, 11)}, draw.sample([shape, draw.pick(other, other, shape[-1:])], 2), 1


@case("BatchNorm InstanceNorm Bias PReLU Scale")
def per_channel(draw, type):
    shape = draw.shape(3, 3)
    return {0: shape[0]} | ({1: draw.flag()} if type == "Scale" else {}), [shape], 1


@case("LayerNorm RMSNorm")
def layer_norm(draw, _):
    shape = draw.shape(1, 3)
    return {0: shape[-1]} | draw.some({2: draw.flag()}), [shape], 1


@case("GroupNorm")
def group_norm(draw, _):
    return {0: 2, 1: 4} | draw.some({3: draw.flag()}), [(4, *draw.shape(0, 3))], 1


@case("Flatten Dropout ReLU UnaryOp Noop DeepCopy CumulativeSum")
def plain(draw, _):
    return {}, [draw.shape()], 1


@case("GLU")
def gated(draw, _):
    shape = tuple(2 * size for size in draw.shape(1, 3))
    return {0: draw.axis(len(shape))}, [shape], 1


@case("Concat")
def concat(draw, _):
    shape = draw.shape()
    other, axis = list(shape), draw.axis(len(shape))
    other[axis] = draw(1, 4)
    return {0: axis}, [shape, tuple(other)], 1


@case("Slice")
def split(draw, _):
    shape = draw.shape(low=7, high=9)
    points = {2: [draw(1, 3), draw.pick(4, -1, -2)]}
    lengths = {0: [draw.pick(AUTO, 1, 2) for _ in range(3)]}
    return draw.pick(points, lengths) | {1: draw.axis(len(shape))}, [shape], 3


def expression(draw, rank):
    """Return a size from 1 up to that of an axis of 6 or more."""
    axis = "0" + draw.choice(("w", "wh", "whc", "whdc")[rank - 1])
    forms = "-(@,1)", "//(@,2)", "/(*(@,2),3)", "ceil(/(@,4))", "floor(*(@,0.6))", "min(@,3)", "2"
    forms += "round(/(@,3.5))", "trunc(sqrt(@))", "abs(neg(@))", "+(1,fmod(@,4))", "pow(2,2)"
    return draw.choice(forms).replace("@", axis)


@case("Crop")
def crop(draw, _):
    shape = draw.shape(low=6, high=9)
    axes = draw.axes(len(shape))
    starts = [draw.pick(0, 1, -4, AUTO) for _ in axes]
    ends = [draw.pick(6, -1, 100, AUTO, 2**31 - 1) for _ in axes]
    offsets = draw.some({key: draw(0, 2) for key in (0, 1, 2, 13, 6, 7, 8, 15)})
    sizes = {key: draw.pick(AUTO, 2, 20) for key in (3, 4, 5, 14)}
    spelled = [0] * len(axes), [expression(draw, len(shape)) for _ in axes], axes
    texts = {19 + at: f'"{",".join(map(str, each))}"' for at, each in enumerate(spelled)}
    like = draw.shape(len(shape), len(shape), 1, 4)
    return draw.pick(
        ({9: starts, 10: ends, 11: axes}, [shape], 1),
        (offsets | sizes, [shape], 1),
        (texts, [shape], 1),
        (draw.some({0: 1, 1: 1}), [shape, like], 1),
    )


@case("Reshape")
def reshape(draw, _):
    shape = draw.shape(low=2, high=4)
    target = draw.sample([*shape, 1, 1, 1], len(shape) + 3)
    target = [*target[: draw(0, 3)], -1]
    draw.shuffle(target)
    if draw(0, 3) == 0:
        return {6: f'"{",".join(map(str, target))}"'}, [shape], 1
    if draw(0, 3) == 0:
        return {0: 0, 1: -1}, [shape], 1
    keys = (0, 1, 11, 2) if len(target) == 4 else (0, 1, 2)
    return dict(zip(keys, target, strict=False)), [shape], 1


@case("Permute")
def permute(draw, _):
    shape = draw.shape()
    return {0: draw(0, math.factorial(len(shape)) - 1)}, [shape], 1


@case("ExpandDims")
def expand(draw, _):
    shape = draw.shape(1, 3)
    rank = draw(len(shape) + 1, 4)
    axes = sorted(draw.sample(range(rank), rank - len(shape)))
    return {3: [axis - rank * draw.flag() for axis in axes]}, [shape], 1


@case("Squeeze")
def squeeze(draw, _):
    shape = draw.shape(high=2)
    flags = {key: draw.flag() for key in (0, 1, 2, 11)}
    return draw.pick(flags, {3: draw.axes(len(shape))}), [shape], 1


@case("Padding")
def padding(draw, _):
    shape = draw.shape(low=3)
    keys = (2, 3, 0, 1, 7, 8)[: 2 * len(shape)]
    return draw.some({key: draw(0, 2) for key in keys}), [shape], 1


@case("Tile")
def tile(draw, _):
    shape = draw.shape(high=3)
    along = {0: draw(0, len(shape) - 1), 1: draw(1, 3)}
    return draw.pick(along, {2: draw.several(draw(1, 4), 1, 3)}), [shape], 1


@case("Interp")
def resize(draw, _):
    shape = draw.shape(1, 3, 6, 9)
    scales = {key: draw.pick(0.5, 0.7, 1.0, 1.5, 2.0) + (len(shape) == 1) for key in (1, 2)}
    sizes = [expression(draw, len(shape)) for _ in range(1 if len(shape) == 2 else 2)]
    settings, more = draw.pick(
        (scales, []),
        ({3: draw(1, 9), 4: draw(1, 9)}, []),
        ({5: 1}, [draw.shape(2, 3)]),
        ({9: f'"{",".join(sizes)}"'}, []),
    )
    return settings | {0: 1}, [shape, *more], 1


@case("GridSample")
def sample(draw, _):
    rank, is_fused = draw(2, 3), draw.flag()
    space = draw.shape(rank, rank)
    grid = (rank, *space) if is_fused else (*space, rank)
    return {3: is_fused}, [draw.shape(rank + 1, rank + 1, 2), grid], 1


@case("PixelShuffle Reorg")
def shuffle(draw, _):
    block = draw(1, 3)
    return {0: block}, [(block**2 * draw(1, 2), *draw.several(2, 3, 9))], 1


@case("Reduction")
def reduction(draw, _):
    shape = draw.shape()
    settings = {1: draw.flag(), 3: draw.axes(len(shape)), 4: draw.flag(), 5: 1}
    return settings, [shape], 1


@case("ROIPooling ROIAlign PSROIPooling")
def regions(draw, type):
    sizes = {0: draw(1, 3), 1: draw(1, 3)}
    if type != "PSROIPooling":
        return sizes, [draw.shape(3, 3), (4,)], 1
    sizes, outputs = draw.some(sizes), draw(1, 2)
    return sizes | {3: outputs}, [(outputs * sizes.get(0, 7) * sizes.get(1, 7), 5, 6), (4,)], 1


@case("PriorBox")
def priors(draw, _):
    count, shape = draw(1, 2), draw.shape(3, 3)
    settings = {0: [3.0, 4.0][:count], 2: [2.0, 3.0, 0.5][: draw(1, 3)], 7: draw.flag()}
    if draw.flag():
        return settings | {9: AUTO, 10: AUTO}, [shape], 1
    return settings | draw.some({1: [5.0, 6.0][:count]}), [shape, (3, 20, 20)], 1


@case("StatisticsPooling")
def statistics(draw, _):
    return {0: draw.flag()}, [draw.shape(3, 3)], 1


@case("Diag")
def diagonal(draw, _):
    return {0: draw(-1, 1)}, [draw.shape(1, 2, 2)], 1


@case("Spectrogram")
def spectrogram(draw, _):
    size = draw(4, 9)
    settings = {1: draw(0, 2), 2: draw(1, 4), 5: draw.flag(), 8: draw.flag()}
    return {0: size} | draw.some(settings), [(draw(20, 30),)], 1


@case("InverseSpectrogram")
def signal(draw, _):
    size = draw(4, 9)
    settings = {1: draw(0, 2), 2: draw(1, 4), 5: draw.flag()}
    return {0: size} | draw.some(settings), [(draw.pick(size, size // 2 + 1), draw(3, 6), 2)], 1


class Zeros(ncnn.DataReader):
    """Gives zeros for weights, and notes how many bytes are asked for."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def read(self, capsule, size):
        address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        ctypes.memset(address(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None), 0, size)
        self.sizes.append(size)
        return size


def run(path, shapes, count):
    """Return the shapes of the outputs, and the sizes of the weights that have several values."""
    net, zeros = ncnn.Net(), Zeros()
    net.opt.num_threads, net.opt.use_packing_layout = 1, False
    assert (net.load_param(str(path)), net.load_model(zeros)) == (0, 0)
    with net.create_extractor() as extractor:
        for at, shape in enumerate(shapes):
            array = np.zeros(shape, "float32")
            extractor.input(f"x{at}", ncnn.Mat(array).clone())
        results = [extractor.extract(f"y{at}") for at in range(count)]
        assert not any(status for status, _ in results)
        shapes = [np.array(each).shape for _, each in results]
    return shapes, sum(size // 4 for size in zeros.sizes if size > 4)


def spelled(key, value):
    if isinstance(value, list):
        return f"{-23300 - key}={','.join(map(str, [len(value), *value]))}"
    return f"{key}={value}"


def check(type, draw, folder):
    settings, shapes, count = CASES[type](draw, type)
    text = " ".join(spelled(*each) for each in settings.items())
    path = saved(folder, ncnn_models.single(type, text, shapes, count))
    expected = run(path, shapes, count)
    node = layers(read(path))["it"]
    stored = sum(size for size in map(math.prod, weights(node)) if size > 1)
    found = [value.shape for value in node.outputs], stored
    assert found == expected, f"{text} on {shapes}: {found} against {expected}"


@pytest.mark.parametrize("type", CASES)
def test_a_layer_has_the_shapes_and_weights_of_ncnn(type, tmp_path):
    for draw in draws(type, 12):
        check(type, draw, tmp_path)
