"""Reading a live ResNet-50, against a forward pass, torchview and torchlens."""

from collections.abc import Iterator
from pathlib import Path

import torch
import torchview
from transformers import ResNetConfig, ResNetModel

from benchmarks.measure import Result, against, best_times, in_new_process
from exporter import read

# torchlens runs only in a main process, and leaves its wrappers on PyTorch's functions.
_LENS = "torchlens.trace(model, x)"
_SETUP = f"""
import torch, torchlens, transformers
torch.set_num_threads(1), torch.set_grad_enabled(False)
model, x = transformers.ResNetModel(transformers.ResNetConfig()).eval(), torch.rand(1, 3, 224, 224)
{_LENS}
"""


def results(_: Path) -> Iterator[Result]:
    """Measure one image on one thread, after a first call. Each tool only captures."""
    torch.set_num_threads(1)
    model, x = ResNetModel(ResNetConfig()).eval(), torch.rand(1, 3, 224, 224)
    ours, forward, view = best_times(
        lambda: read(model, x),
        torch.no_grad()(lambda: model(x)),
        lambda: torchview.draw_graph(model, x, depth=100),
        repeats=9,
    )
    lens = in_new_process(_SETUP, _LENS).seconds
    yield Result("ResNet-50: forward passes", ours / forward, against(ours, forward), most=1.3)
    yield Result("ResNet-50: times faster than torchview", view / ours, against(ours, view))
    yield Result("ResNet-50: times faster than torchlens", lens / ours, against(ours, lens))
