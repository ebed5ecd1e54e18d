"""All that one export adds to a run."""

from __future__ import annotations

from tensorboard.compat.proto.event_pb2 import Event

from exporter.analysis.costs.counting import count_costs
from exporter.ir import Graph, Mark
from exporter.passes.inline import inline
from exporter.reporting import Warn
from exporter.writers.summary.forms import as_markdown
from exporter.writers.summary.report import make_report
from exporter.writers.tensorboard.events import graph_events, string_event
from exporter.writers.tensorboard.folding import fold_to_fit
from exporter.writers.tensorboard.graph_def import build_graph_def
from exporter.writers.tensorboard.names import assign_names
from exporter.writers.tensorboard.stored import stored_event


def run_events(graph: Graph, name: str | None, warn: Warn) -> list[Event]:
    """Return the events of the run's main graph, or of a named one."""
    flat = inline(graph)
    shown, names = fold_to_fit(flat, assign_names(flat), warn)
    events = graph_events(build_graph_def(shown, names), names, name)
    events.append(stored_event(graph, name))
    if not any(node.mark is Mark.REMOVED for node in flat.nodes):  # Two models have no one cost.
        events.append(_summary_event(graph, flat, name))
    return events


def _summary_event(graph: Graph, flat: Graph, name: str | None) -> Event:
    """Return the table of costs, for the Text tab."""
    markdown = as_markdown(make_report(count_costs(graph, {}, flat), None))
    return string_event(f"{name or 'graph'}/summary", "text", markdown.encode())
