"""The events that put a graph, its measurements and its picture on TensorBoard's dashboards."""

from __future__ import annotations

import struct

from tensorboard.compat.proto.config_pb2 import RunMetadata
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.types_pb2 import DT_STRING

from exporter.ir import Node

PROFILE_TAG = "profile"


def graph_events(graph_def: GraphDef, names: dict[Node, str], name: str | None) -> list[Event]:
    """Return the run's main graph or, given a name, one that is listed under **Tag**."""
    metadata = measurements(names)
    is_measured = metadata.HasField("step_stats")
    if name is not None:
        plain = RunMetadata(
            function_graphs=[{"pre_optimization_graph": graph_def}]
        ).SerializeToString()
        events = [string_event(name, "graph_run_metadata_graph", plain, version=b"1")]
        if is_measured:  # Under its own tag, because a tag keeps the first plugin that it had.
            both = plain + metadata.SerializeToString()
            events.append(string_event(f"{name}/{PROFILE_TAG}", "graph_run_metadata", both, b"1"))
        return events
    events = [Event(graph_def=graph_def.SerializeToString())]
    if is_measured:
        tagged = {"tag": PROFILE_TAG, "run_metadata": metadata.SerializeToString()}
        events.append(Event(tagged_run_metadata=tagged))
    return events


def is_graph_event(event: Event) -> bool:
    """Tell the events of `graph_events` from those for other dashboards."""
    plugins = (value.metadata.plugin_data.plugin_name for value in event.summary.value)
    return all(plugin.startswith("graph_run_metadata") for plugin in plugins)


def string_event(tag: str, plugin: str, content: bytes, version: bytes = b"") -> Event:
    """Return a summary that holds one string for a plugin."""
    event = Event()
    value = event.summary.value.add(tag=_tag(tag))
    value.metadata.plugin_data.plugin_name = plugin
    value.metadata.plugin_data.content = version
    value.tensor.dtype = DT_STRING
    value.tensor.string_val.append(content)
    return event


def image_event(tag: str, png: bytes) -> Event:
    """Return a picture for the Images tab."""
    width, height = struct.unpack(">II", png[16:24])
    event = Event()
    image = {"encoded_image_string": png, "width": width, "height": height}
    event.summary.value.add(tag=_tag(tag), image=image)
    return event


def _tag(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def measurements(names: dict[Node, str]) -> RunMetadata:
    """Lay nodes end to end, scope by scope: a scope's time runs from its first to its last."""
    measured = [(name, node.measurement) for node, name in names.items() if node.measurement]
    metadata, clock = RunMetadata(), 1
    if measured:
        device = metadata.step_stats.dev_stats.add(device="/device:CPU:0")
        for name, measurement in sorted(measured, key=lambda each: each[0].split("/")):
            duration = max(1, round(measurement.microseconds))
            stats = device.node_stats.add(
                node_name=name, all_start_micros=clock, all_end_rel_micros=duration
            )
            stats.memory.add(total_bytes=measurement.output_bytes)
            clock += duration
    return metadata
