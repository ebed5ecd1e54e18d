"""Puts faults into random layers of small models, and counts how many `compare` places rightly.

Usage: python -m scripts.fault_sweep [FAULTS_FOR_EACH_MODEL] [SEED]
"""

import copy
import logging
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import exporter

TARGET = 0.95
EVERY_WITH_DYNAMO = 6
"""PyTorch's newer exporter is many times slower, so it makes only some of the files."""


class Gate(nn.Module):
    """Has an operation whose operands can be swapped."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.is_swapped = nn.Linear(width, width), False

    def forward(self, x: Tensor) -> Tensor:
        """Take a learned part from the input."""
        part = self.gate(x).sigmoid()
        return part - x if self.is_swapped else x - part


class Block(nn.Module):
    """A transformer's layer, with attention written out."""

    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(32), nn.LayerNorm(32)
        self.query, self.key, self.value, self.out = (nn.Linear(32, 32) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))
        self.is_swapped = False

    def forward(self, x: Tensor) -> Tensor:
        """Attend causally, and then mix each token's features."""
        normed, length = self.norm1(x), x.shape[1]
        q, k, v = (
            layer(normed).view(-1, length, 4, 8).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        scores = k @ q.transpose(2, 3) if self.is_swapped else q @ k.transpose(2, 3)
        weights = (scores / 8**0.5 + torch.full((length, length), -1e9).triu(1)).softmax(-1)
        x = x + self.out((weights @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


class Residual(nn.Module):
    """Two convolutions, whose normalisations an exporter folds into them."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(8, 8, 3, padding=1, bias=False) for _ in range(2))
        self.bn1, self.bn2 = nn.BatchNorm2d(8), nn.BatchNorm2d(8)
        self.act1, self.act2 = nn.ReLU(inplace=True), nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        """Add the branch to its input."""
        return self.act2(x + self.bn2(self.conv2(self.act1(self.bn1(self.conv1(x))))))


class Recurrent(nn.Module):
    """An LSTM, a GRU and a cell in a Python loop."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.norm = nn.Embedding(50, 16), nn.LayerNorm(16)
        self.lstm = nn.LSTM(16, 8, num_layers=2, batch_first=True, bidirectional=True)
        self.gru, self.cell = nn.GRU(16, 16, batch_first=True), nn.GRUCell(16, 16)
        self.head = nn.Sequential(Gate(16), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 5))

    def forward(self, tokens: Tensor) -> Tensor:
        """Classify a sequence."""
        x = self.gru(self.norm(self.lstm(self.embed(tokens))[0]))[0]
        state = x.mean(1)
        for step in x.unbind(1):
            state = self.cell(step, state)
        return self.head(state)


class Bert(nn.Module):
    """Hugging Face's, with its fused attention, its small initial weights and a padding mask."""

    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
        self.bert = BertModel(BertConfig(vocab_size=50, num_hidden_layers=3, **sizes))

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return every token's features, and the pooled ones."""
        return tuple(self.bert(tokens, attention_mask=(tokens > 4).long()).values())


def _transformer() -> nn.Module:
    return nn.Sequential(nn.Embedding(50, 32), Block(), Block(), Block(), nn.Linear(32, 50))


def _cnn() -> nn.Module:
    stem = nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.ReLU()
    head = nn.AvgPool2d(4), nn.Flatten(), Gate(32), nn.Linear(32, 10)
    model = nn.Sequential(*stem, Residual(), nn.MaxPool2d(2), Residual(), Residual(), *head)
    for _ in range(20):  # Gives the normalisations statistics, as training would.
        model(torch.randn(4, 3, 16, 16))
    return model


MODELS: dict[str, tuple[Callable[[], nn.Module], Callable[[], Tensor]]] = {
    "transformer": (_transformer, lambda: torch.randint(50, (2, 12))),
    "bert": (Bert, lambda: torch.randint(50, (2, 12))),
    "cnn": (_cnn, lambda: torch.randn(2, 3, 16, 16)),
    "recurrent": (Recurrent, lambda: torch.randint(50, (2, 6))),
}


def _faults_of(module: nn.Module) -> Iterator[tuple[str, Callable[[nn.Module], Any]]]:
    """Yield each kind of fault that a layer can have, and what puts it into a copy of the layer."""
    if hasattr(module, "eps"):
        yield "epsilon", lambda layer: setattr(layer, "eps", 1e-2)
    if type(module).__name__.endswith(("LU", "Tanh", "Activation")):
        yield "activation", lambda layer: setattr(layer, "forward", nn.functional.elu)
    if isinstance(module, nn.Conv2d):
        yield "padding", lambda layer: setattr(layer, "padding_mode", "replicate")
    if hasattr(module, "is_swapped"):
        yield "swapped operand", lambda layer: setattr(layer, "is_swapped", True)
    for name, weight in module.named_parameters(recurse=False):
        if weight.ndim > 1:
            yield "zeroed weight", lambda layer, name=name: getattr(layer, name).data.zero_()
        if weight.ndim > 1 and weight.shape[0] == weight.shape[1]:
            yield "transposed weight", lambda layer, name=name: _transpose(getattr(layer, name))


def _transpose(weight: Tensor) -> None:
    weight.data = weight.data.transpose(0, 1).contiguous()


def export(model: nn.Module, args: Any, path: Path, dynamo: bool, kwargs: Any = None) -> Path:
    """Export a model with either of PyTorch's exporters, quietly."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, args, path, kwargs=kwargs, dynamo=dynamo, verbose=False)
    return path


class Trial(NamedTuple):
    """One fault, and where it was placed."""

    kind: str
    module: str
    blamed: str | None
    is_right: bool


def trials(name: str, count: int, seed: int, folder: Path, dynamo: bool = True) -> Iterator[Trial]:
    """Compare a model with exports of faulty copies, taking turns at which of them comes first."""
    random = Random(seed)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model, example = MODELS[name][0]().eval(), MODELS[name][1]()
    kinds: dict[str, list[tuple[str, Callable[[nn.Module], Any]]]] = {}
    for path, module in model.named_modules():
        for kind, fault in _faults_of(module):
            kinds.setdefault(kind, []).append((path, fault))
    for number in range(count):
        kind = list(kinds)[number % len(kinds)]
        path, fault = random.choice(kinds[kind])
        faulty = copy.deepcopy(model)
        fault(faulty.get_submodule(path))
        uses_dynamo = dynamo and random.randrange(EVERY_WITH_DYNAMO) == 0
        file = export(faulty, (example,), folder / "faulty.onnx", uses_dynamo)
        is_reversed = random.random() < 0.5
        first = exporter.compare(*((file, model) if is_reversed else (model, file)), example).first
        node = first and (first.node_b if is_reversed else first.node_a)
        yield Trial(kind, path, node and node.path, bool(node) and _module_of(node, model) == path)


def _module_of(node: Any, model: nn.Module) -> str:
    """Return the innermost module that a node lies in, whichever call of it that is."""
    path, modules = ".".join(node.scope).partition("_call")[0], dict(model.named_modules())
    while path not in modules:
        path = path.rpartition(".")[0]
    return path


def main(count: int = 60, seed: int = 0) -> int:
    """Print each miss and each model's share, and return 1 if the whole misses the target."""
    right = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in MODELS:
            done = list(trials(name, count, seed, Path(folder)))
            for miss in (each for each in done if not each.is_right):
                print(f"  {miss.kind} in {miss.module}: blamed {miss.blamed}")
            print(f"{name}: {sum(each.is_right for each in done)} of {count}", flush=True)
            right += sum(each.is_right for each in done)
    share = right / count / len(MODELS)
    print(f"In the right module: {share:.1%}")
    return int(share < TARGET)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
