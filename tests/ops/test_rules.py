"""Each rule against PyTorch: for numbers, and for symbols that are bound afterwards."""

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from exporter import ops
from exporter.ir import GraphBuilder, dims
from exporter.ir.work import evaluate_formula
from exporter.ops import infer_types
from tests.support.needs import require

torch = require("torch")
functional = torch.nn.functional
FlopCounterMode = require("torch.utils.flop_counter").FlopCounterMode


def numbers(draw, count, low=1, high=6):
    return tuple(draw(st.integers(low, high)) for _ in range(count))


def shape(draw, fewest=1):
    return numbers(draw, draw(st.integers(fewest, 4)))


def axis_of(draw, rank):
    return draw(st.integers(-rank, rank - 1))


def convolution(draw):
    rank, groups, ins, outs = *numbers(draw, 1, 1, 3), *numbers(draw, 3, 1, 3)
    size, strides, dilations = (numbers(draw, rank, 1, 3) for _ in range(3))
    pads, transposed = numbers(draw, rank, 0, 2), draw(st.booleans())
    extra = tuple(draw(st.integers(0, each - 1)) * transposed for each in strides)
    weight = (groups * ins, outs, *size) if transposed else (groups * outs, ins, *size)
    kind = ops.Convolution(
        ops.Window(None, strides, pads, dilations, output_padding=extra),
        kernel="IO*" if transposed else "OI*",
        groups=groups,
        transposed=transposed,
    )
    given = (None, strides, pads, dilations, transposed, extra, groups)
    data = (2, groups * ins, *numbers(draw, rank, 3, 9))
    return kind, [data, weight], lambda x, w: torch.convolution(x, w, *given)


