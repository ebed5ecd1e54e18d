"""CUDA's rules with no GPU. The expected sizes follow from PyTorch's source."""

import threading
from functools import partial

import pytest

import exporter
from exporter.cli import main
from exporter.errors import UsageError
from tests.readers.pytorch.models import model_of, nn, torch
from tests.support.memory import decoder, tokens

F = nn.functional
MIB = 1 << 20


def parts(model, inputs, device="cuda", **settings):
    return exporter.memory(model, inputs, device=device, **settings).to_dict()["parts_at_most"]


def saved(call, x, **settings):
    """Return what a function saves, in copies of its operand. The loss saves nothing."""
    scale = nn.Parameter(torch.ones((), dtype=x.dtype))
    model = model_of(lambda self, x: call(x + self.scale).clone().sum(), scale=scale)
    return round(
        parts(model, x, training=True, optimizer="none", **settings)["saved"] / x.nbytes, 2
    )


def attend(x, groups=1, **settings):
    if groups > 1:
        settings["enable_gqa"] = True
    return F.scaled_dot_product_attention(x, x[:, ::groups], x[:, ::groups], **settings)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_with_dropout_saves_no_scores(dtype):
    x = torch.empty(2, 4, 512, 64, dtype=dtype)
    sums = 4 / (64 * dtype.itemsize)
    assert saved(partial(attend, dropout_p=0.1), x) == round(2 + sums, 2)
    assert saved(partial(attend, dropout_p=0.1), x, device="cpu") > 20


def test_attention_that_no_kernel_fuses():
    x = torch.empty(2, 4, 512, 64)
    scores = 512 / 64
    assert saved(lambda x: attend(x[0]), x) > scores / 2
    assert saved(attend, x.double()) > scores
    assert saved(attend, x.bfloat16(), device="t4") > scores
    assert saved(attend, x.half(), device="t4") < 3
    if "2.5" <= torch.__version__ < "2.14":
        assert saved(partial(attend, groups=2), x) > scores
        assert saved(partial(attend, groups=2), x.half()) < 3


def test_a_mask_is_saved_once_in_the_dtype_of_the_query():
    x, mask = torch.empty(2, 4, 512, 64).half(), torch.ones(512, 512, dtype=torch.bool)
    assert saved(partial(attend, attn_mask=mask), x) == round(2 + 1 / 32 + 1, 2)


def test_layers_of_torch_nn_reach_the_fused_kernels_also_when_recomputed():
    layer = nn.TransformerEncoderLayer(64, 8, 64, batch_first=True)
    again = partial(torch.utils.checkpoint.checkpoint, use_reentrant=False)
    x, scores = torch.empty(1, 4096, 64), 8 * 4096 * 4096 * 4
    for model in layer, model_of(lambda self, x: again(self.layer, x), layer=layer):
        assert parts(model, x, training=True)["saved"] < scores / 10
    assert parts(layer, x)["temporaries"] < scores / 10
    padding = {"src_key_padding_mask": torch.zeros(1, 4096, dtype=torch.bool)}
    assert parts(layer, x, kwargs=padding)["temporaries"] > scores  # The fast path, with a mask.


def test_a_dropout_mask_has_a_byte_for_each_element():
    x = torch.empty(1000, 1000)
    assert saved(F.dropout, x) == 0.25
    assert saved(partial(F.dropout, inplace=True), x) == saved(F.dropout, x, device="cpu") == 1


