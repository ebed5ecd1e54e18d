"""Where the sub-commands send their results."""

from __future__ import annotations

import json
from typing import Any

import exporter
from exporter.cli.terminal import say, working
from exporter.files import file_type


def check_picture(output: str | None) -> None:
    """Refuse a wrong extension now, since reading can be slow."""
    if output is not None:
        from exporter.writers.drawing import TYPES

        file_type(output, TYPES)


def say_report(result: Any, as_json: bool) -> None:
    """Print a result for people, or for scripts."""
    say(json.dumps(result.to_dict(), indent=2) if as_json else str(result))


def write_graph(result: Any, output: str | None, logdir: str | None, strict: bool) -> None:
    """Draw and export the graph on which a result is marked, as far as that is asked for."""
    if output is not None:
        with working(f"Drawing {output}"):
            exporter.draw(result.graph, output)
    if logdir is not None:
        with working(f"Writing to {logdir}"):
            exporter.export_to_tensorboard(result.graph, logdir, strict=strict)
