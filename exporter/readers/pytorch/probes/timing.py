"""Measures each op: the clock runs only while the op itself does."""

from __future__ import annotations

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch

from exporter.ir import Graph, Measurement, Node, Profile
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.calling import ModelCall
from exporter.readers.pytorch.probes.probe import Probe
from exporter.readers.pytorch.tensors import storage_of
from exporter.readers.pytorch.tracing.invocations import Invocation, tensors_in
from exporter.readers.pytorch.tracing.structures import find, is_tensor


class Timer(Probe):
    """Gives each op its time, and the memory that its outputs newly take."""

    def __init__(self) -> None:
        self._last: Measurement | None = None

    def run(self, call: Invocation, op: Callable[[], Any]) -> Any:
        """Run an op between two readings of the clock."""
        _wait_for(call.tensors)
        start = time.perf_counter()
        result = op()
        made = tensors_in(result)
        _wait_for([*call.tensors, *made])
        microseconds = (time.perf_counter() - start) * 1e6
        self._last = Measurement(microseconds, _new_bytes(made, call.tensors))
        return result

    def ran(self, node: Node) -> None:
        """Give the node the measurement of its op."""
        node.measurement = self._last


def with_median_times(runs: list[Graph]) -> Graph:
    """Return the last of several measured graphs, each op with its median over those it is in."""
    times = defaultdict(list)
    for graph in runs:
        for key, _, measurement in _measured(graph):
            times[key].append(measurement.microseconds)
    for key, node, measurement in _measured(runs[-1]):
        node.measurement = Measurement(statistics.median(times[key]), measurement.output_bytes)
    plain = [x.profile.plain_microseconds for x in runs if x.profile]
    device = next((x.device for x in runs[-1].nodes if x.device), "CPU:0")
    whole = statistics.median(filter(None, plain)) if any(plain) else None
    runs[-1].profile = Profile("ops", device, len(runs), plain_microseconds=whole)
    return runs[-1]


def time_whole(call: ModelCall) -> float:
    """Return the microseconds of a call, until its results are there."""
    _wait_for([tensor for _, tensor in call.inputs()])
    start = time.perf_counter()
    _wait_for([tensor for _, tensor in find(call.run(), is_tensor)])
    return (time.perf_counter() - start) * 1e6


def _measured(graph: Graph) -> Iterator[tuple[tuple[str, int], Node, Measurement]]:
    """Yield each measured node with a key that holds even if runs take different paths."""
    counts: Counter[str] = Counter()
    for node in graph.nodes:
        if node.measurement:
            counts[node.path] += 1
            yield (node.path, counts[node.path]), node, node.measurement


def _wait_for(tensors: list[torch.Tensor]) -> None:
    """Let accelerators, which work in the background, finish."""
    for device in {each.device for each in tensors if not (each.is_cpu or each.is_meta)}:
        compat.synchronize(device)


def _new_bytes(made: list[torch.Tensor], operands: list[torch.Tensor]) -> int:
    """Count the memory of results that are neither views of operands nor written in place."""
    storages = set(map(storage_of, made)) - set(map(storage_of, operands))
    return sum(storage.nbytes() for storage in storages if storage is not None)
