import numpy as np
import pytest
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.attr_value_pb2 import AttrValue
from tensorboard.util.tensor_util import make_ndarray

import exporter
from exporter.ir import DTypeAttr, GraphBuilder, Tensor
from tests.support.contract import by_name, drawable
from tests.support.samples import op


def written(attr, key="setting"):
    builder = GraphBuilder()
    op(builder, "Op", builder.input("x", "float32", ()), attrs={key: attr})
    return by_name(drawable(builder.graph))["Op"].attr


def test_ports_operand_order_and_control_inputs():
    builder = GraphBuilder()
    x = builder.input("x", "float16", ("batch", None, 4))
    halves = builder.node("Split", inputs=[x])
    first, second = halves.add_output("float16", ()), halves.add_output("int8", None)
    op(builder, "Sub", second, None, first, second).producer.control_inputs = (x.producer,)
    nodes = by_name(drawable(builder.graph))

    assert nodes["Sub"].input == ["Split:1", "Split", "Split:1", "^x"]
    assert nodes["Sub"].attr["omitted_inputs"].list.i == [1]
    scalar, unknown = nodes["Split"].attr["_output_shapes"].list.shape
    assert (scalar.unknown_rank, len(scalar.dim), unknown.unknown_rank) == (False, 0, True)
    assert nodes["Split"].attr["outputs"].list.s == [b"float16 scalar", b"int8 ?"]
    assert nodes["x"].op == "Placeholder"
    assert nodes["x"].attr["dtype"].type == types_pb2.DT_HALF
    dims = nodes["x"].attr["shape"].shape.dim
    assert [(dim.size, dim.name) for dim in dims] == [(-1, "batch"), (-1, ""), (4, "")]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int32", "int64", "uint8", "bool"])
def test_a_small_constant_holds_its_values(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    value = written(Tensor(dtype, (2, 3), tuple(array.ravel().tolist())))["setting"]
    np.testing.assert_array_equal(make_ndarray(value.tensor), array, strict=True)


@pytest.mark.parametrize(
    ("attr", "expected"),
    [
        (True, AttrValue(b=True)),
        (1, AttrValue(i=1)),
        (1.0, AttrValue(f=1.0)),
        (1 << 70, AttrValue(s=b"1180591620717411303424")),
        (-1e300, AttrValue(s=b"-1e+300")),
        (None, AttrValue(s=b"None")),
        ((3, 3), AttrValue(list={"i": [3, 3]})),
        ((1, None, (2, "a")), AttrValue(s=b"[1, None, [2, a]]")),
        (DTypeAttr("bfloat16"), AttrValue(type=types_pb2.DT_BFLOAT16)),
        (DTypeAttr("float32_ref"), AttrValue(type=types_pb2.DT_FLOAT_REF)),
        (DTypeAttr("unknown(77)"), AttrValue(s=b"unknown(77)")),
        (Tensor("float16", (2,), (0.5, 2.0)), AttrValue(s=b"float16 2 [0.5, 2.0]")),
    ],
)
def test_settings_keep_their_type_or_become_text(attr, expected):
    assert written(attr)["setting"] == expected


@pytest.mark.parametrize("attr", ["é" * 100_000, tuple(range(100_000))], ids=["text", "list"])
def test_long_settings_are_cut_but_stay_distinct(attr):
    value = written(attr)["setting"]
    assert value.ByteSize() < 1024
    assert value != written(attr[:-1] + attr[:1] * 2)["setting"]


def test_a_setting_does_not_replace_the_real_shape():
    attrs = written((-1, 3), key="shape")
    assert [dim.size for dim in attrs["shape"].shape.dim] == [2, 3]
    assert attrs["shape_"].list.i == [-1, 3]


@pytest.mark.parametrize(
    ("type", "shown"), [("ConstantOfShape", "constantOfShape"), ("TextSummary", "Textsummary")]
)
def test_only_real_constants_shrink_to_a_dot(type, shown):
    builder = GraphBuilder()
    op(builder, type)
    (node,) = drawable(builder.graph).node
    assert (node.op, node.attr["original_op"].s.decode()) == (shown, type)


def test_a_no_op_that_carries_data_stays_in_the_flow():
    builder = GraphBuilder()
    op(builder, "NoOp", builder.input("x"))
    assert drawable(builder.graph).node[1].op == "noOp"


def test_an_empty_graph_is_refused():
    with pytest.raises(exporter.ExportError, match="nothing to draw"):
        exporter.to_graph_def(exporter.Graph())
