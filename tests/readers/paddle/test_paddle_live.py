import random
import sys
from collections import Counter

import numpy as np
import pytest

from exporter.errors import (
    MissingDependencyError,
    MissingInputsError,
    ModelRunError,
    UnsupportedModelError,
    UsageError,
)
from exporter.ir import NodeKind
from exporter.ir.tensors import element_count
from exporter.passes.inline import inline
from exporter.readers.toolkit.calls import InputSpec
from tests.support.graphs import ancestors, at, only, read, with_op
from tests.support.hiding import declared, hide_each_name
from tests.support.needs import require

paddle = require("paddle")
nn = paddle.nn

pytestmark = pytest.mark.filterwarnings("ignore:When training, we now always track")


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Dropout())
        self.heads = nn.LayerList([nn.Linear(2, 2), nn.Linear(2, 2)])
        self.unused = nn.Linear(3, 3)
        self.register_buffer("seen", paddle.zeros([1]))
        self.history = []

    def forward(self, x, scale=1.0):
        self.seen = self.seen + random.random() + np.random.rand()
        self.last = x
        left, right = paddle.split(self.body(x), 2, axis=1)
        self.history.append(left)
        if left.mean() > 0:
            left = self.heads[0](left)
        return {"joined": paddle.concat([right, left]) * scale, "head": self.heads[1](right)}


@pytest.fixture
def static_mode():
    paddle.enable_static()
    yield
    paddle.disable_static()


def training_programs():
    startup, main = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup):
        x = paddle.static.data("x", [None, 4])
        loss = paddle.mean(nn.Linear(4, 3)(x))
        paddle.optimizer.SGD(0.1).minimize(loss)
    return startup, main


def check_training(graph):
    weight = only(n for n in graph.nodes if n.kind is NodeKind.PARAMETER and n.name == "w_0")
    assert "uniform" in only(weight.producers()).op
    updates = [node for node in graph.nodes if "sgd" in node.op]
    assert [node.attrs["op_role"] for node in updates] == ["optimizer"] * 2
    update = only(node for node in updates if node.inputs[0].producer is weight)
    roles = {node.attrs.get("op_role") for node in ancestors(update)}
    assert {"startup", "forward", "backward"} <= roles
    assert only(graph.inputs).outputs[0].shape == (None, 4)


def test_pir_programs(static_mode):
    startup, main = training_programs()
    check_training(read((startup, main)))
    graph = read(main, startup=startup)
    check_training(graph)
    assert only(with_op(graph, "pd_op.matmul")).input_names == ("x", "y")


def test_legacy_programs(static_mode):
    with paddle.pir_utils.OldIrGuard():
        programs = training_programs()
    graph = read(programs)
    check_training(graph)
    assert only(with_op(graph, "matmul_v2")).input_names == ("X", "Y")


def test_a_loop_and_its_gradient(static_mode):
    main = paddle.static.Program()
    with paddle.static.program_guard(main, paddle.static.Program()):
        x, layer = paddle.static.data("x", [2, 4]), nn.Linear(4, 4)
        x.stop_gradient = False
        start = [paddle.zeros([1]), x]
        _, y = paddle.static.nn.while_loop(
            lambda i, x: i < 3, lambda i, x: (i + 1, layer(x)), start
        )
        paddle.optimizer.SGD(0.1).minimize(y.mean())
    graph = read(main)
    assert [node.attrs["op_role"] for node in with_op(graph, "pd_op.while")] == [
        "forward",
        "backward",
    ]
    flat = inline(graph)
    carried = only(with_op(flat, "pd_op.matmul")).inputs[0].producer
    assert [each.op for each in carried.producers()] == ["pd_op.data", "pd_op.add"]


def test_a_layer():
    net, x = Net(), paddle.ones([5, 4])
    flat = inline(read(net, x, kwargs={"scale": 2.0}))
    results = {f"output.{key}": tuple(value.shape) for key, value in net(x).items()}
    assert {node.name: node.inputs[0].shape for node in flat.outputs} == results
    matmul = at(flat, "body/0/matmul")
    assert [each.path for each in matmul.producers()] == ["x", "body/0/weight"]
    assert at(flat, "concat").source.startswith(__file__)
    assert at(flat, "concat").inputs[0] is only(with_op(flat, "pd_op.split_with_num")).outputs[1]
    assert at(flat, "if/then/heads/0/matmul").inputs[1].producer.original_name == "heads.0.weight"
    assert at(flat, "seen").kind is NodeKind.BUFFER
    counts = Counter()
    for node in flat.nodes:
        if node.kind is NodeKind.PARAMETER:
            counts[node.attrs["trainable"]] += element_count(node.outputs[0].shape)
    assert counts[True] == sum(int(each.size) for each in net.parameters() if each.trainable)
    statistics = ("_mean", "_variance")  # Paddle lists them among its parameters.
    learned = (x for name, x in net.named_parameters() if not name.endswith(statistics))
    assert counts.total() == sum(int(each.size) for each in learned)


def test_a_loop_carries_what_it_changes_in_place():
    flat = inline(read(nn.RNN(nn.GRUCell(4, 8)), paddle.ones([1, 5, 4])))
    increment = only(node for node in flat.nodes if node.name == "increment")
    counter = increment.inputs[0].producer
    assert counter.op == "LoopVariable"
    assert counter.inputs[1].producer is increment


