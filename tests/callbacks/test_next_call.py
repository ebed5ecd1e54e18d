import copy
import json
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

from exporter import ExportError, ExportWarning, summary
from exporter.callbacks import log_next_call
from tests.readers.pytorch.models import jit
from tests.support.contract import logged
from tests.support.dashboard import eventually, tensorboard
from tests.support.graphs import at, with_op
from tests.support.needs import ROOT, require
from tests.support.runs import graph_in, weights_in
from tests.support.training import (
    NET_WEIGHTS,
    Net,
    batches,
    nn,
    outline,
    plain_outline,
    seed,
    state_after,
    torch,
)


def train(make, run=None, autocast=False, watched=lambda model: model, strict=True):
    seed()
    model, losses = make(), []
    optimizer = torch.optim.AdamW(model.parameters())
    if run:
        log_next_call(watched(model), run, strict=strict)
    for x, y in batches():
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return state_after(model, losses)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("reentrant", [None, False, True])
def test_training_is_the_same_and_the_graph_is_the_models(tmp_path, reentrant, autocast):
    def make():
        return Net(reentrant)

    assert train(make, tmp_path, autocast) == train(make, None, autocast)
    graph = graph_in(tmp_path)
    assert outline(graph) == plain_outline()
    assert weights_in(graph) == NET_WEIGHTS
    assert at(graph, "x").outputs[0].shape == (5, 4)
    assert with_op(graph, "linear")[0].outputs[0].dtype == ("bfloat16" if autocast else "float32")


def test_the_real_call_is_the_only_one_and_nothing_is_left(tmp_path):
    model, seen = Net(), []
    model.register_forward_hook(lambda *_: seen.append(torch._C._len_torch_function_stack()))
    attributes = dict(vars(model))
    log_next_call(model, tmp_path)
    model(torch.randn(5, 4))
    assert vars(model) == attributes
    assert torch._dynamo.OptimizedModule._compiled_call_impl is None
    model(torch.randn(7, 4))
    assert seen == [1, 0]
    assert at(graph_in(tmp_path), "x").outputs[0].shape == (5, 4)


def test_a_call_that_raises_keeps_its_error_and_removes_the_hooks(tmp_path):
    model = Net()
    log_next_call(model, tmp_path)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        model(torch.randn(5, 9))
    assert torch._C._len_torch_function_stack() == torch._C._len_torch_dispatch_stack() == 0
    model(torch.randn(5, 4))
    assert list(tmp_path.iterdir()) == []


def test_each_handle_cancels_only_its_own_graph(tmp_path):
    model = Net()
    handles = [log_next_call(model, tmp_path / run) for run in "abc"]
    handles[0].cancel()
    model(torch.randn(5, 4))
    handles[1].cancel()
    log_next_call(model, tmp_path / "d").cancel()
    model(torch.randn(5, 4))
    assert sorted(each.name for each in tmp_path.iterdir()) == ["b", "c"]


def test_a_copy_made_while_waiting_is_its_own_model(tmp_path):
    model = nn.Linear(2, 2)
    handle = log_next_call(model, tmp_path)
    average = copy.deepcopy(model)
    average(torch.randn(2)).sum().backward()
    handle.cancel()
    assert model.weight.grad is None
    assert list(tmp_path.iterdir()) == []


def _compile_whole(backend):
    return torch.compile(Net(), backend=backend, fullgraph=True)


def _compile_in_place(backend):
    model = Net()
    model.compile(backend=backend, fullgraph=True)
    return model


def _compile_blocks(backend):
    model = Net()
    model.blocks = nn.ModuleList(torch.compile(each, backend=backend) for each in model.blocks)
    return model


def _compile_function(backend):
    model = Net()
    head, linear = model.head, torch.compile(lambda *x: nn.functional.linear(*x), backend=backend)
    head.forward = lambda x: linear(x, head.weight, head.bias)
    return model


@pytest.mark.parametrize(
    ("make", "inner"),
    [
        (_compile_whole, False),
        (_compile_whole, True),
        (_compile_in_place, False),
        (_compile_blocks, False),
        (_compile_function, False),
    ],
)
def test_compiled_code_runs_every_step_and_compiles_no_more(tmp_path, make, inner):
    def run(logdir):
        events = []

        def backend(graph, _):
            events.append(len(graph.graph.nodes))
            return lambda *args: events.append("ran") or graph(*args)

        torch.compiler.reset()
        watched = (lambda model: model._orig_mod) if inner else (lambda model: model)
        return train(lambda: make(backend), logdir, True, watched), events

    assert run(tmp_path) == run(None)
    assert outline(graph_in(tmp_path)) == plain_outline()


