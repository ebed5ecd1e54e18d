import pytest

import exporter
from exporter.errors import StrictError, UsageError
from exporter.ir import Binding, Body, BodyKind, Category, GraphBuilder, Work
from tests.support.costs import figures, macs, reasons
from tests.support.onnx_models import parse

PRODUCT = Work("out0 * in0[-1]")


def product(builder, x, weight, scope=()):
    node = builder.node("mm", "", scope, [x, weight], category=Category.MATMUL)
    node.work = PRODUCT
    return node.add_output("float32", (*x.shape[:-1], weight.shape[-1]))


def with_first_axis(dim):
    builder = GraphBuilder()
    x, weight = builder.input("x", "float32", (dim, 2)), builder.parameter("w", "float32", (2, 1))
    builder.output("y", product(builder, x, weight))
    return builder.graph


@pytest.mark.parametrize(
    ("dim", "size"),
    [
        ("a*b", 12),
        ("2*a + 1", 7),
        ("min(a*b, 512)", 12),
        ("floordiv(b + 1, 2)", 2),
        ("Max(1, a - b)", 1),
        ("a^2 + -1", 8),
    ],
)
def test_dimensions_are_arithmetic(dim, size):
    sizes = {name: n for name, n in {"a": 3, "b": 4}.items() if name in dim.replace("Max", "")}
    assert macs(with_first_axis(dim), dims=sizes) == 2 * size


@pytest.mark.parametrize("name", ["input.1", "batch size", "größe", "len(x)", "1st"])
def test_any_text_can_name_a_dimension(name):
    assert macs(with_first_axis(name), dims={name: 5}) == 10


@pytest.mark.parametrize("dim", ["9**9**9", "exit(1)", "(" * 5000, "1//0", "-" * 9000 + "1", "0-1"])
def test_a_dimension_that_is_no_size_is_left_out(dim):
    assert figures(with_first_axis(dim))["incomplete"] == ["macs", "activation_bytes"]


def test_only_the_batch_has_a_default():
    for dim in (None, "batch", "batch_size", "N"):
        assert figures(with_first_axis(dim))["dims"] == {dim or "batch": 1}
    with pytest.warns(exporter.ExportWarning, match="leave out 'mm'.*--dim seq=N"):
        assert "Multiply-accumulates: unknown" in str(exporter.summary(with_first_axis("seq")))
    with pytest.raises(StrictError):
        exporter.summary(with_first_axis("seq"), strict=True)


@pytest.mark.parametrize(
    ("dim", "arguments", "message"),
    [
        ("n", {"dims": {"batch": 8}}, "no dimension 'batch'. Its dimensions are: n"),
        (4, {"dims": {"batch": 8}}, "It names none"),
        ("n", {"dims": {"n": -1}}, "whole number"),
        ("n", {"dims": {"n": "8"}}, "whole number"),
        ("n", {"dims": [8]}, "mapping"),
        ("n", {"depth": -1}, "depth"),
    ],
)
def test_wrong_arguments(dim, arguments, message):
    with pytest.raises(UsageError, match=message):
        exporter.summary(with_first_axis(dim), **arguments)


@pytest.mark.parametrize(
    ("steps", "rows"),
    [
        ("h = Relu (x)", 6),
        ("h = Reshape (x, rows)", 6),
        ("h = Concat <axis = 0> (x, x)", 12),
        ("h = Slice (x, one, end, one)", 5),
        ("t = Transpose <perm = [1, 0, 2]> (x) h = Softmax (t)", 6),
        ("h = Slice (x, one, end, zero)", 6 * 7 / 8),
        ("h = MaxPool <kernel_shape = [1]> (x)", 6),
        ("h = Slice (x, ones, ends, both)", 5 * 7 / 8),
        ("at = NonZero (x) pairs = Transpose (at) h = Gather (w, pairs)", None),
    ],
)
def test_an_unnamed_batch_is_followed_only_where_its_size_is_certain(steps, rows):
    model = parse(f"""net (float[?, 6, 4] x, float[4, 4] w) => (y) <
        int64[2] rows = {{-1, 4}}, int64[1] zero = {{0}}, int64[1] one = {{1}},
        int64[1] end = {{9}},
        int64[2] ones = {{1, 1}}, int64[2] ends = {{9, 9}}, int64[2] both = {{0, 1}}
    > {{ {steps} y = MatMul (h, w) }}""")
    found = figures(model, dims={"batch": 8})
    assert found["macs"] == 8 * (rows or 0) * 16
    assert bool(reasons(found)) == (rows is None)


def test_a_generated_name_on_the_first_axis_is_the_batch():
    graph = with_first_axis("s31")
    assert figures(graph)["dims"] == {"batch": 1}
    assert "taken to be the batch" in str(exporter.summary(graph))
    assert macs(graph, dims={"batch": 8}) == macs(graph, dims={"s31": 8}) == 8 * 2


def test_the_batch_is_followed_in_any_order_of_nodes():
    graph = with_first_axis(None)
    builder = GraphBuilder()
    builder.graph = graph
    product(builder, graph.outputs[0].inputs[0], builder.parameter("v", "float32", (1, 7)))
    graph.nodes.reverse()
    assert macs(graph, dims={"batch": 3}) == 3 * (2 + 7)


def layer():
    builder = GraphBuilder("layer")
    x, weight = builder.input("x", "float32", (1, 4)), builder.parameter("w", "float16", (4, 4))
    builder.output("y", product(builder, x, weight))
    return builder.graph


def holding(*uses):
    """Return a graph with a chain of holders, each given as its kind, body and trip count."""
    builder = GraphBuilder()
    x = builder.input("x", "float32", (1, 4))
    for kind, body, trips in uses:
        node = builder.node("run", inputs=[x])
        node.bodies, node.work = (Body(kind, body, (Binding(0),)),), Work(trips=trips)
        x = node.add_output("float32", (1, 4))
    builder.output("y", x)
    return builder.graph


def test_a_shared_body_works_each_time_and_has_its_weights_once():
    body = layer()
    inner = holding((BodyKind.BODY, body, "5"))
    found = figures(holding((BodyKind.CALL, body, None), (BodyKind.BODY, inner, "3")))
    assert (found["macs"], found["parameters"], found["weight_bytes"]) == (16 * 16, 16, 32)
    assert [row["macs"] for row in found["scopes"] if row["macs"]] == [16, 15 * 16]


def test_a_recursion_is_left_out():
    graph = layer()
    builder = GraphBuilder()
    builder.graph = graph
    again = builder.node("again", inputs=graph.inputs[0].outputs)
    again.bodies = (Body(BodyKind.CALL, graph, (Binding(0),)),)
    found = figures(graph)
    assert (found["macs"], reasons(found)) == (16, ["the depth of a recursion is unknown"])


def test_a_product_that_no_reader_described_is_not_zero():
    graph = layer()
    graph.nodes[2].work = None
    assert reasons(figures(graph)) == ["mm has no formula"]


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("bfloat16", 10), ("int4", 3), ("bool", 5), ("complex64", 40), ("float8_e4m3fn", 5)],
)
def test_bytes_follow_the_dtype(dtype, size):
    builder = GraphBuilder()
    builder.parameter("w", dtype, (5,))
    builder.parameter("words", "string", (5,))
    found = figures(builder.graph)
    assert (found["weight_bytes"], found["incomplete"]) == (size, ["weight_bytes"])
