"""Peaks against those of real runs, as PyTorch's profiler sees them."""

import copy
import warnings

import pytest

import exporter
from exporter.errors import DataDependentWarning
from tests.readers.pytorch.models import model_of, needs_torch, nn, torch
from tests.readers.pytorch.tracing.test_zoo import CASES, from_zoo
from tests.support.memory import decoder, real_peak, tokens
from tests.support.needs import require


def check(model, args=(), kwargs=None, optimizer=None, **settings):
    ours = exporter.memory(
        model, args, kwargs=kwargs, training=bool(optimizer), optimizer=optimizer, **settings
    )
    real = real_peak(model, args, kwargs, optimizer, **settings)
    assert ours.peak_bytes == pytest.approx(real, rel=0.05)
    return ours


def on_meta(model):
    twin = copy.deepcopy(model).to("meta")
    # An older transformers keeps its buffer in a plain attribute too.
    for module in twin.modules():
        if "original_inv_freq" in vars(module):
            module.original_inv_freq = module.inv_freq
    if hasattr(twin, "tie_weights"):
        twin.tie_weights()
    return twin


@pytest.mark.parametrize("name", CASES)
def test_the_zoo(name):
    model, args, kwargs = from_zoo(name)
    if name == "resnet":  # On two images, oneDNN's fixed scratch memory is a sixth of the peak.
        args = (args[0].repeat(32, 1, 1, 1),)
    for optimizer in (None, torch.optim.Adam):
        check(model, args, kwargs, optimizer)


class LowRank(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base
        self.down, self.up = nn.Linear(base.in_features, 4), nn.Linear(4, base.out_features)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def with_lora(model):
    model.requires_grad_(False)
    for layer in model.model.layers:
        layer.self_attn.q_proj = LowRank(layer.self_attn.q_proj)
    return model


def checkpointed(model, reentrant):
    with warnings.catch_warnings(action="ignore"):
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    return model


@pytest.mark.parametrize(
    ("build", "autocast"),
    [
        pytest.param(decoder, None, id="plain"),
        pytest.param(lambda: decoder(tie_word_embeddings=True), None, id="tied"),
        pytest.param(lambda: decoder(attention_dropout=0.1), None, id="unfused attention"),
        pytest.param(lambda: checkpointed(decoder(), False), None, id="checkpointing"),
        pytest.param(lambda: checkpointed(decoder(), True), None, id="reentrant checkpointing"),
        pytest.param(lambda: with_lora(decoder()), None, id="LoRA"),
        pytest.param(decoder, torch.bfloat16, id="autocast"),
    ],
)
def test_a_decoder_and_its_meta_twin(build, autocast):
    model, batch = build(), tokens(labels=True)
    meta = {name: each.to("meta") for name, each in batch.items()}
    for optimizer in (None, torch.optim.Adam):
        settings = {"training": bool(optimizer), "optimizer": optimizer, "autocast": autocast}
        without_weights = exporter.memory(on_meta(model), meta, device="cpu", **settings)
        real = check(model, (), batch, optimizer, autocast=autocast)
        assert without_weights.to_dict() == real.to_dict()


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers, self.head = kind(32, 64, 2, batch_first=True), nn.Linear(64, 10)

    def forward(self, x):
        return self.head(self.layers(x)[0])


def convolutions():
    block = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(inplace=True)]
    return nn.Sequential(*block, nn.Conv2d(16, 32, 3, 2), nn.ReLU(inplace=True), nn.MaxPool2d(2))


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        pytest.param(convolutions, (8, 3, 64, 64), id="CNN"),
        pytest.param(
            lambda: Recurrent(nn.LSTM),
            (32, 40, 32),
            id="LSTM",
            marks=needs_torch("2.13", "these workspaces"),
        ),
        pytest.param(
            lambda: convolutions().to(memory_format=torch.channels_last),
            (8, 3, 64, 64),
            id="channels last",
        ),
        pytest.param(
            lambda: nn.Conv2d(64, 64, 7, padding=3, groups=64).to(
                memory_format=torch.channels_last
            ),
            (4, 64, 7, 7),
            id="depthwise",
        ),
        pytest.param(lambda: nn.Conv1d(8, 32, 5), (8, 8, 500), id="one dimension"),
        pytest.param(
            lambda: nn.Sequential(nn.Conv2d(8, 32, 1), nn.Upsample(scale_factor=2.0)),
            (4, 8, 32, 32),
            id="upsampling",
        ),
        pytest.param(lambda: Recurrent(nn.GRU), (32, 10, 32), id="GRU"),
        pytest.param(
            lambda: nn.TransformerEncoderLayer(32, 4, 64, batch_first=True),
            (4, 96, 32),
            id="encoder",
        ),
    ],
)
def test_kernels_with_memory_of_their_own(build, shape):
    model, x = build(), torch.randn(shape)
    meta = on_meta(model)
    for optimizer in (None, torch.optim.Adam):
        same = exporter.memory(meta, x, training=bool(optimizer), optimizer=optimizer, device="cpu")
        assert check(model, (x,), None, optimizer).peak_bytes == same.peak_bytes


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9),
        lambda weights: torch.optim.AdamW(weights, foreach=True, amsgrad=True),
        torch.optim.Adagrad,
    ],
)
def test_a_peak_in_the_optimizer(optimizer):
    model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(3)))
    check(model, (torch.randn(2, 256),), None, optimizer)


def test_sparse_gradients():
    ids = torch.arange(256).view(8, 32)
    check(nn.Embedding(5000, 64, sparse=True), (ids,), None, torch.optim.SparseAdam)


def test_a_loss_of_the_users():
    def loss(result):
        return nn.functional.cross_entropy(result, torch.zeros(len(result), dtype=torch.long))

    check(nn.Linear(8, 1000), (torch.randn(256, 8),), None, torch.optim.Adam, loss=loss)


def test_a_tensor_lives_as_long_as_the_program_holds_it():
    def forward(self, x):
        kept = x + 1
        return (kept * 2 + 3) * 4

    x = torch.zeros(1000)
    assert exporter.memory(model_of(forward), x).peak_bytes == 4 * x.nbytes


def test_a_model_that_needs_values_is_really_run_and_says_so():
    model = model_of(lambda self, x: (y := self.a(x))[y > 0] * 2, a=nn.Linear(64, 64))
    x = torch.randn(512, 64)
    assert "really run" in str(check(model, (x,)))
    with pytest.warns(DataDependentWarning, match="heaviest case"):
        found = exporter.memory(on_meta(model), x)
    with torch.no_grad():
        model.a.bias += 100  # Now the mask selects all.
    assert found.peak_bytes == pytest.approx(real_peak(model, (x,)), rel=0.05)


def test_experts_without_weights_are_loaded_evenly():
    transformers = require("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(vocab_size=500, num_local_experts=4, **sizes, **heads)
    model, batch = transformers.MixtralForCausalLM(config), tokens(labels=True)
    meta = exporter.memory(on_meta(model), batch, training=True, optimizer="adam", device="cpu")
    real = check(model, (), batch, torch.optim.Adam)
    assert meta.peak_bytes == pytest.approx(real.peak_bytes, rel=0.05)
