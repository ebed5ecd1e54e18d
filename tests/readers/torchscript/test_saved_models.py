"""Files that PyTorch saves. It is the oracle for their shapes, parameters and costs."""

import warnings

import pytest

import exporter
from exporter.ir import NodeKind
from tests.readers.pytorch.models import jit
from tests.readers.pytorch.test_costs import counted_by_torch
from tests.support.costs import figures
from tests.support.needs import require

torch = require("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:.*quantiz"
)


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(True))
        self.pool = nn.MaxPool2d(3, 2, ceil_mode=True)
        self.blocks = nn.ModuleList(nn.Conv2d(8, 8, 3, padding="same", groups=4) for _ in "ab")
        self.up = nn.ConvTranspose2d(8, 4, 3, 2, 1, 1, groups=2)
        self.head, self.relu = nn.Linear(48, 5), nn.ReLU()

    def forward(self, x):
        x = self.pool(self.stem(x))
        for block in self.blocks:
            x = self.relu(x + block(x))
        wide = F.interpolate(x, scale_factor=2.0, mode="bilinear")
        x = torch.cat([self.up(x), wide], 1)
        return self.head(F.adaptive_avg_pool2d(x, 2).view(x.size(0), -1)), F.pad(x, (1, 2))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        self.body = nn.Transformer(8, 2, 2, 1, 12, batch_first=True)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        x = self.embed(ids)
        return self.head(self.body(x, x[:, :3]))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(3, 6, 2, bidirectional=True), nn.GRU(12, 4, batch_first=True)
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        y, (h, _) = self.lstm(x)
        return self.head(self.gru(y.transpose(0, 1))[0][:, -1]), h


class Loops(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.fc = nn.LSTMCell(3, 4), nn.Linear(4, 4)

    def forward(self, x):
        state = (x.new_zeros(x.size(1), 4), x.new_zeros(x.size(1), 4))
        outputs = []
        for step in x.unbind(0):
            state = self.cell(step, state)
            outputs += [state[0]]
        y, turns = torch.stack(outputs, 1), 0
        while turns < 3:
            y, turns = self.fc(y), turns + 1
        grown = y
        for _ in range(2):
            grown = torch.cat([grown, self.fc(grown)], 1)
        return y, grown, torch.cat(outputs)


class Odds(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        y = torch.jit.wait(torch.jit.fork(self.fc, x))
        with torch.no_grad():
            parts = {"x": x, "y": y}
        for part in parts.values():
            y = torch.einsum("ij,kj->ik", y, part) @ x
        y[0, 1:] = float("inf")
        y = F.pad(y, (0, (4 - y.size(1) % 4) % 4)).diff(dim=1, prepend=y[:, :1])
        first, _ = y.split([1, 3], dim=-1)
        return y[:, None, [0, 1]], first.long() / 2, y.topk(2).indices, torch.arange(x.shape[0])


MODELS = {
    Cnn: lambda: torch.ones(2, 3, 17, 20),
    Encoder: lambda: torch.ones(2, 5, dtype=torch.long),
    Recurrent: lambda: torch.ones(5, 2, 3),
    Loops: lambda: torch.ones(5, 2, 3),
    Odds: lambda: torch.ones(3, 4),
}
WAYS = {
    "scripted": lambda model, _: jit().script(model),
    "traced": lambda model, x: jit().trace(model, x, check_trace=False),
    "frozen": lambda model, _: jit().freeze(jit().script(model), optimize_numerics=False),
}


@pytest.fixture
def saved(tmp_path):
    def saved(compiled):
        compiled.save(str(path := tmp_path / "model.pt"))
        return path

    return saved


def check(path, model, x, parameters, macs):
    graph = exporter.read(path, x)
    results = model(x)
    expected = [
        (str(each.dtype).removeprefix("torch."), tuple(each.shape))
        for each in (results if isinstance(results, tuple) else [results])
    ]
    assert [(node.inputs[0].dtype, node.inputs[0].shape) for node in graph.outputs] == expected
    summary = exporter.summary(graph)
    assert (summary.parameters, summary.macs) == (parameters, macs)
    with warnings.catch_warnings(action="ignore"):
        assert figures(path)["parameters"] == parameters
    return graph


def parameters_of(model):
    return sum(each.numel() for each in model.parameters())


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("build", MODELS)
def test_shapes_parameters_and_costs(build, way, saved):
    model, x = build().eval(), MODELS[build]()
    for each in model.state_dict().values():  # Freezing stores equal tensors once.
        each.copy_(torch.rand(each.shape))
    check(saved(WAYS[way](model, x)), model, x, parameters_of(model), counted_by_torch(model, x))


@pytest.mark.parametrize("way", ["scripted", "traced"])
def test_the_graph_is_that_of_the_live_model(way, saved):
    model, x = Cnn().eval(), MODELS[Cnn]()

    def layers(graph):
        return [
            (node.scope, [each.producer.scope for each in node.inputs], node.outputs[0].shape)
            for node in graph.nodes
            if node.scope and node.kind is NodeKind.OP
        ]

    assert layers(exporter.read(saved(WAYS[way](model, x)), x)) == layers(exporter.read(model, x))


def test_a_write_to_a_view_reaches_the_tensor(saved):
    @jit().script
    def fill(x, y):
        x[0] = y
        return x + 1

    graph = exporter.read(saved(fill), ((2, 3), (3,)))
    (joined,) = graph.outputs[0].inputs[0].producer.producers()
    assert [each.op for each in joined.producers()] == ["Placeholder", "copy_"]


@pytest.mark.parametrize("way", WAYS)
def test_static_quantisation(way, saved):
    quantization, x = torch.ao.quantization, torch.ones(1, 4, 9, 9)
    layers = [nn.Conv2d(4, 6, 3, 2, groups=2), nn.Flatten(2), nn.Conv1d(6, 2, 3, 2, 1)]
    plain = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 3))
    model = quantization.QuantWrapper(plain).eval()
    model.qconfig = quantization.default_qconfig
    model = quantization.convert(quantization.prepare(model))
    check(saved(WAYS[way](model, x)), model, x, parameters_of(plain), counted_by_torch(plain, x))


