"""One warning for many nodes."""

from __future__ import annotations

from collections.abc import Sequence

from exporter.errors import UnknownShapeWarning
from exporter.ir import Node
from exporter.readers.toolkit.reader import Request

_NAMED = 3


def name_some(names: Sequence[str]) -> str:
    """Spell a list of any length briefly: `'a', 'b', 'c' and 9 more`."""
    listed = ", ".join(repr(name) for name in names[:_NAMED])
    return f"{listed} and {len(names) - _NAMED:,} more" if len(names) > _NAMED else listed


def warn_of_unknown_shapes(nodes: Sequence[Node], request: Request, remedy: str) -> None:
    """Warn once, naming the first few nodes, if there are any."""
    if nodes:
        names = name_some([node.path for node in nodes])
        request.warn(UnknownShapeWarning(f"No output shape is known for {names}. {remedy}"))
