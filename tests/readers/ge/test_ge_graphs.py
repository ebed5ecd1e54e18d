import struct

import pytest

import exporter
from exporter.errors import DamagedModelError, IncompleteGraphWarning, UnknownShapeWarning
from exporter.ir import BodyKind, Category, DTypeAttr, NodeKind, ShapeAttr, Tensor
from exporter.passes.inline import inline
from tests.support.ge_models import (
    BOOL,
    INT32,
    argument,
    attrs,
    convolution,
    desc,
    loop,
    model,
    op,
    results,
)
from tests.support.graphs import at, only, read, with_op


@pytest.fixture
def graph_of(tmp_path):
    def graph_of(message):
        (tmp_path / "model.air").write_bytes(message.SerializeToString())
        return read(tmp_path / "model.air")

    return graph_of


def sources(node):
    return [value and value.producer.path for value in node.inputs]


def test_ports_formats_and_control_edges(graph_of):
    graph = graph_of(convolution())
    conv = at(graph, "block/conv")
    assert sources(conv) == ["image", "block/const_1", None]
    assert conv.input_names == ("x", "filter", "bias")
    assert conv.category is Category.CONVOLUTION
    output = only(conv.outputs)
    assert (output.shape, output.layout, output.port_name) == ((1, 1, 6, 6, 16), "NC1HWC0", "y")
    assert conv.attrs["origin_shapes"] == (ShapeAttr((1, 8, 6, 6)),)
    assert conv.attrs["strides"] == (1, 1, 1, 1)
    assert "tvm_magic" not in conv.attrs
    assert at(graph, "block/mean").control_inputs == (only(graph.inputs),)
    assert sources(only(graph.outputs)) == ["block/mean"]


def test_what_the_compiler_added_joins_the_scope_around_it(graph_of):
    graph = graph_of(convolution())
    assert at(graph, "block/const_1").kind is NodeKind.PARAMETER
    assert at(graph, "block/axes").attrs["value"] == Tensor("int32", (2,), (2, 3))
    assert at(graph, "block/trans_1").original_name == "trans_1"


def test_a_converted_weight_stays_in_its_layer_although_gradients_read_it(graph_of):
    main = [
        op("fc/kernel", "Variable", [""], [desc(4, 4)]),
        op("dynamic_const_7", "Const", [], [desc(4)]),
        op("trans_Cast_1", "Cast", ["fc/kernel:0"], [desc(4, 4)]),
        op("gradients/MatMul", "MatMul", ["trans_Cast_1:0"], [desc(4, 4)]),
        op(
            "fc/MatMul",
            "MatMul",
            ["trans_Cast_1:0", "dynamic_const_7:0"],
            [desc(4, 4)],
            _input_name_key=["x", "bias"],
            _input_name_value=[0, 1],
        ),
    ]
    assert sources(at(graph_of(model(main)), "fc/MatMul")) == ["fc/Cast_1", "fc/bias"]


def test_a_fused_op_is_placed_by_its_parts(graph_of):
    parts = ["a/conv", "a/bias", "a/relu"]
    graph = graph_of(model([op("a/conva/relu", "Conv2D", _datadump_original_op_names=parts)]))
    assert at(graph, "a/conv_relu").attrs["fused"] == tuple(parts)


def test_unknown_codes_are_shown_by_number(graph_of):
    odd = desc(2, dtype=99, layout="", format_for_int=77)
    node = only(graph_of(model([op("x", "Cast", [], [odd], dst_type=3, SrcT=98)])).nodes)
    assert (node.outputs[0].dtype, node.outputs[0].layout) == ("unknown(99)", "unknown(77)")
    assert node.attrs == {"dst_type": DTypeAttr("int32"), "SrcT": DTypeAttr("unknown(98)")}


