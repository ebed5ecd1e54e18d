"""How GE's ops are counted: by the framework's shapes, without the padding of the device's."""

from __future__ import annotations

import re
from functools import partial

from exporter.ir import Formula, Graph, Node, ShapeAttr, Value
from exporter.ir.tensors import element_count
from exporter.ir.work import TERM, selected
from exporter.ops import amend, known, mark_state, uncounted
from exporter.readers.ge.ops import TABLE


def add_work(graph: Graph) -> None:
    """Say how each node is counted."""
    TABLE.add_work(graph)
    mark_state(graph, TABLE)
    for node in graph.walk():
        if node.kind.is_weight and (origin := _origin(next(iter(node.outputs), None))):
            count = element_count(origin.shape)
            amend(node, elements=None if count is None else str(count))
        elif node.work and node.work.macs:
            try:
                amend(node, macs=TERM.sub(partial(_unpadded, node), node.work.macs))
            except ValueError:
                node.work = uncounted("a size is unknown")


def _origin(value: Value | None) -> ShapeAttr | None:
    shapes = value and value.producer.attrs.get("origin_shapes")
    found = shapes[value.port :] if value and isinstance(shapes, tuple) else ()
    return found[0] if found and isinstance(found[0], ShapeAttr) and found[0].shape else None


def _unpadded(node: Node, term: re.Match[str]) -> Formula:
    """Put the framework's sizes in the place of a term, where they differ from the device's."""
    side, port = term[1], int(term[2])
    value = next(iter((node.inputs if side == "in" else node.outputs)[port:]), None)
    origin = _origin(value)
    if not (value and origin and origin.shape) or origin.shape == value.shape:
        return term[0]
    # Only the batch may be open, and only where the device keeps it first.
    first, *others = origin.shape
    has_batch = first is None and (value.layout or "").startswith("N")
    sizes = known(selected(term, (f"{side}{port}[0]" if has_batch else first, *others)))
    return f"({' * '.join(map(str, [1, *map(known, sizes)]))})"
