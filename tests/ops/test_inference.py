import pytest

from exporter import ops
from exporter.errors import UnknownShapeWarning, UsageError
from exporter.ir import BodyKind, GraphBuilder, NodeKind, Tensor, validate
from exporter.ops import Role, attr, infer_types, mark_constant_weights, operand, stored_roles
from exporter.readers.toolkit import Request, infer_shapes
from tests.support.costs import figures, macs, reasons

TABLE = ops.OpTable(
    {
        "conv": ops.Convolution(ops.Window(3, 2, 1), filters=attr("filters"), groups=2),
        "dense": ops.Linear(attr("units")),
        "relu": ops.Activation(),
        "shape": ops.ShapeOf(),
        "gather": ops.Gather(0),
        "concat": ops.Concat(0),
        "reshape": ops.Reshape(operand(1)),
        "tail": ops.Slice(1, ops.END, axes=0),
        "cast": ops.Cast(dtype=attr("to")),
        "dequantize": ops.Quantization(dtype="float32"),
        "norm": ops.Normalization(1, statistics=[2]),
        "mul": ops.Elementwise("multiply"),
        "div": ops.Elementwise("divide"),
        "add": ops.Elementwise("add"),
        "floor": ops.Elementwise("floor"),
        "less": ops.Comparison("less"),
        "fill": ops.Fill(operand(0), dtype="float32"),
        "if": ops.Branch(),
        "while": ops.Loop(),
    }
)


class Net(GraphBuilder):
    def __call__(self, op, *inputs, **attrs):
        return self.node(op, inputs=inputs, attrs=attrs).add_output()

    def weight(self):
        return self.parameter("w", "float32", None)

    def numbers(self, *values, dtype="int64"):
        return self.constant("c", Tensor(dtype, (len(values),), values))

    def done(self, *results):
        for each in results:
            self.output("y", each)
        return self.graph

    def inferred(self):
        infer_types(self.graph, TABLE)
        TABLE.add_work(self.graph)
        validate(self.graph)
        return self.graph


def test_weights_take_their_shapes_from_the_data_and_the_settings():
    net = Net()
    kernel, bias = net.weight(), net.weight()
    y = net("conv", net.input("x", "float32", (1, 4, "h", 8)), kernel, bias, filters=6)
    assert macs(net.inferred(), dims={"h": 10}) == 6 * 5 * 4 * 2 * 9
    assert (kernel.shape, bias.shape, y.shape) == ((6, 2, 3, 3), (6,), (1, 6, "(h + 1)//2", 4))


def test_a_stated_shape_wins():
    net = Net()
    y = net("relu", net.input("x", "float32", (2, 3)))
    y.shape = (None, 4)
    net.inferred()
    assert (y.dtype, y.shape) == ("float32", (2, 4))


def test_an_unlisted_op_has_no_shape_and_no_cost():
    net = Net()
    y = net("QuantizedInnerProduct", net.input("x", "float32", (2, 3)))
    net("relu", y)
    infer_types(net.graph, TABLE)
    assert y.shape is None
    assert reasons(figures(net.inferred())) == ["what QuantizedInnerProduct computes is unknown"]


def test_arithmetic_on_shapes_is_followed():
    net = Net()
    x = net.input("x", "float32", ("batch", None, 8))
    shape = net("shape", x)
    rows = net("reshape", x, net("concat", net("gather", shape, net.numbers(1)), net.numbers(-1)))
    batch = net("cast", net("gather", shape, net.numbers(0)), to="float32")
    half = net("floor", net("mul", batch, net.numbers(0.5, dtype="float32")))
    filled = net("fill", net("cast", half, to="int64"))
    net.inferred()
    assert (rows.shape, filled.shape) == ((None, "8*batch"), ("batch//2",))


def test_an_unnamed_batch_is_followed_by_the_rules():
    net = Net()
    x = net.input("x", "float32", (None, 4))
    net("dense", net("tail", net("concat", x, net("relu", x))), net.weight(), units=3)
    assert macs(net.inferred(), dims={"batch": 8}) == 15 * 4 * 3


def step(op):
    body = Net()
    x = body.input("x")
    return body.done(body(op, x, x) if op == "concat" else body(op, x))


