"""How GE's ops are counted: by the framework's shapes, without the padding of the device's."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from functools import partial

from exporter.ir import Graph, Node, ShapeAttr, Value, Work
from exporter.ir.tensors import element_count
from exporter.ir.work import Formula
from exporter.ops.kind import uncounted
from exporter.readers.ge.ops import TABLE

_TENSOR = re.compile(r"(in|out)(\d+)(?:\[(-?\d*)(:?)(-?\d*)\])?")


def add_work(graph: Graph) -> None:
    """Say how each node is counted."""
    TABLE.add_work(graph)
    for node in graph.walk():
        if node.kind.is_weight and (origin := _origin(next(iter(node.outputs), None))):
            count = element_count(origin.shape)
            node.work = None if count is None else Work(elements=str(count))
        elif node.work and node.work.macs:
            try:
                formula = _TENSOR.sub(partial(_unpadded, node), node.work.macs)
                node.work = replace(node.work, macs=formula)
            except LookupError:
                node.work = uncounted("a size is unknown")


def _origin(value: Value | None) -> ShapeAttr | None:
    shapes = value and value.producer.attrs.get("origin_shapes")
    found = shapes[value.port :] if value and isinstance(shapes, tuple) else ()
    return found[0] if found and isinstance(found[0], ShapeAttr) and found[0].shape else None


def _unpadded(node: Node, term: re.Match[str]) -> Formula:
    """Put the framework's sizes in the place of a term, where they differ from the device's."""
    side, port, start, colon, stop = term.groups()
    value = (node.inputs if side == "in" else node.outputs)[int(port)]
    origin = _origin(value)
    if not (value and origin and origin.shape) or origin.shape == value.shape:
        return term[0]
    axes = list(enumerate(origin.shape))
    is_one_axis = start and not colon
    sizes = dict(
        [axes[int(start)]] if is_one_axis else axes[int(start or 0) : int(stop or len(axes))]
    )
    # Only the batch may be open, and only where the device keeps it first.
    has_batch = sizes.get(0, 1) is None and (value.layout or "").startswith("N")
    known = [size for size in sizes.values() if isinstance(size, int)]
    if len(known) + has_batch < len(sizes):
        raise LookupError(term[0])
    return f"({math.prod(known)}{f' * {side}{port}[0]' * has_batch})"
