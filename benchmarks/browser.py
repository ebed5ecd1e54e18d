"""100,000 nodes without scopes in the browser, against the same graph scoped by hand."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Result, against
from benchmarks.models import save_onnx
from exporter import export_to_tensorboard, to_graph_def
from tests.support.dashboard import Dashboard, chromium, eventually, tensorboard

SIZE = 100_000


def results(folder: Path) -> Iterator[Result]:
    """Time drawing the graph and opening scopes down to an op. A console error raises."""
    scopes = {}
    for run in ("flat", "scoped"):
        path = save_onnx(folder / f"{run}.onnx", "chain", SIZE, scoped=run == "scoped")
        export_to_tensorboard(path, folder / run)
        scopes[run] = to_graph_def(path).node[SIZE // 2].name.rpartition("/")[0]
    seconds = {}
    with tensorboard(folder) as address, chromium() as browser:
        dashboard = Dashboard(browser, address)
        eventually(lambda: len(dashboard.runs()) == len(scopes))
        for run, scope in scopes.items():
            start = time.perf_counter()
            dashboard.open(run)
            dashboard.expand(scope)
            seconds[run] = time.perf_counter() - start
        dashboard.close()
    work = "100,000 flat nodes in the browser: times a hand-scoped graph"
    yield Result(work, seconds["flat"] / seconds["scoped"], against(*seconds.values()), most=3)