def test_ops_added_by_a_layers_hooks_are_in_its_scope():
    net = nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 4)))
    graph = read(net, paddle.ones([1, 4]))
    assert {node.scope for node in graph.nodes if node.kind is NodeKind.OP} == {("0",)}


def test_a_layer_called_twice_has_two_scopes_and_one_weight():
    class Twice(nn.Layer):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 4)

        def forward(self, x):
            return self.fc(paddle.tanh(self.fc(x)))

    graph = read(Twice(), np.ones((1, 4), "float32"))
    first, second = with_op(graph, "pd_op.matmul")
    assert (first.scope, at(graph, "tanh").scope, second.scope) == (("fc",), (), ("fc_call2",))
    assert first.inputs[1] is second.inputs[1]


@pytest.mark.parametrize("shape", [[5, 4], [5, 7]], ids=["succeeds", "raises"])
def test_nothing_is_changed(shape):
    net = Net()

    def state():
        layers = [
            ({key: id(value) for key, value in vars(each).items()}, len(each._forward_pre_hooks))
            for each in net.sublayers(include_self=True)
        ]
        tensors = {key: (id(t), t.tolist()) for key, t in net.state_dict().items()}
        return layers, tensors, list(net.history), paddle.in_dynamic_mode()

    def draws():
        return random.random(), np.random.rand(), paddle.rand([1]).item()

    def seed():
        random.seed(0), np.random.seed(0), paddle.seed(0)

    seed()
    expected = state(), draws()
    seed()
    if shape[1] == 4:
        read(net, paddle.ones(shape))
    else:
        with pytest.raises(ModelRunError, match="Net raised ValueError"):
            read(net, paddle.ones(shape))
    assert (state(), draws()) == expected


def test_a_layer_is_read_in_static_mode_and_leaves_it_on():
    layer = nn.Linear(4, 2)
    paddle.enable_static()
    try:
        assert only(read(layer, InputSpec((3, 4))).outputs).inputs[0].shape == (3, 2)
        assert not paddle.in_dynamic_mode()
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            static_layer = nn.Linear(4, 2)
            with pytest.raises(UnsupportedModelError, match="built in static mode"):
                read(static_layer, InputSpec((3, 4)))
    finally:
        paddle.disable_static()


def test_inputs():
    with pytest.raises(MissingInputsError, match="inputs=x"):
        read(Net())
    with pytest.raises(UsageError, match="no dtype"):
        read(Net(), InputSpec((1, 4), "real"))
    spec = paddle.static.InputSpec([None, 4])
    declared = paddle.jit.to_static(nn.Linear(4, 2), input_spec=[spec], full_graph=True)
    assert only(read(declared).outputs).inputs[0].shape == (None, 2)
    graph = read(lambda a, b: paddle.subtract(b, a), {"b": paddle.ones([2]), "a": paddle.ones([2])})
    assert [each.name for each in at(graph, "subtract").producers()] == ["b", "a"]


def test_what_paddle_saves(tmp_path):
    net = nn.Sequential(nn.Conv2D(3, 8, 3), nn.ReLU())
    paddle.jit.save(net, str(tmp_path / "net"), [paddle.static.InputSpec([None, 3, 8, 8])])
    paddle.save(net.state_dict(), str(tmp_path / "net.pdparams"))
    for model in (tmp_path, paddle.jit.load(str(tmp_path / "net"))):
        assert only(with_op(read(model), "pd_op.conv2d")).outputs[0].shape == (None, 8, 6, 6)
    for name in ("net.pdiparams", "net.pdparams"):
        with pytest.raises(UnsupportedModelError, match="weights but no graph"):
            read(tmp_path / name)


def test_an_older_paddle_gets_a_message_that_names_both_versions(monkeypatch):
    monkeypatch.setattr(paddle, "__version__", "2.6.1")
    for name in ("compat", "dynamic", "in_place"):  # The check is made on import.
        monkeypatch.delitem(sys.modules, f"exporter.readers.paddle.{name}", raising=False)
    with pytest.raises(MissingDependencyError, match=r"2\.6\.1 is installed.* 3\.0 or later"):
        read(nn.Linear(2, 2), paddle.ones([1, 2]))


def test_each_private_name_is_missed_only_by_what_needs_it():
    compat = require("exporter.readers.paddle.compat")
    layer, x = nn.Sequential(nn.Linear(4, 2)), InputSpec((3, 4))
    declared_inputs = [paddle.static.InputSpec([3, 4])]
    static = paddle.jit.to_static(nn.Linear(4, 2), declared_inputs, full_graph=True)

    def widen(x):
        return (x + 1).unsqueeze_(0)

    def ops(model, *inputs):
        return [(node.op, node.scope) for node in read(model, *inputs, format="paddle").nodes]

    def in_static_mode():
        paddle.enable_static()
        try:
            return ops(layer, x)
        finally:
            paddle.disable_static()

    used = hide_each_name(lambda: ops(static), lambda: ops(widen, x), in_static_mode)
    assert declared(compat) - used <= {"paddle.nn.Layer._forward_pre_hooks"}  # Older ones need it.