def test_compressed_attributes(graph_of):
    message = model([op("x", "Pool", **{"\0\2\2": 1, "\0\1": [2, 2]})])
    keys = ["window", *(f"unused_{index}" for index in range(127)), "mode"]
    holds_strings = {"list": {"b": [key == "mode" for key in keys]}}
    tables = attrs(
        attr_name_enum=keys, attr_value_enum=["avg", "max"], attrs_use_string_value=holds_strings
    )
    message.MergeFrom(type(message)(attr=tables))
    assert only(graph_of(message).nodes).attrs == {"mode": "max", "window": (2, 2)}


def test_a_loop_follows_declared_ports_not_the_order_of_ops(graph_of):
    graph = graph_of(loop())
    assert [body.kind for body in at(graph, "loop").bodies] == [BodyKind.CONDITION, BodyKind.BODY]
    flat = inline(graph)
    assert sources(at(flat, "loop/body/add")) == ["loop/p", "b"]
    assert sources(at(flat, "loop/p")) == ["a", "loop/body/add"]


def test_a_flag_is_not_a_port(graph_of):
    main = [op("x", "Data", [], [desc(4)]), op("call", "PartitionedCall", ["x:0"] * 2, [], ["f"])]
    graph = graph_of(model(main, f=[argument("a", {"b": True})]))
    assert only(only(at(graph, "call").bodies).bindings).operand == 0


def test_a_call_gives_way_to_its_subgraph(graph_of):
    main = [
        op("x", "Data", [], [desc(4)]),
        op("call", "PartitionedCall", ["x:0"], [desc(4), desc(4)], ["f"]),
        op("use", "Abs", ["call:1"], [desc(4)]),
    ]
    f = [argument("f/x", 0), op("f/neg", "Neg", ["f/x:0"], [desc(4)])]
    flat = inline(graph_of(model(main, f=[*f, results(("f/neg:0", 1), ("f/x:0", 0))])))
    assert sources(at(flat, "use")) == ["call/neg"]


def test_an_output_op_that_others_wait_for_stays(graph_of):
    main = [
        op("x", "Data", [], [desc(4)]),
        op("call", "PartitionedCall", ["x:0"], [desc(4)], ["f"]),
    ]
    f = [argument("x", 0), results(("x:0", 0)), op("send", "Send", ["out:-1"])]
    flat = inline(graph_of(model(main, f=f)))
    assert at(flat, "call/send").control_inputs == (only(with_op(flat, "NetOutput")),)


def test_subgraphs_that_cannot_be_joined_are_reported(graph_of):
    with pytest.warns(IncompleteGraphWarning, match="subgraphs of 'if' are not in the file"):
        graph_of(model([op("if", "If", subgraphs=["gone"])]))
    with pytest.warns(IncompleteGraphWarning, match="'stray', so they are drawn apart"):
        graph = graph_of(model([op("x", "NoOp")], stray=[argument("y", 0)]))
    assert at(graph, "stray/y").kind is NodeKind.OP


def integers(name, *values, shape=None):
    described = desc(*((len(values),) if shape is None else shape), dtype=INT32)
    data = struct.pack(f"<{len(values)}i", *values)
    return op(name, "Const", [], [described], value={"t": {"desc": described, "data": data}})


