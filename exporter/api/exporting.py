"""From a model to TensorBoard."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from exporter.api.reading import as_graph
from exporter.errors import UsageError
from exporter.ir import Graph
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
    """Return the `GraphDef` that TensorBoard would be given. The arguments are those of `read`.

    Its class is TensorBoard's. For TensorFlow's, use
    `tf.compat.v1.GraphDef.FromString(result.SerializeToString())`.
    """
    with reporting(strict) as warn:
        return _graph_def(as_graph(model, inputs, kwargs, format, options, warn))


def export_to_tensorboard(
    model: Any,
    logdir: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    name: str | None = None,
    format: str | None = None,
    strict: bool = False,
    **options: Any,
) -> str:
    """Write a model's graph for TensorBoard, and return the location of the new event file.

    `logdir` is a path, a URL or a `SummaryWriter`. A later export to it replaces the graph on
    show, unless each has its own `name`: named graphs are listed under the dashboard's **Tag**.
    The other arguments are those of `read`.
    """
    from exporter.writers.tensorboard.event_file import write_event_file
    from exporter.writers.tensorboard.events import graph_event

    directory = _directory(logdir)
    if name is not None and not (isinstance(name, str) and name):
        raise UsageError(f"A graph's name must be some text, not {name!r}. Or leave it out.")
    with reporting(strict) as warn:
        graph_def = _graph_def(as_graph(model, inputs, kwargs, format, options, warn))
    return write_event_file(directory, [graph_event(graph_def, name)])


def _graph_def(graph: Graph) -> GraphDef:
    from exporter.writers.tensorboard.graph_def import build_graph_def
    from exporter.writers.tensorboard.names import assign_names

    with many_objects():
        flat = inline(graph)
        return build_graph_def(flat, assign_names(flat))


def _directory(logdir: Any) -> str:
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
