"""Decodes a `ge_onnx` dump, which spreads each descriptor and tensor over many attributes."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from exporter.ir import Attr
from exporter.readers.ge.codes import named_dtype
from exporter.readers.ge.stored import Descriptor, StoredGraph, StoredOp, descriptor, tensor, text

_DESCRIPTOR_FIELD = re.compile(r"(input|output)_desc_(?:attr_)?(.+):(\d{1,9})(_\d+)?")
_TENSOR_FIELD = re.compile(r"(.+)_desc_(dtype|shape|layout|device_type)")

# The op's place in memory and in the graph. The other kinds of file keep these out of attributes.
_OP_FIELDS = """id stream_id input_name src_name src_index dst_name dst_index input_i output_i
    workspace workspace_bytes input_desc_nums output_desc_nums"""
_NOT_ATTRS = frozenset(_OP_FIELDS.split())

_Fields = dict[str, Attr]


def stored_graphs(model: Any) -> list[StoredGraph]:
    """Return a dump's graphs, the main one first. It does not say which op holds a subgraph."""
    graphs = [model.graph]
    for graph in graphs:  # The list grows as we go.
        for node in graph.node:
            if node.op_type == "subgraph":
                graphs += (attr.g for attr in node.attribute if attr.HasField("g"))
    return [
        StoredGraph(graph.name, [_op(node) for node in graph.node if node.op_type != "subgraph"])
        for graph in graphs
    ]


def _op(node: Any) -> StoredOp:
    attrs: _Fields = {}
    ports: dict[str, dict[int, _Fields]] = {"input": defaultdict(dict), "output": defaultdict(dict)}
    tensors: dict[str, _Fields] = defaultdict(dict)
    for attr in node.attribute:
        if match := _DESCRIPTOR_FIELD.fullmatch(attr.name):
            ports[match[1]][int(match[3])][match[2]] = _value(attr)
        elif match := _TENSOR_FIELD.fullmatch(attr.name):
            tensors[match[1]][match[2]] = _value(attr)
        elif attr.name not in _NOT_ATTRS and (value := _value(attr)) is not None:
            attrs[attr.name] = value
    data = {attr.name: attr.s for attr in node.attribute} if tensors else {}
    for name, fields in tensors.items():
        attrs.pop(f"{name}_data", None)
        attrs[name] = tensor(_descriptor(fields), data.get(f"{name}_data", b""))
    inputs, outputs = (_descriptors(each, len(node.attribute)) for each in ports.values())
    op_type = node.op_type.removeprefix("ge:")
    return StoredOp(node.name, op_type, list(node.input), attrs, inputs, outputs)


def _descriptors(ports: dict[int, _Fields], most: int) -> list[Descriptor]:
    """List the descriptors by port. An input that is not connected may have none."""
    count = min(max(ports, default=-1) + 1, most)
    return [_descriptor(ports[port]) if port in ports else Descriptor() for port in range(count)]


def _descriptor(fields: _Fields) -> Descriptor:
    """Return a descriptor, in which a shape that is left out is a scalar's."""
    dtype = named_dtype(str(fields.get("dtype", "")))
    attrs = {"origin_format": fields.get("origin_layout"), **fields}
    return descriptor(dtype, fields.get("shape", ()), fields.get("layout"), attrs)


def _value(attr: Any) -> Attr:
    """Go by the declared type, because a zero or an empty list is left out."""
    values: dict[int, Attr] = {
        attr.FLOAT: attr.f,
        attr.INT: attr.i,
        attr.STRING: text(attr.s),
        attr.FLOATS: tuple(attr.floats),
        attr.INTS: tuple(attr.ints),
        attr.STRINGS: tuple(map(text, attr.strings)),
    }
    return values.get(attr.type)
