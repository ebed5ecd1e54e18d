"""What counts as a difference."""

from random import Random

import pytest

from exporter import diff
from exporter.ir import FunctionAttr, GraphBuilder, Tensor
from exporter.ir.attr_json import abridge
from tests.support.edits import counts, disguised, ops_of
from tests.support.graphs import only, with_op
from tests.support.samples import chain, op, while_loop


def details(before, after):
    result = diff(before, after)
    assert not result.added
    assert not result.removed
    return [str(detail) for edit in result.changed for detail in edit.details]


def subtraction(source, names="ab", swapped=False, through=None):
    builder = GraphBuilder()
    values = [getattr(builder, source)(name, "float32", (2, 3)) for name in names]
    if through:
        values = [op(builder, through, value) for value in values]
    builder.output("y", op(builder, "Sub", *(values[::-1] if swapped else values)))
    return builder.graph


@pytest.mark.parametrize("source", ["input", "parameter"])
def test_swapped_operands_are_a_change(source):
    assert details(subtraction(source), subtraction(source, swapped=True)) == [
        "input 0: a -> b",
        "input 1: b -> a",
    ]
    before, after = (subtraction(source, swapped=each, through="Relu") for each in (False, True))
    assert only(diff(before, after).changed).op == "Sub"


def test_renamed_inputs_are_known_by_position():
    assert not diff(subtraction("input"), subtraction("input", "pq"))
    assert counts(diff(subtraction("input"), subtraction("input", "pq", swapped=True))) == (0, 0, 1)


def test_the_inputs_of_a_tensorflow_graph_have_no_position():
    before, after = subtraction("input"), subtraction("input", "pq", swapped=True)
    before.native = after.native = True
    assert not diff(before, after)


def test_swapped_outputs_are_a_change():
    def graph(*ops):
        builder = GraphBuilder()
        x = builder.input("x")
        for name, type in zip("ab", ops, strict=True):
            builder.output(name, op(builder, type, x))
        return builder.graph

    assert counts(diff(graph("Min", "Max"), graph("Max", "Min"))) == (0, 0, 2)


def with_attrs(**attrs):
    graph = chain(1)
    ops_of(graph)[0].attrs = attrs
    return graph


def test_where_a_node_came_from_is_no_difference():
    after = with_attrs(b=2, a=float("nan"), module="Renamed")
    node = ops_of(after)[0]
    node.source, node.step, node.device, node.outputs[0].name = "a.py:1", "step", "cuda", "v"
    assert not diff(with_attrs(a=float("nan"), b=2, module="Block"), after)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (1, True),
        (1, "1"),
        (1e-5, 1e-6),
        (b"a", "a"),
        (FunctionAttr("f"), FunctionAttr("g")),
        (tuple(range(5000)), (*range(4999), 0)),
    ],
    ids=range(6),
)
def test_settings_that_differ_look_different(old, new):
    detail = only(only(diff(with_attrs(a=old), with_attrs(a=new)).changed).details)
    assert detail.before != detail.after
    assert len(str(detail)) < 500


@pytest.mark.parametrize(("source", "differs"), [("parameter", False), ("constant", True)])
def test_values_count_for_constants_but_not_for_weights(source, differs):
    def graph(number):
        builder, tensor = GraphBuilder(), Tensor("float32", (1,), (number,))
        if source == "constant":
            value = builder.constant("c", tensor)
        else:
            value = builder.parameter("w", "float32", (1,))
            value.producer.attrs["value"] = tensor
        builder.output("y", value)
        return builder.graph

    assert bool(diff(graph(1.0), graph(2.0))) == differs


def test_an_operand_in_another_role_is_a_change():
    before, after = chain(1, "clamp"), chain(1, "clamp")
    ops_of(before)[0].input_names, ops_of(after)[0].input_names = ("min",), ("max",)
    assert details(before, after) == ["operands: min -> max"]


def test_a_layers_generated_name_in_a_role_is_no_difference():
    before, after = chain(1), chain(1)
    ops_of(before)[0].input_names = ("lstm.kernel",)
    ops_of(after)[0].input_names = ("lstm_1.kernel",)
    assert not diff(before, after)


def test_symbols_may_be_renamed_but_not_swapped_or_fixed():
    def graph(*shape):
        builder = GraphBuilder()
        builder.output("y", builder.input("x", "float32", shape))
        return builder.graph

    assert not diff(graph("batch", "time"), graph("N", "T"))
    assert diff(graph("batch", "time"), graph("time", "batch"))
    assert details(graph("batch", 3), graph(1, 3)) == ["shape: [batch, 3] -> 1x3"]


def test_what_only_one_reading_worked_out_is_no_change():
    def graph(format, shape, kind):
        builder = GraphBuilder()
        mean = getattr(builder, kind)("mean", "float32", (3,))
        mean.producer.op = "VariableV2"
        builder.output("y", builder.node("Neg", "neg", (), [mean]).add_output("float32", shape))
        builder.graph.format = format
        return builder.graph

    old, new = graph("tensorflow", None, "parameter"), graph("tensorflow", (3,), "buffer")
    assert not diff(old, new)
    assert not diff(new, old)
    assert old.nodes[1].outputs[0].shape is None
    assert diff(graph("pytorch", (3,), "parameter"), graph("pytorch", (3,), "buffer"))


def test_a_long_setting_is_abridged_as_in_earlier_logs():
    assert abridge((0.10000000149011612,) * 200).startswith("[0.10000000149011612, ")


def test_bodies_are_compared():
    assert not diff(while_loop(), while_loop())
    after = while_loop()
    only(with_op(after, "Add")).op = "Mul"
    assert only(diff(while_loop(), after).changed).path == "loop/body/Mul"


def test_a_control_edge_is_wiring():
    before, after = chain(3), chain(3)
    first, _, last = ops_of(after)
    last.control_inputs = (first,)
    assert details(before, after) == ["control inputs: (none) -> Relu#1"]
    assert diff(disguised(after, Random(0)), before)
