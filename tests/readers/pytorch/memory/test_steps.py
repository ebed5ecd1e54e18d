"""What a step of a live model reports, and that it leaves no trace."""

import copy
import json

import pytest

import exporter
from exporter.errors import ModelRunError, UsageError
from tests.readers.pytorch.models import model_of, nn, torch
from tests.support.memory import decoder, tokens
from tests.support.needs import require


def parts(model, inputs, **settings):
    return exporter.memory(model, inputs, **settings).to_dict()["parts_at_most"]


def saved_by_autograd(model, batch):
    """Return the bytes that autograd's hooks see, but for weights and inputs."""
    sizes = {}

    def pack(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        result = model(**batch)
    for each in (*model.parameters(), *batch.values()):
        sizes.pop(each.untyped_storage().data_ptr(), None)
    assert result.loss.requires_grad
    return sum(sizes.values())


@pytest.mark.parametrize(
    ("optimizer", "copies"),
    [(None, 2), ("none", 0), ("sgd", 0), ("momentum", 1), ("Adam", 2), ("adamw", 2)],
)
def test_only_trainable_weights_have_gradients_and_state(optimizer, copies):
    model = nn.Sequential(*(nn.Linear(100, 100, bias=False) for _ in range(3)))
    model[0].requires_grad_(False)
    model[2].weight = model[1].weight
    found = parts(model, torch.ones(1, 100), training=True, optimizer=optimizer)
    assert (found["weights"], found["gradients"]) == (80_000, 40_000)
    assert found.get("optimizer", 0) == pytest.approx(copies * 40_000, abs=8)


@pytest.mark.parametrize("needs_values", [False, True])
def test_the_model_its_gradients_optimizer_and_random_state_stay(needs_values):
    def forward(self, x):
        y = self.layers(x.mul_(2))
        self.last = y
        return y * float(y.detach().sum()) if needs_values else y

    layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
    model, x, calls = model_of(forward, layers=layers), torch.randn(8, 4), []
    optimizer = torch.optim.Adam(model.parameters())
    model(x).sum().backward()
    optimizer.step()
    model.eval()
    layers[0].weight.register_hook(calls.append)
    weights, last = list(model.parameters()), model.last

    def state():
        gradients = [each.grad for each in model.parameters()]
        return (
            model.state_dict(),
            optimizer.state_dict()["state"],
            gradients,
            x,
            torch.get_rng_state(),
        )

    before = copy.deepcopy(state())
    report = str(exporter.memory(model, x, training=True, optimizer=optimizer))
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert ("really run" in report) == needs_values
    assert all(a is b for a, b in zip(weights, model.parameters(), strict=True))
    assert (model.last is last, model.training, calls) == (True, False, [])


def test_a_step_too_large_for_any_machine_takes_no_memory():
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(1 << 20, 1 << 20, bias=False), nn.ReLU())
        x = torch.empty(1 << 20, 1 << 20)
    found = parts(model, x, training=True, optimizer="momentum")
    assert [found[each] for each in ("weights", "gradients", "optimizer")] == [4 << 40] * 3
    real = exporter.memory(nn.Linear(1000, 1000), torch.ones(1, 1000), dims={"batch": 10**9})
    assert real.peak_bytes == 2 * 4000 * 10**9 + 4 * 1001 * 1000


def test_saved_bytes_are_autograds_in_the_report_and_the_graph():
    model, batch = decoder(use_cache=False), tokens(labels=True)
    del batch["attention_mask"]
    expected = pytest.approx(saved_by_autograd(model, batch), rel=0.01)
    assert parts(model, batch, training=True)["saved"] == expected
    with pytest.warns(UserWarning) if torch.__version__ < "2.5" else torch.enable_grad():  # noqa: PT030
        graph = exporter.read(model, batch, gradients=True)
    assert sum(node.saved_bytes or 0 for node in graph.nodes) == expected
    exported = exporter.to_graph_def(graph).node
    assert sum(each.attr["saved_bytes"].i for each in exported) == expected
    source = exporter.draw(model, inputs=batch, cost="saved_bytes").source
    assert "Saved for the backward pass" in source
    assert "gradients" not in source


def test_the_cache_grows_by_its_keys_and_values():
    found = exporter.memory(decoder(), tokens(batch=2, length=10)).to_dict()
    per_token = 3 * 2 * (2 * 16) * 4  # Layers, keys and values, heads by their width, float32.
    assert found["kv_cache"] == {"bytes": 20 * per_token, "bytes_per_token": per_token}
    assert found["parts"]["kv_cache"] == 20 * per_token


@pytest.mark.parametrize("kind", ["mistral", "gemma2"])
@pytest.mark.parametrize("length", [4, 20])
def test_a_sliding_window_limits_the_growth_of_the_cache(kind, length):
    transformers = require("transformers")
    if not hasattr(transformers.cache_utils, "DynamicSlidingWindowLayer"):
        pytest.skip("This version's cache keeps every token.")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "head_dim": 4, "vocab_size": 9}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.AutoConfig.for_model(kind, sliding_window=8, **sizes, **counts)
    model = transformers.AutoModel.from_config(config).eval()

    def kept(count):
        cache = model(torch.ones(1, count, dtype=torch.long)).past_key_values
        return sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)

    result = exporter.memory(model, torch.ones(1, length, dtype=torch.long))
    found = result.to_dict()["kv_cache"]
    assert found["bytes_per_token"] == kept(5) - kept(4)
    assert found["bytes_per_token_past_window"] == kept(21) - kept(20)
    assert "Past its sliding window of 8 tokens" in str(result)


