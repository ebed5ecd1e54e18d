"""Comparing two graphs of 100,000 nodes, against reading them, and two large checkpoints."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from benchmarks.measure import Result, against, best_times, in_new_process
from benchmarks.models import save_onnx, save_random_onnx
from exporter import diff, read

SIZE = 100_000


def _read_all(paths: list[Path]) -> list[object]:
    return [read(path) for path in paths]


def _checkpoints_memory(folder: Path) -> Result:
    paths = [str(folder / f"{step}.safetensors") for step in (1, 2)]
    for value, path in enumerate(paths, 1):
        save_file(dict.fromkeys("abcd", np.full((8192, 8192), value, "float32")), path)
    usage = in_new_process("import exporter", f"assert exporter.diff(*{paths!r}, weights=True)")
    work = "Comparing two 1 GB safetensors files: peak MB"
    return Result(work, usage.peak_mb, f"{usage.seconds:.3g} s", most=300)


def results(folder: Path) -> Iterator[Result]:
    """Measure from the files, reading included. The second has more nodes, and other names."""
    for topology in ("chain", "fan", "dense"):
        paths = [
            save_onnx(folder / "before.onnx", topology, SIZE),
            save_onnx(folder / "after.onnx", topology, SIZE + 3, scoped=True),
        ]
        ours, reading = best_times(partial(diff, *paths), partial(_read_all, paths), repeats=2)
        work = f"Comparing two {topology} graphs of 100,000 nodes: times reading them"
        yield Result(work, ours / reading, against(ours, reading), most=3)
    paths = [save_random_onnx(folder / f"{seed}.onnx", seed, SIZE) for seed in (1, 2)]
    ours, reading = best_times(partial(diff, *paths), partial(_read_all, paths), repeats=2)
    work = "Comparing two unrelated graphs of 100,000 nodes: times reading them"
    yield Result(work, ours / reading, against(ours, reading), most=2)
    yield _checkpoints_memory(folder)
