"""Decodes GE's own message, the content of `.air`, `.om` and `ge_proto` files."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from exporter.errors import MalformedError
from exporter.ir import Attr, DTypeAttr, FunctionAttr
from exporter.readers.ge import codes
from exporter.readers.ge.stored import (
    Descriptor,
    StoredGraph,
    StoredOp,
    descriptor,
    integers,
    tensor,
    text,
)

_KEY_BASE = 127
_LONGEST_KEY = 8


def stored_graphs(model: Any) -> list[StoredGraph]:
    """Return a model's graphs, the main one first."""
    return list(map(_Decoder(model).graph, model.graph))


class _Decoder:
    """Holds the model's tables, by which a compiled model may have compressed its attributes."""

    def __init__(self, model: Any) -> None:
        lists = {entry.key: entry.value.list for entry in model.attr}

        def table(key: str, field: str) -> list[Any]:
            return list(getattr(lists.get(key), field, ()))

        self._keys = list(map(text, table("attr_name_enum", "s")))
        self._strings = list(map(text, table("attr_value_enum", "s")))
        self._holds_strings = dict(enumerate(table("attrs_use_string_value", "b")))

    def graph(self, graph: Any) -> StoredGraph:
        return StoredGraph(graph.name, list(map(self._op, graph.op)))

    def _op(self, op: Any) -> StoredOp:
        embedded = [self.graph(entry.value.g) for entry in op.attr if entry.value.HasField("g")]
        return StoredOp(
            op.name,
            op.type,
            list(op.input),
            self._attrs(op.attr),
            list(map(self._descriptor, op.input_desc)),
            list(map(self._descriptor, op.output_desc)),
            list(embedded or op.subgraph_name),
        )

    def _descriptor(self, stored: Any) -> Descriptor:
        dtype = codes.named_dtype(stored.dtype_name) or codes.descriptor_dtype(stored.dtype)
        return descriptor(dtype, tuple(stored.shape.dim), stored.layout, self._attrs(stored.attr))

    def _attrs(self, entries: Iterable[Any]) -> dict[str, Attr]:
        attrs: dict[str, Attr] = {}
        for entry in entries:
            key, value = entry.key, self._value(entry.value)
            if key.startswith("\0"):
                key, value = self._expand(key, value)
            if value is not None:
                attrs[key] = value
        return attrs

    def _expand(self, key: str, value: Attr) -> tuple[str, Attr]:
        """Look up a compressed key, and its value too where that stands for strings."""
        digits = key[1:_LONGEST_KEY]
        index = sum((ord(digit) - 1) * _KEY_BASE**place for place, digit in enumerate(digits))
        if self._holds_strings.get(index):
            if isinstance(value, int):
                value = _entry(self._strings, value)
            else:
                value = tuple(_entry(self._strings, each) for each in integers(value))
        return _entry(self._keys, index), value

    def _value(self, value: Any) -> Attr:
        """Return `None` for the kinds that are not settings, such as raw bytes and graphs."""
        match kind := value.WhichOneof("value"):
            case "i" | "f" | "b":
                number: float = getattr(value, kind)
                return number
            case "s":
                return text(value.s)
            case "dt":
                return DTypeAttr(codes.attr_dtype(value.dt))
            case "func":
                return FunctionAttr(value.func.name)
            case "t":
                return tensor(self._descriptor(value.t.desc), value.t.data)
            case "list":
                items = value.list
                dtypes = (DTypeAttr(codes.attr_dtype(code)) for code in items.dt)
                return (*map(text, items.s), *items.i, *items.f, *items.b, *dtypes)
            case "list_list_int":
                return tuple(tuple(row.list_i) for row in value.list_list_int.list_list_i)
            case "list_list_float":
                return tuple(tuple(row.list_f) for row in value.list_list_float.list_list_f)
        return None


def _entry(table: list[str], index: int) -> str:
    if not 0 <= index < len(table):
        raise MalformedError("a compressed attribute is not in the model's table")
    return table[index]
