"""Runs `dot`, but never on more than it can lay out, and never for long."""

from __future__ import annotations

import subprocess
from dataclasses import dataclass

from exporter.errors import LimitError, MissingDependencyError, OutputError
from exporter.limits import Limit
from exporter.passes.boxes.tree import Box, flow_order
from exporter.writers.graphviz.picture import Picture

_REMEDY = (
    "Fold it with a small depth (--depth 2), let the compact style choose one, or cut out a part "
    "with subgraph() or --scope. A .dot file has no such limit."
)
NODES = Limit(2_000, "nodes that Graphviz can lay out", _REMEDY)
EDGES = Limit(4_000, "edges that Graphviz can lay out", _REMEDY)
SPAN = Limit(6_000, "rows crossed by edges that Graphviz can lay out", _REMEDY)
SECONDS = 60

_BITMAP = '{graph [dpi=144 size="80,80"]'
"""Sharp on any screen, but never a bitmap that fills the memory. The source's own values win."""


@dataclass(frozen=True, slots=True)
class Size:
    """What the time of a layout depends on."""

    nodes: int
    edges: int
    span: int
    """The sum, over the edges, of the rows that each crosses: `dot` puts a node in every one."""


def measure(picture: Picture) -> Size:
    """Return the size of a picture, in linear time."""
    figures = picture.walk()
    boxes = {figure: Box("") for figure in figures}
    edges = [(boxes[arrow.source], boxes[arrow.target]) for arrow in picture.arrows]
    for source, target in edges:
        target.reads[source] = None
    ordered, rows = flow_order(list(boxes.values())), dict[Box, int]()
    for box in ordered:
        rows[box] = 1 + max((rows.get(read, 0) for read in box.reads), default=0)
    # `dot` moves a node with no more edges in than out down to its first reader.
    latest: dict[Box, int] = {}
    for box in reversed(ordered):
        if box in latest and len(box.reads) <= 1:
            rows[box] = latest[box]
        for read in box.reads:
            latest[read] = min(rows[box] - 1, latest.get(read, rows[box]))
    span = sum(abs(rows[target] - rows[source]) for source, target in edges)
    return Size(sum(not figure.members for figure in figures), len(edges), span)


def run_dot(source: str, size: Size, type: str) -> bytes:
    """Return the image of some DOT, as `svg`, `png` or `pdf`."""
    for limit, amount in ((NODES, size.nodes), (EDGES, size.edges), (SPAN, size.span)):
        limit.check(amount, f"The picture, with {size.nodes:,} nodes and {size.edges:,} edges,")
    if type == "png":
        source = source.replace("{", _BITMAP, 1)
    # The `graphviz` package cannot stop a run that takes too long, so this one is our own.
    command = ["dot", f"-T{type}"]
    try:
        done = subprocess.run(command, input=source.encode(), capture_output=True, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        raise LimitError(f"Graphviz found no layout in {SECONDS} seconds. {_REMEDY}") from None
    except OSError as error:
        raise MissingDependencyError(
            f"Drawing {type.upper()} needs Graphviz's program dot ({error.strerror}). Install it "
            "with `apt install graphviz`, `brew install graphviz` or `conda install -c "
            "conda-forge graphviz`. A .dot file can be written without it."
        ) from error
    if done.returncode or not done.stdout:
        said = done.stderr.decode(errors="replace").strip()[-300:]
        raise OutputError(
            f"Graphviz failed: {said or f'exit status {done.returncode}'}. Check any attributes "
            "that you gave, or try another depth or direction."
        )
    return done.stdout
