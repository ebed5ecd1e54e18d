"""A graph as GE stores it, whichever kind of file it came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from exporter.ir import Attr, Shape, Tensor
from exporter.ir.tensors import shape_of
from exporter.readers.ge.codes import format_name
from exporter.readers.toolkit.literals import packed_tensor

PARENT_INDEX = "_parent_node_index"
"""In a subgraph, the attribute that gives the caller's port for an input or a result."""

_UNKNOWN_RANK = (-2,)


@dataclass(frozen=True, slots=True)
class Descriptor:
    """A tensor as the device holds it."""

    dtype: str | None = None
    shape: Shape = None
    layout: str | None = None
    origin_shape: Shape = None
    """With `origin_layout`, the tensor as the user's framework had it."""
    origin_layout: str | None = None
    parent_index: int | None = None


@dataclass(slots=True, eq=False)
class StoredOp:
    """An op, whose inputs are still references such as `conv:0`."""

    name: str
    type: str
    inputs: list[str]
    attrs: dict[str, Attr]
    input_descriptors: list[Descriptor]
    output_descriptors: list[Descriptor]
    subgraphs: list[StoredGraph | str] = field(default_factory=list)
    """Each is embedded, or is the name of another graph of the file."""


@dataclass(slots=True, eq=False)
class StoredGraph:
    """The main graph or a subgraph. The names of its ops mean nothing outside it."""

    name: str
    ops: list[StoredOp]


def descriptor(
    dtype: str | None, dims: Attr, layout: Attr, attrs: Mapping[str, Attr]
) -> Descriptor:
    """Return a descriptor from its fields and its own attributes."""
    if layout in ("", "RESERVED", None) and isinstance(code := attrs.get("format_for_int"), int):
        layout = format_name(code)
    index = attrs.get(PARENT_INDEX)
    return Descriptor(
        dtype,
        _shape(dims),
        _layout(layout),
        _shape(attrs.get("origin_shape") or None),  # GE leaves it empty where it has none.
        _layout(attrs.get("origin_format")),
        index if type(index) is int else None,
    )


def tensor(described: Descriptor, data: bytes) -> Tensor:
    """Return a constant, with its values if it is small and the file has them in place."""
    return packed_tensor(described.dtype, described.shape, len(data), lambda: data)


def text(data: bytes) -> str:
    """Return a string attribute, which GE stores as bytes."""
    return data.decode(errors="backslashreplace")


def integers(attr: Attr) -> list[int]:
    """Return the items of an attribute that should be a list of integers."""
    return [each for each in attr if type(each) is int] if isinstance(attr, tuple) else []


def strings(attr: Attr) -> list[str]:
    """Return the items of an attribute that should be a list of strings."""
    return [each for each in attr if isinstance(each, str)] if isinstance(attr, tuple) else []


def _shape(dims: Attr) -> Shape:
    return shape_of(integers(dims)) if isinstance(dims, tuple) and dims != _UNKNOWN_RANK else None


def _layout(name: Attr) -> str | None:
    return name if isinstance(name, str) and name not in ("", "RESERVED") else None
