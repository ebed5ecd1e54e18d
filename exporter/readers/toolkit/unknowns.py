"""One warning for many nodes."""

from __future__ import annotations

from collections.abc import Sequence

from exporter.errors import UnknownShapeWarning
from exporter.ir import Node
from exporter.ir.text import name_some
from exporter.readers.toolkit.reader import Request


def warn_of_unknown_shapes(nodes: Sequence[Node], request: Request, remedy: str) -> None:
    """Warn once, naming the first few nodes, if there are any."""
    if nodes:
        names = name_some([node.path for node in nodes])
        request.warn(UnknownShapeWarning(f"No output shape is known for {names}. {remedy}"))
