"""Traces that are made here on the CPU, one written by hand, and real ones from GPUs."""

import gzip
import json
import warnings

import pytest

import exporter
from exporter.analysis.costs.counting import count_costs
from exporter.analysis.costs.roofline import bounds_on
from exporter.errors import DamagedModelError, UsageError
from exporter.ir.gpus import gpu_named
from tests.support.graphs import at
from tests.support.needs import require, shared

torch = require("torch")
nn = torch.nn
SECRET = "hf_secret_token"


def mlp(width=8):
    return nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, 2))


def event(kind, name, start, length, thread=1, **args):
    times = {"ts": start, "dur": length, "pid": 1, "tid": thread}
    return {"ph": "X", "cat": kind, "name": name, **times, "args": args}


def by_hand():
    """Two steps of `mlp`, whose kernels take powers of two."""
    events = [event("kernel", "left over", 0, 1000, 7, correlation=999)]
    for step in (0, 1000):
        backward = "autograd::engine::evaluate_function: AddmmBackward0"
        ops = [
            ("aten::linear", 1, 1, {"Input Dims": [[3, 4], [8, 4]], "Sequence number": step}),
            ("aten::relu", 1, 2, {"Sequence number": step + 1}),
            ("aten::linear", 1, 4, {"Input Dims": [[3, 8], [2, 8]], "Sequence number": step + 2}),
            ("aten::mse_loss", 1, 8, {}),
            (backward, 2, 16, {"Sequence number": step + 2, "Fwd thread id": 1}),
            (backward, 2, 32, {"Sequence number": step, "Fwd thread id": 1}),
            ("c10d::allreduce_", 2, 64, {}),
            ("Optimizer.step#SGD.step", 1, 128, {}),
        ]
        events.append(event("user_annotation", f"ProfilerStep#{step}", step, 900))
        events.append(event("gpu_user_annotation", f"ProfilerStep#{step}", step, 5, 7))
        events.append(event("user_annotation", SECRET, step, 800))
        for number, (name, thread, time, args) in enumerate(ops, 1):
            start = step + 10 * number
            events.append(event("cpu_op", name, start, 5, thread, **args))
            events.append(event("cuda_driver", "launch", start + 1, 1, thread, correlation=start))
            events.append(event("kernel", SECRET, 5000, time, 7, correlation=start, device=1))
    return {"host": SECRET, "traceEvents": events[::-1], "deviceProperties": [{"name": SECRET}]}


@pytest.fixture
def trace(tmp_path):
    (path := tmp_path / "trace.json").write_text(json.dumps(by_hand()))
    return path


def test_kernels_go_to_their_ops_and_the_rest_has_rows_of_its_own(trace):
    graph = exporter.read(mlp().to("meta"), torch.ones(3, 4, device="meta"), profile=trace)
    times = {x.path: x.measurement for x in graph.nodes if x.measurement}
    assert {path: (x.microseconds, x.backward_microseconds) for path, x in times.items()} == {
        "0/linear": (33, 32),
        "1/relu": (2, 0),
        "2/linear": (20, 16),
    }
    result = exporter.summary(graph)
    data = result.to_dict()
    assert data["seconds"] == pytest.approx(255e-6)
    assert data["seconds_elsewhere"] == pytest.approx(
        {"not matched": 8e-6, "communication": 64e-6, "optimizer": 128e-6}
    )
    assert (data["plain_seconds"], data["measured_on"]) == (900e-6, "GPU:1")
    assert data["slowest_ops"][0]["macs_per_second"] == pytest.approx(3 * 4 * 8 / 1e-6)
    assert "(optimizer)" in str(result)


def test_a_log_keeps_the_profile_and_none_of_the_traces_own_text(trace, tmp_path):
    model, x = mlp(), torch.ones(3, 4)
    written = exporter.export_to_tensorboard(model, tmp_path / "run", x, profile=trace)
    graph = exporter.read(tmp_path / "run")
    assert graph.profile == exporter.read(model, x, profile=trace).profile
    with open(written, "rb") as file:
        assert SECRET.encode() not in file.read() + repr(graph.profile).encode()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text)["traceEvents"], indent=1).encode(),
    ],
)
def test_any_form_of_the_file_gives_the_same(trace, saved):
    trace.write_bytes(saved(trace.read_text()))
    data = exporter.summary(mlp(), torch.ones(3, 4), profile=trace).to_dict()
    assert data["seconds"] == pytest.approx(255e-6)


@pytest.mark.parametrize(
    "damage", [lambda x: x[:-300], lambda x: x.replace('"dur": 5', '"dur": []')]
)
def test_a_damaged_trace_is_refused_without_quoting_it(trace, damage):
    trace.write_text(damage(trace.read_text()))
    with pytest.raises(DamagedModelError, match="export_chrome_trace") as raised:
        exporter.read(mlp(), torch.ones(3, 4), profile=trace)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    "model", [lambda: mlp(16), lambda: mlp()[:1], lambda: mlp().append(nn.Linear(2, 2))]
)
def test_a_trace_of_another_model_is_an_error(trace, model):
    with pytest.raises(UsageError, match="another model"):
        exporter.read(model(), torch.ones(3, 4), profile=trace)


