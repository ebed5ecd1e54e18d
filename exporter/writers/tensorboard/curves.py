"""Each layer's statistics over the steps of a training, for the Scalars and Histograms tabs."""

from __future__ import annotations

import posixpath
import time
import uuid
from collections.abc import Iterator

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto

from exporter.analysis.values import figures_of, layer_tensors
from exporter.files import append_locally, write_atomically
from exporter.ir import Graph, Statistics
from exporter.writers.tensorboard.event_file import file_header, framed
from exporter.writers.tensorboard.names import clean


class Curves:
    """One run. A local one is one file, and a remote one, which cannot grow, a file per step."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._file: str | None = None

    def add(self, graph: Graph, step: int) -> None:
        """Write the statistics that a graph holds."""
        event = Event(wall_time=time.time(), step=step)
        for tag, found in _series(graph):
            for figure, amount in figures_of(found).items():
                if amount is not None:
                    event.summary.value.add(tag=f"{tag}/{figure}", simple_value=amount)
            if found.histogram:
                event.summary.value.add(tag=tag, histo=_histogram(found))
        data = b"".join(framed(event))
        if not (self._file and append_locally(self._file, data)):
            name = f"events.out.tfevents.{event.wall_time:.6f}.{uuid.uuid4().hex[:8]}"
            self._file = posixpath.join(self._directory, name)
            write_atomically(self._file, b"".join([*framed(file_header(event.wall_time)), data]))


def _series(graph: Graph) -> Iterator[tuple[str, Statistics]]:
    taken: set[str] = set()
    for path, value in layer_tensors(graph):
        tag = "/".join(clean(each) or "unnamed" for each in path)
        while tag in taken:
            tag += "_"
        taken.add(tag)
        if value.statistics:
            yield tag, value.statistics
        if value.gradient:
            yield f"{tag}/gradient", value.gradient


def _histogram(found: Statistics) -> HistogramProto:
    count, width = len(found.histogram), found.maximum - found.minimum
    return HistogramProto(
        min=found.minimum,
        max=found.maximum,
        num=found.finite,
        sum=found.mean * found.finite,
        sum_squares=found.norm * found.norm,
        bucket_limit=[found.minimum + width * (index + 1) / count for index in range(count)],
        bucket=found.histogram,
    )
