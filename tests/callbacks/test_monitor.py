import uuid

import fsspec
import pytest

import exporter
from exporter import ExportError, ExportWarning
from exporter.callbacks import log_next_call
from exporter.ir import Mark
from tests.support.contract import logged
from tests.support.graphs import at, only, with_op
from tests.support.runs import curve, graph_in
from tests.support.training import Net, assert_figures, batches, nn, seed, state_after, torch

pytestmark = pytest.mark.filterwarnings("ignore::exporter.errors.UnknownShapeWarning")


def train(make, run=None, spoil=None, loss_of=nn.functional.cross_entropy, **options):
    """Return the state after five steps, and each step's logits and a weight's gradient."""
    seed()
    torch.compiler.reset()
    model, seen = make(), []
    optimizer = torch.optim.AdamW(model.parameters())
    handle = run and log_next_call(model, run, **options)
    for step, (x, y) in enumerate(batches(5)):
        logits = model(spoil(x) if spoil and step == 3 else x)
        optimizer.zero_grad()
        loss_of(logits, y).backward()
        seen.append((logits.detach(), model.blocks[1].up.weight.grad.clone()))
        optimizer.step()
        with torch.no_grad():
            model.eval()(x)
            model.train()
    if handle:
        handle.cancel()
    return repr(state_after(model)), seen  # As text, NaN equals NaN.


def marks_in(run):
    return {node.path: node.mark for node in exporter.read(run / "graph").nodes if node.mark}


def compiled():
    return torch.compile(Net(), backend="eager", fullgraph=True)


@pytest.mark.parametrize("make", [Net, lambda: Net(False), lambda: Net(True), compiled])
def test_sampled_steps_show_the_real_numbers_and_training_is_the_same(tmp_path, make):
    state, seen = train(make, tmp_path, every=2, gradients=True)
    assert state == train(make)[0]
    sampled = dict(list(enumerate(seen))[::2])
    assert curve(tmp_path, "head/output/max") == pytest.approx(
        {step: logits.max().item() for step, (logits, _) in sampled.items()}
    )
    assert curve(tmp_path, "blocks/1/up/weight/gradient/norm") == pytest.approx(
        {step: gradient.norm().item() for step, (_, gradient) in sampled.items()}, rel=1e-5
    )
    histogram = logged(tmp_path / "layers").Histograms("blocks/1/up/weight/gradient")[-1]
    assert histogram.histogram_value.bucket == seen[4][1].histc(30).tolist()
    assert_figures(at(graph_in(tmp_path), "blocks/1/up/weight").outputs[0].gradient, seen[0][1])
    assert len(list((tmp_path / "layers").iterdir())) == 1


def test_the_gradient_of_a_layers_output_is_that_of_the_callers_loss(tmp_path):
    _, seen = train(Net, tmp_path, None, lambda x, _: x.square().sum(), values=True, gradients=True)
    assert_figures(at(graph_in(tmp_path), "head/linear").outputs[0].gradient, 2 * seen[0][0])
    assert not (tmp_path / "layers").exists()


def test_gradients_alone_add_the_backward_pass_without_figures(tmp_path):
    train(Net, tmp_path, gradients=True)
    assert with_op(graph := graph_in(tmp_path), "GeluBackward0")
    assert not any(value.statistics for node in graph.nodes for value in node.outputs)


def test_a_call_without_a_backward_pass_gets_no_other_batchs_gradients(tmp_path):
    model = nn.Linear(2, 2)
    handle = log_next_call(model, tmp_path, values=True, gradients=True)
    model(torch.ones(2))
    model(torch.ones(2)).sum().backward()
    handle.cancel()
    weight = at(graph_in(tmp_path), "weight").outputs[0]
    assert (weight.statistics.elements, weight.gradient) == (4, None)
    assert not model.weight._backward_hooks


class Logarithm(nn.Module):
    def forward(self, x):
        return (x + 100).log()


def with_logarithm():
    model = Net()
    model.stem = nn.Sequential(nn.Dropout(0.5), Logarithm(), model.stem)
    return model


@pytest.mark.parametrize("options", [{"find_nan": True}, {"every": 2}, {"every": 3}])
def test_the_first_batch_that_is_not_finite_is_logged_with_its_origin(tmp_path, options):
    def spoil(x):
        return x - 200

    with pytest.warns(ExportWarning, match="At step 3: 'stem/1/log'") as caught:
        state, _ = train(with_logarithm, tmp_path, spoil, **options)
    only(each for each in caught if each.category is ExportWarning)
    assert state == train(with_logarithm, None, spoil)[0]
    assert marks_in(tmp_path) == {"stem/1/log": Mark.NOT_FINITE}


