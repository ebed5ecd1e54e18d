"""Runs the benchmarks named, or all, and prints a Markdown table. Exits 1 on a missed target."""

import importlib
import multiprocessing
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

BENCHMARKS = (
    "bert",
    "capture",
    "llama",
    "memory",
    "files",
    "scale",
    "structure",
    "browser",
    "cuts",
    "diff",
    "compare",
    "ranking",
    "profile",
    "values",
)


def run(name: str) -> bool:
    """Print the results of one module, and tell whether all met their targets."""
    warnings.simplefilter("ignore")
    met = True
    with tempfile.TemporaryDirectory() as folder:
        for result in importlib.import_module(f"benchmarks.{name}").results(Path(folder)):
            print(result, flush=True)
            met &= result.met
    return met


if __name__ == "__main__":
    from benchmarks.__main__ import run as importable_run

    names = sys.argv[1:] or BENCHMARKS
    if not set(names) <= set(BENCHMARKS):
        sys.exit(f"The benchmarks are: {', '.join(BENCHMARKS)}")
    print("| Work | Figure | Target | Detail |\n|---|---|---|---|", flush=True)
    # A process for each, so that one's frameworks and garbage do not weigh on the next.
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        sys.exit(0 if all(list(pool.map(importable_run, names))) else 1)
