"""All that one export adds to a run."""

from __future__ import annotations

from tensorboard.compat.proto.event_pb2 import Event

from exporter.ir import Graph
from exporter.passes.inline import inline
from exporter.reporting import Warn
from exporter.writers.tensorboard.events import graph_events
from exporter.writers.tensorboard.folding import fold_to_fit
from exporter.writers.tensorboard.graph_def import build_graph_def
from exporter.writers.tensorboard.names import assign_names
from exporter.writers.tensorboard.stored import stored_event


def run_events(graph: Graph, name: str | None, warn: Warn) -> list[Event]:
    """Return the events of the run's main graph, or of a named one."""
    flat = inline(graph)
    shown, names = fold_to_fit(flat, assign_names(flat), warn)
    return [*graph_events(build_graph_def(shown, names), names, name), stored_event(graph, name)]
