import gc
import weakref

import pytest

import exporter
from exporter import ExportWarning
from exporter.errors import ModelRunError, UsageError
from exporter.ir import Mark
from exporter.readers.reading import read_model
from exporter.readers.toolkit.reader import Request
from tests.support.graphs import at, only, read, with_op
from tests.support.training import Net, assert_figures, nn, seed, state_after, torch

BOTH = {"values": True, "gradients": True}


@pytest.fixture(autouse=True)
def _seeded():
    seed()


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def stack(*middle, activation=nn.ReLU, depth=3):
    layers = [each for _ in range(depth) for each in (nn.Linear(16, 16), activation())]
    return nn.Sequential(*layers[:2], *middle, *layers[2:], nn.Linear(16, 2))


def verdict(model, x=None, **options):
    with pytest.warns(ExportWarning) as caught:
        graph = read(model, torch.randn(8, 16) if x is None else x, **(options or BOTH))
    message = only(each.message for each in caught if each.category is ExportWarning)
    return {node.path: node.mark for node in graph.nodes if node.mark}, str(message)


@pytest.mark.filterwarnings("ignore::exporter.errors.UnknownShapeWarning")
class TestWithGradients:
    def test_figures_are_those_of_the_real_tensors_and_gradients(self):
        model = nn.Sequential(nn.Linear(4, 9), nn.ReLU(True), nn.Linear(9, 2), Apply(torch.std))
        x = torch.randn(5, 4)
        graph = read(model, x, **BOTH)
        before = model[0](x)
        after = before.relu()
        loss = model[2:](after)
        tensors = {"0/linear": before, "1/relu": after, "0/weight": model[0].weight}
        gradients = torch.autograd.grad(loss, list(tensors.values()))
        for (path, tensor), gradient in zip(tensors.items(), gradients, strict=True):
            assert_figures(at(graph, path).outputs[0].statistics, tensor)
            assert_figures(at(graph, path).outputs[0].gradient, gradient)
        assert_figures(at(graph, "input").outputs[0].statistics, x)
        assert_figures(only(with_op(graph, "ReluBackward0")).outputs[0].statistics, gradients[0])
        assert_figures(at(graph, "gradients/0/weight").outputs[0].statistics, gradients[2])

    @pytest.mark.parametrize("reentrant", [None, False, True])
    def test_the_model_its_gradients_its_hooks_and_the_random_state_stay(self, reentrant):
        model, x, calls = Net(reentrant), torch.randn(5, 4, requires_grad=True), []
        model(x).sum().backward()
        for weight in (model.stem.weight, model.blocks[1].up.weight):
            weight.register_hook(calls.append)
            weight.register_post_accumulate_grad_hook(calls.append)
        model.head.register_full_backward_hook(lambda *args: calls.append(args))
        before, gradient = state_after(model)[0], x.grad.clone()
        graph = read(model, x, **BOTH)
        assert (state_after(model)[0], calls) == (before, [])
        assert torch.equal(x.grad, gradient)
        assert at(graph, "blocks/1/up/weight").outputs[0].gradient.norm > 0
        model(x).sum().backward()
        assert len(calls) == 5

    def test_the_graph_behind_an_input_can_still_be_used(self):
        first = nn.Linear(16, 16)
        x = first(torch.randn(8, 16)).tanh()
        read(stack(), x, **BOTH)
        assert first.weight.grad is None
        x.sum().backward()

    def test_a_dead_layer_alone_is_blamed(self):
        model = stack()
        nn.init.constant_(model[2].bias, -50)
        marks, message = verdict(model)
        assert marks == {"3/relu": Mark.DEAD}
        assert "'3/relu'" in message

    def test_a_gradient_that_is_not_finite_is_blamed_on_its_op(self):
        marks, message = verdict(stack(Apply(lambda x: (x * x).sqrt())))
        assert marks == {"gradients/2/SqrtBackward0": Mark.NOT_FINITE}
        assert "test_values.py" in message

    def test_a_nan_that_the_outputs_hide_is_blamed_for_the_gradients(self):
        hidden = Apply(lambda x: torch.where(x > 0.1, (x - 0.1).sqrt(), 0))
        assert verdict(stack(hidden))[0] == {"2/sqrt": Mark.NOT_FINITE}

    def test_a_vanishing_gradient_is_marked_once(self):
        marks, message = verdict(stack(activation=nn.Sigmoid, depth=20))
        assert list(marks.values()) == [Mark.VANISHING]
        assert "vanishes" in message

    @pytest.mark.parametrize("function", [torch.round, lambda x: (x + 100).tanh()])
    def test_an_op_that_lets_no_gradient_through_is_blamed(self, function):
        marks, _ = verdict(stack(Apply(function)))
        assert only(marks.items()) in [(f"2/{op}", Mark.VANISHING) for op in ("round", "tanh")]

    def test_separate_problems_share_one_warning(self):
        class Towers(nn.Module):
            def __init__(self):
                super().__init__()
                self.a = stack(Apply(lambda x: (x - 99).relu()))
                self.b = stack(Apply(lambda x: x * 1e9))

            def forward(self, x):
                return self.a(x), self.b(x)

        marks, message = verdict(Towers(), values=True)
        assert marks == {"a/2/relu": Mark.DEAD, "b/2/mul": Mark.TOO_LARGE}
        assert all(repr(path) in message for path in marks)

    @pytest.mark.parametrize("filler", [-1e9, torch.finfo().min, -torch.inf])
    def test_masks_zero_weights_and_padding_are_healthy(self, filler):
        class Healthy(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed, self.norm = nn.Embedding(9, 16, padding_idx=0), nn.LayerNorm(16)
                self.down, self.up, self.body = nn.Linear(16, 4), nn.Linear(4, 16), stack()
                self.scale = nn.Parameter(torch.full((16,), 1e-6))
                for each in self.up.parameters():
                    nn.init.zeros_(each)

            def forward(self, ids):
                x = self.embed(ids) * 300
                x = x / x.float().pow(2).mean(-1, keepdim=True).add(1).sqrt()
                mask = torch.zeros(6, 6).masked_fill(ids[:, None] == 0, filler)
                x = (x @ x.mT + mask).softmax(-1) @ x
                x = nn.functional.scaled_dot_product_attention(x, x, x, mask)
                x = x + self.up(self.down(x)).relu() + self.scale * self.norm(x)
                nearest = x.masked_fill(ids[..., None] == 0, 1e9).amin(1)
                return self.body(nearest).softmax(-1)

        graph = read(Healthy(), torch.tensor([[1, 2, 3, 4, 0, 0]]), **BOTH)
        assert not any(node.mark for node in graph.nodes)

    def test_a_backward_pass_that_raises_says_so(self):
        with pytest.raises(ModelRunError, match=r"backward pass .* inplace"):
            read(stack(Apply(lambda x: x.exp().add_(1))), torch.randn(8, 16), **BOTH)


@pytest.mark.parametrize("depth", [4, 14])
def test_an_explosion_is_blamed_where_it_begins_even_if_it_ends_in_infinity(depth):
    model = stack(depth=depth)
    for layer in model[2::2]:
        layer.weight.data *= 1e4
    marks, _ = verdict(model, values=True)
    assert marks == {"4/linear": Mark.TOO_LARGE}


def test_values_mark_a_nan_as_find_nan_does():
    model = stack(Apply(lambda x: (x - 1).log()))
    assert verdict(model, values=True) == verdict(model, find_nan=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.bfloat16().T,
        lambda x: x[::2, :1].expand(-1, 7),
        lambda x: x > 0,
        lambda x: (x * 9).long(),
        lambda x: x.to(torch.float8_e4m3fn),
        lambda x: x.sum(),
    ],
)
def test_any_layout_and_dtype_is_measured_under_autocast_too(make):
    x = torch.randn(6, 5).relu()
    with torch.autocast("cpu", torch.bfloat16):
        graph = read(make, x, values=True)
    assert_figures(only(graph.outputs).inputs[0].statistics, make(x))


