import pickle

import pytest

import exporter
from exporter.errors import DamagedModelError, UnsupportedModelError, UsageError
from exporter.ir import Category, NodeKind
from exporter.passes.inline import inline
from tests.support.graphs import at, only, read, with_op
from tests.support.paddle_models import (
    block,
    dense,
    files,
    op,
    pir_op,
    pir_program,
    program,
    variable,
)

FILES = files()


@pytest.fixture
def saved(tmp_path):
    def saved(data, name="模型"):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / name

    return saved


def sources(node):
    return [value and value.producer.op for value in node.inputs]


def test_each_read_leads_to_the_last_write(saved):
    ops = [
        op("conv2d", {"Filter": "conv1_weights", "Input": "x"}, {"Output": "h"}),
        op("relu", {"X": "h"}, {"Out": "h"}),
        op("relu", {"X": "h"}, {"Out": "h"}),
    ]
    weight = variable("conv1_weights", 8, 3, 1, 1, persistable=True)
    graph = read(saved(program(block(ops, [weight, variable("h", -1, 8), variable("x", -1, 3)]))))
    conv, (first, second) = at(graph, "conv1/conv2d"), with_op(graph, "relu")
    assert (first.inputs, second.inputs) == (conv.outputs, first.outputs)
    assert conv.input_names == ("Input", "Filter")
    assert conv.category is Category.CONVOLUTION
    assert [each.kind for each in conv.producers()] == [NodeKind.INPUT, NodeKind.PARAMETER]
    assert at(graph, "conv1/weights").original_name == "conv1_weights"
    output = only(conv.outputs)
    assert (output.name, output.port_name, output.shape) == ("h", "Output", (None, 8))


def test_a_loop_carries_what_it_overwrites(saved):
    flat = inline(read(saved(FILES["model.pdmodel"])))
    assert sources(at(flat, "while/body/x")) == ["feed", "assign"]
    assert sources(only(with_op(flat, "mul"))) == ["LoopVariable", "Parameter"]
    assert sources(only(with_op(flat, "all"))) == ["assign"]
    assert sources(only(flat.outputs)) == ["while"]


def test_a_block_that_may_not_run_keeps_the_earlier_write(saved):
    main = [
        op("exp", {"X": "x"}, {"Out": "y"}),
        op("conditional_block", {"Cond": "c", "Input": "x"}, {"Out": "y"}, sub_block=1),
    ]
    flat = inline(read(saved(program(block(main), block([op("log", {"X": "x"}, {"Out": "y"})])))))
    assert sources(at(flat, "conditional_block")) == ["Placeholder", "exp", "log"]


def test_a_block_hides_an_outer_variable_of_the_same_name(saved):
    main = [
        op("exp", {"X": "x"}, {"Out": "y"}),
        op("conditional_block", {"Cond": "c"}, {}, sub_block=1),
        op("abs", {"X": "y"}, {"Out": "z"}),
    ]
    inner = block([op("log", {"X": "x"}, {"Out": "y"})], [variable("y")])
    assert sources(at(read(saved(program(block(main), inner))), "abs")) == ["exp"]


def test_a_block_of_gradients_reads_its_forward_block(saved):
    main = [
        op("conditional_block", {"Cond": "c"}, {}, sub_block=1),
        op("conditional_block_grad", {"Cond": "c"}, {}, sub_block=2, op_role=1),
    ]
    forward = block([op("exp", {"X": "x"}, {"Out": "y"})], [variable("y")])
    backward = block([op("exp_grad", {"Out": "y"}, {"X@GRAD": "x@GRAD"})], forward=1)
    graph = read(saved(program(block(main), forward, backward)))
    assert sources(only(with_op(graph, "exp_grad"))) == ["conditional_block"]
    assert [node.name for node in graph.inputs] == ["c", "x"]


def test_an_array_keeps_its_earlier_writes(saved):
    writes = [op("write_to_array", {"X": name}, {"Out": "array"}) for name in "ab"]
    array = {"name": "array", "type": {"kind": 13}}
    first, second = with_op(read(saved(program(block(writes, [array])))), "write_to_array")
    assert (first.inputs[1], second.inputs[1]) == (None, first.outputs[0])


@pytest.mark.parametrize(("version", "shape"), [(2_000_002, None), (2_005_000, ())])
def test_no_dimensions_is_a_scalar_only_since_paddle_has_scalars(saved, version, shape):
    data = program(block([op("mean", {"X": "x"}, {"Out": "y"})], [variable("y")]), version=version)
    assert at(read(saved(data)), "mean").outputs[0].shape == shape