def test_a_compilers_own_random_numbers_are_kept(tmp_path):
    def backend(graph, _):
        return lambda *args: [each + torch.rand(()) for each in graph(*args)]

    def make():
        torch.compiler.reset()
        return torch.compile(nn.Sequential(nn.Dropout(), nn.Linear(4, 3)), backend=backend)

    assert train(make, tmp_path) == train(make)
    assert [op for _, op, *_ in outline(graph_in(tmp_path))] == ["dropout", "linear"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_torchscript_module_is_opened(tmp_path):
    def make():
        model = Net()
        model.head = jit().trace(nn.Sequential(model.head, nn.Tanh()), torch.ones(5, 6))
        return model

    assert train(make, tmp_path) == train(make)
    head = outline(graph_in(tmp_path), ("head",))
    assert [(scope, op) for scope, op, *_ in head] == [(("0",), "linear"), (("1",), "tanh")]


def test_a_frozen_encoder_keeps_its_fused_kernel(tmp_path):
    class Probe(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
            self.head = nn.Linear(4, 3)

        def forward(self, x):
            with torch.no_grad():
                x = self.encoder(x[None])[0]
            return self.head(x)

    assert train(Probe, tmp_path) == train(Probe)
    assert with_op(graph_in(tmp_path), "multi_head_attention_forward")


@pytest.mark.parametrize(
    "broken",
    [
        "tracing.recorder.Recorder.add_inputs",
        "tracing.recorder.Recorder._prepare",
        "tracing.recorder.Recorder._record",
        "tracing.recorder.Recorder.finish",
    ],
)
def test_our_own_fault_warns_once_and_changes_nothing(tmp_path, monkeypatch, broken):
    def fail(*_):
        raise KeyError("the cause")

    def make():
        return nn.Sequential(nn.Dropout(), Net())  # An op that ran twice would draw twice.

    monkeypatch.setattr(f"exporter.readers.pytorch.{broken}", fail)
    with pytest.warns(ExportWarning, match="KeyError: 'the cause'") as caught:
        assert train(make, tmp_path, strict=False) == train(make)
    assert len(caught) == 1
    with pytest.raises(ExportError, match="the cause"):
        train(make, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_logdir_that_cannot_be_written_warns(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(ExportWarning, match="training goes on.*file"):
        train(Net, tmp_path / "file", strict=False)


@pytest.mark.parametrize(("model", "logdir"), [(len, "runs"), (nn.ReLU(), None), (nn.ReLU(), 3)])
def test_wrong_arguments_are_refused_at_once(model, logdir):
    with pytest.raises(ExportError):
        log_next_call(model, logdir)


def test_no_framework_is_imported_and_a_missed_call_is_reported_at_exit(tmp_path):
    script = """
import sys, exporter.callbacks
assert not {"torch", "numpy", "keras", "lightning", "transformers"} & set(sys.modules)
import torch
class Net(torch.nn.Module):  # Older versions do not compile the inside of torch.nn's layers.
    def forward(self, x):
        return x.sin()
model = Net()
exporter.callbacks.log_next_call(model, sys.argv[1])
torch.compile(lambda x: model(x), backend="eager", fullgraph=True)(torch.ones(2))
"""
    command = [sys.executable, "-c", script, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "inside a compiled function" in done.stderr


def test_a_name_lists_the_graph_under_a_tag(tmp_path):
    model = Net()
    log_next_call(model, tmp_path, name="student")
    model(torch.randn(5, 4))
    assert "student" in logged(tmp_path / "graph").Tags()["tensors"]


@pytest.mark.parametrize("fast", ["true", "false"])
def test_scalars_before_and_after_the_graph_show(tmp_path, fast):
    def get(route):
        try:
            with urllib.request.urlopen(f"{address}/data/plugin/{route}") as response:
                return json.load(response)
        except urllib.error.HTTPError:
            return []

    def steps():
        return [step for _, step, _ in get("scalars/scalars?run=.&tag=loss")]

    model = Net()
    with (
        require("torch.utils.tensorboard").SummaryWriter(tmp_path) as writer,
        tensorboard(tmp_path, f"--load_fast={fast}") as address,
    ):
        writer.add_scalar("loss", 1, 0)
        writer.flush()
        eventually(steps)
        log_next_call(model, writer)
        model(torch.randn(5, 4))
        eventually(lambda: "graph" in get("graphs/info"))
        writer.add_scalar("loss", 1, 1)
        writer.flush()
        eventually(lambda: len(steps()) > 1)
        assert steps() == [0, 1]


def test_the_logged_graph_knows_its_costs(tmp_path):
    model = nn.Linear(4, 3)
    log_next_call(model, tmp_path, strict=True)
    model(torch.ones(2, 4))
    assert summary(tmp_path / "graph").macs == 2 * 4 * 3