@pytest.mark.parametrize(("op", "shape"), [("relu", (2, 3)), ("concat", (None, 3))])
def test_a_loop_variable_has_the_shape_that_holds_in_every_trip(op, shape):
    net, body = Net(), step(op)
    y = net("while", net.input("x", "float32", (2, 3)))
    net.loop(y.producer, body)
    net.inferred()
    assert y.shape == body.inputs[0].outputs[0].shape == shape


def test_branches_and_shared_functions_keep_only_what_their_uses_agree_on():
    net, shared = Net(), step("relu")
    x = net.input("x", "float32", (2, 3))
    chosen = net("if", x)
    net.branch(chosen.producer, BodyKind.TRUE, shared)
    net.branch(chosen.producer, BodyKind.FALSE, step("concat"))
    called = net("f", net("tail", x))
    net.call(called.producer, shared)
    net.inferred()
    assert (chosen.shape, called.shape) == ((None, 3), (1, 3))
    assert shared.inputs[0].outputs[0].shape == (None, 3)


def test_a_counter_gives_the_trips():
    body, test, net = Net(), Net(), Net()
    count, x = body.input("i"), body.input("x")
    body.done(body("add", count, body.numbers(2)), body("dense", x, body.weight(), units=4))
    count, _ = test.input("i"), test.input("x")
    test.done(test("less", count, test.numbers(9)))
    holder = net("while", net.numbers(0), net.input("x", "float32", (1, 4))).producer
    net.loop(holder, body.graph, condition=test.graph)
    assert macs(net.inferred()) == 5 * 16


def test_roles_tell_weights_from_scales_and_statistics():
    net = Net()
    stored = [
        net.constant("c", Tensor(dtype, shape))
        for dtype, shape in [("int8", (3, 4)), *[("float32", (3,))] * 3]
    ]
    weight, scale, gain, mean = stored
    x = net.input("x", "float32", (1, 4))
    net("norm", net("dense", x, net("dequantize", weight, scale), units=3), gain, mean)
    mark_constant_weights(net.inferred(), TABLE)
    kinds = [each.producer.work and each.producer.work.stores for each in stored]
    assert kinds == [NodeKind.PARAMETER, None, NodeKind.PARAMETER, NodeKind.BUFFER]


@pytest.mark.parametrize(
    ("stored", "scaling", "is_looked_up"),
    [("int8", "mul", False), ("float8_e4m3fn", "div", False), ("int8", "mul", True)],
)
def test_a_dequantisation_that_is_spelled_out_has_no_learned_scale(stored, scaling, is_looked_up):
    net = Net()
    weight, scale, gain = (
        net.constant("c", Tensor(dtype, shape))
        for dtype, shape in [(stored, (3, 4)), ("float32", (4,)), ("float32", (4,))]
    )
    rows = net("gather", weight, net.input("ids", "int64", (2,))) if is_looked_up else weight
    graph = net.done(net("mul", net(scaling, net("cast", rows, to="float32"), scale), gain))
    infer_types(graph, TABLE)
    mark_constant_weights(graph, TABLE)
    assert [bool(each.producer.work) for each in (weight, scale, gain)] == [True, False, True]


def test_roles_are_seen_through_a_call():
    inner = Net()
    body = inner.done(inner("dequantize", inner.input("x"), inner.input("scale")))
    net = Net()
    scale = net.numbers(0.5, 2.0, dtype="float32")
    result = net("f", net.input("x"), scale)
    net.call(result.producer, body)
    assert stored_roles(net.done(result), TABLE)[scale.producer] == {Role.SETTING}


def sized(declared, stated=None, **given):
    net, caught = Net(), []
    y = net("relu", net.input("x", None, declared))
    y.shape = stated
    infer_shapes(net.graph, TABLE, Request(warn=caught.append, **given))
    return y.shape, [type(each) for each in caught]


def test_the_user_gives_sizes_to_a_file():
    assert sized(None) == (None, [UnknownShapeWarning])
    assert sized(None, inputs=(2, 3)) == sized((1, 3), inputs={"x": [2, 3]}) == ((2, 3), [])
    assert sized(("n", 3), ("2*n", 3), kwargs={"x": (2, 3)}) == ((4, 3), [])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"z": (1, 3)}, "no input 'z'. Its inputs are 'x'"),
        (((1, 3), (1, 3)), "does not take 2 inputs"),
        ((2, 3), "fixes 'x' as 1x3"),
        ("wide", "an array or a shape"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(inputs, message):
    with pytest.raises(UsageError, match=message):
        sized((1, 3), (1, 3), inputs=inputs)
