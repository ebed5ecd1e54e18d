"""The event that keeps the graph itself, so that a log can be read back as a model."""

from __future__ import annotations

from tensorboard.compat.proto.event_pb2 import Event

from exporter.ir import Graph
from exporter.ir.serialization import PLUGIN, TAG, serialize
from exporter.writers.tensorboard.events import string_event


def stored_event(graph: Graph, name: str | None) -> Event:
    """Return a summary of a graph as it was read. With no data class, no dashboard shows it."""
    return string_event(TAG if name is None else f"{TAG}/{name}", PLUGIN, serialize(graph))