def test_the_largest_batch_is_the_last_that_fits():
    model, settings = decoder(), {"training": True, "optimizer": "adam"}
    found = exporter.memory(model, tokens(labels=True), fits="30 MB", **settings)
    peaks = [
        exporter.memory(model, tokens(batch, labels=True), **settings).peak_bytes
        for batch in (found.largest_batch, found.largest_batch + 1)
    ]
    assert found.fits
    assert peaks[0] <= 30e6 < peaks[1]


def test_the_report_names_the_moment_the_scope_and_the_line():
    def forward(self, x):
        return self.narrow(self.wide(x).exp())

    model = model_of(forward, wide=nn.Linear(4, 1000), narrow=nn.Linear(1000, 4))
    found = exporter.memory(model, torch.ones(500, 4)).to_dict()
    line = f"{__file__}:{forward.__code__.co_firstlineno + 1}"
    assert found["peak"] == {"phase": "forward", "scope": "", "op": "exp", "source": line}
    assert found["scopes"][0]["name"] == "wide"
    largest = found["tensors"][0]
    assert (largest["bytes"], largest["shape"], largest["source"]) == (2e6, [500, 1000], line)


@pytest.mark.parametrize(
    ("sharding", "divided"),
    [
        ("zero1", {"optimizer"}),
        ("zero2", {"optimizer", "gradients"}),
        ("fsdp", {"optimizer", "gradients", "weights"}),
    ],
)
def test_one_rank_has_its_shards(sharding, divided):
    model = nn.Sequential(*(nn.Linear(100, 100, bias=False) for _ in range(10)))
    settings = {"training": True, "optimizer": "momentum", "ranks": 4, "sharding": sharding}
    result = exporter.memory(model, torch.ones(1, 100), **settings)
    found = result.to_dict()["parts_at_most"]
    for part in ("optimizer", "gradients", "weights"):
        assert found[part] == (100_000 if part in divided else 400_000)
    assert found.get("gathered", 0) == {"zero1": 0, "zero2": 40_000, "fsdp": 120_000}[sharding]
    assert "(estimate)" in str(result)


def test_a_rank_gathers_each_block_once_and_a_lone_rank_none():
    model = nn.Sequential(*(nn.Linear(a, b, bias=False) for a, b in [(2, 5), (5, 10), (10, 100)]))
    assert parts(model, torch.ones(1, 2), ranks=4)["gathered"] == (1000 + 50) * 4
    assert parts(model, torch.ones(1, 2), ranks=1) == parts(model, torch.ones(1, 2))


def test_a_folder_trains_with_labels_like_the_live_model(tmp_path):
    model = decoder()
    config = model.config.to_dict() | {"architectures": ["LlamaForCausalLM"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    peaks = []
    for checkpointing in (False, True):
        settings = {"training": True, "optimizer": "adam", "checkpointing": checkpointing}
        settings["device"] = "cpu"
        live = exporter.memory(model, tokens(labels=True), **settings)
        peaks.append(exporter.memory(tmp_path, dims={"batch": 4, "seq": 64}, **settings).peak_bytes)
        assert peaks[-1] == pytest.approx(live.peak_bytes, rel=0.002)
    assert peaks[1] < 0.7 * peaks[0]
    assert not model.is_gradient_checkpointing
    with pytest.raises(UsageError, match="batch, seq"):
        exporter.memory(tmp_path, dims={"length": 3})


def test_a_model_under_inference_mode_or_with_layouts_changed_in_place():
    @torch.inference_mode()
    def forward(self, x):
        return self.a(x).unsqueeze_(0).transpose_(1, 2) @ x

    model = model_of(forward, a=nn.Linear(8, 8).to("meta"))
    result = exporter.memory(model, torch.ones(100, 8), device="cpu")
    assert result.peak_bytes == 4 * (72 + 800 + 800 + 64)


def test_lazy_weights_count_and_stay_lazy():
    model = nn.LazyLinear(10, bias=False)
    assert parts(model, torch.ones(1, 100), training=True)["weights"] == 4000
    assert model.has_uninitialized_params()


def test_packed_weights_count():
    quantization = require("torch.ao.quantization")
    model = quantization.quantize_dynamic(nn.Sequential(nn.Linear(100, 100)))
    assert parts(model, torch.ones(1, 100))["weights"] == 100 * 100 + 400


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training": True, "optimizer": "adma"}, "Did you mean 'adam"),
        ({"optimizer": "adam"}, "training=True"),
        ({"training": True, "loss": lambda result: result}, "one element"),
        ({"training": True, "checkpointing": True}, "no checkpointing"),
        ({"autocast": "int8"}, "bfloat16 or float16"),
        ({"dims": {"seq": 3}}, "no dimension 'seq'"),
        ({"gradients": True}, "does not apply"),
        ({"sharding": "zero2"}, "ranks=N"),
    ],
)
def test_wrong_arguments(settings, message):
    with pytest.raises(UsageError, match=message):
        exporter.memory(nn.Linear(4, 4), torch.ones(2, 4), **settings)


def test_a_model_that_raises_or_has_nothing_to_train():
    with pytest.raises(ModelRunError, match="cannot be multiplied"):
        exporter.memory(nn.Linear(4, 4), torch.ones(2, 5))
    with pytest.raises(UsageError, match="nothing to train"):
        exporter.memory(nn.Linear(4, 4).requires_grad_(False), torch.ones(2, 4), training=True)


@pytest.mark.filterwarnings("ignore::exporter.ExportWarning")
def test_a_heavy_path_that_needs_two_tests_at_once_leaves_the_verdict_open():
    def forward(self, x):
        y = self.a(x)
        tests = [bool(y.max() > 0), bool(y.min() < 0)]
        return y.repeat(1000, 1) if all(tests) else y

    model = model_of(forward, a=nn.Linear(100, 100).to("meta"))
    assert exporter.memory(model, torch.ones(100, 100), fits="1MB").fits is None
