"""From a model to TensorBoard."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from exporter.api.drawing import draw
from exporter.api.reading import as_graph
from exporter.errors import ModelRunError, UsageError
from exporter.ir.allocation import many_objects
from exporter.passes.inline import inline
from exporter.reporting import reporting

if TYPE_CHECKING:
    from tensorboard.compat.proto.graph_pb2 import GraphDef


def to_graph_def(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    format: str | None = None,
    strict: bool = False,
    **options: Any,
) -> GraphDef:
    """Return a model's whole `GraphDef`. The arguments are those of `read`.

    Its class is TensorBoard's. For TensorFlow's, use
    `tf.compat.v1.GraphDef.FromString(result.SerializeToString())`.
    """
    from exporter.writers.tensorboard.graph_def import build_graph_def
    from exporter.writers.tensorboard.names import assign_names

    with reporting(strict) as warn:
        graph = as_graph(model, inputs, kwargs, format, options, warn)
    with many_objects():
        flat = inline(graph)
        return build_graph_def(flat, assign_names(flat))


def export_to_tensorboard(
    model: Any,
    logdir: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    name: str | None = None,
    profile: bool = False,
    image: bool = False,
    format: str | None = None,
    strict: bool = False,
    **options: Any,
) -> str:
    """Write a model's graph for TensorBoard, and return the location of the new event file.

    Args:
        model: A live model, the path or URL of a saved one, or a `Graph`.
        logdir: A path, a URL or a `SummaryWriter`. A later export to it replaces the graph on show.
        inputs: For a model that must be called, as in `read`.
        kwargs: More keyword arguments for that call.
        name: List the graph under the dashboard's **Tag**, beside the run's other graphs.
        profile: Run the model, and record each node's time and output memory.
        image: Also log a drawing, for the Images tab. This needs Graphviz.
        format: The reader to use, where the model is not recognised without it.
        strict: Raise `ExportError` in place of any `ExportWarning`.
        **options: Those of the model's own format, such as `signature` for a SavedModel.

    """
    from exporter.writers.tensorboard.event_file import write_event_file
    from exporter.writers.tensorboard.events import image_event
    from exporter.writers.tensorboard.run import run_events

    directory = log_directory(logdir)
    if name is not None and not (isinstance(name, str) and name):
        raise UsageError(f"A graph's name must be some text, not {name!r}. Or leave it out.")
    if profile:
        options["profile"] = True
    failure = None
    with reporting(strict) as warn:
        try:
            graph = as_graph(model, inputs, kwargs, format, options, warn)
        except ModelRunError as error:
            if error.graph is None:
                raise
            graph, failure = error.graph, error.__cause__
        with many_objects():
            events = run_events(graph, name, warn)
    if image:
        events.append(image_event(f"{name or 'graph'}/drawing", draw(graph).render("png")))
    location = write_event_file(directory, events)
    if failure is not None:
        failure.add_note(f"The graph up to this failure is in {directory}.")
        raise failure
    return location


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