def test_the_second_call_drops_the_same_units(tmp_path):
    model = nn.Sequential(nn.Dropout(0.5), Logarithm())
    log_next_call(model, tmp_path, values=True, find_nan=True)
    model(torch.ones(1000))
    with pytest.warns(ExportWarning, match="At step 1"):
        result = model(torch.full((1000,), -200.0))
    found = at(exporter.read(tmp_path / "graph"), "1/log").outputs[0].statistics
    assert found.nans == result.isnan().sum()
    assert model._compiled_call_impl is None


def test_a_nan_from_the_callers_loss_is_not_blamed_on_the_model(tmp_path):
    steps = iter([1, 1, -1, 1, 1])
    with pytest.warns(ExportWarning, match="At step 2: .* Look at the loss"):
        train(Net, tmp_path, None, lambda x, _: (x.exp() * next(steps)).sqrt().sum(), find_nan=True)
    assert marks_in(tmp_path) == {"output": Mark.NOT_FINITE}


def test_strict_raises_after_the_marked_graph_is_written(tmp_path):
    with pytest.raises(ExportError, match="At step 3"):
        train(with_logarithm, tmp_path, lambda x: x - 200, find_nan=True, strict=True)
    assert marks_in(tmp_path) == {"stem/1/log": Mark.NOT_FINITE}


def test_a_layer_that_dies_later_is_reported_once(tmp_path):
    model = nn.Sequential(nn.Linear(4, 16), nn.ReLU())
    handle = log_next_call(model, tmp_path, every=1)
    handle.step = 70
    model(torch.randn(4, 4))
    nn.init.constant_(model[0].bias, -50)
    with pytest.warns(ExportWarning, match="At step 71: '1/relu'"):
        model(torch.randn(4, 4))
    model(torch.randn(4, 4))
    handle.cancel()
    assert marks_in(tmp_path) == {"1/relu": Mark.DEAD}
    assert [curve(tmp_path, "1/output/zeros")[step] for step in (71, 72)] == [1, 1]


def test_a_remote_run_gets_a_file_for_each_sample():
    train(Net, run := f"memory://{uuid.uuid4().hex}", every=2)
    assert len(fsspec.filesystem("memory").ls(f"{run}/layers")) == 3


def test_a_logdir_that_cannot_be_written_warns_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(ExportWarning, match="training goes on") as caught:
        train(Net, tmp_path / "file", every=1)
    only(each for each in caught if each.category is ExportWarning)


@pytest.mark.parametrize("every", [0, -1, 1.5, True, "2"])
def test_a_wrong_interval_is_refused_at_once(tmp_path, every):
    with pytest.raises(ExportError, match="every must be"):
        log_next_call(Net(), tmp_path, every=every)


def test_an_evaluation_before_the_first_step_is_not_searched_for_gradients(tmp_path):
    model = nn.Linear(2, 2)
    log_next_call(model, tmp_path, values=True, gradients=True, strict=True)
    with torch.no_grad():
        model(torch.ones(2))
    model(torch.randn(2)).square().sum().backward()
    assert_figures(at(graph_in(tmp_path), "weight").outputs[0].gradient, model.weight.grad)
    assert not marks_in(tmp_path)


@pytest.mark.parametrize("has_output", [False, True])
def test_a_gradient_penalty_is_not_taken_for_the_backward_pass(tmp_path, has_output):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
    log_next_call(model, tmp_path, values=True, gradients=True, strict=True)
    y = model(x := torch.randn(3, 4, requires_grad=True))
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    (slope.square().sum() + (y.square().sum() if has_output else 0)).backward()
    graph = graph_in(tmp_path)
    assert_figures(at(graph, "0/weight").outputs[0].gradient, model[0].weight.grad)
    if has_output:
        assert_figures(at(graph, "2/linear").outputs[0].gradient, 2 * y)
    else:
        assert at(graph, "2/linear").outputs[0].gradient is None


@pytest.mark.filterwarnings("ignore::exporter.ExportWarning")
@pytest.mark.parametrize("options", [{"find_nan": True}, {"every": 2, "gradients": True}])
def test_a_model_under_vmap_goes_on_training(tmp_path, options):
    model, x = nn.Linear(4, 2), torch.randn(3, 4)
    slopes = torch.vmap(torch.func.grad(lambda row: model(row).square().sum()))
    expected = torch.vmap(model)(x), slopes(x)
    handle = log_next_call(model, tmp_path, **options)
    for _ in range(2):
        assert torch.equal(torch.vmap(model)(x), expected[0])
        assert torch.equal(slopes(x), expected[1])
    handle.cancel()
