"""The events that put a graph, its measurements and its picture on TensorBoard's dashboards."""

from __future__ import annotations

import struct

from tensorboard.compat.proto.config_pb2 import RunMetadata
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.types_pb2 import DT_STRING


def graph_events(
    graph_def: GraphDef, tags: dict[str, RunMetadata], name: str | None
) -> list[Event]:
    """Return the run's main graph or, given a name, one that is listed under **Tag**."""
    if name is None:
        tagged = ({"tag": tag, "run_metadata": x.SerializeToString()} for tag, x in tags.items())
        main = Event(graph_def=graph_def.SerializeToString())
        return [main, *(Event(tagged_run_metadata=each) for each in tagged)]
    plain = RunMetadata(function_graphs=[{"pre_optimization_graph": graph_def}]).SerializeToString()
    events = [string_event(name, "graph_run_metadata_graph", plain, version=b"1")]
    for tag, metadata in tags.items():  # Apart, because a tag keeps the first plugin that it had.
        both = plain + metadata.SerializeToString()
        events.append(string_event(f"{name}/{tag}", "graph_run_metadata", both, b"1"))
    return events


def stats_tag(event: Event, name: str | None) -> str:
    """Return which of the `tags` of `graph_events` an event holds, if any."""
    for value in event.summary.value:
        if value.metadata.plugin_data.plugin_name == "graph_run_metadata":
            return str(value.tag.removeprefix(f"{name}/"))
    return str(event.tagged_run_metadata.tag)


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
