"""Nodes, edges, attributes and initializers."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from exporter.errors import IncompleteGraphWarning, UnknownShapeWarning
from exporter.ir import Category, DTypeAttr, NodeKind, Tensor
from tests.support.graphs import only, read, with_op
from tests.support.onnx_models import parse, value


def test_an_omitted_operand_keeps_its_place():
    graph = read(parse("g (float[2] x, float top) => (y) { y = Clip (x, , top) }"))
    clip = only(with_op(graph, "Clip"))
    assert [each and each.name for each in clip.inputs] == ["x", None, "top"]
    assert clip.input_names == ("input", "min", "max")


def test_an_omitted_output_keeps_its_port():
    graph = read(
        parse("""g (float[5, 1, 3] x, float[1, 4, 3] w, float[1, 4, 4] r) => (last) {
            "", last = RNN <hidden_size = 4> (x, w, r) }""")
    )
    assert (value(graph, "last").port, value(graph, "last").shape) == (1, (1, 1, 4))


def test_attributes_are_plain_data():
    graph = read(
        parse("""g (float[2] x) => (float[2] y) {
            h = Cast <to = 10> (x)
            y = custom.Op <f = 0.1, sizes = [1, 2], mode = "é", t = int64[2] {3, 4}> (h) }""")
    )
    assert value(graph, "h").producer.attrs == {"to": DTypeAttr("float16")}
    assert value(graph, "y").producer.attrs == {
        "domain": "custom",
        "f": 0.1,
        "sizes": (1, 2),
        "mode": "é",
        "t": Tensor("int64", (2,), (3, 4)),
    }


@pytest.mark.parametrize(
    ("attribute", "tensor"),
    [
        ("value = float[2] {1.5, 2}", Tensor("float32", (2,), (1.5, 2))),
        ("value_int = 3", Tensor("int64", (), (3,))),
        ("value_floats = [0.5]", Tensor("float32", (1,), (0.5,))),
        ('value_strings = ["a", "b"]', Tensor("string", (2,), ("a", "b"))),
        (f"value_ints = {list(range(40))}", Tensor("int64", (40,))),
    ],
)
def test_a_constant_shows_its_value_in_any_form(attribute, tensor):
    node = value(read(parse(f"g () => (y) {{ y = Constant <{attribute}> () }}")), "y").producer
    assert (node.op, node.kind, node.attrs) == ("Constant", NodeKind.CONSTANT, {"value": tensor})


def test_initializers_are_weights_unless_they_are_settings():
    graph = read(
        parse("""g (float[1, 2] x, float[2] bias) => (y) <
            float[2] bias = {1, 2}, float half = {0.5}, int64[2] shape = {1, -1},
            float[2] scales = {1, 2}, int8[2] packed = {1, 2}, int32[2] packed_bias = {1, 2}
        > {
            w = DequantizeLinear (packed, half)
            b = DequantizeLinear (packed_bias, half)
            sum = Sum (x, bias, w, b)
            flat = Reshape (sum, shape)
            y = Resize (flat, , scales)
        }""")
    )
    names = {kind: [node.name for node in graph.nodes if node.kind is kind] for kind in NodeKind}
    assert names[NodeKind.INPUT] == ["x"]
    assert names[NodeKind.PARAMETER] == ["bias", "packed", "packed_bias"]
    assert names[NodeKind.CONSTANT] == ["half", "shape", "scales"]
    assert value(graph, "shape").producer.attrs["value"].values == (1, -1)
    assert value(graph, "bias").producer.attrs == {}


def test_a_sparse_initializer_has_its_dense_shape():
    model = parse("g (float[1, 30] x) => (y) { y = MatMul (x, w) }")
    stored = numpy_helper.from_array(np.ones(2, "f"), "w")
    indices = helper.make_tensor("", TensorProto.INT64, [2], [0, 9])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(stored, indices, [30, 7]))
    graph = read(model)
    assert value(graph, "w").producer.kind is NodeKind.PARAMETER
    assert (value(graph, "w").shape, value(graph, "y").shape) == ((30, 7), (1, 7))


@pytest.mark.parametrize(
    ("call", "category"),
    [
        ("Shape (x)", Category.SHAPE),
        ("Sum (x, x)", Category.ELEMENTWISE),
        ("ReduceSum (x)", Category.REDUCTION),
        ("com.microsoft.FusedMatMul (x, x)", Category.MATMUL),
    ],
)
def test_categories(call, category):
    graph = read(parse(f"g (float[2, 2] x) => (y) {{ y = {call} }}"))
    assert value(graph, "y").producer.category is category


def test_nodes_out_of_order_are_connected():
    graph = read(
        parse("""g (float[3] x, bool c) => (y) {
            y = If (c) <then_branch = t () => (a) { a = Neg (late) },
                        else_branch = e () => (b) { b = Abs (x) }>
            late = Relu (early)
            early = Exp (x) }""")
    )
    assert value(graph, "a").producer.inputs == [value(graph, "late")]
    assert value(graph, "y").shape == (3,)


def test_a_long_chain_in_reverse_needs_no_recursion():
    nodes = " ".join(f"v{index + 1} = Relu (v{index})" for index in reversed(range(3000)))
    assert value(read(parse(f"g (float[3] v0) => (v3000) {{ {nodes} }}")), "v3000").shape == (3,)


def test_a_value_that_nothing_defines_is_shown_and_reported():
    with pytest.warns(IncompleteGraphWarning, match="'ghost'"):
        graph = read(parse("g (float[3] x) => (y) { y = Add (x, ghost) }"))
    assert [each.producer.op for each in value(graph, "y").producer.inputs] == [
        "Placeholder",
        "Undefined",
    ]


def test_an_unknown_op_is_reported_and_what_follows_recovers():
    model = parse("""g (float[3] x, float[8, 3, 1, 1] w) => (y) {
        h = custom.Mystery (x)
        same = Softmax (h)
        y = Conv (same, w) }""")
    with pytest.warns(UnknownShapeWarning, match="for 'Mystery'\\."):
        graph = read(model)
    assert (value(graph, "same").dtype, value(graph, "same").shape) == (None, None)
    assert (value(graph, "y").dtype, value(graph, "y").shape) == ("float32", (None, 8, None, None))


@pytest.mark.parametrize(
    "call",
    [
        "Add (x, w)",
        "MaxPool <kernel_shape = [1], strides = [0]> (x)",
        "ConvTranspose (x, w)",
        "LayerNormalization <axis = 2147483648> (x, w)",
        "AffineGrid (x, long)",
        'Flatten <axis = "one"> (x)',
    ],
)
def test_an_op_that_cannot_be_right_gets_no_shape(call):
    inputs = "float[1, 2, 3] x, float[2, 2] w, int64[2147483648] long"
    with pytest.warns(UnknownShapeWarning):
        graph = read(parse(f"g ({inputs}) => (y) {{ y = {call} }}", opset=20))
    assert value(graph, "y").shape is None
