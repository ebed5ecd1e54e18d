"""Profiles against plain runs, and the memory that a large trace takes."""

import json
import logging
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import onnxruntime
import torch
from onnxruntime import quantization
from transformers import ResNetConfig, ResNetModel

import exporter
from benchmarks.measure import Result, against, best_times, in_new_process
from benchmarks.ranking import pictures, resnet18

_ROUNDS = 3


def results(folder: Path) -> Iterator[Result]:
    """Measure each in turn."""
    yield _pytorch()
    yield _quantised(folder)
    yield _large_trace(folder / "trace.json")


def _pytorch() -> Result:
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
    return Result(work, 100 * abs(ours / forward - 1), against(ours, forward), most=25)


def _quantised(folder: Path) -> Result:
    """Compare the ratio of int8 to float in our profiles with that in default sessions."""
    logging.disable(logging.WARNING)
    images, files = pictures(1, 224), [folder / "float.onnx", folder / "int8.onnx"]
    feeds = {"x": images.numpy()}
    torch.onnx.export(resnet18(), (images,), files[0], input_names=["x"], dynamo=False)
    reader = SimpleNamespace(get_next=[None, feeds].pop)
    quantization.quantize_static(*files, reader, activation_type=quantization.QuantType.QUInt8)

    def profiled(file: Path) -> float:
        return float(exporter.summary(file, feeds, profile=True).to_dict()["seconds"])

    def plain(file: Path) -> float:
        session, times = onnxruntime.InferenceSession(file), []
        for _ in range(15):
            start = time.perf_counter()
            session.run(None, feeds)
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    rounds = [
        [job(file) for job in (profiled, plain) for file in files] for _ in range(2 * _ROUNDS)
    ]
    best = list(map(min, zip(*rounds, strict=True)))
    ours, theirs = best[1] / best[0], best[3] / best[2]
    work = "ResNet-18 in ONNX, int8 over float: percent between a profile and a default run"
    return Result(work, 100 * abs(ours / theirs - 1), f"{ours:.3g} against {theirs:.3g}", most=25)


def _large_trace(path: Path) -> Result:
    """Join 1 GB of nothing but short ops, launches and kernels, all of which must be kept."""
    args = {"External id": "N", "correlation": "N", "Input Dims": [[1, 8], [8, 8], [8]]}
    event = {"ph": "X", "name": "NAME", "pid": 1, "tid": 1, "ts": "T", "dur": 5, "args": args}
    kinds = ("cpu_op", "cuda_runtime", "kernel")
    events = "".join(f",{json.dumps(event | {'cat': kind})}" for kind in kinds)
    with path.open("w") as file:
        number, size = 0, file.write('{"traceEvents": [{}')
        while number % 2 or size < 1e9:
            text = events.replace("NAME", "aten::relu" if number % 2 else "aten::linear")
            size += file.write(
                text.replace('"N"', str(number)).replace('"T"', f"{1e12 + 9 * number}")
            )
            number += 1
        file.write("]}")
    setup = "import torch, exporter; from torch import nn"
    model = "nn.Sequential(nn.Linear(8, 8), nn.ReLU())"
    used = in_new_process(setup, f"exporter.read({model}, torch.ones(1, 8), profile={str(path)!r})")
    return Result(
        "A trace of 1 GB: peak memory in MB", used.peak_mb, f"{used.seconds:.0f} s", most=1000
    )
