"""All that one export adds to a run."""

from __future__ import annotations

from tensorboard.compat.proto.event_pb2 import Event

from exporter.analysis.costs.counting import count_costs
from exporter.ir import Graph, Mark
from exporter.reporting import Warn
from exporter.reports.forms import as_markdown
from exporter.reports.summary.report import make_report
from exporter.writers.tensorboard.events import graph_events, string_event
from exporter.writers.tensorboard.folding import fold_to_fit
from exporter.writers.tensorboard.graph_def import build_graph_def
from exporter.writers.tensorboard.grouping import dashboard_names, dashboard_structure
from exporter.writers.tensorboard.stored import stored_event


def run_events(graph: Graph, flat: Graph, name: str | None, warn: Warn) -> list[Event]:
    """Return the events of the run's main graph, or of a named one. `flat` is `inline(graph)`."""
    costs, structure = count_costs(graph, {}, flat), dashboard_structure(flat)
    texts = []
    if not any(node.mark is Mark.REMOVED for node in flat.nodes):  # Two models have no one cost.
        parts = make_report(costs, structure, None)
        markdown = as_markdown([parts.totals + parts.notes, parts.scopes, parts.values, parts.ops])
        texts.append(string_event(f"{name or 'graph'}/summary", "text", markdown.encode()))
    shown, names = fold_to_fit(flat, dashboard_names(flat, structure), warn)
    shown_costs = costs if shown is flat else count_costs(shown, {})
    events = graph_events(build_graph_def(shown, names, shown_costs), names, name)
    return [*events, stored_event(graph, name), *texts]
