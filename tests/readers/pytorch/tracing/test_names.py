"""Scopes, op types, settings, and the names of inputs and outputs."""

import functools
import inspect
from collections import namedtuple
from dataclasses import dataclass

import pytest

from exporter.ir import Category, DTypeAttr, NodeKind, Tensor
from exporter.passes.boxes.tree import has_cycle
from exporter.passes.untangle import untangled_tree
from tests.readers.pytorch.models import (
    NET_SCOPES,
    Net,
    linears,
    model_of,
    nn,
    operands,
    ops,
    paths,
    torch,
)
from tests.support.graphs import at, only, read, with_op

X = torch.ones(3, 4)
IMAGE = torch.ones(1, 2, 4, 4)


def test_scopes_are_module_paths():
    graph = read(Net().eval(), IMAGE)
    assert graph.name == "Net"
    assert [node.scope for node in graph.nodes if node.kind is NodeKind.OP] == NET_SCOPES
    conv = at(graph, "blocks/1/conv/conv2d")
    assert conv.input_names == ("input", "weight", "bias")
    assert conv.category is Category.CONVOLUTION
    assert conv.attrs == {
        "stride": (1, 1),
        "padding": (1, 1),
        "dilation": (1, 1),
        "groups": 1,
        "module": "Conv2d",
    }
    assert at(graph, "blocks/0/norm/running_mean").kind is NodeKind.BUFFER


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: torch.compile(model, backend="eager"),
        nn.DataParallel,
        lambda model: nn.DataParallel(torch.compile(model, backend="eager")),
    ],
)
def test_wrappers_leave_no_trace(wrap):
    model = Net().eval()
    expected = paths(read(model, IMAGE).nodes)
    assert paths(read(wrap(model), IMAGE).nodes) == expected
    model.blocks[0] = wrap(model.blocks[0])
    assert paths(read(model, IMAGE).nodes) == expected


def test_ddp_runs_no_collective(tmp_path, monkeypatch):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        model = nn.parallel.DistributedDataParallel(Net())
        monkeypatch.setattr(type(model), "_pre_forward", lambda *_: pytest.fail("it synchronised"))
        assert paths(read(model, IMAGE).nodes) == paths(read(model.module, IMAGE).nodes)
    finally:
        torch.distributed.destroy_process_group()


def test_a_second_call_shares_the_weights():
    graph = read(model_of(lambda self, x: self.a(self.a(x)), **linears("a")), X)
    assert operands(at(graph, "a_call2/linear")) == ["a/linear", "a/weight", "a/bias"]


def test_unusual_ways_to_keep_and_call_modules():
    def forward(self, x):
        x = self.plain[1](self.table["key"](self.weight(x)))
        return nn.Softmax(-1)(self.repeats(self.direct.forward(x)))

    model = model_of(
        forward,
        plain=[nn.Tanh(), nn.Linear(4, 4)],
        table={"key": nn.Tanh()},
        repeats=nn.Sequential(*[nn.Tanh()] * 2),
        **linears("weight", "direct"),
    )
    graph = read(model, X)
    assert ops(graph) == [
        *("weight/linear", "table/key/tanh", "plain/1/linear", "direct/linear"),
        *("repeats/0/tanh", "repeats/1/tanh", "Softmax/softmax"),
    ]
    assert at(graph, "plain/1/weight").kind is NodeKind.PARAMETER


def test_a_shared_module_without_weights_shows_inside_each_caller():
    outside, listed = nn.Tanh(), nn.Sigmoid()
    layers = [model_of(lambda self, x: self.own[0](outside(x)), own=[listed]) for _ in range(2)]
    assert ops(read(nn.Sequential(*layers), X)) == [
        *("0/outside/tanh", "0/own/0/sigmoid"),
        *("1/outside/tanh", "1/own/0/sigmoid"),
    ]


def test_a_function_names_its_modules_by_their_variables():
    encoder, heads = nn.Sequential(nn.Linear(4, 4)), [nn.Tanh(), nn.Tanh()]

    def function(x):
        x = encoder(x)
        for head in heads:
            x = head(x)
        return x

    assert ops(read(function, X)) == ["encoder/0/linear", "heads/0/tanh", "heads/1/tanh"]


def test_modules_in_an_object_are_named_by_its_fields():
    class Pipeline:
        def __init__(self):
            self.unet = nn.Tanh()

        def __call__(self, x):
            return self.unet(x)

    pipe = Pipeline()
    assert ops(read(pipe, X)) == ["unet/tanh"]
    assert ops(read(lambda x: pipe.unet(x), X)) == ["pipe/unet/tanh"]


