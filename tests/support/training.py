"""Small models to train, and what a training leaves behind."""

import random

import numpy as np
import pytest

import exporter
from exporter.ir import NodeKind
from tests.support.needs import require

torch = require("torch")
nn, checkpoint = torch.nn, require("torch.utils.checkpoint")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.drop = nn.Linear(6, 10), nn.Linear(10, 6), nn.Dropout(0.2)

    def forward(self, x):
        return x + self.down(self.drop(nn.functional.gelu(self.up(x))))


class Net(nn.Module):
    """Has running statistics, draws random numbers, and calls one block twice."""

    def __init__(self, reentrant=None):
        super().__init__()
        self.stem, self.norm = nn.Linear(4, 6), nn.BatchNorm1d(6)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(6, 3)
        self.reentrant = reentrant

    def forward(self, x):
        x = self.norm(self.stem(x))
        for block in (*self.blocks, self.blocks[0]):
            if self.reentrant is None:
                x = block(x)
            else:
                x = checkpoint.checkpoint(block, x, use_reentrant=self.reentrant)
        return self.head(x)


NET_WEIGHTS = {
    name.replace(".", "/"): tuple(weight.shape) for name, weight in Net().named_parameters()
}


def seed():
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)


def batches(count=3):
    data = torch.utils.data.TensorDataset(torch.randn(count * 5, 4), torch.randint(3, (count * 5,)))
    return torch.utils.data.DataLoader(data, batch_size=5, shuffle=True)


def state_after(model, *more):
    """Return, in a form that compares bit for bit, all that a training has made."""
    tensors = {**model.state_dict(), "generator": torch.get_rng_state()}
    tensors |= {
        f"{name}.grad": x.grad for name, x in model.named_parameters() if x.grad is not None
    }
    local = {name: x.to_local() if hasattr(x, "to_local") else x for name, x in tensors.items()}
    return {name: x.tolist() for name, x in local.items()}, random.random(), np.random.rand(), more


def outline(graph, prefix=()):
    """Return each op's scope, type, result shapes and what it reads, below a scope."""
    return [
        (
            node.scope[len(prefix) :],
            node.op,
            node.attrs.get("module"),
            [value.shape for value in node.outputs],
            [each.op for each in node.producers()],
        )
        for node in graph.nodes
        if node.kind is NodeKind.OP and node.scope[: len(prefix)] == prefix
    ]


def plain_outline():
    return outline(exporter.read(Net(), torch.randn(5, 4)))


def assert_figures(found, tensor):
    """Check statistics against PyTorch's own, in double precision."""
    exact = tensor.detach().double()
    expected = (exact.min(), exact.max(), exact.mean(), exact.std(correction=0))
    figures = (found.minimum, found.maximum, found.mean, found.std)
    assert figures == pytest.approx([each.item() for each in expected], rel=1e-4, abs=1e-7)
    assert (found.elements, found.zeros) == (exact.numel(), (exact == 0).sum())
