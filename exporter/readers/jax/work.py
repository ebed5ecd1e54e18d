"""How JAX's primitives are counted."""

from __future__ import annotations

from typing import Any

from exporter.ir import Node
from exporter.ir.work import Formula
from exporter.readers.toolkit.work.kinds import FREE, contraction, convolution, rank
from exporter.readers.toolkit.work.rules import Rules
from exporter.readers.toolkit.work.trips import counted_trips, sliced_trips

_OPAQUE = ("pallas_call", "ffi_call", "pure_callback", "io_callback", "custom_partitioning")


def _dot_general(node: Node) -> Formula:
    numbers: Any = node.attrs["dimension_numbers"]
    (summed, _), _ = numbers
    return contraction("in0", summed) if summed else FREE


def _convolution(node: Node) -> Formula:
    """Leave out the zeros between a dilated input's elements, as for a transposed convolution."""
    attrs: dict[str, Any] = node.attrs
    filters, channels, *_ = attrs["rhs_spec"]
    if any(step != 1 for step in attrs["lhs_dilation"]):
        groups = attrs["feature_group_count"] * attrs["batch_group_count"]
        return f"{convolution('in1', channels, 'in0')} // {groups}"
    return convolution("in1", filters)


def _ragged_dot(node: Node) -> Formula:
    if (rank(node, 0), rank(node, 1), len(node.outputs[0].shape or ())) != (2, 3, 2):
        raise ValueError("only rows in groups are counted")
    return "out0 * in0[-1]"


def _trips(holder: Node) -> Formula | None:
    if holder.op != "scan":
        return counted_trips(holder)
    length = holder.attrs.get("length")
    return str(length) if isinstance(length, int) else sliced_trips(holder)


add_work = Rules(
    {
        "dot_general": _dot_general,
        "conv_general_dilated": _convolution,
        "ragged_dot_general": _ragged_dot,
    },
    lambda node: node.op in _OPAQUE,
    trips=_trips,
).apply
