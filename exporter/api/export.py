"""From a model to TensorBoard."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from exporter.api.draw import draw
from exporter.api.options import ReadOptions, given_options, takes_read_options
from exporter.api.overlay import Figures, checked_overlay, with_overlay
from exporter.api.read import as_graph
from exporter.errors import ModelRunError, UsageError
from exporter.faults import UsersError
from exporter.ir.gc_pause import many_objects
from exporter.passes.folding.branches import fill_empty_branches
from exporter.passes.inline import inline
from exporter.passes.redact import redact
from exporter.readers.toolkit.objects import is_instance
from exporter.reporting import reporting

if TYPE_CHECKING:
    from tensorboard.compat.proto.graph_pb2 import GraphDef


@takes_read_options
def to_graph_def(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    format: str | None = None,
    strict: bool = False,
    **options: Unpack[ReadOptions],
) -> GraphDef:
    """Return a model's whole `GraphDef`. The arguments are those of `read`.

    Its class is TensorBoard's. For TensorFlow's, use
    `tf.compat.v1.GraphDef.FromString(result.SerializeToString())`.
    """
    from exporter.analysis.costs.counting import count_costs
    from exporter.writers.tensorboard.graph_def import build_graph_def
    from exporter.writers.tensorboard.grouping import dashboard_names

    given = given_options(to_graph_def, options)
    with reporting(strict) as warn:
        graph = as_graph(model, inputs, kwargs, format, given, warn, dims)
    with many_objects():
        flat = inline(redact(graph))
        costs = count_costs(flat, {})
        return build_graph_def(flat, dashboard_names(flat, costs=costs), costs)


@takes_read_options
def export_to_tensorboard(
    model: Any,
    logdir: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    name: str | None = None,
    image: bool = False,
    overlay: Figures = None,
    dims: Mapping[str, int] | None = None,
    format: str | None = None,
    strict: bool = False,
    **options: Unpack[ReadOptions],
) -> str:
    """Write a model's graph for TensorBoard, and return the location of the new event file.

    Args:
        model: A live model, the path or URL of a saved one, or a `Graph`.
        logdir: A path, a URL or a `SummaryWriter`. A later export to it replaces the graph on show.
        inputs: For a model that must be called, as in `read`.
        kwargs: More keyword arguments for that call.
        name: List the graph under the dashboard's **Tag**, beside the run's other graphs.
        image: Also log a drawing, for the Images tab. This needs Graphviz.
        overlay: Your own numbers or categories, as in `summary`, for the nodes' cards and the
            Text tab.
        dims: Sizes by name, as in `read`.
        format: The reader to use, where the model is not recognised without it.
        strict: Raise `ExportError` in place of any `ExportWarning`.
        **options: Those below, and those of other packages' readers.

    """
    from exporter.writers.tensorboard.event_file import write_event_file
    from exporter.writers.tensorboard.events import image_event
    from exporter.writers.tensorboard.file_order import earlier_tags, next_file
    from exporter.writers.tensorboard.run import run_events

    directory, job_writer = log_directory(logdir), _open_file_writer(logdir)
    if name is not None and not (isinstance(name, str) and name):
        raise UsageError(f"A graph's name must be some text, not {name!r}. Or leave it out.")
    failure, figures = None, checked_overlay(overlay)
    given = given_options(export_to_tensorboard, options)
    with reporting(strict) as warn:
        try:
            graph = as_graph(model, inputs, kwargs, format, given, warn, dims)
        except ModelRunError as error:
            if error.graph is None:
                raise
            graph, failure = error.graph, error.__cause__
        with many_objects():
            graph = redact(graph if failure else with_overlay(graph, figures))
            flat = inline(graph)
            events = run_events(graph, flat, name, warn, earlier_tags(directory, name))
        file = next_file(directory, warn, with_writer=job_writer is not None)
    if image:
        filled = fill_empty_branches(graph)  # A drawing shows them, and the dashboard does not.
        drawing = draw(flat if filled is graph else filled)
        events.append(image_event(f"{name or 'graph'}/drawing", drawing.render("png")))
    write_event_file(file, events, job_writer)
    if failure is not None:
        failure.add_note(f"The graph up to this failure is in {directory}.")
        raise UsersError from failure
    return file.location


def _open_file_writer(logdir: Any) -> Any:
    """Return the writer of a PyTorch `SummaryWriter`'s file. Others take other event classes."""
    return logdir.file_writer if is_instance(logdir, "torch", "SummaryWriter") else None


def log_directory(logdir: Any) -> str:
    """Return the path or URL that a `logdir` argument stands for."""
    if hasattr(logdir, "get_logdir"):
        logdir = logdir.get_logdir()
    elif hasattr(logdir, "log_dir"):
        logdir = logdir.log_dir
    if not isinstance(logdir, str | os.PathLike) or not os.fspath(logdir):
        raise UsageError(
            f"logdir must be a path, a URL or a SummaryWriter, not {repr(logdir)[:40]}. "
            "The order is export_to_tensorboard(model, logdir, inputs)."
        )
    return os.fsdecode(logdir)
