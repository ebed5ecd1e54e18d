"""Llama-70B on the meta device, against `torch.export`."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Result, against, in_new_process

_SETUP = """
import torch, transformers, exporter
config = transformers.LlamaConfig(
    vocab_size=128256, hidden_size=8192, intermediate_size=28672, num_hidden_layers=80,
    num_attention_heads=64, num_key_value_heads=8, use_cache=False,
)
with torch.device("meta"):
    model = transformers.LlamaForCausalLM(config).eval()
    ids = torch.zeros(1, 128, dtype=torch.long)
"""


def results(folder: Path) -> Iterator[Result]:
    """Measure the first call in a new process, as a user would make it."""
    ours = in_new_process(_SETUP, f"exporter.export_to_tensorboard(model, {str(folder)!r}, ids)")
    theirs = in_new_process(_SETUP, "torch.export.export(model, (ids,))")
    times = against(ours.seconds, theirs.seconds)
    yield Result(
        "Llama-70B: times faster than `torch.export`", theirs.seconds / ours.seconds, times, 3
    )
    yield Result("Llama-70B: peak MB", ours.peak_mb, f"against {theirs.peak_mb:.0f} MB", most=1000)