def test_no_tensor_is_kept():
    seen, model = [], stack()
    model[1].register_forward_hook(lambda _, x, y: seen.append(weakref.ref(y)))
    model[4].register_forward_hook(lambda *_: seen.append(seen[0]()))
    read(model, torch.randn(8, 16), values=True)
    gc.collect()
    assert seen[1] is None


def test_a_callers_observer_sees_every_tensor_and_nothing_is_diagnosed():
    model, x, seen = stack(Apply(lambda x: x * 1e9), depth=1), torch.randn(8, 16), {}

    def observe(value, array):
        seen[value] = array.copy()

    request = Request(warn=pytest.fail, inputs=x, options={"values": True}, observe=observe)
    graph = read_model(model, request)
    assert set(seen) == {value for node in graph.nodes for value in node.outputs}
    assert seen[only(graph.outputs).inputs[0]].tolist() == model(x).tolist()
    assert not any(value.statistics for value in seen)


def test_statistics_are_stored_in_the_log(tmp_path):
    graph = read(stack(), torch.randn(8, 16), values=True)
    exporter.export_to_tensorboard(graph, tmp_path)
    stored = at(exporter.read(tmp_path), "1/relu").outputs[0]
    assert stored.statistics == at(graph, "1/relu").outputs[0].statistics is not None


def test_the_meta_device_is_refused():
    with pytest.raises(UsageError, match="'values' has nothing to measure"):
        read(stack().to("meta"), torch.randn(8, 16, device="meta"), values=True)


@pytest.mark.parametrize(
    ("op", "rectifier"),
    [
        ("mul", lambda x: x * (x > 0)),
        ("mul", lambda x: (x > 0).float() * x),
        ("where", lambda x: torch.where(x > 0, x, 0)),
        ("maximum", lambda x: torch.maximum(torch.zeros_like(x), x)),
        ("masked_fill", lambda x: x.masked_fill(x < 0, 0)),
    ],
)
def test_a_rectifier_that_is_spelled_out_can_be_dead(op, rectifier):
    model = stack(activation=lambda: Apply(rectifier))
    nn.init.constant_(model[2].bias, -50)
    assert verdict(model, values=True)[0] == {f"3/{op}": Mark.DEAD}


def test_negative_values_that_padding_masks_or_that_cancel_are_not_dead():
    layer = nn.Linear(16, 16)

    def loss(x, ids):
        scores = layer(x).log_softmax(-1)
        return scores * (ids > 0), scores - scores.detach()

    graph = read(loss, (torch.randn(8, 16), torch.zeros(8, 16, dtype=torch.int64)), values=True)
    assert not any(node.mark for node in graph.nodes)


@pytest.mark.filterwarnings("ignore::exporter.errors.UnknownShapeWarning")
@pytest.mark.parametrize("batch", [1, 512])
def test_a_gradient_vanishes_though_those_of_weights_are_larger_than_those_of_results(batch):
    model = nn.Sequential(stack(activation=nn.Sigmoid, depth=16), Apply(torch.sum))
    marks, _ = verdict(model, torch.randn(batch, 16))
    assert list(marks.values()) == [Mark.VANISHING]
