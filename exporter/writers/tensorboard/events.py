"""The events that put a graph on the dashboard."""

from __future__ import annotations

from tensorboard.compat.proto.config_pb2 import RunMetadata
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.types_pb2 import DT_STRING


def graph_event(graph_def: GraphDef, name: str | None) -> Event:
    """Return the run's main graph or, given a name, one that is listed under **Tag**."""
    if name is None:
        return Event(graph_def=graph_def.SerializeToString(deterministic=True))
    metadata = RunMetadata()
    metadata.function_graphs.add().pre_optimization_graph.CopyFrom(graph_def)
    event = Event()
    value = event.summary.value.add(tag=name.encode(errors="backslashreplace").decode())
    value.metadata.plugin_data.plugin_name = "graph_run_metadata_graph"
    value.metadata.plugin_data.content = b"1"
    value.tensor.dtype = DT_STRING
    value.tensor.string_val.append(metadata.SerializeToString(deterministic=True))
    return event