def test_a_method_leaves_out_the_weights_that_it_does_not_use():
    class Auto(nn.Module):
        def __init__(self):
            super().__init__()
            self.down, self.up = nn.Linear(4, 2, bias=False), nn.Linear(2, 4, bias=False)
            self.up.requires_grad_(False)

        def encode(self, x, scale=1):
            return self.down(x) * scale

        def forward(self, x):
            return self.encode(x)

    model = Auto()
    for method in (model.encode, functools.partial(model.encode, scale=2)):
        assert paths(read(method, X).nodes) == ["x", "down/weight", "down/linear", "mul", "output"]
    assert at(read(model, X), "up/weight").attrs == {"trainable": False, "unused": True}


def test_source_lines_and_steps():
    def inner(x):
        return x.cos()

    @torch.no_grad()
    def helper(x):
        return inner(x)

    def forward(self, x):
        return self.a(helper(x)).sin()

    graph = read(model_of(forward, **linears("a")), X)
    line = lambda function: f"{__file__}:{inspect.getsourcelines(function)[1] + 1}"  # noqa: E731
    assert [(n.op, n.source, n.step) for n in graph.nodes if n.kind is NodeKind.OP] == [
        ("cos", line(inner), "helper"),
        ("linear", line(forward), None),
        ("sin", line(forward), None),
    ]


@pytest.mark.parametrize(
    ("function", "op", "ports", "attrs"),
    [
        (lambda x: x - 2, "sub", ["input"], {"other": 2}),
        (lambda x: 2 - x, "sub", ["other"], {"input": 2}),
        (lambda x: 2 / x, "div", ["other"], {"input": 2}),
        (lambda x: x**2, "pow", ["input"], {"exponent": 2}),
        (lambda x: x.view(2, 6), "view", ["input"], {"size": (2, 6)}),
        (lambda x: x.sum(1, True), "sum", ["input"], {"dim": 1, "keepdim": True}),
        (lambda x: x.transpose(0, 1), "transpose", ["input"], {"dim0": 0, "dim1": 1}),
        (lambda x: x.to(torch.half), "to", ["input"], {"dtype": DTypeAttr("float16")}),
        (lambda x: x[None, ..., 1::2], "getitem", ["input"], {"index": "[None, ..., 1::2]"}),
        (lambda x: x[:], "getitem", ["input"], {"index": "[:]"}),
        (lambda x: x.T, "T", ["input"], {}),
        (lambda x: torch.cat([x, x], 1), "cat", ["tensors_0", "tensors_1"], {"dim": 1}),
        (lambda x: torch.einsum("ij->j", x), "einsum", ["operands"], {"equation": "ij->j"}),
    ],
)
def test_ops_are_named_as_written(function, op, ports, attrs):
    node = only(with_op(read(function, X), op))
    assert (list(node.input_names), node.attrs) == (ports, attrs)


def test_questions_and_idle_conversions_make_no_nodes():
    def function(x):
        assert x.size(0) + x.shape[1] + x.dim() + len(x) + x.stride(0)
        repr(x)
        return x.to(x.device, x.dtype).contiguous().float().cpu() + 1

    assert ops(read(function, X)) == ["add"]


def test_pytorchs_own_checks_are_left_out():
    assert "branch" not in ops(read(lambda x: torch.distributions.Normal(x, x).rsample(), X))


def test_constants_are_named_and_keep_small_values():
    offset = torch.zeros(100, 1, 1)
    model = model_of(
        lambda self, x: x * self.scale + offset + torch.tensor(5.0), scale=torch.tensor([2.0])
    )
    graph = read(model, X)
    assert at(graph, "scale").attrs["value"] == Tensor("float32", (1,), (2.0,))
    assert at(graph, "offset").attrs["value"] == Tensor("float32", (100, 1, 1))
    assert at(graph, "Const").attrs["value"] == Tensor("float32", (), (5.0,))


def test_structures_become_scopes_that_collide_with_nothing():
    @dataclass(slots=True)
    class State:
        memory: list

    Result = namedtuple("Result", "a state")

    def forward(self, a, state):
        y = self.a(a["x"])
        return Result({"y": y}, State([y + state.memory[0]]))

    graph = read(model_of(forward, **linears("a")), ({"x": X, "id": "text"}, State([X.clone()])))
    assert paths(graph.inputs) == ["a_in/x", "state/memory/0"]
    assert paths(graph.outputs) == ["a_out/y", "state_out/memory/0"]


def test_a_weight_that_is_read_before_its_layer_is_called_makes_no_cycle_of_scopes():
    model = model_of(lambda self, x: self.a(x + self.a.bias), a=nn.Linear(4, 4))
    graph = read(model, torch.ones(4))
    assert at(graph, "a/bias").kind == "parameter"
    assert not has_cycle(untangled_tree(graph))