@pytest.mark.parametrize(
    ("call", "dtype"),
    [
        (lambda x: x.softmax(-1), "float32"),
        (lambda x: F.layer_norm(x, (8,)), "float32"),
        (lambda x: x**2, "float32"),
        (lambda x: x.sum(0), "float32"),
        (lambda x: F.interpolate(x[None, None], scale_factor=2), "float32"),
        (lambda x: F.pad(x[None], (1, 1), "reflect"), "float16"),
        (lambda x: x.exp_(), "float16"),
        (lambda x: torch.einsum("ab,cb->ac", x.float(), x), "float16"),
        (lambda x: x.float().mv(x[0]), "float16"),
        (lambda x: F.cross_entropy(x, torch.zeros(8, dtype=torch.long)), "float32"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_models_own_autocast_follows_cudas_lists(call, dtype):
    seen = set()

    def forward(self, x):
        with torch.autocast("cuda"):
            seen.add(call(self.layer(x.cuda().to("cuda:0"))).dtype)
            with torch.autocast("cuda", enabled=False):
                return self.layer(x).softmax(-1).to(device="cuda")

    result = exporter.memory(
        model_of(forward, layer=nn.Linear(8, 8)), torch.ones(8, 8), device="cuda"
    )
    assert seen == {getattr(torch, dtype)}
    assert result.to_dict()["tensors"]
    assert not torch.is_autocast_enabled("cpu")


def test_cross_entropy_under_autocast_keeps_six_bytes_for_each_logit():
    x, labels = torch.empty(1000, 1000).bfloat16(), torch.zeros(1000, dtype=torch.long)
    assert saved(partial(F.cross_entropy, target=labels), x, autocast="bfloat16") == 3


def test_a_recurrent_layer_keeps_its_gates():
    model, x = nn.LSTM(64, 64, 2), torch.empty(100, 32, 64)
    result = exporter.memory(model, x, training=True, device="cuda")
    assert 2 * 4 * x.nbytes < result.to_dict()["parts_at_most"]["saved"] < 2 * 8 * x.nbytes
    assert "recurrent layer is estimated" in str(result)


def test_the_optimizer_steps_all_weights_at_once_unless_it_is_fused():
    model = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(8))).to("meta")
    x, weights = torch.ones(1, 1024), 32 * MIB

    def copies(**settings):
        return exporter.memory(model, x, training=True, **settings).peak_bytes / weights

    assert copies() == pytest.approx(5, abs=0.01)
    assert copies(optimizer="adamw_torch_fused") == pytest.approx(4, abs=0.01)
    assert copies(device="cpu") < 4.5
    assert copies(optimizer="none") == pytest.approx(2, abs=0.01)


def test_blocks_are_rounded_and_cublas_has_a_workspace_for_each_thread():
    model, x = nn.Linear(3, 3), torch.ones(1, 3)
    assert exporter.memory(model, x, device="a100").peak_bytes == 4 * 512 + 8.125 * MIB
    assert parts(model, x, "h100", training=True)["workspace"] == 64 * MIB
    assert exporter.memory(nn.ReLU(), x, device="h100").peak_bytes == 2 * 512


def test_the_first_line_names_the_device():
    def first(model, **settings):
        return str(exporter.memory(model, torch.ones(1, 3), **settings)).splitlines()[0]

    assert "on the CPU" in first(nn.Linear(3, 3))
    assert "on CUDA" in first(nn.Linear(3, 3, device="meta"))
    assert "RTX 4090" in first(nn.Linear(3, 3), device="NVIDIA GeForce RTX 4090")
    with pytest.raises(UsageError, match="a100-40gb"):
        first(nn.Linear(3, 3), device="rtx9999")


@pytest.mark.parametrize(
    ("gigabytes", "fits", "is_close"),
    [(10, True, False), (23, True, True), (25, False, True), (40, False, False)],
)
def test_a_gpu_leaves_room(gigabytes, fits, is_close):
    model = nn.Embedding(gigabytes * 10**6, 250, device="meta")
    result = exporter.memory(model, torch.ones(1, dtype=torch.long), device="rtx4090")
    assert (result.fits, bool(result), "That is close" in str(result)) == (fits, fits, is_close)
    assert "for the CUDA context" in str(result)
    assert exporter.memory(model, torch.ones(1, dtype=torch.long), fits="rtx4090").fits == fits


def test_an_open_verdict_is_not_true():
    with pytest.raises(UsageError, match="fits="):
        bool(exporter.memory(nn.Linear(3, 3), torch.ones(1, 3)))


def test_other_threads_see_nothing_of_it():
    seen = []

    def elsewhere():
        x = torch.ones(2, 2, requires_grad=True)
        seen.append(
            (type(F.dropout(x).grad_fn).__name__, (x @ x).dtype, torch.is_autocast_enabled())
        )

    def forward(self, x):
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        return self.layer(x)

    model = model_of(forward, layer=nn.Linear(3, 3))
    exporter.memory(model, torch.ones(1, 3), device="cuda", autocast="bfloat16")
    assert set(seen) == {("MulBackward0", torch.float32, False)}


def test_a_decoder_is_the_same_afterwards():
    model, batch = decoder(), tokens(labels=True)
    before = model(**batch).loss
    settings = {"lora": 4, "quantization": "nf4", "dtype": "bfloat16", "checkpointing": True}
    exporter.memory(model, batch, training=True, device="h100", **settings)
    assert model(**batch).loss == before
    assert all(each.requires_grad and each.grad is None for each in model.parameters())
    assert not any("lora" in name for name in model.state_dict())


def test_the_exit_status_is_the_verdict(tmp_path):
    decoder().config.save_pretrained(tmp_path)
    for batch, status in (1, 0), (100_000, 1):
        with pytest.raises(SystemExit, match=str(status)):
            main(["memory", str(tmp_path), "--device", "t4", "--dim", f"batch={batch}"])


def test_a_step_that_is_really_run_keeps_cudas_rules():
    model = model_of(lambda self, x: F.dropout(self.layer(x)[x[:, 0] > 0]), layer=nn.Linear(4, 256))
    x = torch.tensor([1.0, -1.0]).repeat(512)[:, None].repeat(1, 4)
    result = exporter.memory(model, x, training=True, device="cuda", run=True)
    assert "really run" in str(result)
    assert result.to_dict()["parts_at_most"]["saved"] == 512 * 256 + 1024
    with pytest.raises(UsageError, match="real weights"):
        exporter.memory(model.to("meta"), x, run=True)
