"""All that one export adds to a run."""

from __future__ import annotations

from collections.abc import Iterable

from tensorboard.compat.proto.config_pb2 import RunMetadata
from tensorboard.compat.proto.event_pb2 import Event

from exporter.analysis.costs.counting import count_costs
from exporter.ir import Graph, Mark, Node
from exporter.reporting import Warn
from exporter.reports.forms import as_markdown
from exporter.reports.summary.report import make_report
from exporter.reports.summary.times import Times
from exporter.writers.tensorboard.events import graph_events, string_event
from exporter.writers.tensorboard.folding import fold_to_fit
from exporter.writers.tensorboard.graph_def import build_graph_def
from exporter.writers.tensorboard.grouping import dashboard_names, dashboard_structure
from exporter.writers.tensorboard.step_stats import tags_for
from exporter.writers.tensorboard.stored import stored_event


def run_events(
    graph: Graph, flat: Graph, name: str | None, warn: Warn, earlier: Iterable[str] = ()
) -> list[Event]:
    """Return the events of the run's main graph, or of a named one. `flat` is `inline(graph)`.

    The `earlier` tags are those of the graph that this one replaces.
    """
    costs, structure = count_costs(graph, {}, flat), dashboard_structure(flat)
    texts, times = [], Times(costs)
    tags = dict.fromkeys(earlier, RunMetadata())  # A tag cannot be removed, only emptied.
    is_one_model = not any(node.mark is Mark.REMOVED for node in flat.nodes)
    if is_one_model:
        parts = make_report(times, structure, None)
        markdown = as_markdown(
            [parts.totals + parts.notes, *parts.times, parts.scopes, parts.values, parts.ops]
        )
        texts.append(string_event(f"{name or 'graph'}/summary", "text", markdown.encode()))
    unfolded = dashboard_names(flat, structure, costs)
    shown, names = fold_to_fit(flat, unfolded, warn)
    if is_one_model:
        tags |= tags_for(flat, times.metrics, names if shown is flat else _folded(unfolded, names))
    shown_costs = costs if shown is flat else count_costs(shown, {})
    events = graph_events(build_graph_def(shown, names, shown_costs), tags, name)
    return [*events, stored_event(graph, name), *texts]


def _folded(names: dict[Node, str], shown: dict[Node, str]) -> dict[Node, str]:
    depth = max(name.count("/") for name in shown.values()) + 1
    return {node: "/".join(name.split("/")[:depth]) for node, name in names.items()}
