"""BERT-base, live, against `SummaryWriter.add_graph` and a forward pass."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch.utils.tensorboard import SummaryWriter
from transformers import BertConfig, BertModel

from benchmarks.measure import Result, against, best_times
from exporter import export_to_tensorboard


class _Traceable(torch.nn.Module):
    """`add_graph` takes only positional tensors in and out."""

    def __init__(self) -> None:
        super().__init__()
        self.bert = BertModel(BertConfig())

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids=ids, attention_mask=mask).pooler_output


def results(folder: Path) -> Iterator[Result]:
    """Measure a batch of 8 by 128 tokens. The forward pass keeps no gradients."""
    model = _Traceable().eval()
    inputs = (torch.randint(1000, (8, 128)), torch.ones(8, 128, dtype=torch.long))

    def add_graph() -> None:
        with SummaryWriter(folder / "theirs") as writer:
            writer.add_graph(model, inputs)

    ours, theirs, forward = best_times(
        lambda: export_to_tensorboard(model, folder / "ours", inputs),
        add_graph,
        torch.no_grad()(lambda: model(*inputs)),
    )
    yield Result(
        "BERT-base: times faster than `add_graph`", theirs / ours, against(ours, theirs), 5
    )
    yield Result("BERT-base: forward passes", ours / forward, against(ours, forward), most=1.5)
