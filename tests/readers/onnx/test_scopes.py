"""Scopes from names, from metadata and from weights."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from exporter.ir import NodeKind
from exporter.passes.inline import inline
from tests.support.graphs import at, read, with_op
from tests.support.needs import require
from tests.support.onnx_models import parse, value, wrong_values


def chain(*steps):
    """Make a model from steps of an op type, a node's name and the names of its weights."""
    model = parse("g (float[4, 4] v0) => () {}")
    for index, (op, name, *weights) in enumerate(steps):
        node = helper.make_node(op, [f"v{index}", *weights], [f"v{index + 1}"], name)
        model.graph.node.append(node)
    for name in dict.fromkeys(weight for step in steps for weight in step[2:]):
        model.graph.initializer.append(numpy_helper.from_array(np.ones((4, 4), "f"), name))
    return model


def paths(graph, kind):
    return [node.path for node in graph.nodes if node.kind is kind]


def test_weights_sit_in_the_scope_of_their_layer():
    graph = read(
        chain(
            ("MatMul", "/encoder/layer.0/query/MatMul", "onnx::MatMul_7"),
            ("Add", "/encoder/layer.0/query/Add", "encoder.layer.0.query.bias"),
            ("Mul", "/encoder/layer.0/Mul", "encoder.layer.0.gate.weight"),
            ("MatMul", "/early/MatMul", "head.weight"),
            ("MatMul", "/head/MatMul", "head.weight"),
        )
    )
    assert paths(graph, NodeKind.PARAMETER) == [
        "encoder/layer.0/query/onnx::MatMul_7",
        "encoder/layer.0/query/bias",
        "encoder/layer.0/gate.weight",
        "head/weight",
    ]
    assert at(graph, "head/weight").original_name == "head.weight"
    assert at(graph, "head/MatMul").original_name == "/head/MatMul"


def test_tensorflow_names_and_the_nodes_that_converters_add():
    graph = read(
        chain(
            ("MatMul", "StatefulPartitionedCall/net/a/MatMul", "net/a/MatMul/ReadVariableOp:0"),
            ("Transpose", "Transpose__12"),
            ("Relu", "net/b/Relu;net/b/BiasAdd"),
            ("Neg", "net/c/Neg/GeluFusion/"),
        )
    )
    expected = ["net/a/MatMul", "net/Transpose__12", "net/b/Relu", "net/c/Neg"]
    assert paths(graph, NodeKind.OP) == expected
    assert value(graph, "net/a/MatMul/ReadVariableOp:0").producer.scope == ("net", "a")


@pytest.mark.parametrize("name", ["/net/a;b/Relu", "net/a;b/Relu"])
def test_a_semicolon_in_a_name_is_kept(name):
    assert paths(read(chain(("Relu", name))), NodeKind.OP) == ["net/a;b/Relu"]


def test_without_names_the_weights_give_the_scopes():
    graph = read(
        chain(
            ("MatMul", "MatMul_0", "412"),
            ("Add", "Add_1", "block.0.bias"),
            ("Relu", ""),
            ("Gemm", "Gemm_3", "block.2.weight"),
            ("Softmax", "Softmax_4"),
        )
    )
    expected = ["block/0/MatMul_0", "block/0/Add_1", "block/Relu", "block/2/Gemm_3", "Softmax_4"]
    assert paths(graph, NodeKind.OP) == expected
    assert paths(graph, NodeKind.PARAMETER) == ["block/0/412", "block/0/bias", "block/2/weight"]
    assert at(graph, "Softmax_4").original_name is None


def test_a_body_does_not_repeat_the_scope_of_its_holder():
    graph = read(
        parse("""g (float[2] x, bool c) => (y) { ["/net/block/If"] y = If (c) <
            then_branch = t () => (a) { ["/net/block/act/Relu"] a = Relu (x) },
            else_branch = e () => (b) { ["/net/block/Neg"] b = Neg (x) }> }""")
    )
    opened = inline(graph)
    assert value(opened, "a").producer.path == "net/block/If/then/act/Relu"
    assert at(opened, "net/block/If/else/Neg").original_name == "/net/block/Neg"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch = require("torch")
    nn = torch.nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.act, self.second = nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8)

        def forward(self, x):
            return self.act(self.second(self.act(self.first(x))))

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList([Block(), Block()])

        def forward(self, x):
            for block in self.blocks:
                x = x + block(x)
            return x.view(x.shape[0], -1)

    def export(**settings):
        path = tmp_path_factory.mktemp("torch") / "net.onnx"
        if settings.get("dynamo"):
            require("onnxscript")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(Net().eval(), (torch.ones(2, 3, 8),), path, **settings)
        return onnx.load(path)

    return export


@pytest.mark.parametrize(
    ("settings", "block"),
    [
        ({"dynamo": False, "dynamic_axes": {"x": {0: "batch"}}}, ("blocks.1",)),
        ({"dynamo": True, "dynamic_shapes": ({0: "batch"},)}, ("blocks", "1")),
    ],
    ids=["torchscript", "dynamo"],
)
def test_pytorch_exports_show_the_users_modules(exported, settings, block):
    model = exported(input_names=["x"], **settings)
    graph = read(model)
    assert [node.scope for node in with_op(graph, "Relu")[2:]] == [
        (*block, "act"),
        (*block, "act_call2" if settings["dynamo"] else "act_1"),
    ]
    product = with_op(graph, "MatMul")[-1]
    assert product.scope == product.inputs[1].producer.scope == (*block, "second")
    assert at(graph, "/".join((*block, "second", "bias"))).kind is NodeKind.PARAMETER
    assert (product.source or "").startswith(__file__) == settings["dynamo"]
    assert graph.outputs[0].inputs[0].shape == ("batch", 24)
    assert wrong_values(graph, model, {"x": np.ones((5, 3, 8), "f")}, batch=5) == []


def test_calls_that_follow_one_another_are_told_apart(tmp_path):
    torch = require("torch")
    nn = torch.nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.act, self.fc = nn.Tanh(), nn.Linear(4, 4)

        def forward(self, x):
            return self.fc(self.act(self.fc(x)))

    class Cube(nn.Module):
        def forward(self, x):
            return x * x * x

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.block, self.act, self.cube = Block(), nn.Sigmoid(), Cube()

        def forward(self, x):
            for _ in range(2):
                x = self.block(x)
            return self.cube(self.act(self.act(x)))

    require("onnxscript")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(Net().eval(), (torch.ones(2, 4),), tmp_path / "a.onnx", dynamo=True)
    scopes = ["/".join(n.scope) for n in read(tmp_path / "a.onnx").nodes if n.kind is NodeKind.OP]
    inside = [f"{a}/{b}" for a in ("block", "block_call2") for b in ("fc", "act", "fc_call2")]
    assert scopes == [*inside, "act", "act_call2", "cube", "cube"]
