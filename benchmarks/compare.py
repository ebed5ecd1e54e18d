"""BERT-base against its ONNX export, in processor time, which other work disturbs least."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from transformers import BertConfig, BertModel

from benchmarks.measure import Result, against, in_new_process
from exporter import compare, read

_SETUP = """
import onnx, onnxruntime, exporter
from benchmarks.compare import build
"""


def build() -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    """Return the model, and a batch of 8 by 128 tokens."""
    torch.manual_seed(0)
    ids = torch.randint(1000, (8, 128))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    return _Features().eval(), inputs


class _Features(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = BertModel(BertConfig())

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def _seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def results(folder: Path) -> Iterator[Result]:
    """Measure the time, the file's loading included, and the memory, both models' included."""
    (model, inputs), file = build(), folder / "bert.onnx"
    torch.onnx.export(model, tuple(inputs.values()), file, dynamo=False)
    read(file)  # Imports the reader.
    forward = min(_seconds(torch.no_grad()(lambda: model(**inputs))) for _ in range(2))
    found = []
    ours = _seconds(lambda: found.append(compare(model, file, inputs)))
    assert found[0].close, found[0]
    yield Result(
        "BERT-base compared: forward passes", ours / forward, against(ours, forward), most=10
    )
    models_mb = 2 * file.stat().st_size / 1e6
    job = f"model, inputs = build(); exporter.compare(model, {str(file)!r}, inputs)"
    added = in_new_process(_SETUP, job).added_mb
    detail = f"{added:.0f} MB against {models_mb:.0f} MB"
    yield Result("BERT-base compared: times the models' memory", added / models_mb, detail, most=2)
