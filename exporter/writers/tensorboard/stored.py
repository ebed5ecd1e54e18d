"""The event that keeps the graph itself, so that a log can be read back as a model."""

from __future__ import annotations

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.types_pb2 import DT_STRING

from exporter.ir import Graph
from exporter.ir.serialization import PLUGIN, TAG, serialize


def stored_event(graph: Graph, name: str | None) -> Event:
    """Return a summary of a graph as it was read. With no data class, no dashboard shows it."""
    tag = TAG if name is None else f"{TAG}/{name}"
    event = Event()
    value = event.summary.value.add(tag=tag.encode(errors="backslashreplace").decode())
    value.metadata.plugin_data.plugin_name = PLUGIN
    value.tensor.dtype = DT_STRING
    value.tensor.string_val.append(serialize(graph))
    return event
