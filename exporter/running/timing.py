"""What timing a model takes, whichever runtime runs it."""

from __future__ import annotations

import time
from collections.abc import Callable, Container, Mapping, Sequence

from exporter.ir import Category, Graph, Measurement, Node, NodeKind
from exporter.ir.work import MULTIPLYING

RUNS = 3
"""Each time is of at least this many runs, after one to warm up."""
REORDERING = "changes of layout"
OTHER_KERNELS = "kernels of no node"

_MOST_RUNS, _ENOUGH_SECONDS = 20, 0.5


def timed_runs(run: Callable[[], object]) -> list[float]:
    """Return the microseconds of some runs: more of them if they are quick."""
    times: list[float] = []
    while len(times) < RUNS or (len(times) < _MOST_RUNS and sum(times) < _ENOUGH_SECONDS * 1e6):
        start = time.perf_counter()
        run()
        times.append((time.perf_counter() - start) * 1e6)
    return times


def add_fused(
    graph: Graph, kernels: Mapping[str, list[Node]], operands: Mapping[str, Container[str | None]]
) -> None:
    """Add to each kernel's nodes those before them that have none, as far as its operands."""
    taken = {node for nodes in kernels.values() for node in nodes}
    varying = {node for node in graph.walk() if node.kind is NodeKind.INPUT}
    for node in graph.walk():
        if not varying.isdisjoint(node.producers()):
            varying.add(node)
    for name, nodes in kernels.items():
        for node in nodes:  # The list grows as we go.
            inner = (x for x in node.inputs if x and x.name not in operands.get(name, ()))
            for maker in (value.producer for value in inner):
                if maker in varying and maker not in taken and maker.inputs and not maker.bodies:
                    taken.add(maker)
                    nodes.append(maker)


def share_out(kernel: str, microseconds: float, size: int, nodes: Sequence[Node]) -> None:
    """Add a kernel's time to the nodes that it replaced, and its output's size to one of them.

    Its products take it all, or else the op that it is named for. The others ride along for free.
    """
    paying = (
        [node for node in nodes if node.category in MULTIPLYING]
        or [node for node in nodes if kernel.lower().endswith(node.op.lower())]
        or [node for node in nodes if node.category not in (Category.MOVEMENT, Category.SHAPE)]
        or nodes
    )
    for node in nodes:
        known = node.measurement or Measurement(0, 0)
        node.measurement = Measurement(
            known.microseconds + (microseconds / len(paying) if node in paying else 0),
            size if node is paying[0] else known.output_bytes,
            kernel=kernel if kernel != node.op else None,
        )
