"""Comparing two graphs of 100,000 nodes, against reading them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Result, against, best_times
from benchmarks.models import save_onnx, save_random_onnx
from exporter import diff, read

SIZE = 100_000


def _read_all(paths: list[Path]) -> list[object]:
    return [read(path) for path in paths]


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
