"""The memory of a training step of Llama-70B, against PyTorch's `MemTracker` on fake tensors."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Result, against, in_new_process

_SETUP = """
import torch, transformers, exporter
from torch._subclasses import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
config = transformers.LlamaConfig(
    vocab_size=128256, hidden_size=8192, intermediate_size=28672, num_hidden_layers=80,
    num_attention_heads=64, num_key_value_heads=8, use_cache=False,
)
with (place := {}):
    model = transformers.LlamaForCausalLM(config)
    ids = torch.zeros(1, 2048, dtype=torch.long)
    batch = dict(input_ids=ids, labels=ids)
"""
_OURS = 'exporter.memory(model, batch, training=True, optimizer="adam", device="cpu").peak_bytes'
# One step, although only a second would have the optimizer's state all along.
_THEIRS = """
with place:
    optimizer, tracker = torch.optim.Adam(model.parameters()), MemTracker()
    tracker.track_external(model, optimizer)
    with tracker:
        model(**batch).loss.backward()
        optimizer.step()
    tracker.get_tracker_snapshot("peak")
"""


def results(folder: Path) -> Iterator[Result]:
    """Measure the first call in a new process, as a user would make it."""
    ours = in_new_process(_SETUP.format('torch.device("meta")'), _OURS)
    theirs = in_new_process(_SETUP.format("FakeTensorMode()"), _THEIRS)
    work, times = "A step of Llama-70B", against(ours.seconds, theirs.seconds)
    yield Result(f"{work}: times faster than `MemTracker`", theirs.seconds / ours.seconds, times, 1)
    yield Result(f"{work}: peak MB", ours.peak_mb, f"against {theirs.peak_mb:.0f} MB", most=1500)
