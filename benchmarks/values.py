"""What a run's statistics cost: in an export, and in the steps of a training."""

import time
from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import BertConfig, BertModel

import exporter
from benchmarks.measure import Result, against, best_times, in_new_process
from exporter.callbacks import log_next_call
from exporter.readers.pytorch.training.results import are_finite

_SETUP = """
import torch, exporter, transformers
model, ids = transformers.BertModel(transformers.BertConfig()).eval(), torch.randint(999, (8, 128))
"""
_CALLS = 2000


def results(folder: Path) -> Iterator[Result]:
    """Measure on one thread, in processor time."""
    torch.set_num_threads(1)
    yield from _export()
    yield from _training(folder)
    ours = in_new_process(_SETUP, "exporter.read(model, ids, values=True)").peak_mb
    forward = in_new_process(_SETUP, "with torch.no_grad(): model(ids)").peak_mb
    detail = f"{ours:.0f} MB against {forward:.0f} MB"
    yield Result("BERT-base with values: times the peak memory", ours / forward, detail, most=1.5)


def _export() -> Iterator[Result]:
    model = BertModel(BertConfig()).eval()
    for batch in (1, 8):
        ids = torch.randint(999, (batch, 128))
        ours, forward = best_times(
            lambda ids=ids: exporter.read(model, ids, values=True),
            torch.no_grad()(lambda ids=ids: model(ids)),
            repeats=2,
            clock=time.process_time,
        )
        work = f"BERT-base with values, batch {batch}: forward passes"
        yield Result(work, ours / forward, against(ours, forward), most=4)


def _training(folder: Path) -> Iterator[Result]:
    """One percent of a step is lost in its noise, so the hooks are timed on a trivial model."""
    plain, watched, x = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2), torch.ones(2)
    model = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(8, 128, 256)

    def calls(layer: torch.nn.Module) -> None:
        for _ in range(_CALLS):
            layer(x).sum().backward()

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    handle = log_next_call(watched, folder / "unsampled", every=10**9, gradients=True)

    def check() -> None:
        """Do the one part of the hooks' work that grows with the model."""
        are_finite([each.grad for each in model.parameters()])

    jobs = (lambda: calls(watched), lambda: calls(plain), step, check)
    with_hooks, without, one_step, checking = best_times(*jobs, clock=time.process_time)
    handle.cancel()
    added = (with_hooks - without) / _CALLS + checking
    work = "One transformer layer: percent more for a step that is not sampled"
    yield Result(work, 100 * added / one_step, against(added, one_step), most=1)
    handle = log_next_call(model, folder / "sampled", every=1, gradients=True)
    (sampled,) = best_times(step, clock=time.process_time)
    handle.cancel()
    yield Result(
        "The same: steps for a sampled one", sampled / one_step, against(sampled, one_step)
    )
