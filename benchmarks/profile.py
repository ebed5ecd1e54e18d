"""The times of a profile's nodes, against a plain forward pass."""

from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import ResNetConfig, ResNetModel

import exporter
from benchmarks.measure import Result, against, best_times

_ROUNDS = 3


def results(folder: Path) -> Iterator[Result]:
    """Measure ResNet-50 on a batch of 4 images. The two take turns, and each keeps its best."""
    torch.set_num_threads(1)  # Threads that wait for each other magnify a busy machine's noise.
    model, images = ResNetModel(ResNetConfig()).eval(), torch.rand(4, 3, 224, 224)
    ours = forward = float("inf")
    for _ in range(_ROUNDS):
        nodes = exporter.read(model, images, profile=True).nodes
        total = sum(node.measurement.microseconds for node in nodes if node.measurement)
        ours = min(ours, total / 1e6)
        forward = min(forward, *best_times(torch.no_grad()(lambda: model(images))))
    work = "ResNet-50: percent between the sum of node times and a forward pass"
    yield Result(work, 100 * abs(ours / forward - 1), against(ours, forward), most=25)