def test_pir_lists_become_ports_and_branches_capture(saved):
    flat = inline(read(saved(FILES["model.json"])))
    split, matmul = at(flat, "Net/Split/split"), only(with_op(flat, "pd_op.matmul"))
    assert [value.shape for value in split.outputs] == [(None, 2), (None, 2)]
    assert matmul.inputs == [split.outputs[1], at(flat, "fc_0/w_0").outputs[0]]
    assert at(flat, "if").inputs[1:] == [split.outputs[0], matmul.outputs[0]]


def test_pir_reads_after_a_write_in_place(saved):
    branches = [[pir_op("1.exp_", [1], {5: dense(2)}), pir_op("2.yield", [], {})]]
    ops = [
        pir_op("1.data", [], {1: dense(2)}, name="x"),
        pir_op("1.relu_", [1], {2: dense(2)}),
        pir_op("1.any", [1], {3: dense()}),
        pir_op("1.if", [3], {}, branches),
        pir_op("1.abs", [2], {4: dense(2)}),
    ]
    flat = inline(read(saved(pir_program(ops))))
    assert sources(at(flat, "any")) == ["pd_op.relu_"]
    assert sources(at(flat, "if")) == ["pd_op.any", "pd_op.relu_", "pd_op.exp_"]
    assert sources(at(flat, "abs")) == ["pd_op.if"]


def test_startup_program(saved):
    fill = op("uniform_random", {}, {"Out": "fc_0.w_0"})
    startup = saved(program(block([fill], [variable("fc_0.w_0", 4, 4, persistable=True)])), "start")
    main = saved(FILES["model.pdmodel"])
    assert sources(at(read(main, startup=str(startup)), "fc_0/w_0")) == ["uniform_random"]
    with pytest.raises(UsageError, match="swapped"):
        read(startup, startup=main)
    with pytest.raises(UsageError, match="startup=PATH"):
        read(main, startup=True)


def test_directories(saved, tmp_path):
    saved("{}", "config.json")
    saved(FILES["model.pdmodel"], "model.pdmodel")
    assert with_op(read(tmp_path), "while")
    saved(FILES["model.json"], "model.json")
    assert with_op(read(tmp_path), "pd_op.if")
    saved(FILES["model.pdmodel"], "__model__")
    with pytest.raises(UsageError, match="'__model__'"):
        read(tmp_path)


def test_a_state_dict_is_named(saved):
    with pytest.raises(UnsupportedModelError, match="PaddlePaddle weights but no graph"):
        read(saved(pickle.dumps({"StructuredToParameterName@@": {}})))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (
            program(block([op("while", {}, {}, sub_block=0)])),
            "block 0 is missing, or is run by two",
        ),
        (pir_program([pir_op("1.abs", [7], {})]), "value 7 is read but never defined"),
        (pir_program([{"#": 1}]), "'#' is not text"),
    ],
    ids=["cycle", "undefined", "layout"],
)
def test_broken_programs(saved, data, cause):
    with pytest.raises(DamagedModelError, match=cause):
        read(saved(data))


def test_the_scales_of_quantisers_are_no_parameters(saved):
    ops = [
        op("dequantize_linear", {"X": "w", "Scale": "scale", "ZeroPoint": "zero"}, {"Y": "real"}),
        op("matmul_v2", {"X": "x", "Y": "real"}, {"Out": "y"}),
    ]
    stored = {"w": (4, 3), "scale": (3,), "zero": (3,)}
    variables = [variable(name, *dims, persistable=True) for name, dims in stored.items()]
    variables += (variable("x", 2, 4), variable("real", 4, 3), variable("y", 2, 3))
    summary = exporter.summary(saved(program(block(ops, variables))))
    assert (summary.parameters, summary.macs) == (12, 24)


def test_a_damaged_startup_program_is_named(saved):
    startup = saved(pir_program([{"#": 1}]), "startup.json")
    with pytest.raises(DamagedModelError, match=r"startup\.json"):
        read(saved(FILES["model.pdmodel"]), startup=startup)


@pytest.mark.parametrize("rows", [64, 32], ids=["int8", "int4"])
def test_a_weight_only_layer_counts_its_values_and_not_its_scales(saved, rows):
    def weight(id, name, *dims):
        return {"#": "p", "A": [0, 1, 1, name], "O": {"%": id, "TT": dense(*dims)}}

    ops = [
        weight(1, "fc.w_0", rows, 128),
        weight(2, "fc.scale", 64),
        pir_op("1.data", [], {3: dense(2, 128)}, name="x"),
        pir_op("1.weight_only_linear", [3, 1, 0, 2], {4: dense(2, 64)}),
    ]
    summary = exporter.summary(saved(pir_program(ops)))
    assert (summary.parameters, summary.macs) == (64 * 128, 2 * 64 * 128)
