import random

import numpy as np

from exporter import ops
from exporter.ir import GraphBuilder, Tensor
from exporter.ops import attr, infer_types

TABLE = ops.OpTable(
    {
        "slice": ops.StridedSlice(attr("begin"), attr("end"), attr("strides")),
        "fill": ops.Fill(ops.operand(0)),
    }
)


def encoded(index):
    """Spell an index of NumPy's as TensorFlow does."""
    parts = [each if isinstance(each, slice) else slice(each, 0) for each in index]
    tests = {
        "begin": lambda each: isinstance(each, slice) and each.start is None,
        "end": lambda each: isinstance(each, slice) and each.stop is None,
        "ellipsis": lambda each: each is ...,
        "new_axis": lambda each: each is None,
        "shrink_axis": lambda each: isinstance(each, int),
    }
    return {
        "begin": tuple(each.start if isinstance(each.start, int) else 0 for each in parts),
        "end": tuple(each.stop or 0 for each in parts),
        "strides": tuple(each.step or 1 for each in parts),
    } | {
        f"{name}_mask": sum(test(each) << at for at, each in enumerate(index))
        for name, test in tests.items()
    }


def test_shapes_are_numpys():
    draw = random.Random(0)
    bounds = [None, *range(-7, 8)]
    for _ in range(300):
        index = [
            slice(*draw.choices(bounds, k=2), draw.choice([1, 2, -1, -3]))
            if draw.random() < 0.7
            else draw.randrange(-3, 3)
            for _ in range(draw.randint(1, 3))
        ]
        for extra in draw.sample([..., None, None], draw.randint(0, 3)):
            index.insert(draw.randint(0, len(index)), extra)
        net = GraphBuilder()
        x = net.input("x", "float32", (3, 4, 5, 6))
        y = net.node("slice", inputs=[x], attrs=encoded(index)).add_output()
        infer_types(net.graph, TABLE)
        assert y.shape == np.empty(x.shape)[tuple(index)].shape, index


def test_elements_are_followed():
    net = GraphBuilder()
    sizes = net.constant("c", Tensor("int64", (4,), (2, 3, 4, 5)))
    some = net.node("slice", inputs=[sizes], attrs=encoded([slice(None, 0, -2)])).add_output()
    filled = net.node("fill", inputs=[some]).add_output()
    infer_types(net.graph, TABLE)
    assert filled.shape == (5, 3)
