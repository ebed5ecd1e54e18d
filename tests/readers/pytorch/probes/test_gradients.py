import warnings

import pytest

from exporter.errors import ExportWarning
from exporter.ir import Mark
from tests.readers.pytorch.models import (
    NET_SCOPES,
    OLD_EXPERTS,
    OLD_GRADIENT_SHAPES,
    Net,
    linears,
    model_of,
    nn,
    paths,
    torch,
)
from tests.readers.pytorch.tracing.test_zoo import from_zoo
from tests.support.graphs import ancestors, at, only, read, read_quietly, with_op
from tests.support.needs import require

checkpoint = require("torch.utils.checkpoint").checkpoint
pytestmark = OLD_GRADIENT_SHAPES


def backward(graph):
    return [node for node in graph.nodes if node.scope[:1] == ("gradients",)]


def starved(graph):
    return paths(node for node in graph.nodes if node.mark is Mark.NO_GRADIENT)


def operands(node):
    names = zip(node.input_names, node.inputs, strict=True)
    return {name: value.producer.path for name, value in names}


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        square = x * x
        ctx.save_for_backward(square)
        return torch.mul(square, other=x).contiguous()

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] * grad


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_scopes_are_mirrored_and_each_weight_gets_a_gradient_of_its_shape(device):
    model = Net().eval().to(device)
    with torch.no_grad():
        graph = read(model, torch.ones(1, 2, 4, 4), gradients=True)
    assert {node.scope[1:] for node in backward(graph)} == set(NET_SCOPES)
    for name, parameter in model.named_parameters():
        node = at(graph, f"gradients/{name.replace('.', '/')}")
        assert node.inputs[0].shape == node.outputs[0].shape == parameter.shape
        assert at(graph, "gradients/output") in ancestors(node)
    assert len(graph.inputs) == len(graph.outputs) == 1


def test_a_step_reads_only_what_autograd_saved():
    def forward(self, x):
        hidden = self.a(x).tanh()
        return self.b(hidden) + hidden

    graph = read(model_of(forward, **linears("a", "b")), torch.ones(3, 4), gradients=True)
    assert operands(at(graph, "gradients/AddBackward0")) == {"grad": "gradients/output"}
    assert operands(at(graph, "gradients/b/AddmmBackward0")) == {
        "grad": "gradients/AddBackward0",
        "mat1": "tanh",
        "mat2": "b/weight",
    }
    assert operands(at(graph, "gradients/TanhBackward0")) == {
        "grad": "gradients/AddGrads",
        "result": "tanh",
    }
    assert set(paths(at(graph, "gradients/AddGrads").producers())) == {
        "gradients/AddBackward0",
        "gradients/b/AddmmBackward0",
    }
    # The input needs no gradient, so the first layer has no use for its weight.
    assert "mat2" not in operands(at(graph, "gradients/a/AddmmBackward0"))


def test_writes_in_place_views_and_custom_functions():
    def forward(x):
        y = (x + 1).relu_()
        return Cube.apply(y @ y.t())

    graph = read(forward, torch.ones(2, 2, requires_grad=True), gradients=True)
    assert operands(at(graph, "gradients/ReluBackward0"))["result"] == "relu_"
    product = operands(at(graph, "gradients/MmBackward0"))
    assert (product["self"], product["mat2"]) == ("relu_", "t")
    assert at(graph, "gradients/Cube/CubeBackward").inputs[1] is with_op(graph, "mul")[0].outputs[0]
    assert at(graph, "gradients/x").op == "AccumulateGrad"


def test_weights_without_a_gradient_are_marked_unless_frozen():
    def forward(self, x):
        return {"loss": (self.a(x).detach() + self.b(self.c(x))).sum(), "extra": self.d(x)}

    model = model_of(forward, **{name: nn.Linear(4, 4, bias=False) for name in "abcde"})
    model.c.requires_grad_(False)
    with pytest.warns(ExportWarning, match="No gradient reaches 'a/weight', 'd/weight', 'e/w"):
        graph = read(model, torch.ones(4), gradients=True)
    assert starved(graph) == ["a/weight", "d/weight", "e/weight"]


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        (lambda a, b, t: {"total_loss": a.sum(), "logits": b}, ["b/weight", "t"]),
        (lambda a, b, t: {"total_loss": a.sum(), "ce_loss": b.sum()}, ["b/weight", "t"]),
        (lambda a, b, t: {"losses": {"box": a, "mask": t}, "logits": b}, ["b/weight"]),
        (lambda a, b, t: {"nll": (a * t).mean(), "logits": b}, ["b/weight"]),
        (lambda a, b, t: (a.sum(), b), ["b/weight", "t"]),
        (lambda a, b, t: {"aux_loss": a.sum(), "logits": b * t}, []),
        (lambda a, b, t: (a, b, t.exp()), []),
    ],
)
def test_the_loss_is_found_under_other_names(outputs, expected):
    model = model_of(
        lambda self, x: outputs(self.a(x), self.b(x), self.t),
        t=nn.Parameter(torch.ones(())),
        **{name: nn.Linear(4, 4, bias=False) for name in "ab"},
    )
    assert starved(read_quietly(model, torch.ones(4), gradients=True)) == expected


def test_a_frozen_model_has_no_backward_pass():
    with pytest.warns(ExportWarning, match="No output of the model requires a gradient"):
        graph = read(nn.Linear(4, 4).requires_grad_(False), torch.ones(4), gradients=True)
    assert backward(graph) == []


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("frozen", [True, False])
def test_checkpoints_agree_with_a_real_backward_pass(reentrant, frozen):
    def forward(self, x):
        return self.c(checkpoint(self.b, self.a(x), use_reentrant=reentrant))

    model = model_of(forward, **linears("a", "b", "c"))
    model.a.requires_grad_(not frozen)
    graph = read_quietly(model, torch.ones(4), gradients=True)
    with warnings.catch_warnings(action="ignore"):
        model(torch.ones(4)).sum().backward()
    assert starved(graph) == [
        name.replace(".", "/")
        for name, each in model.named_parameters()
        if each.requires_grad and each.grad is None
    ]


def test_grad_and_hooks_are_untouched():
    model, fired = nn.Linear(4, 4), []
    model.weight.grad = grad = torch.ones(4, 4)
    model.weight.register_hook(fired.append)
    model.bias.register_post_accumulate_grad_hook(fired.append)
    read(model, torch.ones(4), gradients=True)
    assert (fired, model.bias.grad) == ([], None)
    assert model.weight.grad is grad
    assert grad.eq(1).all()
    model(torch.ones(4)).sum().backward()
    assert len(fired) == 2


def test_a_module_named_gradients_keeps_its_scope():
    model = model_of(lambda self, x: self.gradients(x), **linears("gradients"))
    graph = read(model, torch.ones(4), gradients=True)
    assert only(with_op(graph, "OutputGrad")).scope == ("gradients_",)


@OLD_EXPERTS
@pytest.mark.parametrize(
    "name", ["resnet", "packed_lstm", "llama", "mixtral", "t5", "scripted_and_custom", "compiled"]
)
def test_the_zoo_has_finite_numbers_and_the_gradients_that_autograd_computes(name):
    require("transformers")
    model, args, kwargs = from_zoo(name)
    graph = read(model, args, kwargs=kwargs, gradients=True, find_nan=True)
    weights = [node for node in graph.nodes if node.attrs.get("trainable")]
    fed = {node.path: node.inputs[0].shape for node in with_op(graph, "AccumulateGrad")}
    assert fed == {f"gradients/{node.path}": node.outputs[0].shape for node in weights}
