"""Small models, and short ways to write more."""

import pytest

from tests.support.graphs import ancestors
from tests.support.needs import require

torch = require("torch")
nn = torch.nn


def needs_torch(version, feature):
    """Skip a test of something that older versions of PyTorch do not have."""
    is_older = torch.__version__ < version
    return pytest.mark.skipif(is_older, reason=f"torch has {feature} from {version} on")


def jit():
    """Return `torch.jit`, or skip the test where it can no longer make TorchScript."""
    if not hasattr(torch.jit, "script"):
        pytest.skip("torch 2.16 makes no TorchScript")
    return torch.jit


OLD_GRADIENT_SHAPES = pytest.mark.filterwarnings("ignore:On torch 2.4.*They need torch 2.5")
OLD_EXPERTS = pytest.mark.filterwarnings("ignore:The model branches.*block_sparse_moe")


def model_of(forward, **attributes):
    """Return a module with this `forward(self, ...)` and these attributes."""
    model = type("Model", (nn.Module,), {"forward": forward})()
    for name, value in attributes.items():
        setattr(model, name, value)
    return model


def linears(*names):
    return {name: nn.Linear(4, 4) for name in names}


def ops(graph):
    return [node.path for node in graph.nodes if node.kind == "op"]


def paths(nodes):
    return [node.path for node in nodes]


def operands(node):
    return [value.producer.path for value in node.inputs]


def layers_behind(graph):
    """Return, for each output, the one-letter names of the layers that reach it."""
    scopes = ({node.scope for node in ancestors(output)} for output in graph.outputs)
    return ["".join(sorted(name for scope in each for name in scope)) for each in scopes]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 2, 3, padding=1)
        self.norm = nn.BatchNorm2d(2)
        self.act = nn.Tanh()

    def forward(self, x):
        return self.act(x + self.act(self.norm(self.conv(x))))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(32, 3)

    def forward(self, image):
        for block in self.blocks:
            image = block(image)
        return self.head(image.view(image.size(0), -1))


NET_SCOPES = [
    *(
        ("blocks", index, *inner)
        for index in "01"
        for inner in (["conv"], ["norm"], ["act"], [], ["act_call2"])
    ),
    (),
    ("head",),
]
"""The scope of each op of a `Net` in eval mode."""


class ViewWriter(nn.Module):
    """`b` and `c` reach `y` only through views, and only `b` reaches `left`."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(4, 4), nn.Linear(4, 2), nn.Linear(4, 2)

    def forward(self, x):
        y = self.a(x)
        left = y[:, :2]
        y[:, :2] += self.b(x)
        y[:, 2:].mul_(self.c(x))
        return y * 1, left * 1