def test_shapes_before_inference_are_inferred_or_unknown_but_not_scalar(graph_of):
    main = [
        op("x", "Data", [], [desc(2, 4)]),
        op("relu", "Relu", ["x:0"], [desc()]),
        op("own", "QuantizedInnerProduct", ["relu:0"], [desc()]),
    ]
    with pytest.warns(UnknownShapeWarning, match="known for 'own'"):
        graph = graph_of(model(main))
    assert [node.outputs[0].shape for node in graph.nodes] == [(2, 4), (2, 4), None]
    assert at(graph, "own").work.uncounted == "what QuantizedInnerProduct computes is unknown"


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
def test_a_network_from_before_inference_gets_its_shapes_and_costs(graph_of, data_format):
    def image(batch, channels, space):
        is_last = data_format == "NHWC"
        return [batch, space, space, channels] if is_last else [batch, channels, space, space]

    window = {"strides": image(1, 1, 2), "data_format": data_format}
    main = [
        op("x", "Data", [], [desc(*image(2, 3, 9))]),
        op("filter", "Const", [], [desc(3, 3, 3, 8)]),
        op(
            "conv",
            "Conv2D",
            ["x:0", "filter:0"],
            [desc()],
            input_descs=[desc(layout=data_format), desc(layout="HWCN")],
            dilations=[1, 1, 1, 1],
            pads=[0, 2, 1, 1],
            **window,
        ),
        op("pool", "MaxPool", ["conv:0"], [desc()], ksize=image(1, 1, 2), padding="SAME", **window),
        integers("target", 0, -1),
        op("flat", "Reshape", ["pool:0", "target:0"], [desc()]),
        op("w", "Const", [], [desc(10, 72)]),
        op("fc", "MatMulV2", ["flat:0", "w:0"], [desc()], transpose_x1=0, transpose_x2=1),
        op("best", "ArgMaxD", ["fc:0"], [desc()], dimension=1, dtype=3),
    ]
    graph = graph_of(model(main))
    shapes = [list(at(graph, name).outputs[0].shape) for name in ("conv", "pool", "flat", "fc")]
    assert shapes == [image(2, 8, 5), image(2, 8, 3), [2, 72], [2, 10]]
    assert (at(graph, "best").outputs[0].dtype, at(graph, "best").outputs[0].shape) == (
        "int32",
        (2,),
    )
    summary = exporter.summary(graph)
    assert (summary.parameters, summary.macs) == (216 + 720, 2 * 25 * 216 + 2 * 720)


def test_nothing_is_inferred_from_the_axes_of_the_device(graph_of):
    main = [
        op("x", "Data", [], [desc(1, 2, 4, 4, 16, layout="NC1HWC0")]),
        op("sum", "ReduceSumD", ["x:0"], [desc(-2)], axes=[1], keep_dims=0),
    ]
    assert at(graph_of(model(main)), "sum").outputs[0].shape is None


def test_a_counted_loop_has_its_trips(graph_of):
    def counter(name):
        return op(name, "Data", [], [desc(dtype=INT32)], _parent_node_index=0)

    main = [
        integers("zero", 0, shape=()),
        op("loop", "While", ["zero:0"], [desc(dtype=INT32)], ["test", "step"]),
    ]
    less = op("less", "Less", ["i:0", "limit:0"], [desc(dtype=BOOL)])
    add = op("add", "Add", ["i:0", "two:0"], [desc(dtype=INT32)])
    test = [counter("i"), integers("limit", 7, shape=()), less, results(("less:0", 0))]
    step = [counter("i"), integers("two", 2, shape=()), add, results(("add:0", 0))]
    assert at(graph_of(model(main, test=test, step=step)), "loop").work.trips == "4"


def test_a_condition_sees_a_variable_that_the_body_only_writes(graph_of):
    main = [
        op("a", "Data", [], [desc(4)]),
        op("loop", "While", ["a:0", "a:0"], [desc(4), desc(4)], ["test", "step"]),
    ]
    test = [argument("p", 0), results(("p:0", 0))]
    step = [argument("q", 1), results(("q:0", 0), ("q:0", 1))]
    condition, _ = at(graph_of(model(main, test=test, step=step)), "loop").bodies
    assert only(condition.bindings).feedback == 0


def test_an_edge_from_a_name_that_two_ops_share_is_reported(graph_of):
    twin = op("x", "Data", [], [desc(4)])
    with pytest.warns(IncompleteGraphWarning, match="Several ops are named 'x'"):
        graph_of(model([twin, twin, op("y", "Abs", ["x:0"], [desc(4)])]))


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (model([op("y", "Abs", ["x:0"])]), "reads 'x:0', which is not in its graph"),
        (model([op("y", "Abs", ["y:999999999"])]), "has no output 999999999"),
        (model([op("a", "If", subgraphs=["f"])], f=[op("b", "If", subgraphs=["f"])]), "itself"),
    ],
)
def test_broken_graphs(graph_of, message, cause):
    with pytest.raises(DamagedModelError, match=cause):
        graph_of(message)
