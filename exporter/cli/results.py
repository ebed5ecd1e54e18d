"""Where the sub-commands send their results."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

import exporter
from exporter.cli.terminal import hint, say, working
from exporter.files import file_type
from exporter.ir import Graph
from exporter.sources import model_names


def check_picture(output: str | None) -> None:
    """Refuse a wrong extension now, since reading can be slow."""
    if output is not None:
        from exporter.writers.drawing import TYPES

        file_type(output, TYPES)


def say_report(result: Any, as_json: bool) -> None:
    """Print a result for people, or for scripts."""
    say(json.dumps(result.to_dict(), indent=2) if as_json else str(result))


def write_graph(
    result: Any, arguments: Sequence[str], output: str | None, logdir: str | None, strict: bool
) -> None:
    """Draw and export the graph on which a result is marked, as far as that is asked for."""
    if output is not None:
        answer = result.graph.answer  # Models that code has built are known only by their class.
        result.graph.answer = answer._replace(
            sides=dict(zip(answer.sides, model_names(*arguments), strict=True))
        )
        with working(f"Drawing {output}"):
            exporter.draw(result.graph, output)
    if logdir is not None:
        with working(f"Writing to {logdir}"):
            exporter.export_to_tensorboard(result.graph, logdir, strict=strict)
        say_where_to_click([result.graph])


def say_where_to_click(graphs: Iterable[Graph]) -> None:
    """TensorBoard shows neither marks nor times until it is asked to."""
    nodes = [node for graph in graphs for node in graph.walk()]
    if any(node.mark for node in nodes):
        hint("To see the marks in TensorBoard: Graphs > Color by > XLA cluster, then click one.")
    if any(node.measurement for node in nodes):
        hint("To see the times in TensorBoard: Graphs > Tag > profile, Color by > Compute time.")
