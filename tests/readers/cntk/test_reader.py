import pytest

import exporter
from exporter import errors
from tests.support import cntk_models as m
from tests.support.graphs import ancestors, at, only, read


@pytest.fixture
def recurrent(tmp_path):
    return m.save(tmp_path / "no_extension", *m.recurrence())


def test_a_recurrence_keeps_its_cycle_and_shapes(recurrent):
    graph = read(recurrent)
    times = at(graph, "my-dense/times")
    assert [value.producer.path for value in times.inputs] == ["my-dense/W", "past"]
    assert times in ancestors(times)
    assert times.outputs[0].shape == ("batch", "sequence", 4)
    assert at(graph, "start").attrs["value"].values == (0.5,)


def test_a_frozen_model_counts_its_constants_as_parameters(tmp_path):
    variables = [
        m.variable("x", (4,), axes=[m.BATCH]),
        m.variable("w", (3, 4), m.CONSTANT),
        m.variable("b", (3,), m.CONSTANT),
        m.variable("scale", (), m.CONSTANT),
    ]
    functions = [
        m.function("t", "Times", ["w", "x"], outputRank=1),
        m.function("p", "Plus", ["t_Output_0", "b"]),
        m.function("e", "ElementTimes", ["p_Output_0", "scale"]),
    ]
    summary = exporter.summary(m.save(tmp_path / "model", variables, functions))
    assert (summary.parameters, summary.macs) == (15, 12)


def nested(path, depth):
    functions = [m.function("f0", "Tanh", ["p0"])]
    functions += (
        m.block(f"f{n + 1}", "block", f"f{n}", {f"p{n}": f"p{n + 1}"}) for n in range(depth)
    )
    return m.save(path, [m.variable(f"p{depth}", (3,))], functions)


def test_blocks_nest_up_to_the_limit(tmp_path):
    graph = read(nested(tmp_path / "deep", 200))
    tanh = only(graph.outputs).inputs[0].producer
    assert tanh.scope == ("block",) * 200
    assert tanh.inputs == only(graph.inputs).outputs
    with pytest.raises(errors.LimitError):
        read(nested(tmp_path / "deeper", 201))


def test_an_unknown_op_has_an_unknown_shape(tmp_path):
    functions = [m.function("f", "Tanh", ["x"]) | {"op": 500}]
    with pytest.warns(errors.UnknownShapeWarning, match="'f'"):
        graph = read(m.save(tmp_path / "model", [m.variable("x", (3,))], functions))
    assert (at(graph, "f").op, at(graph, "f").outputs[0].shape) == ("unknown(500)", None)


CONVOLUTION = {"autoPadding": [False], "strides": (2, 3), "dilation": (2, 1)}
POOLING = {"autoPadding": [True, False], "poolingWindowShape": (2,), "strides": (2, 3)}


# Operands are in stored order, and results in Python's.
@pytest.mark.parametrize(
    ("op", "operands", "settings", "expected"),
    [
        ("Convolution", [(3, 2, 8), (11, 2)], CONVOLUTION | {"transpose": False}, (8, 4)),
        ("Convolution", [(2, 2, 3), (5, 3)], CONVOLUTION | {"transpose": True}, (2, 10)),
        ("Pooling", [(11, 4)], POOLING, (2, 6)),
        ("Plus", [(1, -3), (5,)], {}, (None, 5)),
        ("Reshape", [(4, 6)], {"newShape": (3, -1)}, (8, 3)),
        ("Slice", [(9, 2)], {"axis": m.axis(0), "beginIndex": -4, "endIndex": 0}, (2, 4)),
        ("Slice", [(-3,)], {"axis": m.axis(0), "beginIndex": -2, "endIndex": 0}, (None,)),
        ("Splice", [(4,), (4,)], {"axis": m.axis(1)}, (2, 4)),
    ],
)
def test_shape_rules(tmp_path, op, operands, settings, expected):
    variables = [m.variable(f"x{n}", shape) for n, shape in enumerate(operands)]
    function = m.function("f", op, [each["uid"] for each in variables], **settings)
    graph = read(m.save(tmp_path / "model", variables, [function]))
    assert at(graph, "f").outputs[0].shape == expected
