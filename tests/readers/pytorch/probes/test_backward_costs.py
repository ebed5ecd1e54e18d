"""What a summary says of training, precision and experts, against PyTorch's own counts."""

import copy

import pytest

import exporter
from tests.readers.pytorch.models import model_of, needs_torch, nn, torch
from tests.support.needs import require

pytestmark = needs_torch("2.5", "the shapes of gradients")


def counted_by_torch(model, x):
    """Return the MACs of both passes. It counts neither oneDNN's LSTM nor fused attention."""
    counter = require("torch.utils.flop_counter").FlopCounterMode(display=False)
    attention = require("torch.nn.attention")
    with (
        attention.sdpa_kernel(attention.SDPBackend.MATH),
        torch.backends.mkldnn.flags(enabled=False),
        counter,
    ):
        result = model(x)
        forward = counter.get_total_flops()
        result.sum().backward()
    return forward // 2, (counter.get_total_flops() - forward) // 2


def frozen_first(*layers):
    layers[0].requires_grad_(False)
    return nn.Sequential(*layers)


def encoder():
    return nn.TransformerEncoderLayer(16, 2, 24, dropout=0.0, batch_first=True)


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 4, bias=False)), (3, 5, 8)),
        (lambda: frozen_first(nn.Linear(8, 16), nn.Linear(16, 6), nn.Linear(6, 4)), (3, 8)),
        (
            lambda: nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ConvTranspose2d(8, 4, 2, 2)),
            (2, 3, 9, 9),
        ),
        (lambda: model_of(lambda self, x: (y := self.a(x)) @ y.mT, a=nn.Linear(8, 6)), (3, 5, 8)),
        (encoder, (3, 5, 16)),
    ],
)
def test_the_backward_pass(build, shape):
    model, x = build(), torch.randn(shape)
    found = exporter.summary(model, x, gradients=True).to_dict()
    forward, backward = counted_by_torch(model, x)
    assert (found["macs"], found["backward_macs"]) == (forward + backward, backward)
    assert exporter.summary(model, x).to_dict()["backward_macs"] is None


def test_the_backward_pass_of_an_lstm():
    model = model_of(lambda self, x: self.a(x)[0], a=nn.LSTM(8, 16, 2))
    x = torch.randn(200, 1, 8)
    found = exporter.summary(model, x, gradients=True).to_dict()["backward_macs"]
    assert found == pytest.approx(counted_by_torch(model, x)[1], rel=0.005)  # But for one step.


def test_attention_is_fused_on_the_meta_device_too():
    def direct(self, x):
        y = self.a(x)
        return nn.functional.scaled_dot_product_attention(y, y, y, torch.ones_like(y[..., :1]) > 0)

    cases = (encoder(), (2, 64, 16)), (model_of(direct, a=nn.Linear(8, 8)), (2, 2, 64, 8))
    for model, shape in cases:
        real, meta = (
            [(node.op, node.saved_bytes) for node in graph.nodes]
            for each in (model, copy.deepcopy(model).to("meta"))
            for graph in [exporter.read(each, torch.randn(shape), gradients=True)]
        )
        assert any("FlashAttention" in op for op, _ in meta)
        assert meta == real


def test_precision_and_the_trainable_column():
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            x = self.half_width(x)
        return self.full_width(x.float())

    model = model_of(forward, half_width=nn.Linear(8, 16), full_width=nn.Linear(16, 2))
    result = exporter.summary(model, torch.ones(1, 8))
    assert result.to_dict()["macs_by_dtype"] == {"bfloat16": 128, "float32": 32}
    assert "Trainable" not in str(result)
    model.half_width.requires_grad_(False)
    header, _, frozen, *_ = str(exporter.summary(model, torch.ones(1, 8))).splitlines()
    assert not frozen[header.index("Trainable") :][: len("Trainable")].strip()


@pytest.mark.parametrize("is_stacked", [False, True])
def test_a_token_uses_only_its_experts(is_stacked):
    def forward(self, x):
        _, chosen = self.router(x).topk(2)
        if is_stacked:
            return self.experts(x, chosen)
        return sum(each(x) * (chosen == at).any(-1, True) for at, each in enumerate(self.experts))

    stacked = model_of(
        lambda self, x, chosen: self.weight[chosen] @ x[:, None, :, None],
        weight=nn.Parameter(torch.ones(8, 4, 4)),
    )
    listed = nn.ModuleList(nn.Linear(4, 4, bias=False) for _ in range(8))
    experts = stacked if is_stacked else listed
    model = model_of(forward, router=nn.Linear(4, 8, bias=False), experts=experts)
    assert exporter.summary(model, torch.ones(3, 4)).to_dict()["active_parameters"] == 32 + 2 * 16
