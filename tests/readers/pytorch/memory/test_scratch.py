"""Ops that hold large tensors of their own, against PyTorch's profiler."""

import pytest

import exporter
from tests.readers.pytorch.models import model_of, nn, torch
from tests.support.memory import real_peak

F, linalg = nn.functional, torch.linalg
LABELS = torch.ones(8, 60, dtype=torch.long)

CALLS = {
    "half mean": lambda x: x.bfloat16().mean((2, 3)),
    "half sum": lambda x: x.bfloat16().sum((0, 2)),
    "antialiasing": lambda x: F.interpolate(x, scale_factor=2, mode="bicubic", antialias=True),
    "median": lambda x: x.median(1)[0],
    "kthvalue": lambda x: x.kthvalue(3, 1)[0],
    "count_nonzero": lambda x: x.count_nonzero(1) * x.sum(),
    "roll": lambda x: x.roll((1, 2), (2, 3)),
    "mixed comparison": lambda x: x[0, 0].sum() * (x.bfloat16() > x).any(),
    "batch norm": lambda x: F.batch_norm(x, None, None, training=True),
    "pixel shuffle": lambda x: F.pixel_shuffle(x.mT, 2),
    "bilinear": lambda x: F.bilinear(x[0], x[1], x.view(-1)[: 8 * 48 * 48].view(8, 48, 48)),
    "cdist": lambda x: torch.cdist(x, x),
    "huber": lambda x: F.huber_loss(x, x.detach()),
    "smooth l1": lambda x: F.smooth_l1_loss(x, x.detach()),
    "ctc": lambda x: F.ctc_loss(x.view(256, 8, 48), LABELS, [256] * 8, [60] * 8),
    "matrix_exp": lambda x: linalg.matrix_exp(x[..., :32] / 32),
    "inverse": lambda x: linalg.inv(x[..., :32]),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("optimizer", [None, torch.optim.SGD])
def test_an_op(name, optimizer):
    model = model_of(lambda self, x: CALLS[name](x * self.scale), scale=nn.Parameter(torch.ones(1)))
    x = torch.rand(4, 16, 32, 48)
    ours = exporter.memory(model, x, training=bool(optimizer), optimizer=optimizer).peak_bytes
    assert ours == pytest.approx(real_peak(model, (x,), None, optimizer), rel=0.05)


def test_attention_that_returns_its_weights():
    attention = nn.MultiheadAttention(64, 2, batch_first=True)
    model = model_of(lambda self, x: self.attention(x, x, x)[0], attention=attention)
    x = torch.rand(2, 512, 64)
    assert exporter.memory(model, x).peak_bytes == pytest.approx(real_peak(model, (x,)), rel=0.05)


def _branch(self, x):
    return torch.cond(x.abs().sum() > 0, lambda h: self.layer(h).sin(), lambda h: h * 2, (x,))


def _gated(self, x):
    is_open = self.layer(x[0].detach()).abs().sum() > 0
    return torch.cond(is_open, lambda h: self.layer(h).sin(), lambda h: h * 2, (x,))


def _loop(self, x):
    def body(count, h):
        return count + 1, self.layer(h).sin()

    return torch.while_loop(lambda count, h: count < 3, body, (torch.tensor(0), x))[1]


def _scan(self, x):
    from torch._higher_order_ops import scan

    def step(h, row):
        return self.layer(h).sin() + row, row.clone()

    return scan(step, x, torch.zeros(3, 1))[0]


@pytest.mark.skipif(torch.__version__ < "2.9", reason="Its control flow cannot train.")
@pytest.mark.parametrize(("forward", "trips"), [(_branch, 1), (_gated, 1), (_loop, 3), (_scan, 3)])
def test_training_through_control_flow(forward, trips):
    model, x = model_of(forward, layer=nn.Linear(64, 64, bias=False)), torch.rand(1000, 64)
    parts = exporter.memory(model, x, training=True).to_dict()["parts_at_most"]
    assert parts["gradients"] == 64 * 64 * 4
    # Each trip saves the operand of its sine and, after the first, that of its layer.
    assert parts["saved"] == pytest.approx((2 * trips - 1) * x.nbytes, rel=0.01)


def test_the_exponential_of_a_matrix_of_norm_1():
    model, x = model_of(lambda self, x: linalg.matrix_exp(x)), torch.full((128, 128), 1 / 128)
    assert exporter.memory(model, x).peak_bytes == pytest.approx(real_peak(model, (x,)), rel=0.05)