@pytest.mark.parametrize("way", WAYS)
def test_dynamic_quantisation(way, saved):
    plain, x = Recurrent().eval(), MODELS[Recurrent]()
    model = torch.ao.quantization.quantize_dynamic(plain)
    check(saved(WAYS[way](model, x)), model, x, parameters_of(plain), counted_by_torch(plain, x))


def test_a_mobile_file(tmp_path):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(64, 2)
    ).eval()
    x, compiled = torch.ones(1, 3, 8, 8), jit().script(model)
    if require("torch.backends.xnnpack").enabled:
        compiled = require("torch.utils.mobile_optimizer").optimize_for_mobile(compiled)
    compiled._save_for_lite_interpreter(str(path := tmp_path / "model.ptl"))
    check(path, model, x, parameters_of(model), counted_by_torch(model, x))


CALLS = {
    "fft": lambda x: (torch.fft.fft(x, 4, 1), torch.fft.ifft2(x), torch.fft.fftn(x, (3, 9))),
    "rfft": lambda x: (torch.fft.rfft(x), torch.fft.rfftn(x, dim=(2, 1)), torch.fft.ihfft(x, 9)),
    "irfft": lambda x: (
        torch.fft.irfft2(torch.fft.fftshift(torch.fft.rfft2(x))),
        torch.fft.irfftn(torch.fft.rfftn(x.double()), x.shape[-2:]),
        torch.fft.hfft(x, dim=0),
    ),
    "istft": lambda x: (
        torch.istft(torch.fft.fft(x), 8, window=torch.ones(8)),
        torch.istft(torch.fft.fft(x), 9, 3, window=torch.ones(9), center=False),
        torch.istft(torch.fft.fft(x), 8, window=torch.ones(8), length=10),
    ),
    "stacks": lambda x: tuple(
        stack([each, each])
        for stack in (torch.hstack, torch.vstack, torch.dstack)
        for each in (x, x[0], x[0, 0], x[0, 0, 0])
    ),
    "turns": lambda x: (x.rot90(), x.rot90(2), x.rot90(-1, (2, 1)), torch.kron(x, x[0, 0])),
    "diagonals": lambda x: (x[0].diag(4), x[0, 0].diag(-1), x.diag_embed(), x.diag_embed(1, 2, 0)),
    "unpooling": lambda x: torch._C._nn.max_unpool2d(x, x.long(), (10, 14)),
    "sampling": lambda x: x[0].multinomial(3),
    "affine_grid": lambda x: F.affine_grid(x[:, :2, :3], [2, 1, 4, 6], align_corners=False),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_shapes_of_less_usual_ops(name, saved):
    x = torch.ones(2, 5, 7)
    results = CALLS[name](x)
    graph = exporter.read(saved(jit().trace(CALLS[name], x, check_trace=False)), x)
    assert [(node.inputs[0].dtype, node.inputs[0].shape) for node in graph.outputs] == [
        (str(each.dtype).removeprefix("torch."), tuple(each.shape))
        for each in (results if isinstance(results, tuple) else [results])
    ]


def stops_early(x, w):
    for _ in range(5):
        x = x @ w
        if bool(x.sum() > 9):
            break
    return x


def skips_trips(x, w):
    for _ in range(5):
        if bool(x.sum() > 9):
            continue
        x = x @ w
    return x


@pytest.mark.parametrize("function", [stops_early, skips_trips])
def test_a_count_that_depends_on_values_is_never_given_as_exact(function, saved):
    path, sizes = saved(jit().script(function)), ((2, 4), (4, 4))
    with warnings.catch_warnings(action="ignore"):
        summary = exporter.summary(path, sizes)
    if "macs" not in summary.to_dict()["incomplete"]:
        assert summary.macs == 5 * 32
        assert "an upper bound" in str(summary)
