"""Time and memory per node, from a file to a GraphDef, as the graph grows."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Result, in_new_process
from benchmarks.models import save_onnx

SIZES = (10_000, 100_000, 1_000_000)


def results(folder: Path) -> Iterator[Result]:
    """Measure each size in a new process that has already converted a tiny model.

    An export would fold the largest graph, and so do less work for each of its nodes.
    """

    def export(topology: str, size: int) -> str:
        path = save_onnx(folder / f"{topology}{size}.onnx", topology, size)
        return f"import exporter; exporter.to_graph_def({str(path)!r})"

    for topology in ("chain", "fan", "dense"):
        usages = {
            size: in_new_process(export(topology, 5), export(topology, size)) for size in SIZES
        }
        for what, unit, costs in (
            ("time", "µs", [usage.seconds * 1e6 / size for size, usage in usages.items()]),
            ("memory", "kB", [usage.added_mb * 1e3 / size for size, usage in usages.items()]),
        ):
            detail = f"{', '.join(f'{cost:.3g}' for cost in costs)} {unit} at 10k, 100k, 1M nodes"
            work = f"A {topology} graph: spread of {what} per node"
            yield Result(work, max(costs) / min(costs), detail, most=1.5)