def pooling(draw):
    size, strides, dilations = (numbers(draw, 2, 1, 4) for _ in range(3))
    pads, ceil = tuple(draw(st.integers(0, each // 2)) for each in size), draw(st.booleans())
    kind = ops.Pooling(ops.Window(size, strides, pads, dilations, "ceil" if ceil else "floor"))
    given = (size, strides, pads, dilations, ceil)
    return kind, [(1, 2, *numbers(draw, 2, 3, 14))], lambda x: functional.max_pool2d(x, *given)


def adaptive_pooling(draw):
    size = numbers(draw, 2)
    data = numbers(draw, 4)
    return ops.AdaptivePooling(size), [data], lambda x: functional.adaptive_avg_pool2d(x, size)


def resize(draw):
    scale = draw(st.sampled_from([0.25, 0.5, 1.5, 2.0, 3.0]))
    data = numbers(draw, 4, 4, 9)
    return ops.Resize(scales=scale), [data], lambda x: functional.interpolate(x, None, scale)


def pixel_shuffle(draw):
    block, inverse = draw(st.integers(1, 3)), draw(st.booleans())
    n, c, h, w = numbers(draw, 4)
    data = (n, c, h * block, w * block) if inverse else (n, c * block**2, h, w)
    function = torch.pixel_unshuffle if inverse else torch.pixel_shuffle
    return ops.DepthToSpace(block, inverse), [data], lambda x: function(x, block)


def pad(draw):
    data = shape(draw)
    amounts = numbers(draw, 2 * len(data), -1, 3)
    kind = ops.Pad(amounts, range(len(data))[::-1], paired=True)
    return kind, [data], lambda x: functional.pad(x, amounts)


def slicing(draw):
    data = shape(draw)
    axis, step = axis_of(draw, len(data)), draw(st.sampled_from([1, 1, 2, 3, -1, -2]))
    start, end = (draw(st.integers(-7, 7) | st.sampled_from([ops.END, -ops.END])) for _ in "ab")
    taken = torch.tensor(range(data[axis])[start:end:step], dtype=torch.long)
    return ops.Slice(start, end, step, axis), [data], lambda x: x.index_select(axis, taken)


def join(draw):
    data = shape(draw)
    axis = axis_of(draw, len(data))
    if draw(st.booleans()):
        return ops.Stack(axis), [data] * 3, lambda *parts: torch.stack(parts, axis)
    other = list(data)
    other[axis] = draw(st.integers(0, 4))
    return ops.Concat(axis), [data, tuple(other)], lambda *parts: torch.cat(parts, axis)


def split(draw):
    data = shape(draw)
    axis = axis_of(draw, len(data))
    first = draw(st.integers(0, data[axis]))
    return draw(
        st.sampled_from(
            [
                (ops.Split(axis), [data], lambda x: x.chunk(3, axis)),
                (ops.Split(axis, (first, -1)), [data], lambda x: x.tensor_split([first], axis)),
                (ops.Unstack(axis), [data], lambda x: x.unbind(axis)),
            ]
        )
    )


def reshape(draw):
    data = shape(draw, 2)
    rank = len(data)
    first, last = sorted(numbers(draw, 2, 0, rank - 1))
    order, new = draw(st.permutations(range(rank))), axis_of(draw, rank + 1)
    return draw(
        st.sampled_from(
            [
                (ops.Reshape((0, -1), True), [data], lambda x: x.reshape(len(x), -1)),
                (ops.Reshape((-1, data[0])), [data], lambda x: x.reshape(-1, len(x))),
                (ops.Flatten(first - rank, last), [data], lambda x: x.flatten(first, last)),
                (ops.Unsqueeze(new), [data], lambda x: x.unsqueeze(new)),
                (ops.Squeeze(0), [(1, *data)], lambda x: x.squeeze(0)),
                (ops.Transpose(order), [data], lambda x: x.permute(order)),
                (ops.Transpose(swaps=(first, -1)), [data], lambda x: x.transpose(first, -1)),
            ]
        )
    )


def repeat(draw):
    data, repeats = shape(draw), numbers(draw, 4, 1, 3)
    if draw(st.booleans()):
        return ops.Tile(repeats), [data], lambda x: x.repeat(repeats)
    return ops.Expand((3, -1, 5)), [(data[0], 1)], lambda x: x.expand(3, -1, 5)


def elementwise(draw):
    data = shape(draw)
    other = tuple(draw(st.sampled_from([1, size])) for size in data[draw(st.integers(0, 2)) :])
    return ops.Elementwise(), [other, data], torch.add


def reduction(draw):
    data = shape(draw)
    axis, keeps = axis_of(draw, len(data)), draw(st.booleans())
    if draw(st.booleans()):
        return ops.TopK(1, axis), [data], lambda x: tuple(x.topk(1, axis))
    return ops.Reduction(axis, keeps), [data], lambda x: x.sum(axis, keeps)


def product(draw):
    b, m, k, n = numbers(draw, 4, 2, 5)
    equation = draw(st.sampled_from(["bmk,kn->bnm", "...k,kn", "bmk,kn->bmn"]))
    shapes = [(b, m, k), (k, n)]
    return draw(
        st.sampled_from(
            [
                (ops.MatMul(), [(b, 1, m, k), (3, k, n)], torch.matmul),
                (ops.MatMul(1, True, True), [(k, m), (n, k)], lambda x, y: x.T @ y.T),
                (ops.Linear(), [(b, m, k), (n, k)], functional.linear),
                (ops.Linear(axis=1, kernel="IO"), [(b, m, k), (m * k, n)], flat_product),
                (ops.Contraction((2,), (0,)), shapes, lambda x, y: torch.tensordot(x, y, 1)),
                (ops.Einsum(equation), shapes, lambda x, y: torch.einsum(equation, x, y)),
                (ops.Attention(value=2), [(b, m, k), (b, 7, k), (b, 7, n)], attention),
            ]
        )
    )


def flat_product(x, weight):
    return x.flatten(1) @ weight


def attention(query, key, value):
    return (query @ key.mT).softmax(-1) @ value


def one_node(kind, shapes, outputs):
    builder = GraphBuilder()
    node = builder.node("op", inputs=[builder.input("x", "float32", each) for each in shapes])
    for _ in range(outputs):
        node.add_output()
    table = ops.OpTable({"op": kind})
    infer_types(builder.graph, table)
    table.add_work(builder.graph)
    return node


CASES = [
    *(convolution, pooling, adaptive_pooling, resize, pixel_shuffle, pad, slicing, join, split),
    *(reshape, repeat, elementwise, reduction, product),
]


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=80)
@given(st.data())
def test_shapes_and_costs_are_those_of_pytorch(case, data):
    kind, shapes, function = case(data.draw)
    try:
        with FlopCounterMode(display=False) as counter:
            results = function(*map(torch.ones, shapes))
    except RuntimeError:
        reject()
    expected = [tuple(each.shape) for each in (results if type(results) is tuple else [results])]
    if case is convolution and 0 in expected[0]:
        reject()

    node = one_node(kind, shapes, len(expected))
    assert [value.shape for value in node.outputs] == expected
    macs = evaluate_formula(node.work.macs, shapes, expected) if node.work else 0
    assert 2 * macs == counter.get_total_flops()

    sizes = {
        f"x{i}_{axis}": size for i, each in enumerate(shapes) for axis, size in enumerate(each)
    }
    symbolic = [tuple(f"x{i}_{axis}" for axis in range(len(each))) for i, each in enumerate(shapes)]
    found = [value.shape for value in one_node(kind, symbolic, len(expected)).outputs]
    assert [tuple(dims.bind(dim, sizes) for dim in each) for each in found] == expected


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("directions", [1, 2])
def test_a_recurrent_layer_meets_each_matrix_once_for_each_step(layers, directions):
    lstm = torch.nn.LSTM(5, 7, layers, bias=False, bidirectional=directions == 2)
    node = one_node(
        ops.Recurrent(gates=4, hidden=7, layers=layers, directions=directions), [(9, 2, 5)], 1
    )
    assert node.outputs[0].shape == lstm(torch.ones(9, 2, 5))[0].shape
    weights = sum(each.numel() for each in lstm.parameters())
    assert evaluate_formula(node.work.macs, [(9, 2, 5)], []) == 9 * 2 * weights