def test_other_sizes_give_times_but_no_rates(trace):
    with pytest.warns(exporter.ExportWarning, match="ran on 3x4, not 1x4"):
        data = exporter.summary(mlp(), torch.ones(1, 4), profile=trace, device="t4").to_dict()
    assert data["seconds"] == pytest.approx(255e-6)
    assert not {"macs_per_second", "seconds_to_gain"} & data["slowest_ops"][0].keys()


class Checkpointed(nn.Sequential):
    def forward(self, x):
        for block in self:
            x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=self.is_reentrant)
        return x


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2)


def checkpointed(is_reentrant):
    require("torch.utils.checkpoint")
    blocks = (nn.Sequential(nn.Linear(16, 8), nn.GELU(), nn.Linear(8, 16)) for _ in range(3))
    model = Checkpointed(*blocks)
    model.is_reentrant = is_reentrant
    return model


@pytest.mark.parametrize(
    "build",
    [encoder, lambda: encoder().eval(), lambda: checkpointed(False), lambda: checkpointed(True)],
)
def test_the_profilers_own_trace_of_the_cpu(build, tmp_path):
    model, x = build(), torch.ones(4, 64, 16, requires_grad=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with torch.profiler.profile(record_shapes=True) as profile:
            for _ in range(2):
                with torch.set_grad_enabled(model.training):
                    result = model(x)
                if model.training:
                    result.backward(result.detach())
        profile.export_chrome_trace(str(tmp_path / "trace.json"))
    graph = exporter.read(model, x, profile=tmp_path / "trace.json")
    whole = sum(each.self_cpu_time_total for each in profile.key_averages())
    assert exporter.summary(graph).to_dict()["seconds"] == pytest.approx(whole / 2e6, rel=0.02)
    for node in graph.nodes:
        if node.category in ("matmul", "attention", "normalization") or node.op == "gelu":
            assert node.measurement.microseconds > node.measurement.backward_microseconds
            assert bool(node.measurement.backward_microseconds) == model.training


def test_a_model_that_is_called_inside_the_optimizers_step(tmp_path):
    model, x = mlp(), torch.ones(3, 4)
    optimizer = torch.optim.SGD(model.parameters())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with torch.profiler.profile() as profile:
            optimizer.step(lambda: model(x).sum().backward())
        profile.export_chrome_trace(str(tmp_path / "trace.json"))
    graph = exporter.read(model, x, profile=tmp_path / "trace.json")
    assert at(graph, "0/linear").measurement.backward_microseconds
    assert "optimizer" in dict(graph.profile.elsewhere)


def traced_model(name):
    transformers = require("transformers")
    if name.startswith("bert"):
        sizes = {"hidden_size": 512, "num_attention_heads": 8, "intermediate_size": 2048}
        model = transformers.BertLMHeadModel(transformers.BertConfig(num_hidden_layers=4, **sizes))
        return model.bfloat16().eval(), torch.ones(1, 141, dtype=torch.long)
    if name.startswith("vit"):
        model = transformers.ViTModel(transformers.ViTConfig())
        return model.bfloat16().eval(), torch.ones(4, 3, 224, 224).bfloat16()
    models = require("torchvision").models
    if name.startswith("resnet50"):
        return models.resnet50(), torch.ones(32, 3, 224, 224)
    return models.resnet18().bfloat16(), torch.ones(10, 3, 224, 224).bfloat16()


@pytest.mark.parametrize(
    "name",
    [
        "bert_small_h100",
        "vit_base_h100",
        "resnet50_train_v100",
        "resnet50_ddp_train_v100",
        "resnet18_checkpoint_train_mi300",
    ],
)
def test_real_traces_of_gpus(name):
    if name.endswith("h100") and require("transformers").__version__.startswith("4.40"):
        pytest.skip("This version spells out the attention that the trace has fused.")
    entries = json.loads(shared("traces/manifest.json").read_text())
    entry = next(each for each in entries if each["file"] == f"{name}.json.gz")
    require("transformers").BertModel  # noqa: B018  # Its imports must not be on the meta device.
    with torch.device("meta"):
        model, x = traced_model(name)
    graph = exporter.read(model, x, profile=shared(f"traces/{entry['file']}"), strict=True)
    data = exporter.summary(graph).to_dict()
    launched = entry["total_kernel_us"] - entry["kernel_us_without_op"]
    assert data["seconds"] * 1e6 * entry["steps"] == pytest.approx(launched, abs=0.1)
    on_nodes = data["seconds"] - sum(data["seconds_elsewhere"].values())
    assert on_nodes / (on_nodes + data["seconds_elsewhere"].get("not matched", 0)) > 0.95
    if name.startswith("bert"):
        linear = sum(x.measurement.microseconds for x in graph.nodes if x.op == "linear")
        assert linear == pytest.approx(entry["top_ops"][0]["kernel_us"], abs=0.1)
        assert at(graph, "cls/predictions/decoder/linear").measurement.microseconds > linear / 10
    if gpu := gpu_named(name.rpartition("_")[2]):
        for node, bound in bounds_on(gpu, count_costs(graph, {})).items():
            forward = node.measurement.microseconds - node.measurement.backward_microseconds
            assert bound.seconds * 1e6 <= forward, node
